"""Plain-text formatting for reports."""

from collections.abc import Sequence
from itertools import starmap

from rich.cells import cell_len

from treesmith.formatting import escape_unprintable, format_count


def format_positive_class(label: object) -> str:
    return f"The positive class is {label!r}."


def format_explained_score(raw_description: str) -> str:
    return f"The SHAP values explain {raw_description}."


def format_skipped_rows(count: int) -> str:
    return f"Skipped {format_count(count, 'row')} with a missing target."


def format_table(rows: Sequence[Sequence[str]], left_aligned: Sequence[int] = (0,)) -> str:
    """Right-align every column whose index is not in `left_aligned`."""
    cells = [list(map(escape_unprintable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def pad_cell(column: int, cell: str) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return cell + padding if column in left_aligned else padding + cell

    return "\n".join("  ".join(starmap(pad_cell, enumerate(row))).rstrip() for row in cells)


def count_decimals(value: float, digits: int) -> int:
    """Return the number of decimals that shows `digits` significant digits of `value`."""
    return max(digits - 1 - int(f"{value:e}".partition("e")[2] or 0), 0)


def format_significant(value: float, digits: int) -> str:
    return f"{value:,.{count_decimals(value, digits)}f}"


def format_bytes(count: float) -> str:
    for unit, scale in ("MiB", 2**20), ("KiB", 2**10):
        if count >= scale:
            return f"{format_significant(count / scale, 3)} {unit}"
    return f"{count:,.0f} B"
