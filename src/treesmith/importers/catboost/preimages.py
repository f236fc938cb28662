"""Finds texts with given hashes. A model stores only hashes, but CatBoost's input is text.

CityHash64 of 16 bytes is invertible. With the last eight bytes fixed, each 64-bit hash determines
the first eight, so the unused upper half of the hash is varied until those are ASCII.
"""

import numpy as np

from treesmith.importers.catboost.hashing import MULTIPLIER
from treesmith.model.arrays import Array

SUFFIX = b"_unknown"
CANDIDATES_PER_ITERATION = 256


def find_preimages(hashes: Array) -> list[str]:
    targets = hashes.astype(np.int64).astype(np.uint32).astype(np.uint64)
    prefixes = np.zeros(len(targets), "<u8")
    pending = np.arange(len(targets))
    upper = np.arange(CANDIDATES_PER_ITERATION, dtype=np.uint64)
    while pending.size:
        candidates = _invert_hashes(upper << 32 | targets[pending, None]).astype("<u8")
        characters = candidates.view(np.int8).reshape(*candidates.shape, 8)
        is_text = np.asarray((characters > 0).all(axis=2))
        prefixes[pending] = candidates[np.arange(len(pending)), is_text.argmax(axis=1)]
        pending, upper = pending[~is_text.any(axis=1)], upper + CANDIDATES_PER_ITERATION
    return [(prefix + SUFFIX).decode() for prefix in prefixes.view("S8").tolist()]


def _invert_hashes(hashes: Array) -> Array:
    """Invert `ts_city_up_to_16` of codegen/cityhash.h."""
    suffix = int.from_bytes(SUFFIX, "little")
    high = np.uint64(((suffix + 16) >> 16 | (suffix + 16) << 48) % 2**64)
    inverse = np.uint64(pow(MULTIPLIER, -1, 2**64))
    mixed = _invert_xorshift((hashes ^ np.uint64(suffix)) * inverse) * inverse ^ high
    return _invert_xorshift(mixed) * inverse ^ high


def _invert_xorshift(words: Array) -> Array:
    return words ^ words >> 47
