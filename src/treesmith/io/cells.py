"""Parses the text of cells as numbers and missing values."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import polars as pl

from treesmith.formatting import format_value
from treesmith.io.columns import is_text
from treesmith.runtime.inputs import CellError

MISSING_MARKERS = (
    *("", "NA", "na", "NaN", "nan", "NAN", "-NaN", "-nan", "null", "NULL", "Null"),
    *("N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "\\N"),
    *("1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
"""What spreadsheets, pandas, R, C runtimes and database exports write for a missing value."""
NUMERIC_PLACEHOLDERS = ("None", "?", ".", "..", "--", "*", "**", "***")
"""Placeholders that mean missing among numbers only: elsewhere they may be labels."""
BOOLEANS = {"true": 1, "false": 0}
NUMBER_PATTERN = r"(?i:[-+]?(?:(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity))"
"""A number with either decimal mark, for both `re` and Polars."""

_ANY_CASE_MARKERS = tuple(
    "".join(letters)
    for marker in (*MISSING_MARKERS, *NUMERIC_PLACEHOLDERS)
    for letters in product(*({letter.lower(), letter.upper()} for letter in marker))
)
"""The markers among numbers. Listing each letter case is faster than converting every cell."""
_CURRENCY = r"(?:-?[$£]|[$£]-)"
_LEADING_GROUPS = r"[1-9][0-9]{0,2}(?:,[0-9]{3})+"
_GROUPED = rf"^[-+]?{_LEADING_GROUPS}(?:\.[0-9]+|,[0-9]{{3}})$"
"""A number whose commas cannot be decimal marks, such as `1,008.64` or `1,234,567`."""
_AMOUNT = rf"^{_CURRENCY}(?:[0-9]+|{_LEADING_GROUPS})(?:\.[0-9]+)?$"
"""An amount in a currency whose sign shows that commas group digits, such as `$1,250`."""


@dataclass(frozen=True)
class CellParser:
    decimal: str
    markers: tuple[str, ...]
    """Markers of a missing value. A numeric one matches by value, so -999 also matches -999.0."""

    @cached_property
    def missing_numbers(self) -> list[float]:
        """The values of the numeric markers. A decimal point is valid in them for any file."""
        markers = [text.strip() for text in self.markers if text not in MISSING_MARKERS]
        numeric = [text for text in markers if re.fullmatch(NUMBER_PATTERN, text)]
        if self.decimal == ".":
            numeric = [text for text in numeric if "," not in text]
        return [float(text.replace(",", ".")) for text in numeric]

    def strip_cells(self, texts: pl.Series, numeric: bool = False) -> pl.Series:
        """Strip padding and null the missing markers, with more of them if `numeric`.

        Among numbers, NUMERIC_PLACEHOLDERS count too, and built-in markers match in any case.
        """
        texts = texts.str.strip_chars()
        markers = [*map(str.strip, self.markers), *(_ANY_CASE_MARKERS if numeric else ())]
        is_missing = texts.is_in(markers)
        if self.missing_numbers:
            is_number = texts.str.contains(f"^{NUMBER_PATTERN}$")
            is_missing |= is_number & self.try_parse(texts).is_in(self.missing_numbers)
        return texts.set(is_missing.fill_null(False), None)

    def mask_missing(self, column: pl.Series) -> pl.Series:
        """Replace missing markers with null in a column of any type. Other cells are unchanged."""
        if is_text(column):
            is_missing = self.strip_cells(column.cast(pl.String)).is_null()
        elif column.dtype.is_numeric() and self.missing_numbers:
            # A float32 column holds the marker rounded to float32.
            dtype = pl.Float32 if column.dtype == pl.Float32 else pl.Float64
            markers = pl.Series(self.missing_numbers).cast(dtype)
            is_missing = column.cast(dtype).is_in(markers.implode()).fill_null(False)
        else:
            return column
        return pl.select(pl.when(~is_missing).then(column).alias(column.name)).to_series()

    def try_parse(self, stripped: pl.Series) -> pl.Series:
        """Return Float64 values, with null where a cell is missing or is not a number."""
        if self.decimal == ",":  # A point is then a thousands separator.
            stripped = stripped.str.replace_many([",", "."], [".", ","])
        numbers = stripped.cast(pl.Float64, strict=False)
        if numbers.null_count() == stripped.null_count():
            return numbers
        booleans = stripped.str.to_lowercase().replace_strict(
            BOOLEANS, default=None, return_dtype=pl.Float64
        )
        numbers = numbers.fill_null(booleans)
        if numbers.null_count() == stripped.null_count():
            return numbers
        pattern = _GROUPED if self.decimal == "," else f"{_GROUPED}|{_AMOUNT}"
        digits = stripped.str.extract(pattern, 0).str.replace_all("[$£,]", "")
        return numbers.fill_null(digits.cast(pl.Float64))

    def parse_numbers(self, column: pl.Series, name: str) -> pl.Series:
        if column.dtype != pl.String:
            return self.mask_missing(column)
        stripped = self.strip_cells(column, numeric=True)
        numbers = self.try_parse(stripped)
        if numbers.null_count() > stripped.null_count():
            raise self.build_number_error(stripped, numbers, name)
        return numbers

    def build_number_error(
        self, stripped: pl.Series, numbers: pl.Series, name: str, extra_remedy: str = ""
    ) -> CellError:
        row = (numbers.is_null() & stripped.is_not_null()).arg_true()[0]
        text, other = stripped[row], "," if self.decimal == "." else "."
        remedy = f"correct it, or pass --na {format_value(text)} if it means missing"
        if re.fullmatch(r"[-+]?[0-9]{1,3}(?:[\s'’][0-9]{3})+(?:[.,][0-9]+)?", text):
            remedy = "remove thousands separators"
        elif other in text and text.lstrip("+-").replace(",", "").replace(".", "").isdigit():
            remedy = f"remove thousands separators, or pass --decimal {other} if that is the mark"
        return CellError(row, name, f"{format_value(text)} is not a number; {remedy}{extra_remedy}")
