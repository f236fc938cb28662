"""Validates the `threads`, `offset` and `out` arguments of Predictor's methods."""

import numpy as np

from treesmith.errors import DataError
from treesmith.model.arrays import Array
from treesmith.runtime.library import Chunk


def validate_thread_count(threads: object) -> int:
    if type(threads) is bool or not isinstance(threads, int | np.integer) or threads < 1:
        description = repr(threads) if np.isscalar(threads) else f"a {type(threads).__name__}"
        raise DataError(
            f"threads is {description}; give an integer from 1, or None for all cores. It is the "
            "second argument: pass all features in the first, and no targets"
        )
    return int(threads)


def validate_output(out: object, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    if (
        isinstance(out, np.ndarray)
        and out.shape == shape
        and out.dtype == dtype
        and out.flags.carray
    ):
        return out
    raise DataError(f"out must be a writeable C-ordered {dtype} array of shape {shape}")


def check_no_overlap(out: Array, chunk: Chunk, offset: Array | None) -> None:
    arrays = [*chunk, offset] if isinstance(chunk, list) else [chunk, offset]
    if any(array is not None and np.may_share_memory(out, array) for array in arrays):
        raise DataError("out overlaps x or offset in memory; pass a separate array")


def validate_offsets(offset: object, row_count: int, output_count: int) -> Array:
    """Return `offset` as a C-ordered float64 array of shape (row_count, output_count)."""
    try:
        values = np.ma.filled(np.ma.asarray(offset, np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise DataError(f"offset must hold numbers: {error}") from error
    shape = (row_count, output_count)
    is_vector = 1 in shape and values.shape == (row_count * output_count,)
    if not (values.ndim == 0 or is_vector or values.shape == shape):
        expected = (row_count,) if output_count == 1 else shape
        raise DataError(f"offset has shape {values.shape}, but these rows need {expected}")
    if np.isnan(values).any():
        raise DataError("offset has a missing value; give a number for every row")
    if values.ndim == 0:
        return np.full(shape, values)
    return np.require(values.reshape(shape), requirements=("C", "A"))
