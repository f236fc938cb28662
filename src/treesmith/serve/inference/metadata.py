"""Describes a model's named features to clients."""

import json
from dataclasses import astuple

from treesmith.model.signature import Feature, Inputs

_CATEGORY_DATATYPES = {
    frozenset({bool}): "BOOL",
    frozenset({int}): "INT64",
    frozenset({float}): "FP64",
    frozenset({int, float}): "FP64",
}


def describe_features(inputs: Inputs, includes_categories: bool) -> list[dict[str, object]]:
    descriptions = []
    for feature, datatype in zip(inputs.features, get_feature_datatypes(inputs), strict=True):
        description: dict[str, object] = {
            "name": feature.name,
            "datatype": datatype,
            "kind": "number"
            if feature.kind == "number" and feature.categories is None
            else "category",
            "required": (feature.is_used or not inputs.named) and inputs.absent_keys == "error",
        }
        if includes_categories and feature.categories is not None:
            description["categories"] = list(feature.categories)
        descriptions.append(description)
    return descriptions


def describe_column_tensors(inputs: Inputs) -> list[dict[str, object]] | None:
    """Return a tensor for each column of a pipeline that encodes categories, or else None.

    Its category codes are internal, so a client that follows the metadata must send values.
    """
    if not any(feature.categories and feature.unseen != "inherit" for feature in inputs.features):
        return None
    return [
        {"name": feature.name, "datatype": _get_datatype(feature), "shape": [-1, 1]}
        for feature in inputs.features
        if feature.is_used or not inputs.named
    ]


def get_feature_datatypes(inputs: Inputs) -> list[str]:
    """Return the tensor datatype that holds each feature's values exactly."""
    return list(map(_get_datatype, inputs.features))


def serialize_input_rules(inputs: Inputs) -> dict[str, str]:
    """Return, as JSON texts, what `Client` needs to select and convert a caller's columns."""
    is_any_categorical = inputs.codes_are_values or inputs.unplaced_categories
    rules = {
        "features": [feature.name for feature in inputs.features],
        "named": inputs.named,
        "absent": inputs.absent,
        "categorical": [
            feature.name
            for feature in inputs.features
            if is_any_categorical or feature.kind == "hashed" or feature.categories is not None
        ],
        "unused": [feature.name for feature in inputs.features if not feature.is_used],
        "none": {f.name: f.none for f in inputs.features if f.categories is not None},
        "type_groups": inputs.type_groups,
        "polars_float32": inputs.polars_float32,
        "absent_keys": inputs.absent_keys,
        "key_separator": inputs.key_separator,
        "integer_rules": list(map(astuple, inputs.integer_rules)),
        "narrows_integer_arrays": inputs.narrows_integer_arrays,
    }
    return {name: json.dumps(value) for name, value in rules.items()}


def _get_datatype(feature: Feature) -> str:
    if feature.categories:
        return _CATEGORY_DATATYPES.get(frozenset(map(type, feature.categories)), "BYTES")
    if feature.kind == "hashed":
        return "BYTES"
    return "FP64"
