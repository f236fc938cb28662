"""The tables by which firmware refuses the values that a pipeline refuses."""

import numpy as np

from treesmith.compiler.embedded.tables import StructTable, Table
from treesmith.compiler.passes.accepted_ranges import accepts_nan, list_accepted_ranges
from treesmith.compiler.passes.quantize import convert_edges_to_keys
from treesmith.errors import ModelError
from treesmith.model.arrays import Array, compute_offsets
from treesmith.model.feature_rules import MAX_FINITE
from treesmith.model.signature import Feature, Inputs
from treesmith.model.sortable_keys import SortableKeys

MAX_LISTED_VALUES = 32


def build_rule_tables(inputs: Inputs, input_type: str) -> dict[str, Table]:
    """A feature that accepts every value of `input_type` has no rule, and costs nothing."""
    keys = SortableKeys(np.dtype(input_type))
    is_float = keys.dtype.kind == "f"
    ranges = {
        index: key_ranges
        for index, feature in enumerate(inputs.features)
        if (key_ranges := _convert_ranges(feature, keys)) is not None
    }
    if not ranges:
        return {}
    distinct = {key_ranges.tobytes(): key_ranges for key_ranges in ranges.values()}
    offsets = compute_offsets(list(map(len, distinct.values())))
    first_range = dict(zip(distinct, offsets, strict=False))
    low, high = np.concatenate(list(distinct.values())).T.astype(keys.storage)
    takes_nan = [accepts_nan(inputs.features[index]) for index in ranges]
    return {
        "ranges": StructTable({"low": low, "high": high}),
        "rules": StructTable.from_columns(
            feature=list(ranges),
            first_range=[first_range[key_ranges.tobytes()] for key_ranges in ranges.values()],
            ranges=list(map(len, ranges.values())),
            accepts_missing=takes_nan if is_float and any(takes_nan) else None,
        ),
    }


def describe_rule(feature: Feature, input_type: str) -> str:
    """Return what the header says of a feature's values, or "" if there is nothing to say."""
    if not feature.is_used:
        return "not read"
    if feature.missing_text is not None:
        return f"for a missing value, hash the text {feature.missing_text!r}"
    if _convert_ranges(feature, SortableKeys(np.dtype(input_type))) is None:
        return ""
    if not (values := _describe_values(feature)):
        return "must not be NaN"
    return f"must be {values}{', or NaN' * ('float' in input_type and feature.accepts_missing)}"


def _describe_values(feature: Feature) -> str:
    if feature.unseen != "inherit":
        return "one of its codes"
    if feature.allowed_values is not None:
        values = list(map(_format_number, feature.allowed_values))
        if len(values) > MAX_LISTED_VALUES:
            return f"one of the encoder's {len(values)} values, from {values[0]} to {values[-1]}"
        return f"one of {', '.join(values)}"
    low, high = map(float, feature.bounds or (-np.inf, np.inf))
    conditions = [f"at least {_format_number(low)}"] * (low > -MAX_FINITE)
    conditions += [f"at most {_format_number(high)}"] * (high < MAX_FINITE)
    if feature.excluded_value is not None:
        conditions.append(f"other than {_format_number(feature.excluded_value)}")
    return " and ".join(conditions + ["finite"] * (MAX_FINITE in (-low, high)))


def _format_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _convert_ranges(feature: Feature, keys: SortableKeys) -> Array | None:
    """Return the feature's accepted ranges of `keys`, or None if it accepts every value."""
    ranges = list_accepted_ranges(feature)
    refuses_nan = keys.dtype.kind == "f" and not accepts_nan(feature)
    if np.isinf(ranges).all() and ranges.size and not refuses_nan:
        return None
    low = convert_edges_to_keys(ranges[:, 0], "float64", keys)
    end = keys.find_first(lambda values: values.astype(np.float64) > ranges[:, 1], len(ranges))
    low, end = low[low < end], end[low < end]
    if not len(low):
        raise ModelError(
            f"the feature {feature.name!r} accepts no value of type {keys.dtype}; "
            "choose another --input-type"
        )
    is_gap = low[1:] > end[:-1]
    merged = np.column_stack([low[np.append(True, is_gap)], end[np.append(is_gap, True)] - 1])
    is_everything = merged.tolist() == [[keys.lowest, keys.highest]]
    return None if is_everything and not refuses_nan else merged
