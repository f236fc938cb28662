"""LightGBM's features, and the assignment of its pandas category lists to them."""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from treesmith.importers.lightgbm.stored import StoredModel
from treesmith.importers.parsing import Int32
from treesmith.importers.validation import convert_field
from treesmith.model.arrays import Array, check_model
from treesmith.model.signature import Feature, Inputs, Value

ZERO_BAND = float(np.float32(1e-35))


def read_inputs(stored: StoredModel) -> Inputs:
    names, infos = stored.feature_names, stored.feature_infos
    lists = tuple(map(tuple, stored.pandas_categorical or ()))
    check_model(len(lists) <= len(names), f"it has {len(lists)} category lists, more than features")
    categorical = [info != "none" and not info.startswith("[") for info in infos]
    columns = _assign_columns(lists, infos, np.array(categorical)) if lists else []
    categories = dict(zip(columns, lists, strict=False))
    named = any(name != f"Column_{index}" for index, name in enumerate(names))
    # Only a pandas frame's categories are replaced by codes, and a frame has column names.
    may_be_from_frame = named and stored.pandas_categorical is None and not stored.is_from_data_file
    features = [Feature(name) for name in names]
    for index in {*np.flatnonzero(categorical).tolist(), *categories}:
        features[index] = Feature(names[index], "category", categories.get(index))
    return Inputs(
        features=tuple(features),
        named=named,
        precision="float64",
        zero_band=ZERO_BAND,
        absent="zero",
        narrows_integer_arrays=True,
        codes_unconfirmed=may_be_from_frame and any(categorical),
        # Lists that no feature could be matched to are assigned later, from options or data.
        unplaced_categories=() if columns else lists,
    )


def has_possible_codes(stored: StoredModel) -> bool:
    """Return whether any feature's values could be the codes of a pandas column."""
    return any(0 <= _parse_max_code(info) < np.inf for info in stored.feature_infos)


def _assign_columns(
    lists: Sequence[Sequence[Value]], infos: list[str], categorical: Array
) -> list[int]:
    """Return the column of each category list, or an empty list if that is ambiguous.

    The file has one list per pandas categorical column, in order but without indices. Those need
    not be the categorical features: an ordered column is split as a number, and an integer column
    can be declared categorical. The evidence is the range of codes in the training data.
    """
    max_codes = np.array([_parse_max_code(info) for info in infos])
    sizes = [len(values) for values in lists]
    if columns := _find_unique_assignment(sizes, lambda size: max_codes < size):
        return columns
    declared = _find_unique_assignment(sizes, lambda size: (max_codes < size) & categorical)
    full_range = _find_unique_assignment(sizes, lambda size: max_codes == size - 1)
    if declared == full_range:
        return declared
    # One criterion suffices for text categories: a wrong assignment would read a text column as
    # numbers, which raises an error and cannot give a wrong prediction.
    are_non_numeric = all(any(map(_is_non_numeric, values)) for values in lists)
    return declared if are_non_numeric and not full_range else []


def _parse_max_code(info: str) -> float:
    """Return a feature's maximum code, or infinity if its values cannot be codes."""
    if info == "none":
        return -1
    if not info.startswith("["):
        return max(convert_field(info.split(":"), list[Int32], "feature_infos"))
    codes = re.fullmatch(r"\[\d+:(\d+)\]", info)
    return float(codes[1]) if codes else np.inf


def _find_unique_assignment(sizes: list[int], get_candidates: Callable[[int], Array]) -> list[int]:
    """Return one ascending candidate column per size, or [] unless that choice is unique."""
    earliest = _find_first_assignment(map(get_candidates, sizes))
    from_end = _find_first_assignment(get_candidates(size)[::-1] for size in reversed(sizes))
    last = len(get_candidates(0)) - 1
    return earliest if earliest == [last - column for column in reversed(from_end)] else []


def _find_first_assignment(masks: Iterable[Array]) -> list[int]:
    columns, start = [], 0
    for mask in masks:
        if not mask[start:].any():
            return []
        columns.append(start + int(mask[start:].argmax()))
        start = columns[-1] + 1
    return columns


def _is_non_numeric(value: Value) -> bool:
    try:
        float(value)
    except ValueError:
        return True
    return False
