"""Formats users' values for messages and reports."""

from collections.abc import Sequence

MAX_LISTED_ITEMS = 8
MAX_VALUE_LENGTH = 60


def format_value(value: object) -> str:
    text = repr(value)
    return text if len(text) <= MAX_VALUE_LENGTH else f"{text[: MAX_VALUE_LENGTH - 3]}..."


def format_list(items: Sequence[object]) -> str:
    omitted_count = len(items) - MAX_LISTED_ITEMS
    more = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(map(format_value, items[:MAX_LISTED_ITEMS])) + more or "none"


def format_count(count: int, noun: str) -> str:
    """Return, for example, "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def escape_surrogates(text: str) -> str:
    """Escape the unpaired surrogates that JSON can express and UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def escape_unprintable(text: str) -> str:
    """Escape the line breaks and control characters that a terminal would act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
