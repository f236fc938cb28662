"""Packs nested tables into one block of bytes, with the layout that the plan.h headers declare."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import cffi
import numpy as np

from treesmith.compiler.c_source import CODEGEN
from treesmith.errors import ModelError
from treesmith.model.arrays import Array

ALIGNMENT = 64
# Kernels load whole vectors, which may extend this far past the end of a table.
END_PADDING = 1024


@dataclass(frozen=True)
class Offsets:
    """For each struct, an offset in bytes within one shared `table`; negative means null."""

    table: Array
    offsets: Array


class StructArray:
    """`count` C structs, given as one column per field. An omitted or None field is zero.

    A ts_offset field takes its table: an array, a StructArray, a list of them, or Offsets.
    """

    def __init__(self, struct: str, count: int = 1, /, **fields: Field) -> None:
        self.struct, self.count, self.fields = struct, count, fields

    @classmethod
    def from_rows(cls, struct: str, rows: Iterable[Mapping[str, Field]]) -> StructArray:
        rows = list(rows)
        names = dict.fromkeys(name for row in rows for name in row)
        return cls(struct, len(rows), **{name: [row.get(name) for row in rows] for name in names})


Field = float | np.generic | Array | StructArray | Offsets | Sequence["Field"] | None
Fields = dict[str, Field]


@cache
def get_constant(name: str) -> int:
    """Return the value of TS_<NAME> in the plan.h headers."""
    # cffi offers constants only as attributes of a library, so any library serves.
    constants = _parse_headers().dlopen("kernel32" if sys.platform == "win32" else None)
    return int(getattr(constants, f"TS_{name.upper()}"))


def pack_structs(root: StructArray) -> bytes:
    packer = _Packer()
    packer.append_table(root)
    return b"".join([*packer.chunks, bytes(END_PADDING)])


class _Packer:
    def __init__(self) -> None:
        self.chunks: list[memoryview | bytes] = []
        self.size = 0
        self._struct_offsets: dict[StructArray, int] = {}

    def append_table(self, table: Field) -> int:
        """Append `table`, then the tables that it points to, and return its offset."""
        if table is None:
            return 0
        if isinstance(table, StructArray):
            if table not in self._struct_offsets:
                dtype = _convert_ctype(_parse_headers().typeof(table.struct))
                structs = np.zeros(table.count, dtype)
                self._struct_offsets[table] = self.append_table(structs)
                self._fill_structs(structs, table)
            return self._struct_offsets[table]
        if not isinstance(table, np.ndarray):
            raise TypeError(f"an offset field takes a table, not {table!r}")
        content = np.ascontiguousarray(table).reshape(-1).view(np.uint8)
        offset, padding = self.size, -len(content) % ALIGNMENT
        self.chunks += [content.data, bytes(padding)]
        self.size += len(content) + padding
        return offset

    def _fill_structs(self, structs: Array, source: StructArray) -> None:
        for name, value in source.fields.items():
            field = structs[name]
            if field.dtype.names == ("offset",):
                field["offset"] = self._append_targets(value)
            elif isinstance(value, StructArray):
                self._fill_structs(field, value)
            elif value is not None:
                if isinstance(value, list):
                    value = [0 if item is None else item for item in value]
                _check_range(f"{source.struct}.{name}", np.asarray(value), field.dtype)
                field[...] = value

    def _append_targets(self, target: Field) -> int | list[int] | Array:
        if isinstance(target, list):
            return [self.append_table(table) for table in target]
        if isinstance(target, Offsets):
            return (self.append_table(target.table) + target.offsets) * (target.offsets >= 0)
        return self.append_table(target)


def _check_range(field: str, values: Array, dtype: np.dtype) -> None:
    if dtype.kind == "f" or not values.size:
        return
    limits = np.iinfo(dtype)
    for value in (values.min(), values.max()):
        if not limits.min <= value <= limits.max:
            raise ModelError(
                f"the model is too large to compile: {field} is {value}, outside the range "
                f"{limits.min}..{limits.max}; train it with fewer or smaller trees"
            )
    if values.dtype.kind == "f" and (values % 1).any():
        raise TypeError(f"{field} takes integers, not {values!r}")


@cache
def _parse_headers() -> cffi.FFI:
    source = "\n".join((CODEGEN / unit / "plan.h").read_text() for unit in ("engine", "shap"))
    lines = [line for line in source.splitlines() if not line.startswith(("#include", "#pragma"))]
    # cffi resolves typedefs, so an offset is declared as a struct to tell it from other integers.
    offset_type = ("typedef uint64_t ts_offset;", "typedef struct { uint64_t offset; } ts_offset;")
    ffi = cffi.FFI()
    ffi.cdef("\n".join(lines).replace(*offset_type))
    return ffi


@cache
def _convert_ctype(ctype: cffi.FFI.CType) -> np.dtype:
    if ctype.kind == "array":
        return np.dtype((_convert_ctype(ctype.item), (ctype.length,)))
    if ctype.kind == "primitive":
        return np.dtype(ctype.cname.removesuffix("_t"))
    return np.dtype(
        [(name, _convert_ctype(field.type)) for name, field in ctype.fields], align=True
    )
