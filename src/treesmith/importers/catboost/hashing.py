"""CatBoost's hash of a category, for use at import. codegen/cityhash.h computes it for scoring."""

from collections.abc import Iterable, Sequence

import numpy as np

from treesmith.model.arrays import Array
from treesmith.model.signature import Feature
from treesmith.runtime.inputs.values import format_category

MULTIPLIER = 0x9DDFEA08EB382D69
_K0, _K1, _K2, _K3 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F, 0xC949D7C7509E6557
_MASK = 2**64 - 1


def hash_categories(categories: Iterable[object]) -> Array:
    """Return the signed low 32 bits of the CityHash64 (version 1.0) of each category's text."""
    texts = (format_category(category) or str(category) for category in categories)
    hashes = [_hash_bytes(text.encode()) & _MASK for text in texts]
    return np.array(hashes, np.uint64).astype(np.int32)


def _hash_bytes(text: bytes) -> int:
    """The result, like every intermediate value, is significant only modulo 2**64."""
    size = len(text)
    if size > 64:
        return _hash_long_text(text)
    if size > 32:
        seed = _read_word(text, 0) + (size + _read_word(text, -16)) * _K0
        front = _mix_half(seed, text[8:], _read_word(text, 24))
        seed = _read_word(text, 16) + _read_word(text, -32)
        back = _mix_half(seed, text[-24:], _read_word(text, -8))
        mixed = _apply_xorshift((front[0] + back[1]) * _K2 + (back[0] + front[1]) * _K0)
        return _apply_xorshift(mixed * _K0 + front[1]) * _K2
    if size > 16:
        a, b = _read_word(text, 0) * _K1, _read_word(text, 8)
        c, d = _read_word(text, -8) * _K2, _read_word(text, -16) * _K0
        low = _rotate_right(a - b, 43) + _rotate_right(c, 30) + d
        return _merge_words(low, a + _rotate_right(b ^ _K3, 20) - c + size)
    if size > 8:
        tail = _read_word(text, -8)
        return _merge_words(_read_word(text, 0), _rotate_right(tail + size, size)) ^ tail
    if size >= 4:
        return _merge_words(size + (_read_word(text[:4], 0) << 3), _read_word(text, -4))
    if size == 0:
        return _K2
    head, tail = text[0] + (text[size // 2] << 8), size + (text[-1] << 2)
    return _apply_xorshift(head * _K2 ^ tail * _K3) * _K2


def _hash_long_text(text: bytes) -> int:
    y, z = _read_word(text, -16) ^ _K1, _read_word(text, -56) ^ _K0
    v, w = _mix_chunk(text[-64:], len(text), y), _mix_chunk(text[-32:], len(text) * _K1, _K0)
    z += _apply_xorshift(v[1]) * _K1
    x, y = _rotate_right(z + _read_word(text, 0), 39) * _K1, _rotate_right(y, 33) * _K1
    for start in range(0, len(text) - 64, 64):
        block = text[start : start + 64]
        next_z = _rotate_right(x + y + v[0] + _read_word(block, 16), 37) * _K1 ^ w[1]
        y = _rotate_right(y + v[1] + _read_word(block, 48), 42) * _K1 ^ v[0]
        x, z = _rotate_right(z ^ w[0], 33), next_z
        v, w = _mix_chunk(block, v[1] * _K1, z + w[0]), _mix_chunk(block[32:], x + w[1], y)
    low = _merge_words(v[0], w[0]) + _apply_xorshift(y) * _K1 + z
    return _merge_words(low, _merge_words(v[1], w[1]) + x)


def _mix_half(seed: int, middle: bytes, last: int) -> tuple[int, int]:
    first_sum = seed + _read_word(middle, 0)
    second_sum = first_sum + _read_word(middle, 8)
    words = seed + last, second_sum, seed, first_sum
    return second_sum + last, sum(map(_rotate_right, words, (52, 31, 37, 7), strict=True))


def _mix_chunk(chunk: bytes, first_seed: int, second_seed: int) -> tuple[int, int]:
    head, last = first_seed + _read_word(chunk, 0), _read_word(chunk, 24)
    body = head + _read_word(chunk, 8) + _read_word(chunk, 16)
    mixed = _rotate_right(second_seed + head + last, 21) + _rotate_right(body, 44) + head
    return (body + last) & _MASK, mixed & _MASK


def _merge_words(low: int, high: int) -> int:
    mixed = _apply_xorshift((low ^ high) * MULTIPLIER)
    return _apply_xorshift((high ^ mixed) * MULTIPLIER) * MULTIPLIER


def _read_word(text: bytes, offset: int) -> int:
    return int.from_bytes(text[offset:][:8], "little")


def _rotate_right(word: int, bit_count: int) -> int:
    return ((word & _MASK) >> bit_count | word << (64 - bit_count)) & _MASK


def _apply_xorshift(word: int) -> int:
    return word & _MASK ^ (word & _MASK) >> 47


def merge_hashed_features(name: str, features: Sequence[Feature]) -> Feature:
    """Describe a column that several CatBoost models hash, each of which has one of `features`."""
    if any(feature.hashes is None for feature in features):
        return Feature(name, "hashed")
    hashes = tuple(sorted({value for feature in features for value in feature.hashes or ()}))
    counts = [feature.max_unlisted_categories for feature in features]
    # The models may omit different categories, so only the sum bounds their number.
    unlisted_count = None if None in counts else sum(filter(None, counts))
    return Feature(name, "hashed", hashes=hashes, max_unlisted_categories=unlisted_count)
