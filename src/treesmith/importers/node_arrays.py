"""Vectorized helpers that build the arrays of Nodes."""

from collections.abc import Callable, Sequence

import numpy as np

from treesmith.model.arrays import Array, check_indices
from treesmith.model.signals import Signal

SignalTypes = Sequence[Callable[[int], Signal]]
"""Each creates a signal from a feature index."""


def assign_signals(
    feature: Array, signal_type: Array, feature_count: int, types: SignalTypes
) -> tuple[tuple[Signal, ...], Array]:
    """Return the distinct signals `types[signal_type](feature)`, and each split's signal index."""
    check_indices(feature, feature_count, "split", "feature")
    keys = feature.astype(np.intp) * len(types) + signal_type
    is_used = np.bincount(keys) > 0
    pairs = (divmod(key, len(types)) for key in np.flatnonzero(is_used).tolist())
    signals = tuple(types[type_index](index) for index, type_index in pairs)
    return signals, (np.cumsum(is_used, dtype=np.int32) - 1)[keys]


def scatter_values(mask: Array, values: Array) -> Array:
    """Return `values` where `mask` is true, and zero elsewhere."""
    result = np.zeros(len(mask), values.dtype)
    result[mask] = values
    return result


def unpack_bitsets(words: Array) -> Array:
    """Expand the last axis of 32-bit words to booleans, least significant bit first."""
    packed = np.ascontiguousarray(words, "<u4").view(np.uint8)
    return np.unpackbits(packed, axis=-1, bitorder="little").view(bool)
