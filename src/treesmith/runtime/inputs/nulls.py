"""Distinguishes None from NaN, as scikit-learn's imputers and encoders do."""

from dataclasses import replace
from enum import Enum
from itertools import repeat
from operator import is_
from typing import Any

import numpy as np

from treesmith.model.arrays import Array
from treesmith.runtime.inputs.columns import (
    Column,
    DictionaryColumn,
    as_dictionary_column,
    is_missing,
)
from treesmith.runtime.inputs.frames import is_instance


class Sentinel(Enum):
    """A category value that has a code of its own, though it is not in `Feature.categories`."""

    NONE = "None"
    """A None that the pipeline does not treat as NaN."""
    ABSENT = "absent"
    """A key that a DictVectorizer's record omits."""


def mark_none(column: Column, source: Any) -> Column:
    """Put `Sentinel.NONE` in the rows where `source`, which `column` was read from, has None."""
    # scikit-learn receives the nulls of Polars and Arrow as None.
    is_arrow = is_instance(source, "pyarrow", "Array", "ChunkedArray")
    nulls_are_none = is_arrow or is_instance(source, "polars", "Series")
    holds_objects = getattr(getattr(source, "dtype", None), "type", np.object_) is np.object_
    if not (nulls_are_none or holds_objects):
        return column
    rows = _find_missing_rows(column)
    if rows.size and not nulls_are_none:
        cells = np.asarray(source, object)[rows]
        rows = rows[np.fromiter(map(is_, cells, repeat(None)), bool)]
    if not rows.size:
        return column
    column = as_dictionary_column(column)
    codes = column.codes.astype(np.intp)
    codes[rows] = len(column.values)
    return replace(column, values=[*column.values, Sentinel.NONE], codes=codes)


def _find_missing_rows(column: Column) -> Array:
    if not isinstance(column, DictionaryColumn):
        return np.flatnonzero(column != column)
    if any(table := list(map(is_missing, column.values))):
        return np.flatnonzero(column.expand_table(np.array([*table, True])))
    return np.flatnonzero(column.codes < 0)
