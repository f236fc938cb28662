"""The arrays, sparse matrices and data frames that pass between the steps of a pipeline.

Importing this module needs only NumPy.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from treesmith.model.arrays import Array

Container = Any
"""A NumPy array, a SciPy sparse matrix, a pandas or Polars frame, or a list of dicts."""


def is_frame(data: Container) -> bool:
    return hasattr(data, "columns")


def is_sparse(data: Container) -> bool:
    return not is_frame(data) and hasattr(data, "tocsc")


def copy_container(data: Container) -> Container:
    """Polars frames, which have no `copy` method, are never modified in place."""
    return data.copy() if hasattr(data, "copy") else data


def count_cells(sample: Container) -> int:
    """Return the number of values that a one-row `sample` stores."""
    if isinstance(sample, list):
        return len(sample[0])
    return int(sample.nnz if is_sparse(sample) else sample.shape[1])


def get_column_dtypes(data: Container) -> list[np.dtype]:
    if is_frame(data):
        return [column.dtype for column in iter_columns(data, range(data.shape[1]))]
    return [data.dtype] * data.shape[1]


def iter_columns(data: Container, indices: Sequence[int], absent: float = 0.0) -> Iterator[Array]:
    """Yield the columns at `indices`. Entries that a sparse matrix omits become `absent`."""
    if is_sparse(data):
        data = data.tocsc()
    for index in indices:
        if is_frame(data):
            yield (data.iloc if hasattr(data, "iloc") else data)[:, index].to_numpy()
        elif is_sparse(data):
            entries = slice(*data.indptr[index : index + 2])
            column = np.full(data.shape[0], absent)
            column[data.indices[entries]] = data.data[entries]
            yield column
        else:
            yield np.asarray(data)[:, index]


def build_frame(frame_type: type, names: Sequence[object], columns: Sequence[Array]) -> Container:
    """Return a pandas or Polars frame in which object columns keep None and NaN apart."""
    if hasattr(frame_type, "iloc"):
        from pandas import Series

        series = [Series(column, dtype=column.dtype) for column in columns]
        return frame_type(dict(zip(names, series, strict=True)))
    import polars as pl

    return pl.DataFrame(
        pl.Series(str(name), column.tolist(), None if {*map(type, column)} == {str} else pl.Object)
        if column.dtype == object
        else pl.Series(str(name), column)
        for name, column in zip(names, columns, strict=True)
    )


def build_sparse(matrix_type: type, width: int, columns: dict[int, Array]) -> Container:
    """Return a sparse matrix that stores every value of `columns`, including zeros."""
    values = np.column_stack(list(columns.values()))
    rows, positions = np.indices(values.shape, np.int32).reshape(2, -1)
    coordinates = rows, np.array(list(columns), np.int32)[positions]
    return matrix_type((values.ravel(), coordinates), shape=(len(values), width))


def build_repeated_rows(sample: Container, columns: dict[int, Array]) -> Container:
    """Repeat a one-row `sample` in the same container and types, with some columns replaced."""
    row_count, width = len(next(iter(columns.values()))), sample.shape[1]
    if is_sparse(sample):
        typed = {index: column.astype(sample.dtype) for index, column in columns.items()}
        return build_sparse(type(sample), width, typed)
    if is_frame(sample):
        arrays = [
            columns[index].astype(original.dtype)
            if index in columns
            else original.repeat(row_count)
            for index, original in enumerate(iter_columns(sample, range(width)))
        ]
        return build_frame(type(sample), sample.columns, arrays)
    matrix = np.empty((row_count, width), sample.dtype, order="F")
    matrix[:] = sample
    for index, column in columns.items():
        matrix[:, index] = column
    return matrix
