"""Classifies columns by type and content, to find those that cannot be features in training."""

import re
from collections import defaultdict

import polars as pl

MAJORITY_FRACTION = 0.8
"""A format decides a column's type if more than this fraction of its values have it."""
MIN_IDENTIFIER_ROWS = 20
"""Below this row count, distinct values alone are no evidence of an identifier."""
MIN_IDENTIFIER_DISTINCT_FRACTION = 0.9
MIN_FREE_TEXT_LENGTH = 40
"""Mostly distinct values of this mean length are prose, not categories."""

_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[^a-z])(id|idx|index|key|no|nr|num|number|row|rownames?|unnamed: \d+)\W*$|^id[^a-z])"
    r"|[a-z](Id|ID|No|Key|Number)$"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d{1,2}(st|nd|rd|th)?"
_TIME = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?( ?(z|[a-z]{3,4}|[-+]\d\d(:?\d\d)?))?"
_DATES = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}",
    r"\d{1,2}[-/]\d{1,2}[-/]\d\d(\d\d)?",
    r"\d{1,2}\. ?\d{1,2}\. ?\d{4}|\d\d\.\d\d\.\d\d",
    r"(1[6-9]|2[01])\d\d([-/m](0?[1-9]|1[0-2])|[- ]?q[1-4]|-?w\d\d)",
    r"((0?[1-9]|1[0-2])[-/]|q[1-4][- ])(1[6-9]|2[01])\d\d",
    r"\d{8}t\d{4,6}z?",
    rf"{_DAY}[-/ ]?{_MONTH}([-/, ]*\d\d(\d\d)?)?",
    rf"{_MONTH}[-/ ]+({_DAY}([-/, ]+({_TIME} )?\d\d(\d\d)?)?|\d{{4}})",
    rf"\d{{4}}[-/ ]{_MONTH}([-/ ]{_DAY})?",
)
_WEEKDAY = r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_DATE_OR_TIME = rf"(?i)^\s*(({_WEEKDAY})?({'|'.join(_DATES)})([t, ]+{_TIME})?|{_TIME})\s*$"


def find_excluded_columns(features: pl.DataFrame) -> dict[str, list[str]]:
    """Return the names of the columns that would leak or cannot generalize, by reason."""
    excluded = defaultdict(list)
    for column in features:
        if reason := _get_exclusion_reason(column):
            excluded[reason].append(column.name)
    return excluded


def find_missing_targets(target: pl.Series) -> pl.Series:
    """Return a mask of the rows whose target is null, NaN, blank or `?`."""
    if target.dtype.is_float():
        return target.is_nan().fill_null(True)
    if is_text(target):
        return target.cast(pl.String).str.strip_chars().is_in(["", "?"]).fill_null(True)
    return target.is_null()


def is_text(column: pl.Series) -> bool:
    return column.dtype in (pl.String, pl.Categorical, pl.Enum)


def is_temporal(column: pl.Series) -> bool:
    """Return whether the column holds dates or times, by its type or by its text."""
    return column.dtype.is_temporal() or matches_mostly(column, _DATE_OR_TIME)


def matches_mostly(column: pl.Series, pattern: str) -> bool:
    if not is_text(column):
        return False
    match_count = column.cast(pl.String).str.contains(pattern).sum()
    return match_count > MAJORITY_FRACTION * column.count()


def has_identifier_name(name: str) -> bool:
    return bool(_IDENTIFIER_NAME.search(name))


def _get_exclusion_reason(column: pl.Series) -> str | None:
    values = column.drop_nulls()
    if not len(values.drop_nans() if values.dtype.is_float() else values):
        return "every value is missing"
    if values.dtype.is_nested() or values.dtype == pl.Binary:
        return "the values are neither numbers nor text"
    if is_temporal(values):
        return "dates and times are not features"
    if is_text(values) and len(values) >= MIN_IDENTIFIER_ROWS:
        if (distinct_count := values.n_unique()) == len(values):
            return "every value differs"
        if distinct_count >= MIN_IDENTIFIER_DISTINCT_FRACTION * len(values):
            return "nearly every value differs"
        total_length = values.cast(pl.String).str.len_chars().cast(pl.Int64).sum()
        if 2 * distinct_count > len(values) and total_length >= MIN_FREE_TEXT_LENGTH * len(values):
            return "the values are free text"
    return "the values identify rows" if _is_identifier(values) else None


def _is_identifier(values: pl.Series) -> bool:
    if values.dtype.is_numeric():
        if not values.dtype.is_integer() and not (values.cast(pl.Float64) % 1 == 0).all():
            return False
    elif not is_text(values):
        return False
    row_count, distinct_count = len(values), values.n_unique()
    if has_identifier_name(values.name):
        return distinct_count >= max(MIN_IDENTIFIER_DISTINCT_FRACTION * row_count, 3)
    if is_text(values) or distinct_count < max(row_count, MIN_IDENTIFIER_ROWS):
        return False
    # Measurements over a range this narrow would collide at least 10 times on average.
    ends = values.sort().gather([0, row_count - 1])
    return int(ends[1]) - int(ends[0]) < row_count**2 / 20
