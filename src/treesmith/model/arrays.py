"""NumPy helpers for flat, immutable tables.

A ragged table is stored as its concatenated items and an offset array: segment `i` is
`items[offsets[i]:offsets[i + 1]]`.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from treesmith.errors import ModelError

Array = NDArray[Any]


def check_model(condition: object, problem: str) -> None:
    """Raise a ModelError that describes `problem` unless `condition` is true."""
    if not condition:
        raise ModelError(f"the model is damaged: {problem}; save it again from its source")


def check_indices(indices: Array, stop: int, item: str, field: str) -> None:
    """Check that each `item`, such as a split, has its `field` in `range(stop)`."""
    if not is_in_range(indices, stop):
        index = int(np.argmax((indices < 0) | (indices >= stop)))
        problem = f"{item} {index}: {field} {indices[index]} is outside the range 0..{stop - 1}"
        check_model(False, problem)


def check_shapes(owner: object, shape: tuple[int, ...], *names: str) -> None:
    """Check that each named field of `owner` is None or an array of `shape`."""
    for name in names:
        if (array := getattr(owner, name)) is not None:
            check_model(array.shape == shape, f"{name} has shape {array.shape}, expected {shape}")


def freeze_arrays(owner: object, **dtypes: DTypeLike) -> None:
    """Make the named fields of a frozen dataclass read-only arrays. None stays None."""
    for name, dtype in dtypes.items():
        if (value := getattr(owner, name)) is not None:
            array = np.ascontiguousarray(value, dtype).view()
            array.flags.writeable = False
            object.__setattr__(owner, name, array)


def is_in_range(indices: Array, stop: int) -> bool:
    return indices.size == 0 or bool(indices.min() >= 0 and indices.max() < stop)


def compute_offsets(sizes: ArrayLike) -> Array:
    """Return the offset array of segments with these sizes."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def is_offset_array(offsets: Array, segment_count: int, item_count: int) -> bool:
    return (
        offsets.shape == (segment_count + 1,)
        and offsets[0] == 0
        and offsets[-1] == item_count
        and bool((np.diff(offsets) >= 0).all())
    )


def compute_segment_ids(offsets: Array) -> Array:
    """Return the index of each item's segment."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))


def expand_ranges(starts: Array, sizes: Array) -> Array:
    """Concatenate `range(starts[i], starts[i] + sizes[i])` over all `i`."""
    offsets = compute_offsets(sizes)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], sizes)


def select_segments(offsets: Array, segments: Array) -> tuple[Array, Array]:
    """Return the offset array of a table of only `segments`, and the indices of their items."""
    sizes = offsets[segments + 1] - offsets[segments]
    return compute_offsets(sizes), expand_ranges(offsets[segments], sizes)


def group_indices(keys: Array, key_count: int) -> list[Array]:
    """For each key in `range(key_count)`, return the ascending indices at which `keys` has it."""
    order = np.argsort(keys.astype(np.min_scalar_type(key_count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(keys, minlength=key_count)))[:key_count]


def floor_to_float32(values: ArrayLike) -> Array:
    """Round down to float32, so that for a float32 `x`, `x <= result` equals `x <= value`."""
    values = np.asarray(values, np.float64)
    with np.errstate(over="ignore"):
        nearest = values.astype(np.float32)
        return np.where(nearest > values, np.nextafter(nearest, np.float32(-np.inf)), nearest)
