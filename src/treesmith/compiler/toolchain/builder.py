"""Compiles the kernels in parallel, once per toolchain, and links them into a library."""

import hashlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Self

from treesmith.compiler.c_source import CODEGEN, render_template
from treesmith.compiler.toolchain import cache
from treesmith.compiler.toolchain.targets import Target, Variant
from treesmith.compiler.toolchain.tools import Toolchain, create_build_directory, run_tool
from treesmith.compiler.toolchain.units import REQUIRED_PARTS, SYMBOL_NAMESPACE, Unit, list_parts
from treesmith.compiler.toolchain.windows import IMPORT_LIBRARY
from treesmith.model.signature import Precision

# Contraction would fuse a multiplication into an addition, which skips a rounding. Clang would
# turn pow into exp2, which rounds differently.
EXACT_FLAGS = ("-fno-fast-math", "-ffp-contract=off", "-fno-builtin-pow", "-fno-builtin-powf")
FLAGS = (
    *EXACT_FLAGS,
    *("-std=gnu11", "-O2", "-ftree-vectorize", "-fno-tree-slp-vectorize", "-fno-math-errno"),
    *("-fvisibility=hidden", "-g0", f"-I{CODEGEN}"),
)
KERNEL_ONLY_PREFIX = "kernels"
WASM_PAGE_BYTES = 2**16

Parts = Mapping[str, Collection[str]]
"""The optional parts of the engine that a plan uses, by variant name."""

_built_files: dict[str, bytes] = {}
"""By cache key. It spares a process from compiling twice where the cache cannot be written."""


