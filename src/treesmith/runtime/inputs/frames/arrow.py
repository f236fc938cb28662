"""The pyarrow adapter."""

from typing import override

import numpy as np
import pyarrow as pa
from pyarrow import types

from treesmith.model.arrays import Array
from treesmith.runtime.inputs.columns import (
    Column,
    DictionaryColumn,
    from_cells,
    from_dictionary,
    is_in_exact_range,
    make_type_error,
)
from treesmith.runtime.inputs.frames.base import (
    MAX_UNDEDUPLICATED_ROWS,
    Frame,
    FrameBlocks,
    cache_last_result,
    get_single_block_indices,
)

_TABLE_TYPES = pa.Table, pa.RecordBatch
_FLOAT_TYPES = pa.float32(), pa.float64()
_MAX_TENSOR_ROWS = 32
"""Up to this row count, copying floats to a tensor is faster than exporting each column."""


@cache_last_result
def _inspect_schema(schema: pa.Schema) -> tuple[tuple[str, ...], bool]:
    """Return the column names, and whether every column holds floats."""
    return tuple(schema.names), all(dtype in _FLOAT_TYPES for dtype in schema.types)


class ArrowFrame(Frame):
    def __init__(self, frame: object) -> None:
        self._table = table = frame if isinstance(frame, _TABLE_TYPES) else pa.table(frame)
        self.labels, self._holds_floats = _inspect_schema(table.schema)
        self.row_count, self.get_array = len(table), table.column

    @staticmethod
    @override
    def is_numeric(array: pa.Array) -> bool:
        return bool(types.is_floating(array.type) or types.is_integer(array.type))

    @override
    def export_blocks(self, keeps_types: bool) -> FrameBlocks | None:
        table = self._table
        batches = table.to_batches() if isinstance(table, pa.Table) else [table]
        try:
            batch = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
        except pa.ArrowException:  # Not all chunks can be combined, such as 2 GiB of strings.
            return None
        if self._holds_floats and self.row_count <= _MAX_TENSOR_ROWS and not keeps_types:
            block = batch.to_tensor(null_to_nan=True).to_numpy().T
        else:  # A new table's own stream starts with a slow check of every column's device.
            block = pa.chunked_array([batch.to_struct_array()]).__arrow_c_stream__()
        return [block], *get_single_block_indices(len(self.labels))

    @override
    def to_matrix(self, indices: list[int]) -> Array | None:
        has_all_columns = indices == list(range(len(self.labels)))
        table = self._table if has_all_columns else self._table.select(indices)
        batches = table.to_batches() if isinstance(table, pa.Table) else [table]
        try:
            return batches[0].to_tensor(null_to_nan=True).to_numpy() if len(batches) == 1 else None
        except pa.ArrowTypeError, pa.ArrowNotImplementedError:
            return None

    @staticmethod
    @override
    def read_array(array: pa.Array | pa.ChunkedArray, name: str) -> Column:
        dtype = array.type
        if types.is_floating(dtype) or (types.is_integer(dtype) and not array.null_count):
            return array.to_numpy(zero_copy_only=False)
        if types.is_run_end_encoded(dtype):
            return ArrowFrame.read_array(pa.array(array.to_pylist(), dtype.value_type), name)
        if types.is_decimal(dtype):  # Cast through strings, since the direct cast may round twice.
            numbers = array.cast(pa.string()).cast(pa.float64()).to_numpy(zero_copy_only=False)
            return numbers if is_in_exact_range(numbers) else from_cells(array.to_pylist(), name)
        if types.is_dictionary(dtype) and types.is_string_view(dtype.value_type):
            # Polars exports its categories in this type, which Arrow's `take` does not support.
            array = array.cast(pa.dictionary(dtype.index_type, pa.large_string()))
        if types.is_temporal(dtype) or types.is_nested(dtype):
            raise make_type_error(name, dtype)
        if types.is_null(dtype):
            return np.full(len(array), np.nan)
        if len(array) <= MAX_UNDEDUPLICATED_ROWS and dtype in (pa.string(), pa.large_string()):
            return DictionaryColumn(array.to_pylist(), np.arange(len(array)), has_text_dtype=True)
        if types.is_integer(dtype) and is_in_exact_range(numbers := array.to_numpy(False)):
            return numbers
        try:
            encoded = array.dictionary_encode()
            encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
            codes = encoded.indices.cast(pa.int32()).fill_null(-1).to_numpy()
            values = encoded.dictionary
            if types.is_dictionary(dtype):
                return from_dictionary(
                    codes, len(values), lambda used: values.take(used).to_pylist()
                )
        except pa.ArrowNotImplementedError, pa.ArrowInvalid:
            return from_cells(array.to_pylist(), name)
        return DictionaryColumn(values.to_pylist(), codes, has_text_dtype="string" in str(dtype))
