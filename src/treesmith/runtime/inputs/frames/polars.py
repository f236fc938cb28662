"""The Polars adapter."""

from typing import Any, override

import numpy as np
import polars as pl

from treesmith.errors import DataError
from treesmith.model.arrays import Array
from treesmith.runtime.inputs.columns import (
    CHUNK_ROWS,
    Column,
    DictionaryColumn,
    from_cells,
    is_in_exact_range,
    make_type_error,
)
from treesmith.runtime.inputs.frames.base import (
    MAX_UNDEDUPLICATED_ROWS,
    Frame,
    FrameBlocks,
    get_single_block_indices,
)

_NUMPY_INTEGERS = {pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64}
_NUMPY_NUMBERS = _NUMPY_INTEGERS | {pl.Float32, pl.Float64}
_NULLABLE_CELL_TYPES = _NUMPY_NUMBERS | {pl.String, pl.Boolean, pl.Null}
_MAX_EXACT_SCALE = 22
"""10**22 is the largest power of ten that float64 holds exactly."""
_REDUCED_SCALE = 6
"""Spark declares 18 decimal places by default, of which most data uses no more than these."""
_SAMPLE_ROWS = 10_000


class RecordFrame(pl.DataFrame):
    """The rows of a file, which a pipeline reads as pandas would: null is NaN, and Float32 is kept.

    Slicing and indexing preserve this class; concatenation and expressions do not.
    """


class PolarsFrame(Frame):
    def __init__(self, frame: Any) -> None:
        self.holds_records = isinstance(frame, RecordFrame)
        if isinstance(frame, pl.LazyFrame):
            frame = frame.collect()
        elif not isinstance(frame, pl.DataFrame):
            try:
                frame = pl.DataFrame(frame)
            except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
                message = f"cannot read the Arrow stream: {error}; pass it as a pyarrow.Table"
                raise DataError(message) from error
        self._frame: pl.DataFrame = frame
        self.labels, self.row_count, self.get_array = frame.columns, frame.height, frame.to_series

    @staticmethod
    @override
    def is_numeric(array: pl.Series) -> bool:
        return array.dtype.is_numeric()

    @override
    def export_blocks(self, keeps_types: bool) -> FrameBlocks:
        stream = self._frame.rechunk().__arrow_c_stream__()
        return [stream], *get_single_block_indices(len(self.labels))

    @override
    def read_single_row(self) -> tuple[object, ...] | None:
        try:
            cells = self._frame.row(0)
        except OverflowError, pl.exceptions.PanicException:  # A date is outside Python's range.
            return None
        for index, cell in enumerate(cells):
            # None would hide a type that the feature refuses.
            if cell is None and type(self.get_array(index).dtype) not in _NULLABLE_CELL_TYPES:
                return None
        return cells

    @override
    def to_matrix(self, indices: list[int]) -> Array | None:
        dtypes = self._frame.dtypes
        if not {type(dtypes[index]) for index in indices} <= _NUMPY_NUMBERS:
            return None
        if self.row_count == 1:
            cells = self._frame.row(0)
            return np.array([[cells[index] for index in indices]], np.float64)
        # Selecting columns costs more than reading them one by one.
        return self._frame.to_numpy() if indices == list(range(len(dtypes))) else None

    @staticmethod
    @override
    def read_array(array: pl.Series, name: str) -> Column:
        dtype = array.dtype
        if dtype.is_float():
            return _convert_floats(array)
        if dtype == pl.Null:
            return np.full(len(array), np.nan)
        if type(dtype) in _NUMPY_INTEGERS:
            if not array.has_nulls():
                return array.to_numpy()
            if is_in_exact_range(numbers := _convert_floats(array.cast(pl.Float64))):
                return numbers
        if isinstance(dtype, pl.Decimal) and is_in_exact_range(
            numbers := _convert_decimals(array, dtype.scale)
        ):
            return numbers
        if dtype == pl.Boolean:
            return DictionaryColumn(
                [False, True], array.alias("").cast(pl.Int8).fill_null(-1).to_numpy()
            )
        if dtype in (pl.String, pl.Categorical, pl.Enum):
            is_string = dtype == pl.String
            return DictionaryColumn(
                *_encode_strings(array.alias("").cast(pl.String)), not is_string, is_string
            )
        if dtype.is_temporal() or dtype.is_nested():
            raise make_type_error(name, dtype)
        return from_cells(array.to_list(), name)


