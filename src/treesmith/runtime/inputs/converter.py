"""Encodes an input as chunks that C can read.

Named inputs (frames and records) hold category values. In a matrix, numbers are category codes.
"""

import struct
from collections.abc import Iterator
from functools import partial
from itertools import starmap
from typing import TYPE_CHECKING, Any, cast, override

import numpy as np

from treesmith.errors import DataError
from treesmith.formatting import format_list
from treesmith.model.arrays import Array
from treesmith.model.signature import Inputs
from treesmith.runtime.abi import FLOAT_TYPES
from treesmith.runtime.encoded_rows import EncodedRows, LazyChunks
from treesmith.runtime.inputs.categories import HashTexts
from treesmith.runtime.inputs.columns import (
    CHUNK_ROWS,
    MAX_EXACT_INTEGER,
    NUMBER_TYPES,
    Column,
    DictionaryColumn,
    from_array,
    get_first_row,
    is_broadcast,
)
from treesmith.runtime.inputs.encoders import (
    CategoryEncoder,
    CodeEncoder,
    Encoder,
    HashEncoder,
    as_floats,
    create_encoder,
)
from treesmith.runtime.inputs.frames import Frame, as_frame
from treesmith.runtime.inputs.matrices import MatrixValidator
from treesmith.runtime.inputs.reader import InputReader
from treesmith.runtime.inputs.record_layout import RecordLayout, create_record_layout
from treesmith.runtime.inputs.sparse import generate_dense_chunks
from treesmith.runtime.inputs.values import InvalidValueError
from treesmith.runtime.library import Chunk

if TYPE_CHECKING:
    from scipy.sparse import sparray

MAX_COPIED_ROWS = 512
"""Up to this row count, copying a numeric frame is faster than reading each of its columns."""
MAX_EXPORTED_CELLS = 1 << 21
"""A larger frame is read column by column, which copies neither chunks nor unused columns."""


