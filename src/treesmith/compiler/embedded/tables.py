"""Constant tables in the narrowest C types that hold them, and their initializers."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from treesmith.model.arrays import Array

LINE_WIDTH = 100
INDENT = "    "


@dataclass(frozen=True)
class StructTable:
    """An array of C structs, held as one column per field."""

    columns: dict[str, Array]

    @classmethod
    def from_columns(cls, **columns: ArrayLike | None) -> StructTable:
        """Columns that are None are omitted. Those of int64 or bool are narrowed."""
        arrays = {
            name: np.asarray(column) for name, column in columns.items() if column is not None
        }
        integers = {name for name, array in arrays.items() if array.dtype in (np.int64, np.bool_)}
        return cls(arrays | {name: to_narrowest(arrays[name]) for name in integers})

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def fields(self) -> dict[str, Array]:
        """Widest first, which leaves no padding between them."""
        return dict(sorted(self.columns.items(), key=lambda item: -item[1].itemsize))

    @property
    def nbytes(self) -> int:
        sizes = [column.itemsize for column in self.columns.values()]
        return len(self) * round_up(sum(sizes), max(sizes))


Table = Array | StructTable


def to_narrowest(values: ArrayLike, *, signed: bool = False) -> Array:
    """Convert integers to the smallest type that holds them all."""
    array = np.asarray(values, np.int64)
    low, high = int(array.min(initial=0)), int(array.max(initial=0))
    return array.astype(np.min_scalar_type(min(low, -high - 1) if signed or low < 0 else high))


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def format_literals(values: ArrayLike) -> list[str]:
    """Return the shortest C99 literals that read back as the same bits."""
    values = np.ravel(values)
    if values.dtype == np.uint64:
        return [f"0x{value:016x}u" for value in values.tolist()]
    if values.dtype.kind != "f":
        return list(map(str, values.tolist()))
    suffix = "f" * (values.dtype == np.float32)
    # Freestanding C has no INFINITY or NAN.
    quotients = {"inf": "1.0", "-inf": "-1.0", "nan": "0.0"}
    with np.printoptions(legacy=False):
        texts = values.astype(str).tolist()
    return [
        f"({quotients[text]}{suffix} / 0.0{suffix})" if text in quotients else text + suffix
        for text in texts
    ]


def format_initializers(table: Table) -> str:
    if not isinstance(table, StructTable):
        return wrap_items(format_literals(table))
    columns = map(format_literals, table.fields.values())
    return wrap_items("{" + ", ".join(fields) + "}" for fields in zip(*columns, strict=True))


def wrap_items(items: Iterable[str], line_ending: str = "") -> str:
    lines = [INDENT]
    for item in items:
        if len(lines[-1]) + len(item) + len(line_ending) >= LINE_WIDTH and lines[-1] != INDENT:
            lines.append(INDENT)
        lines[-1] += f"{item}, "
    return "\n".join(line.rstrip() + line_ending for line in lines)
