"""Converters for small schemas, and assertions on their output."""

import zlib
from dataclasses import replace

import numpy as np
import pyarrow as pa

from treesmith.model.signature import Feature, Inputs
from treesmith.runtime.inputs import Converter

NAN = np.nan
SIZE, AGE = Feature("size"), Feature("age")
COLOUR = Feature("colour", "category", ("red", "green", "blue"))
FLOOR = Feature("floor", "category", (30, 10, 2**60 + 1))
CITY = Feature("city", "hashed")


def hash_texts(*texts):
    return np.array([zlib.crc32(text.encode()) >> 1 for text in texts], np.int32)


def create_converter(*features, **input_fields):
    """Return the `read` method of a Converter for `features`."""
    inputs = replace(Inputs(features, named=True, precision="float64"), **input_fields)
    return Converter(inputs, lambda texts: hash_texts(*texts)).read


def to_matrix(rows):
    """Assert that C can read the chunks, and return them as one float64 matrix."""
    parts = []
    for chunk in rows.chunks:
        for array in chunk if isinstance(chunk, list) else [chunk]:
            assert type(array) is np.ndarray and array.flags.aligned
            assert array.dtype in (np.float32, np.float64, np.int32)
        if isinstance(chunk, list):
            columns = [
                np.where(column == -1, NAN, column) if column.dtype == "i4" else column
                for column in chunk
            ]
            chunk = np.column_stack(columns)
        parts.append(chunk.astype(float))
    assert sum(map(len, parts)) == rows.row_count
    return np.concatenate(parts)


def assert_converts(convert, x, expected):
    np.testing.assert_array_equal(to_matrix(convert(x)), np.array(expected, float), strict=True)


class ArrowStream:
    def __init__(self, columns):
        self.table = pa.table(columns)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.table.__arrow_c_stream__(requested_schema)
