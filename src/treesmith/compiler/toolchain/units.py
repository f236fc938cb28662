"""The translation units of codegen/, and the symbols that they define."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from treesmith.compiler.c_source import CODEGEN
from treesmith.compiler.toolchain.targets import Variant
from treesmith.model.signature import Precision

SYMBOL_NAMESPACE = "ts_kernels_0000000000000000"
"""Starts every symbol of a unit. A static library replaces the digits in its object files."""
REQUIRED_PARTS = ("block", "block_quantizer")
_PARTS_DIRECTORY = CODEGEN / "engine" / "parts"


@dataclass(frozen=True)
class Unit:
    """An entry point, codegen/<name>/<name>.c, or a part of the engine, for one variant."""

    name: str
    variant: Variant
    precision: Precision

    @property
    def source(self) -> Path:
        directory = _PARTS_DIRECTORY if self.name in list_parts() else CODEGEN / self.name
        return directory / f"{self.name}.c"

    @property
    def symbol_prefix(self) -> str:
        return f"{SYMBOL_NAMESPACE}_{self.variant.name}_{self.precision}"

    @property
    def entry_symbol(self) -> str:
        return f"{self.symbol_prefix}_{self.name}"

    @property
    def flags(self) -> list[str]:
        return [
            *self.variant.flags,
            f"-DTS_ACCUMULATOR_BYTES={4 if self.precision == 'float32' else 8}",
            f"-DTS_VARIANT=TS_{self.variant.name.upper()}",
            f'-DTS_VECTORS="vectors/{self.variant.name}.h"',
            f"-DTS_PREFIX={self.symbol_prefix}",
            f"-DTS_ENTRY={self.entry_symbol}",
        ]

    def list_exported_symbols(self) -> list[str]:
        return [f"{self.symbol_prefix}_{function}" for function in list_parts()[self.name]]


@cache
def list_parts() -> dict[str, list[str]]:
    """Return the functions that each part of the engine exports."""
    return {
        path.stem: re.findall(r"TS_EXPORT\((\w+)\)", path.read_text(encoding="utf-8"))
        for path in sorted(_PARTS_DIRECTORY.glob("*.c"))
    }
