"""Parses decimal numbers as CatBoost's JSON reader does.

It converts the digits to a float and then divides by a power of ten. That rounds twice, so a
reloaded export can differ in the last bit from the model that wrote it. To predict what CatBoost
predicts from the same file, this module makes the same two roundings.
"""

from collections.abc import Sequence

import numpy as np
from msgspec import Raw

from treesmith.importers.parsing import parse_integers
from treesmith.model.arrays import Array, check_model

MAX_DIGITS = 17
MAX_EXPONENT = 308
POWERS_OF_TEN = np.array([float(10**power) for power in range(MAX_EXPONENT + 1)])
EXPONENT_AS_ITEM = bytes.maketrans(b"eE", b",,")


def parse_decimals(texts: Sequence[bytes | Raw]) -> Array:
    """Return the concatenated numbers of `texts`, each a JSON number or a list of numbers."""
    text = b",".join(texts).translate(None, b"[] \t\r\n")
    if text in (b"", b"null"):
        return np.empty(0)
    check_model(not text.translate(None, b"0123456789+-.eE,"), "a leaf or bias is not a number")
    # With decimal points removed and exponents as separate items, every item is an integer.
    items = parse_integers(text.translate(EXPONENT_AS_ITEM, b"."), ",")
    characters = np.frombuffer(text + b",", np.uint8)
    # Decimal points, commas and exponent markers.
    delimiters = np.flatnonzero(((characters | 2) == ord(".")) | (characters > ord("9")))
    is_point = characters[delimiters] == ord(".")
    ends = np.flatnonzero(~is_point)
    check_model(len(ends) == len(items), "a leaf or bias is not a number")
    power = np.where(is_point[ends - 1], delimiters[ends - 1] + 1 - delimiters[ends], 0)
    has_exponent = characters[delimiters[ends]] != ord(",")
    is_exponent = np.roll(has_exponent, 1)
    power[has_exponent] += items[is_exponent]
    digits, power = items[~is_exponent], power[~is_exponent]
    check_model(
        max(-digits.min().item(), digits.max()) <= 10**MAX_DIGITS and power.max() <= MAX_EXPONENT,
        f"a number is too large or has more than {MAX_DIGITS} digits",
    )
    return _scale_by_power(_as_floats(digits), power)


def _as_floats(digits: Array) -> Array:
    """Convert as CatBoost does, which accumulates digits in an integer only up to 2**53."""
    values = digits.astype(float)
    inexact = np.flatnonzero(np.abs(digits) >= 10 * 2**53)
    last = np.fmod(digits[inexact], 10)
    values[inexact] = (digits[inexact] - last) // 10 * 10.0 + last
    return values


def _scale_by_power(values: Array, power: Array) -> Array:
    values /= POWERS_OF_TEN.take(-power, mode="clip")
    extreme = np.flatnonzero((power > 0) | (power < -MAX_EXPONENT))
    values[extreme] *= POWERS_OF_TEN.take(power[extreme], mode="clip")
    values[extreme] /= POWERS_OF_TEN.take(-power[extreme] - MAX_EXPONENT, mode="clip")
    return values
