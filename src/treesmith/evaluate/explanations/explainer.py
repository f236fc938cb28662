"""`explain`: computes SHAP values and decodes the feature values that they refer to."""

from dataclasses import replace
from typing import Any

import numpy as np

from treesmith.evaluate.explanations.result import Explanations
from treesmith.evaluate.loaded_model import LoadedModel
from treesmith.importers.raw_columns import list_category_values
from treesmith.model.arrays import Array
from treesmith.model.classes import find_positive_class
from treesmith.model.signature import Signature
from treesmith.runtime.encoded_rows import EncodedRows
from treesmith.runtime.inputs.columns import Column, DictionaryColumn
from treesmith.runtime.inputs.nulls import Sentinel
from treesmith.runtime.inputs.reader import InputReader
from treesmith.runtime.predictor import Predictor


def explain(
    model: object,
    x: object,
    threads: int | None = None,
    *,
    positive_class: object = None,
    **load_options: Any,
) -> Explanations:
    """Compute exact path-dependent TreeSHAP values.

    model: a Predictor or library built to explain, or any source that `treesmith.load` accepts.
    x: any input that a Predictor accepts.
    positive_class: which of two classes the values are for; by default, the second.
    """
    loaded = LoadedModel.open(model, explain=True, **load_options)
    predictor, signature = loaded.predictor, loaded.predictor.signature
    is_path_length = signature.score_kind == "path_length"
    classes = None if is_path_length else loaded.classes
    positive_index = find_positive_class(classes, positive_class)
    values = predictor.explain(x, threads).reshape(-1, signature.outputs, len(loaded.names) + 1)
    outputs = tuple(classes or range(signature.outputs))[-signature.outputs :]
    if classes and positive_index is not None and positive_class is not None:
        outputs = (classes[positive_index],)
        if signature.outputs == 2:
            values = values[:, [positive_index]]
        elif positive_index == 0:
            # A margin changes sign, and a probability p becomes 1 - p. Subtraction avoids -0.0.
            values = 0 - values
            values[..., -1] += signature.score_kind == "probability"
    explanations = Explanations(
        values=values[..., :-1],
        expected=values[..., -1],
        features=tuple(loaded.names),
        outputs=outputs,
        data=_decode_features(predictor, x),
        quantity=_describe_quantity(signature),
        classifies=bool(classes),
    )
    if classes and len(outputs) > 1:
        # Sums of SHAP values are rounded, so they could break a tie differently from the model.
        return replace(explanations, predicted_indices=predictor.predict_class_index(x, threads))
    return explanations


def _describe_quantity(signature: Signature) -> str:
    if signature.raw_description:
        return signature.raw_description.removeprefix("the ")
    return "mean path length" if signature.score_kind == "path_length" else "raw score"


class _ColumnReader(InputReader[list[Column] | None]):
    """Gives a named input's columns before encoding, and None for a matrix."""

    def convert_columns(self, columns: list[Column]) -> list[Column]:
        return columns

    def convert_matrix(self, matrix: Array) -> None:
        return None

    def convert_sparse(self, matrix: object) -> None:
        return None


def _decode_features(predictor: Predictor, x: object) -> list[Array]:
    """Return each feature's column, with category values instead of codes or hashes."""
    inputs = predictor.signature.inputs
    hashed_texts: dict[int, str] = {}
    columns = predictor.encode(x, hashed_texts).to_columns()
    # Unlike the codes, a named input's columns also hold the unseen categories.
    sources = _ColumnReader(inputs).read(x) if type(x) is not EncodedRows else None
    for index, feature in enumerate(inputs.features):
        source = sources[index] if sources else None
        if not feature.is_used:  # Its SHAP value is zero, and its column is not read.
            columns[index] = np.full(len(columns[index]), np.nan)
        elif isinstance(source, DictionaryColumn) and (source.has_text or source.categorical):
            values = [None if isinstance(value, Sentinel) else value for value in source.values]
            columns[index] = np.array([*values, None], object)[source.codes]
        elif feature.kind != "number":
            codes, inverse = np.unique(columns[index], return_inverse=True)
            is_hashed = feature.kind == "hashed" and codes.dtype == np.int32
            names = hashed_texts if is_hashed else list_category_values(feature)
            decoded = [names.get(code) if names else _decode_code(code) for code in codes.tolist()]
            columns[index] = np.array(decoded, object)[inverse]
    return columns


def _decode_code(code: float) -> float | None:
    return None if np.isnan(code) else int(code) if float(code).is_integer() else code
