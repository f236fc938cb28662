"""Builds for Windows with the Clang and LLD that zig bundles, against Windows' own C runtime.

`zig cc` would spend minutes building MinGW's runtime, whose math functions also round differently
from those of the Universal C Runtime, which the source libraries call.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Self, override

from treesmith.compiler.toolchain.tools import Toolchain, run_tool

IMPORT_LIBRARY = "imports.lib"
_MATH_FUNCTIONS = "ceil exp exp2 expm1 floor fmod log log1p nearbyint pow rint round sqrt trunc"
_OTHER_FUNCTIONS = "getenv memchr memcmp memcpy memmove memset strcmp strlen"
_DLLTOOL_MACHINES = {"x86_64": "i386:x86-64", "aarch64": "arm64"}
# ntdll's stack probe, which MinGW's x86-64 code calls by another name.
_STACK_PROBES = {"x86_64": "___chkstk_ms == __chkstk", "aarch64": "__chkstk"}


@dataclass(frozen=True, kw_only=True)
class WindowsToolchain(Toolchain):
    machine: str

    @classmethod
    def from_zig(cls, zig: str, machine: str) -> Self:
        root = Path(zig).parent / "lib"
        headers = root / "include", root / "libc" / "include" / "any-windows-any"
        flags = ["-target", f"{machine}-windows-gnu", "-D__MSVCRT_VERSION__=0xE00", "-nostdinc"]
        flags += [f"-isystem{directory}" for directory in headers]
        return cls((zig, "clang", *flags), machine=machine)

    @override
    def link(
        self, objects: Sequence[str], output: str, flags: Sequence[str], directory: Path
    ) -> None:
        """Link a DLL and IMPORT_LIBRARY. LLD needs none of the compiler driver's `flags`."""
        entry = files("treesmith.codegen") / "windows" / "entry.c"
        self.run(["-O2", "-c", str(entry), "-o", "dll_entry.o"], directory)
        inputs = [*objects, "dll_entry.o", *self._write_import_libraries(directory)]
        options = ["-lldmingw", "-dll", "-nodefaultlib", "-entry:initialize_dll", "-Brepro"]
        outputs = [f"-out:{output}", f"-implib:{IMPORT_LIBRARY}"]
        run_tool((self.command[0], "lld-link"), [*options, *outputs, *inputs], directory)

    def _write_import_libraries(self, directory: Path) -> list[str]:
        math_functions = [name + suffix for name in _MATH_FUNCTIONS.split() for suffix in ("", "f")]
        imports = {
            "ucrtbase": [*math_functions, *_OTHER_FUNCTIONS.split()],
            "ntdll": [_STACK_PROBES[self.machine]],
        }
        for name, symbols in imports.items():
            definition = "\n".join([f"LIBRARY {name}.dll", "EXPORTS", *symbols, ""])
            (directory / f"{name}.def").write_text(definition, encoding="ascii")
            arguments = ["-m", _DLLTOOL_MACHINES[self.machine], "-d", f"{name}.def"]
            run_tool((self.command[0], "dlltool"), [*arguments, "-l", f"{name}.a"], directory)
        return [f"{name}.a" for name in imports]