class Converter(InputReader[EncodedRows]):
    """Thread-safe. Each `_try_*` method is a fast path, and returns None if it does not apply."""

    def __init__(self, inputs: Inputs, hash_texts: HashTexts, *, streams: bool = False) -> None:
        """With `streams`, the numbers of a long frame are cast lazily, one chunk at a time."""
        super().__init__(inputs)
        self._hash_texts, self._streams = hash_texts, streams
        self._encoders = [
            create_encoder(feature, inputs, hash_texts) for feature in inputs.features
        ]
        self._hash_encoders: dict[int, HashEncoder] = {}
        self._stored_codes: dict[int, dict[object, float]] = {}
        for index, encoder in enumerate(self._encoders):
            if isinstance(encoder, HashEncoder):
                self._hash_encoders[index] = encoder
            elif isinstance(encoder, CategoryEncoder):
                self._stored_codes[index] = encoder.get_cell_codes()
        self._has_unused_features = not all(feature.is_used for feature in inputs.features)
        self._hashed_indices = list(self._hash_encoders)
        self.validator = MatrixValidator(inputs, self._hash_encoders)
        self._array_precision = "float32" if inputs.narrows_integer_arrays else inputs.precision
        self._keeps_types = bool(inputs.type_groups or inputs.integer_rules) or any(
            feature.none != "missing" for feature in inputs.features
        )

    as_frame = staticmethod(as_frame)

    def with_hash_function(self, hash_texts: HashTexts) -> Converter:
        return Converter(self.inputs, hash_texts)

    def export_frame(self, frame: Frame) -> tuple[object, ...] | None:
        """Return the argument with which a fast path reads `frame`, or None."""
        indices = self.selector.match_labels(tuple(frame.labels))
        if frame.row_count == 1 and not self._keeps_types and (cells := frame.read_single_row()):
            return indices, cells
        if not 0 < frame.row_count * len(frame.labels) <= MAX_EXPORTED_CELLS:
            return None
        blocks = frame.export_blocks(self._keeps_types)
        return None if blocks is None else (indices, frame.row_count, *blocks)

    def create_record_layout(self) -> RecordLayout | None:
        return create_record_layout(self.inputs, self._encoders, self.selector.absent_cells)

    @override
    def convert_columns(self, columns: list[Column]) -> EncodedRows:
        pairs = zip(self._assign_encoders(dict(enumerate(columns))), columns, strict=True)
        return EncodedRows.from_columns(self.inputs, [*starmap(_encode_column, pairs)])

    @override
    def convert_row(self, cells: list[object]) -> EncodedRows:
        return self._try_single_row(cells.copy()) or super().convert_row(cells)

    @override
    def convert_frame(self, frame: Frame, indices: list[int | None]) -> EncodedRows:
        if rows := self._try_numeric_frame(frame, indices):
            return rows
        if self._streams and frame.row_count > CHUNK_ROWS:
            return self._stream_frame(frame, indices)
        columns = self.selector.read_frame_columns(frame, indices)
        if frame.row_count == 1 and (rows := self._try_frame_row(columns)):
            return rows
        return self.convert_columns(columns)

    @override
    def convert_matrix(self, matrix: Array) -> EncodedRows:
        if matrix.dtype in FLOAT_TYPES or (matrix.dtype.kind in "fiub" and not self._hash_encoders):
            matrix = as_floats(matrix, self._array_precision)
            if self.validator.checks:
                self.validator.validate_matrix(matrix)
            return EncodedRows(self.inputs, len(matrix), [matrix])
        if rows := self._try_object_matrix(matrix):
            return rows
        columns = [
            self.selector.read_matrix_column(matrix, index) for index in range(matrix.shape[1])
        ]
        has_text = [isinstance(column, DictionaryColumn) and column.has_text for column in columns]
        any_text = any(has_text)
        if any_text and self.inputs.unplaced_categories:
            return self.convert_columns(columns)
        encoded_columns = []
        for index, (encoder, column) in enumerate(zip(self._encoders, columns, strict=True)):
            if isinstance(encoder, CategoryEncoder):
                if any_text and encoder.feature.categories and not encoder.categories.all_text:
                    raise DataError(
                        f"in rows that hold text, {encoder.feature.name!r} could be a category's "
                        "value or its code; pass a dict or frame of values, or only codes"
                    )
                encoder = encoder if has_text[index] else CodeEncoder(encoder)
            encoded = encoder(column)
            if not has_text[index]:
                self.validator.validate_codes(index, encoded)
            if self.inputs.narrows_integer_arrays and not any_text:
                with np.errstate(over="ignore"):
                    encoded = encoded.astype(np.float32)
            encoded_columns.append(encoded)
        return EncodedRows.from_columns(self.inputs, encoded_columns)

    @override
    def convert_sparse(self, matrix: sparray) -> EncodedRows:
        precision = "float64" if self._hash_encoders else self._array_precision
        dtype = matrix.dtype if matrix.dtype in FLOAT_TYPES else np.dtype(precision)
        fill_value = np.nan if self.inputs.absent == "missing" else 0.0
        matrix = matrix.tocsr()
        for index, _, check_column in self.validator.checks:
            chunks = generate_dense_chunks(matrix[:, [index]], dtype, fill_value)
            check_column(np.concatenate([np.empty((0, 1)), *chunks]).ravel())
        generate_chunks = partial(generate_dense_chunks, matrix, dtype, fill_value)
        return EncodedRows(self.inputs, matrix.shape[0], LazyChunks(generate_chunks))

    def _stream_frame(self, frame: Frame, indices: list[int | None]) -> EncodedRows:
        """Encode categories now, so each distinct value is looked up once, and numbers lazily."""
        arrays, dtypes = self.selector.select_arrays(frame, indices)

        def read_column(index: int, array: Any, row_count: int) -> Column:
            return self.selector.read_frame_column(
                frame, index, array, dtypes.get(index), row_count
            )

        columns = {
            index: read_column(index, array, frame.row_count)
            for index, array in enumerate(arrays)
            if array is not None
            and (self._encoders[index].encodes_categories or not frame.is_numeric(array))
        }
        encoders = self._assign_encoders(columns)
        encoded = {index: encoders[index](columns.pop(index)) for index in list(columns)}

        def encode_slice(index: int, rows: slice) -> Array:
            if index in encoded:
                return encoded[index][rows]
            array = None if arrays[index] is None else arrays[index][rows]
            return encoders[index](read_column(index, array, rows.stop - rows.start))

        def generate_chunks() -> Iterator[Chunk]:
            for start in range(0, frame.row_count, CHUNK_ROWS):
                rows = slice(start, min(start + CHUNK_ROWS, frame.row_count))
                yield [encode_slice(index, rows) for index in range(len(arrays))]

        return EncodedRows(self.inputs, frame.row_count, LazyChunks(generate_chunks))

    def _assign_encoders(self, columns: dict[int, Column]) -> list[Encoder]:
        """Return each feature's encoder.

        A LightGBM file lists the categories of each categorical pandas column, without naming the
        column. If the importer could not tell which features own these `unplaced_categories`, they
        are assigned to the input's categorical columns in order, as LightGBM does.
        """
        if not (category_lists := self.inputs.unplaced_categories):
            return self._encoders
        categorical = {
            index: column
            for index, column in columns.items()
            if isinstance(column, DictionaryColumn) and (column.categorical or column.has_text)
        }
        encoders, match_count = list(self._encoders), 0
        for (index, column), categories in zip(categorical.items(), category_lists, strict=False):
            encoder = CategoryEncoder(self.inputs.features[index], self.inputs, categories)
            encoders[index] = encoder
            match_count += column.categorical or encoder.categories.all_text
        if not match_count == len(categorical) == len(category_lists):
            names = format_list([self.feature_names[index] for index in categorical])
            raise DataError(
                f"the model was trained on {len(category_lists)} categorical columns and does not "
                f"say which, but those of the data are: {names}; give a categorical type to just "
                "those that had one in training, or load the model with their names as "
                "category_columns (--category-columns)"
            )
        return encoders

    def _try_numeric_frame(self, frame: Frame, indices: list[int | None]) -> EncodedRows | None:
        """Copy a short frame of numbers into one matrix."""
        has_categories = self._stored_codes or self.inputs.unplaced_categories
        if has_categories or not 0 < frame.row_count <= MAX_COPIED_ROWS:
            return None
        # A matrix has one dtype, and an unused column may hold anything.
        if self.inputs.type_groups or self._has_unused_features:
            return None
        if (matrix := frame.to_exact_matrix(cast(list[int], indices))) is None:
            return None
        if self._hash_encoders and np.count_nonzero(matrix.take(self._hashed_indices, 1) % 1):
            return None
        for index, encoder in self._hash_encoders.items():
            encoder.check_integers(matrix[:, index])
        return EncodedRows(self.inputs, frame.row_count, [matrix])

    def _try_frame_row(self, columns: list[Column]) -> EncodedRows | None:
        """Encode the columns of a one-row frame as a single row."""
        cells = []
        for encoder, column in zip(self._encoders, columns, strict=True):
            if not isinstance(column, DictionaryColumn):
                if self.inputs.type_groups and column.dtype == np.float32:
                    return None
                cells.append(cell := column.item())
                # A large integer must be rounded to float32 once, as it is in a longer frame.
                if type(cell) is int and abs(cell) >= MAX_EXACT_INTEGER:
                    return None
            elif not encoder.encodes_categories or column.codes[0] < 0:
                return None
            else:
                cells.append(column.values[column.codes[0]])
        return self._try_single_row(cells)

    def _try_single_row(self, cells: list[Any]) -> EncodedRows | None:
        """Encode numbers and valid categories without building columns. Modifies `cells`."""
        texts = {}
        try:
            for index, codes in self._stored_codes.items():
                if type(cell := cells[index]) is str and cell not in codes:
                    code = self._encoders[index].encode_value(cell)
                    cells[index] = None if code == -1 else code
                else:
                    cells[index] = codes[cell]
            for index, encoder in self._hash_encoders.items():
                if type(cell := cells[index]) is str:
                    texts[index], cells[index] = cell, None
                elif (
                    encoder.categories.rejects_unseen
                    or type(cell) is not int
                    or abs(cell) >= MAX_EXACT_INTEGER
                ):
                    return None
            if self.inputs.unplaced_categories or not set(map(type, cells)) <= NUMBER_TYPES:
                return None
            row = np.array([cells], np.float64)
        except KeyError, TypeError, OverflowError, InvalidValueError:
            return None
        if not texts:
            return EncodedRows(self.inputs, 1, [row])
        columns = list(row.T)
        hashes = self._hash_texts([*texts.values()])
        for (index, text), code, column in zip(
            texts.items(), hashes.tolist(), hashes[:, None], strict=True
        ):
            categories = self._hash_encoders[index].categories
            if not (categories.accepts_any_text or code in categories.hashes):
                try:
                    if (replacement := categories.encode_unknown(text)) is not None:
                        column[0] = replacement
                except InvalidValueError:
                    return None
            columns[index] = column
        return EncodedRows(self.inputs, 1, [columns])

    def _try_object_matrix(self, matrix: Array) -> EncodedRows | None:
        """Cast all numeric columns of CatBoost's usual object matrix at once."""
        if matrix.dtype != object or not self._hash_encoders or self._stored_codes:
            return None
        if len(matrix) == 1 and (rows := self._try_single_row(matrix[0].tolist())):
            return rows
        cells = np.delete(matrix, self._hashed_indices, axis=1).T
        try:
            # Three times as fast as NumPy's cast, and it rejects strings.
            numbers = struct.pack(f"{cells.size}d", *cells.ravel().tolist())
        except struct.error, OverflowError:
            return None
        columns = list(np.frombuffer(numbers).reshape(cells.shape))
        for index, encoder in self._hash_encoders.items():
            columns.insert(index, encoder(from_array(matrix[:, index], encoder.feature.name)))
        return EncodedRows.from_columns(self.inputs, columns)


def _encode_column(encoder: Encoder, column: Column) -> Array:
    """Encode a broadcast value once, and keep its stride of 0 so that C quantizes it once."""
    if is_broadcast(column):
        return np.broadcast_to(encoder(get_first_row(column)), len(column))
    return encoder(column)
