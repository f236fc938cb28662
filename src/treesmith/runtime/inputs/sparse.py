"""Converts a SciPy sparse matrix to dense chunks of bounded size."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from treesmith.model.arrays import Array, compute_segment_ids

if TYPE_CHECKING:
    from scipy.sparse import sparray

CHUNK_CELLS = 1 << 21


def generate_dense_chunks(matrix: sparray, dtype: np.dtype, fill_value: float) -> Iterator[Array]:
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    row_count, column_count = matrix.shape
    step = max(1, CHUNK_CELLS // column_count)
    for start in range(0, row_count, step):
        offsets = matrix.indptr[start : start + step + 1]
        entries = slice(offsets[0], offsets[-1])
        chunk = np.full((len(offsets) - 1, column_count), fill_value, dtype)
        chunk[compute_segment_ids(offsets), matrix.indices[entries]] = matrix.data[entries]
        yield chunk
