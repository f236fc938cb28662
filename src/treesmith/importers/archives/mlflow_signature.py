"""The input schema of an MLflow signature: names for a model without them, else a check."""

from dataclasses import replace

import msgspec
import numpy as np

from treesmith.errors import ModelError
from treesmith.importers.archives.mlflow_types import apply_column_types
from treesmith.importers.parsing import decode_python_json
from treesmith.model.ensemble import Ensemble
from treesmith.model.signature import Feature, Inputs

_NUMERIC_TYPES = {
    "boolean": np.dtype(bool),
    "integer": np.dtype(np.int32),
    "long": np.dtype(np.int64),
    "float": np.dtype(np.float32),
    "double": np.dtype(np.float64),
}
_REMEDY = "log the model with the signature of its training data, or pass its model file"


class Signature(msgspec.Struct):
    """Each field is a JSON document."""

    inputs: str | None = None
    params: str | None = None


class _TensorSpec(msgspec.Struct):
    shape: list[int]
    dtype: str = ""


class _Column(msgspec.Struct):
    type: str
    name: str | int | None = None
    tensor: _TensorSpec | None = msgspec.field(name="tensor-spec", default=None)


def apply_signature(ensemble: Ensemble, signature: Signature) -> Ensemble:
    inputs, columns = ensemble.inputs, _match_columns(ensemble, signature)
    names = [column.name for column in columns if isinstance(column.name, str)]
    if len(names) == len(inputs.features):
        ensemble = replace(ensemble, inputs=_apply_names(inputs, names))
    return (
        apply_column_types(ensemble, dtypes)
        if (dtypes := _get_dtypes(columns, inputs))
        else ensemble
    )


def read_column_types(ensemble: Ensemble, signature: Signature) -> dict[int, np.dtype]:
    """Return the type that MLflow converts each numeric feature to, by index."""
    return _get_dtypes(_match_columns(ensemble, signature), ensemble.inputs)


def _get_dtypes(columns: list[_Column], inputs: Inputs) -> dict[int, np.dtype]:
    return {
        index: _NUMERIC_TYPES[column.type]
        for index, column in enumerate(columns)
        if column.type in _NUMERIC_TYPES and inputs.features[index].kind == "number"
    }


def _match_columns(ensemble: Ensemble, signature: Signature) -> list[_Column]:
    """Return each feature's column, or none if the signature has no inputs."""
    inputs = ensemble.inputs
    if signature.inputs is None:
        return []
    columns = decode_python_json(signature.inputs, list[_Column], "signature")
    if len(columns) == 1 and (tensor := columns[0].tensor):
        if tensor.shape[1:] not in ([len(inputs.features)], [-1], []):
            raise ModelError(
                f"the signature's tensor has shape {tensor.shape!s:.60}, but the model has "
                f"{len(inputs.features)} features; {_REMEDY}"
            )
        return [_Column("float" if tensor.dtype == "float32" else "double")] * len(inputs.features)
    is_pipeline = any(reader.transform for reader in ensemble.readers)
    if inputs.named and (is_pipeline or ensemble.origin.library == "CatBoost"):
        columns = _select_by_name(columns, inputs)
    if len(columns) != len(inputs.features):
        raise ModelError(
            f"the signature has {len(columns)} columns, but the model has {len(inputs.features)} "
            f"features; {_REMEDY}"
        )
    for column, feature in zip(columns, inputs.features, strict=True):
        _check_type(column, feature, inputs)
    return columns


def _select_by_name(columns: list[_Column], inputs: Inputs) -> list[_Column]:
    """Select the features' columns, as CatBoost and a ColumnTransformer do, if all exist."""
    by_name = {item.name: _Column("", item.name) for item in inputs.features if not item.is_used}
    by_name |= {str(column.name): column for column in columns}
    if all(feature.name in by_name for feature in inputs.features):
        return [by_name[feature.name] for feature in inputs.features]
    return columns


def _check_type(column: _Column, feature: Feature, inputs: Inputs) -> None:
    if not feature.is_used:
        return
    categories = feature.categories or ()
    has_text_categories = any(isinstance(category, str) for category in categories)
    if column.type == "string":
        may_have_categories = feature.kind == "hashed" or bool(inputs.unplaced_categories)
        is_valid = has_text_categories or may_have_categories
    else:
        is_valid = column.type in _NUMERIC_TYPES and not has_text_categories
    if not is_valid:
        expected = "text" if has_text_categories else "numbers"
        raise ModelError(
            f"the signature gives the column {column.name or feature.name!r:.60} the type "
            f"{column.type!r:.30}, but the model reads {expected} from it; {_REMEDY}"
        )


def _apply_names(inputs: Inputs, names: list[str]) -> Inputs:
    if len(set(names)) != len(names):
        raise ModelError(f"the signature repeats a column name; {_REMEDY}")
    features = []
    for index, (name, feature) in enumerate(zip(names, inputs.features, strict=True)):
        # LightGBM stores the spaces in names as underscores.
        if inputs.named and feature.name not in (name, name.replace(" ", "_")):
            raise ModelError(
                f"the signature has the column {name!r:.60} at index {index}, where the model has "
                f"the feature {feature.name!r:.60}; {_REMEDY}"
            )
        features.append(feature if inputs.named else replace(feature, name=name))
    return replace(inputs, features=tuple(features), named=True)