def _convert_floats(series: pl.Series) -> Array:
    if series.has_nulls():
        # `fill_null` and `to_numpy` also do this, but two and five times more slowly.
        nan = pl.Series([np.nan], dtype=series.dtype)
        series = series.zip_with(series.alias("").is_not_null(), nan)
    return series.to_numpy()


@np.errstate(invalid="ignore")
def _convert_decimals(series: pl.Series, scale: int) -> Array:
    """Return the nearest float64 of each value. Polars' own cast is slower than any step here.

    Dividing an exact integer by an exact power of ten rounds only once.
    """
    unscaled = series.to_physical()
    if _REDUCED_SCALE < scale <= _MAX_EXACT_SCALE:
        # 128-bit division is slow, so estimate the quotient and verify it modulo 2**64.
        divisor = 10 ** (scale - _REDUCED_SCALE)
        quotient = np.rint(_convert_floats(unscaled.cast(pl.Float64)) / divisor)
        low_bits = unscaled.cast(pl.Int64, wrap_numerical=True).fill_null(0).to_numpy()
        is_exact = (quotient.astype(np.int64) * divisor == low_bits) | np.isnan(quotient)
        if is_exact.all() and is_in_exact_range(quotient):
            return quotient / 10**_REDUCED_SCALE
    integers = unscaled.cast(pl.Int64, strict=False)
    fits_int64 = scale <= _MAX_EXACT_SCALE and integers.null_count() == series.null_count()
    if fits_int64 and is_in_exact_range(numbers := _convert_floats(integers.cast(pl.Float64))):
        return numbers / float(10**scale)
    return _convert_floats(series.cast(pl.String).cast(pl.Float64))


def _encode_strings(texts: pl.Series) -> tuple[list[str], Array]:
    """Return a dictionary and each row's code. The first rows usually hold nearly every value."""
    if len(texts) <= MAX_UNDEDUPLICATED_ROWS:
        return texts.to_list(), np.arange(len(texts))
    values = texts.head(_SAMPLE_ROWS).unique().drop_nulls()
    if len(texts) > _SAMPLE_ROWS and len(values):
        codes, missed_rows = _look_up_by_hash(texts, values)
        missed = texts.gather(missed_rows)
    else:
        codes, missed_rows, missed = np.empty(len(texts), np.int32), np.arange(len(texts)), texts
    if len(missed):
        values = pl.concat([values, missed.unique().drop_nulls()]).unique(maintain_order=True)
        missed_codes = missed.cast(pl.Enum(values)).to_physical()
        codes = codes.astype(np.int32) if len(values) >> 15 else codes
        codes[missed_rows] = missed_codes.cast(pl.Int32).fill_null(-1).to_numpy()
    return values.to_list(), codes


def _look_up_by_hash(texts: pl.Series, values: pl.Series) -> tuple[Array, Array]:
    """Return codes from a direct-mapped hash table, and the rows where they are wrong.

    Including the verification, this takes half the time of a cast to Enum.
    """
    table = np.zeros(1 << 16, np.int16)
    table[values.hash().to_numpy().astype(np.uint16)] = np.arange(len(values))
    codes, missed_rows = np.empty(len(texts), np.int16), []
    for start in range(0, len(texts), CHUNK_ROWS):
        chunk, chunk_codes = texts.slice(start, CHUNK_ROWS), codes[start : start + CHUNK_ROWS]
        table.take(chunk.hash().to_numpy().astype(np.uint16), out=chunk_codes, mode="wrap")
        is_miss = values[chunk_codes.astype(np.uint32)].ne_missing(chunk)
        missed_rows.append(
            np.flatnonzero(is_miss.to_numpy()) + start if is_miss.any() else codes[:0]
        )
    return codes, np.concatenate(missed_rows)
