"""Detects the decimal mark from the columns that are read as numbers."""

from collections.abc import Iterable

import polars as pl

from treesmith.errors import DataError
from treesmith.formatting import format_value

_NUMERIC = r"^[-+]?[0-9.,]*[0-9][0-9.,]*(?:[eE][-+]?[0-9]+)?$"
_FRACTION = r"^[-+]?[0-9{other}]*[{mark}][0-9]+(?:[eE][-+]?[0-9]+)?$"
_GROUPED = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
"""A number whose mark could as well separate thousands."""


def detect_decimal_mark(columns: Iterable[tuple[str, pl.Series]], separator: str) -> str | None:
    """Return the mark that these labelled text columns show, or None if they show none.

    `8.250` alone is a fraction where commas or spaces separate cells, since no locale that groups
    digits with a point writes such a file. With any other `separator` it is refused.
    """
    has_comma, ambiguous = False, None
    for label, column in columns:
        if not column.str.contains(r"[0-9][.,]|[.,][0-9]").any():
            continue
        texts = column.str.strip_chars()
        numbers = texts.filter(texts.str.contains(_NUMERIC))
        if 2 * len(numbers) <= texts.str.contains("[0-9]").sum():
            continue
        is_grouped = numbers.str.contains(_GROUPED)
        has_point = numbers.str.contains(_FRACTION.format(mark=".", other=","))
        if (has_point & ~is_grouped).any():
            return "."
        is_comma_fraction = numbers.str.contains(_FRACTION.format(mark=",", other="."))
        has_comma |= (is_comma_fraction & ~is_grouped).any()
        if has_point.any():
            ambiguous = ambiguous or (label, numbers.filter(has_point)[0])
    if ambiguous and (has_comma or separator not in ", "):
        label, text = ambiguous
        raise DataError(
            f"{format_value(text)} in column {format_value(label)} may be {float(text)} or "
            f"{text.replace('.', '')}; pass --decimal . if the point is the decimal mark, or "
            "remove the thousands separators"
        )
    return "," if has_comma else "." if ambiguous else None
