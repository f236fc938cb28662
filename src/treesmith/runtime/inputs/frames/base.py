"""The interface of a data frame adapter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from treesmith.errors import DataError
from treesmith.model.arrays import Array
from treesmith.model.signature import Inputs
from treesmith.runtime.inputs.columns import Column
from treesmith.runtime.inputs.type_groups import FLOAT64, get_declared_dtype

MAX_UNDEDUPLICATED_ROWS = 32
"""Up to this row count, looking up each string costs less than finding the distinct ones."""
_EXACT_INTEGER_LIMITS = {np.dtype(np.float32): 2.0**24, np.dtype(np.float64): 2.0**53}


FrameBlocks = tuple[list[object], list[int], list[int]]
"""A frame's memory, in the form that codegen/library/python_columns.h reads: its blocks, the index
of each column's block, and each column's index within its block.

A block is a NumPy array of shape (rows,) or (columns, rows), the capsule of an Arrow stream of one
batch, or a tuple of codes and their categories. C declines any other.
"""


@lru_cache(maxsize=16)
def get_single_block_indices(column_count: int) -> tuple[list[int], list[int]]:
    return [0] * column_count, list(range(column_count))


def cache_last_result[T](function: Callable[[Any], T]) -> Callable[[Any], T]:
    """Cache a function of an Arrow object, which is much faster to compare than to hash."""
    last: tuple[Any, T] | None = None

    def wrapper(argument: Any) -> T:
        nonlocal last
        entry = last
        if entry is None or not entry[0].equals(argument):
            entry = last = argument, function(argument)
        return entry[1]

    return wrapper


class Frame(ABC):
    labels: Sequence[Hashable]
    row_count: int
    get_array: Callable[[int], Any]
    """Returns the column at an index in the library's own type, which supports slicing."""

    holds_records = False
    """Whether the frame stands for a file's records, rather than being what a pipeline takes."""

    @abstractmethod
    def __init__(self, frame: Any) -> None: ...

    @staticmethod
    @abstractmethod
    def read_array(array: Any, name: str) -> Column: ...

    @staticmethod
    @abstractmethod
    def is_numeric(array: Any) -> bool: ...

    def get_sklearn_dtype(self, array: Any, inputs: Inputs) -> np.dtype:
        """Return the dtype that a column contributes to a pipeline's type promotion."""
        dtype = get_declared_dtype(array)
        if self.holds_records or inputs.polars_float32 == "float32":
            return dtype
        if inputs.polars_float32 == "error" and dtype == np.float32:
            raise DataError(
                "some steps of the pipeline widen the float32 columns of a Polars or Arrow frame "
                "and others do not, which a library does not reproduce; cast them to float64"
            )
        return FLOAT64

    @abstractmethod
    def export_blocks(self, keeps_types: bool) -> FrameBlocks | None:
        """With `keeps_types`, no column may be cast, and nulls must stay distinct from NaN."""

    def read_single_row(self) -> tuple[object, ...] | None:
        """Return the cells of a one-row frame, if that is faster than `export_blocks`."""
        return None

    @abstractmethod
    def to_matrix(self, indices: list[int]) -> Array | None:
        """Copy the columns at `indices` in one call, or return None if the library cannot."""

    def to_exact_matrix(self, indices: list[int]) -> Array | None:
        """Return a float matrix, unless promotion to a common dtype may have rounded an integer."""
        if (matrix := self.to_matrix(indices)) is None:
            return None
        matrix = matrix.astype(np.float64) if matrix.dtype.kind in "iu" else matrix
        limit = _EXACT_INTEGER_LIMITS.get(matrix.dtype)
        return None if not limit or np.count_nonzero(np.abs(matrix) >= limit) else matrix

    def read_column(self, index: int, name: str) -> Column:
        """Read the column at `index`. Errors call it `name`."""
        return self.read_array(self.get_array(index), name)
