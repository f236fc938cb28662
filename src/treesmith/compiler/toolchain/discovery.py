"""Finds a C compiler for this machine or for a target."""

import os
import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from treesmith.compiler.toolchain.targets import TARGETS, Target, get_host
from treesmith.compiler.toolchain.tools import Toolchain
from treesmith.compiler.toolchain.windows import WindowsToolchain
from treesmith.errors import BuildError
from treesmith.extras import format_install_hint

SYSTEM_COMPILERS = ("cc", "gcc", "clang")
# Each names the oldest release that the library runs on.
ZIG_SYSTEMS = {
    "linux": "linux-gnu.2.17",
    "linux-musl": "linux-musl",
    "macos": "macos.11.0",
    "wasi": "wasi",
}


def find_toolchain() -> Toolchain:
    """Return $CC, else the system's compiler, else that of the [zig] extra."""
    if configured := os.environ.get("CC", "").strip():
        try:
            program, *arguments = _split_command(configured)
        except ValueError as error:
            raise BuildError(f"CC is not a command ({error}): correct or unset it") from error
        if not (located := shutil.which(program)):
            raise BuildError(f"CC names {program}, which is not installed: correct or unset it")
        return Toolchain((str(Path(located).absolute()), *arguments))
    if installed := find_installed_toolchain():
        return installed
    raise BuildError(
        f"no C compiler was found: install GCC or Clang, or {format_install_hint('zig')}"
    )


def _split_command(command: str) -> list[str]:
    if sys.platform != "win32":
        return shlex.split(command)
    # A backslash separates directories, and `set CC=C:\Program Files\...` needs no quotes.
    return [command] if shutil.which(command) else shlex.split(command.replace("\\", "\\\\"))


def find_installed_toolchain() -> Toolchain | None:
    # MinGW's GCC does not align the stack for AVX vectors, so Windows prefers zig.
    if sys.platform == "win32" and get_host() in TARGETS.values() and find_zig():
        return find_cross_toolchain(get_host())
    for name in SYSTEM_COMPILERS:
        if located := shutil.which(name):
            return Toolchain((str(Path(located).absolute()),))
    if zig := find_zig():
        # Unlike the others, zig targets the host's exact processor by default.
        # On Linux nothing calls its own runtime, which takes it many seconds to build.
        return Toolchain(
            (zig, "cc", "-mcpu=baseline", *["-rtlib=none"] * (sys.platform == "linux"))
        )
    return None


def find_cross_toolchain(target: Target) -> Toolchain:
    if not (zig := find_zig()):
        raise BuildError(f"building for a target needs zig: {format_install_hint('zig')}")
    if target.system == "windows":
        return WindowsToolchain.from_zig(zig, target.machine)
    triple = f"{target.machine}-{ZIG_SYSTEMS[target.system]}"
    processor = "baseline+simd128" if target.system == "wasi" else "baseline"
    # Where nothing calls zig's own runtime, omitting it saves the many seconds of building it.
    link_flags = {
        "linux": ("-rtlib=none", "-Wl,-z,defs"),
        "linux-musl": ("-rtlib=none", "-Wl,-z,defs"),
        "macos": ("-rtlib=none",),
    }.get(target.system, ())
    return Toolchain((zig, "cc", "-target", triple, f"-mcpu={processor}"), ("-s", *link_flags))


def find_zig() -> str | None:
    spec = find_spec("ziglang")
    return shutil.which("zig", path=Path(spec.origin).parent) if spec and spec.origin else None
