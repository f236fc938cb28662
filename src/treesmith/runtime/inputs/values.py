"""Converts one cell's value to a number or to text."""

from decimal import Decimal
from numbers import Real

import numpy as np

from treesmith.formatting import format_value
from treesmith.runtime.inputs.columns import MAX_EXACT_INTEGER

_BOOLEANS = {"true": 1, "false": 0}


class InvalidValueError(Exception):
    """A value that the feature cannot take. It is an error only if some row holds it."""


def parse_number(value: object) -> float | None:
    """Return the number that `value` is or spells, or None. Integers are not rounded."""
    if isinstance(value, Decimal):
        return int(value) if _is_integral(value) else float(value)
    if isinstance(value, Real | np.bool_):
        # NumPy's timedelta is a subclass of its integers.
        return None if isinstance(value, np.timedelta64) else value  # type: ignore[return-value]
    text = decode_text(value) if isinstance(value, bytes) else value
    if not isinstance(text, str) or "_" in text:
        return None
    for parse in int, float:
        try:
            return parse(text)
        except ValueError:
            continue
    return _BOOLEANS.get(text.strip().lower())


def format_category(value: object) -> str | None:
    """Return text as it is and an exact integer in decimal, as CatBoost hashes them; else None."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return decode_text(value)
    number: object = parse_number(value)
    if isinstance(number, int | np.bool_ | np.integer):
        return str(int(number))
    if isinstance(number, float | np.floating) and float(number).is_integer():
        return str(int(number)) if abs(int(number)) <= MAX_EXACT_INTEGER else None
    return None


def decode_text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise InvalidValueError(f"{format_value(value)} is not UTF-8; decode it to text") from None


def _is_integral(value: Decimal) -> bool:
    """Also bound the exponent, above every SQL decimal type, so that `int(value)` is cheap."""
    return value.is_finite() and value.adjusted() < 80 and value == value.to_integral_value()
