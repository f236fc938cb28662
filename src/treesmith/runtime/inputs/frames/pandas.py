"""The pandas adapter."""

from collections import defaultdict
from itertools import count
from typing import Any, override

import numpy as np
import pandas as pd

from treesmith.model.arrays import Array
from treesmith.model.signature import Inputs
from treesmith.runtime.inputs.columns import (
    Column,
    DictionaryColumn,
    from_array,
    from_cells,
    from_dictionary,
    make_type_error,
)
from treesmith.runtime.inputs.frames import Frame, as_column
from treesmith.runtime.inputs.frames.base import FrameBlocks, cache_last_result
from treesmith.runtime.inputs.type_groups import FLOAT64, get_declared_dtype


@cache_last_result
def _list_labels(labels: Any) -> tuple[str, ...]:
    return tuple(labels.to_pylist())


class PandasFrame(Frame):
    def __init__(self, frame: Any) -> None:
        self._frame, index, self.row_count = frame, frame.columns, len(frame)
        # pandas takes ten times as long as Arrow to list strings that are stored in Arrow.
        is_arrow = getattr(index.dtype, "storage", None) == "pyarrow"
        self.labels = _list_labels(index.array.__arrow_array__()) if is_arrow else index.tolist()
        # Building a Series for each column would dominate the cost of a small frame.
        self.get_array = getattr(frame, "_get_column_array", None) or (
            lambda index: frame.iloc[:, index].array
        )

    @staticmethod
    @override
    def is_numeric(array: Any) -> bool:
        return array.dtype.kind in "fiu"

    @override
    def get_sklearn_dtype(self, array: Any, inputs: Inputs) -> np.dtype:
        """scikit-learn reads every extension dtype as float64."""
        return get_declared_dtype(array) if isinstance(array, np.ndarray) else FLOAT64

    @override
    def export_blocks(self, keeps_types: bool) -> FrameBlocks | None:
        try:
            manager = self._frame._mgr
            blocks = [_export_array(block.values) for block in manager.blocks]
            return blocks, manager.blknos.tolist(), manager.blklocs.tolist()
        except AttributeError:  # The block manager is private, so it may change.
            return None

    @override
    def to_matrix(self, indices: list[int]) -> Array | None:
        arrays = list(map(self.get_array, indices))
        return np.array(arrays).T if set(map(type, arrays)) == {np.ndarray} else None

    @staticmethod
    @override
    def read_array(array: Any, name: str) -> Column:
        if isinstance(array, np.ndarray):
            if array.dtype.kind != "O":
                return from_array(array, name)
            if (column := _try_byte_codes(array)) is not None:
                return column
        if isinstance(array, pd.Categorical):
            values = array.categories
            if len(array) == 1:
                code = int(array.codes[0])
                return DictionaryColumn(
                    [values[code] if code >= 0 else None], np.zeros(1, int), True
                )
            return from_dictionary(
                array.codes, len(values), lambda codes: values.array[codes].tolist()
            )
        if isinstance(array, pd.arrays.ArrowExtensionArray | pd.arrays.ArrowStringArray):
            return as_column(array.__arrow_array__(), name)
        if isinstance(array, pd.arrays.SparseArray):
            return from_array(np.asarray(array), name)
        if (kind := array.dtype.kind) == "f":
            return array.to_numpy(array.dtype.type, na_value=np.nan)
        if kind in "iub" and not array.isna().any():
            return array.to_numpy(array.dtype.type)
        if kind not in "iubO":
            raise make_type_error(name, array.dtype)
        try:
            codes, distinct = pd.factorize(array)
        except TypeError:
            return from_cells(array.tolist(), name)
        return DictionaryColumn(
            distinct.tolist(), codes, has_text_dtype=isinstance(array.dtype, pd.StringDtype)
        )


def _export_array(array: Any) -> object:
    if isinstance(array, np.ndarray):
        return array
    if isinstance(array, pd.Categorical):
        return array._codes, _export_array(array.dtype.categories._values)
    if isinstance(array, pd.arrays.ArrowExtensionArray | pd.arrays.ArrowStringArray):
        return array.__arrow_array__().__arrow_c_stream__()
    return None


def _try_byte_codes(array: Array) -> DictionaryColumn | None:
    """Encode at most 256 distinct objects, in about half the time of `pd.factorize`."""
    codes_by_value: dict[object, int] = defaultdict(count().__next__)
    try:
        codes = bytes(map(codes_by_value.__getitem__, array.flat))
    except TypeError, ValueError:  # A cell is unhashable, or a code exceeds a byte.
        return None
    return DictionaryColumn(list(codes_by_value), np.frombuffer(codes, np.uint8).astype(np.intp))
