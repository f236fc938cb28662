"""Packs a pipeline's rules for each feature (codegen/engine/rules.h)."""

from typing import NamedTuple

import numpy as np

from treesmith.compiler.native.search_trees import pack_search_trees
from treesmith.compiler.native.struct_packing import Fields, StructArray
from treesmith.model.arrays import Array, compute_offsets, floor_to_float32
from treesmith.model.feature_rules import has_rules, list_allowed_values
from treesmith.model.signature import Feature, Inputs

# The rules are repeated for rows of about this many values, which one vector loop then checks.
TILE_VALUES = 256
# Below this, adding and subtracting a rounder gives the nearest integer, in float32 too.
MAX_RANGE_INTEGER = 2**22


class _Rule(NamedTuple):
    low: float = -np.inf
    high: float = np.inf
    excluded: float = np.nan
    is_integer: bool = False
    accepts_missing: bool = True


def build_rule_tables(inputs: Inputs) -> Fields:
    """Return the fields of ts_plan that refuse values."""
    features = inputs.features
    has_integer_features = any(
        f.is_used and (f.kind == "hashed" or f.integers_only) for f in features
    )
    if not any(map(has_rules, features)):
        return {
            "accepts_missing": inputs.accepts_missing,
            "has_integer_features": has_integer_features,
        }
    rules, value_sets = [], {}
    for index, feature in enumerate(features):
        rule, values = _convert_feature(inputs, feature)
        rules.append(rule)
        if values is not None:
            value_sets[index] = values
    checked = [index for index, rule in enumerate(rules) if rule != _Rule() or index in value_sets]
    searches: list[Fields] = [
        pack_search_trees(values, needs_float64=True)
        | {"feature": index, "bins": np.append(np.nan, values)}
        for index, values in value_sets.items()
    ]
    row_count = max(TILE_VALUES // len(features), 1)
    columns = np.tile(np.array(rules, np.float64).T, row_count)
    tables = StructArray(
        "ts_rules",
        feature_count=len(checked),
        features=np.array(checked, np.uint32),
        rows=row_count,
        vector_size=columns.shape[1],
        vectors32=_build_vectors(columns, np.dtype(np.float32)),
        vectors64=_build_vectors(columns, np.dtype(np.float64)),
        set_count=len(value_sets),
        sets=StructArray.from_rows("ts_quantizer", searches),
    )
    return {"accepts_missing": True, "has_integer_features": has_integer_features, "rules": tables}


def build_type_group_tables(inputs: Inputs) -> Fields:
    """Return the fields of ts_plan that list the used features that must have the same type."""
    groups = [[i for i in group if inputs.features[i].is_used] for group in inputs.type_groups]
    return {
        "type_group_count": len(groups),
        "type_group_start": compute_offsets(list(map(len, groups))).astype(np.uint32),
        "type_group_features": np.array([i for group in groups for i in group], np.uint32),
    }


def _convert_feature(inputs: Inputs, feature: Feature) -> tuple[_Rule, Array | None]:
    """Return the feature's rule, and the allowed values if the rule cannot state them."""
    if not feature.is_used or feature.kind == "hashed":
        return _Rule(), None
    accepts_missing = inputs.accepts_missing and feature.accepts_missing
    low, high = feature.bounds or (-np.inf, np.inf)
    rule = _Rule(low, high, accepts_missing=accepts_missing)
    if (values := list_allowed_values(feature)) is None:
        excluded = feature.excluded_value
        return rule if excluded is None else rule._replace(excluded=excluded), None
    values = values[(values >= rule.low) & (values <= rule.high)]
    is_integer = values.size and (abs(values) < MAX_RANGE_INTEGER).all() and not (values % 1).any()
    if not is_integer or values[-1] - values[0] > len(values):
        return _Rule(accepts_missing=accepts_missing), values
    gaps = values[:-1][np.diff(values) > 1] + 1
    return _Rule(values[0], values[-1], next(iter(gaps), np.nan), True, accepts_missing), None


def _build_vectors(columns: Array, dtype: np.dtype) -> Array:
    """Convert the fields of _Rule to the arrays that rules.h lists."""
    low, high, excluded, is_integer, accepts_missing = columns
    if dtype == np.float32:
        low, high = -floor_to_float32(-low), floor_to_float32(high)
    rounder = is_integer * 1.5 / np.finfo(dtype).eps
    return np.array([low, high, excluded, rounder, np.where(accepts_missing, low, np.nan)], dtype)