class LibraryBuilder:
    """Builds libraries for one target, precision and set of variants.

    Entering the context starts to compile the units that every model needs, so that the caller
    can create its plan meanwhile.
    """

    def __init__(
        self,
        toolchain: Toolchain,
        target: Target,
        precision: Precision,
        explain: bool,
        variants: Sequence[Variant] | None = None,
    ) -> None:
        self.toolchain, self.target, self.precision = toolchain, target, precision
        self.variants = variants or target.variants
        self.entry_names = ("engine", "shap") if explain else ("engine",)
        self._identity = (toolchain.identity, target.platform, precision)
        self._pool = ThreadPoolExecutor(os.process_cpu_count())
        self._objects: dict[Unit, Future[bytes]] = {}

    def __enter__(self) -> Self:
        self._submit_units({variant.name: () for variant in self.variants})
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def get_entry_symbol(self, entry_name: str, variant: Variant) -> str:
        return Unit(entry_name, variant, self.precision).entry_symbol

    def link_kernel_only(self, parts: Parts) -> bytes:
        """Link the kernels without tables, which the process that loads them attaches."""

        def link_kernels() -> bytes:
            objects = self.compile_objects(KERNEL_ONLY_PREFIX, None, parts)
            return self._link(objects, Path(f"kernels{self.target.suffix}"))[0]

        names = [f"{unit.variant.name} {unit.name}" for unit in self._submit_units(parts)]
        return self._build_once(link_kernels, "kernels", *names)

    def link_shared(
        self, objects: dict[str, bytes], path: Path, stack_bytes: int
    ) -> dict[Path, bytes]:
        """Link a shared library or WebAssembly module. A DLL has an import library too."""
        image, import_library = self._link(objects, path, stack_bytes)
        imports = {path.with_suffix(".lib"): import_library} if import_library else {}
        return {path: image} | imports

    def link_static(self, objects: dict[str, bytes], name: str) -> bytes:
        """Create an archive with zig. It cannot hide symbols, so they become unique to `name`."""
        digest = hashlib.sha256(name.encode()).hexdigest()
        namespace = f"{SYMBOL_NAMESPACE.rstrip('0')}{digest}"[: len(SYMBOL_NAMESPACE)]
        kind = {"macos": "darwin", "windows": "coff"}.get(self.target.system, "gnu")
        renamed = {
            file: content.replace(SYMBOL_NAMESPACE.encode(), namespace.encode())
            for file, content in objects.items()
        }
        with create_build_directory(renamed) as directory:
            archiver = (self.toolchain.command[0], "ar")
            run_tool(archiver, [f"--format={kind}", "rcsD", "out", *objects], directory)
            return (directory / "out").read_bytes()

    def compile_objects(
        self, name: str, tables: bytes | None, parts: Parts, manifest: bytes = b""
    ) -> dict[str, bytes]:
        """Return all the object files of a library, by file name.

        tables: the plan to embed, or None for a library that has one attached later.
        manifest: the content of a Mach-O library's manifest section, if it has one.
        """
        units = self._submit_units(parts)
        omitted = [
            symbol
            for variant in self.variants
            for part in list_parts()
            if (unit := Unit(part, variant, self.precision)) not in units
            for symbol in unit.list_exported_symbols()
        ]
        # zig caches objects by their source, and does not track files that the assembler includes.
        plan_file = f"plan_{hashlib.sha256(tables).hexdigest()}.bin" if tables else None
        library = render_template(
            "library/library.c.j2", name=name, builder=self, plan_file=plan_file
        )
        constants = render_template("library/constants.c.j2", omitted=omitted, manifest=manifest)
        includes = {plan_file: tables} if plan_file and tables else {}
        jobs = {
            "library.o": self._pool.submit(self._compile_text, library, includes),
            "constants.o": self._pool.submit(self._compile_text, constants, {}),
        } | {f"{unit.name}_{unit.variant.name}.o": job for unit, job in units.items()}
        return {file: job.result() for file, job in jobs.items()}

    def _submit_units(self, parts: Parts) -> dict[Unit, Future[bytes]]:
        units = [
            Unit(name, variant, self.precision)
            for variant in self.variants
            for name in (*self.entry_names, *REQUIRED_PARTS, *sorted(parts[variant.name]))
        ]
        for unit in units:
            if unit not in self._objects:
                build = partial(self._compile_file, unit.source, unit.flags, {})
                self._objects[unit] = self._pool.submit(self._build_once, build, unit.entry_symbol)
        return {unit: self._objects[unit] for unit in units}

    def _compile_text(self, source: str, includes: dict[str, bytes]) -> bytes:
        files = includes | {"library.c": source.encode()}
        build = partial(self._compile_file, Path("library.c"), [], files)
        return build() if includes else self._build_once(build, source)

    def _compile_file(self, source: Path, flags: list[str], files: dict[str, bytes]) -> bytes:
        with create_build_directory(files) as directory:
            arguments = [*FLAGS, *self.target.compile_flags, *flags, "-c", str(source)]
            self.toolchain.run([*arguments, "-o", "unit.o"], directory)
            return (directory / "unit.o").read_bytes()

    def _link(
        self, objects: dict[str, bytes], path: Path, stack_bytes: int = 0
    ) -> tuple[bytes, bytes | None]:
        """Return the image and, for a DLL, its import library."""
        wasm_stack = f"-Wl,-z,stack-size={(stack_bytes // WASM_PAGE_BYTES + 2) * WASM_PAGE_BYTES}"
        wasm_exports = ["-rdynamic", "-Wl,--export=malloc", "-Wl,--export=free"]
        flags = {
            # The padding leaves room for the load command of a code signature.
            "macos": ["-shared", "-install_name", f"@rpath/{path.name}", "-Wl,-headerpad,0x400"],
            "windows": ["-shared", f"-Wl,--out-implib,{IMPORT_LIBRARY}"],
            "wasi": ["-mexec-model=reactor", *wasm_exports, wasm_stack],
        }.get(self.target.system, ["-shared", "-lm"])
        # A DLL's import library records the file name that it was linked under.
        output = f"out/{path.name}" if path.suffix else f"out/{path.name}{self.target.suffix}"
        with create_build_directory(objects) as directory:
            (directory / "out").mkdir()
            self.toolchain.link(list(objects), output, [*EXACT_FLAGS, *flags], directory)
            imports = directory / IMPORT_LIBRARY
            image = (directory / output).read_bytes()
            return image, imports.read_bytes() if imports.exists() else None

    def _build_once(self, build: Callable[[], bytes], *key_parts: str) -> bytes:
        key = cache.compute_key(*self._identity, *key_parts, sources=cache.KERNEL_SOURCES)
        if key not in _built_files:
            stored = cache.fetch_entry(key)
            _built_files[key] = build() if stored is None else bytes(stored)
            if stored is None:
                cache.store_entry(key, _built_files[key])
        return _built_files[key]
