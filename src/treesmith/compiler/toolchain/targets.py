"""The platforms that a library can be built for, and the variants that each one holds."""

import os
import re
from dataclasses import dataclass

from numpy._core._multiarray_umath import __cpu_features__

from treesmith.errors import DataError
from treesmith.runtime.library_format import get_host_platform

# NumPy's names for the extensions, where they are not the compiler's in upper case.
_NUMPY_FEATURES = {"fma": "FMA3"}


@dataclass(frozen=True)
class Variant:
    """The kernels, compiled for one instruction set."""

    name: str
    extensions: tuple[str, ...] = ()
    tuning_flags: tuple[str, ...] = ()

    @property
    def flags(self) -> tuple[str, ...]:
        return (*(f"-m{extension}" for extension in self.extensions), *self.tuning_flags)

    def runs_on_host(self) -> bool:
        features = (_NUMPY_FEATURES.get(name, name.upper()) for name in self.extensions)
        return all(map(__cpu_features__.get, features))


_AVX2 = ("avx2", "fma", "bmi", "bmi2", "popcnt")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vbmi")
PORTABLE = Variant("portable")
VARIANTS = {
    "x86_64": (
        Variant("avx512", _AVX512, ("-mprefer-vector-width=512",)),
        Variant("avx2", _AVX2),
        PORTABLE,
    ),
    "aarch64": (Variant("neon"), PORTABLE),
}


@dataclass(frozen=True)
class Target:
    system: str
    machine: str

    @property
    def platform(self) -> str:
        return f"{self.machine}-{self.system}"

    @property
    def variants(self) -> tuple[Variant, ...]:
        """Fastest first."""
        return VARIANTS.get(self.machine, (PORTABLE,))

    @property
    def suffix(self) -> str:
        return {"macos": ".dylib", "windows": ".dll", "wasi": ".wasm"}.get(self.system, ".so")

    @property
    def compile_flags(self) -> tuple[str, ...]:
        """Clang refuses -fPIC for Windows, where all code is relocatable."""
        return () if self.system == "windows" else ("-fPIC",)


TARGETS = {
    f"{machine}-{system}": Target(system, machine)
    for system in ("linux", "linux-musl", "macos", "windows")
    for machine in VARIANTS
} | {"wasm32": Target("wasi", "wasm32")}
_ALIASES = {"amd64": "x86_64", "arm64": "aarch64", "darwin": "macos", "wasm": "wasm32"}
_IGNORED_WORDS = {"unknown", "pc", "apple", "gnu", "wasi"}


def find_target(name: str) -> Target:
    """Return one of TARGETS; `name` may also be a target triple, or Docker's linux/arm64."""
    parts = re.split("[-/]", str(name).lower().replace("x86-64", "x86_64"))
    words = {_ALIASES.get(word, word) for word in parts} - _IGNORED_WORDS
    for known, target in TARGETS.items():
        if words == set(known.split("-")):
            return target
    raise DataError(
        f"the target {name!r} is unknown; use one of {', '.join(TARGETS)}, "
        "or `treesmith export --to c` for any other platform"
    )


def get_host() -> Target:
    machine, system = get_host_platform().split("-", 1)
    return Target(system, machine)


def select_host_variants() -> tuple[Variant, ...]:
    """Return the variant that a library would select in this process.

    If TREESMITH_VARIANT names none that runs here, return all that do, which the error then lists.
    """
    variants = tuple(variant for variant in get_host().variants if variant.runs_on_host())
    name = os.environ.get("TREESMITH_VARIANT") or variants[0].name
    return tuple(variant for variant in variants if variant.name == name) or variants
