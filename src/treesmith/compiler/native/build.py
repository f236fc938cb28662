"""Builds a self-checked library from an Ensemble, in memory or as files with a C header."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from treesmith.compiler.c_source import render_template, resolve_symbol_prefix
from treesmith.compiler.native.kernel_selection import DEFAULT_OPTIONS, KernelOptions
from treesmith.compiler.native.pipeline import Plan, create_plan
from treesmith.compiler.native.shap.self_check import check_shap_values
from treesmith.compiler.outputs import check_replaceable
from treesmith.compiler.toolchain.builder import KERNEL_ONLY_PREFIX, LibraryBuilder
from treesmith.compiler.toolchain.discovery import find_cross_toolchain, find_toolchain
from treesmith.compiler.toolchain.targets import Target, Variant, get_host
from treesmith.compiler.toolchain.tools import Toolchain
from treesmith.errors import DataError
from treesmith.files import write_files
from treesmith.model.ensemble import Ensemble
from treesmith.runtime import mach_o
from treesmith.runtime.library import Library
from treesmith.runtime.library_format import append_footer, create_manifest, replace_image

# The record call keeps an encoded value and a treesmith_column per feature on the stack.
RECORD_BYTES_PER_FEATURE = 40
STATIC_SUFFIXES = (".a", ".lib")


@dataclass(frozen=True)
class LibraryFiles:
    files: dict[Path, bytes]
    """The library, its header and, for a DLL, its import library."""
    stack_bytes: int
    """The most stack that a call for one row or record takes."""
    library: Library | None
    """The loaded and self-checked library, if this machine can run it."""


def build_library(
    ensemble: Ensemble,
    *,
    explain: bool = False,
    variants: Sequence[Variant] | None = None,
    options: KernelOptions = DEFAULT_OPTIONS,
) -> Library:
    """Build for use in this process: cached kernels, to which the model's tables are attached.

    variants: those to include; by default, all that the host's platform has.
    """
    host, precision = get_host(), ensemble.aggregation.precision
    with LibraryBuilder(find_toolchain(), host, precision, explain, variants) as builder:
        plan = create_plan(ensemble, KERNEL_ONLY_PREFIX, explain, options)
        image = builder.link_kernel_only(plan.parts)
    content = append_footer(image, KERNEL_ONLY_PREFIX, host.platform, plan.tables)
    return _load_checked(content, plan, explain)


def link_all_variants(library: Library, toolchain: Toolchain) -> bytes:
    """Return the content of a library from `build_library`, with the kernels of every variant."""
    engine = library.description["engine"]
    explain = library.description["explain_nanoseconds"] is not None
    with LibraryBuilder(toolchain, get_host(), engine["precision"], explain) as builder:
        return replace_image(library.content, builder.link_kernel_only(engine["parts"]))


def check_library_path(path: Path, target: Target | None) -> None:
    """Refuse a `path` that a library for `target` cannot be written to."""
    if path.is_dir() or path.suffix == ".h":
        raise DataError(f"{path} cannot be the library's path; name a file such as model.so")
    if _is_static(path) and target is None:
        raise DataError(f"a static library needs a target: add --target {get_host().platform}")
    if _is_static(path) and target and target.system == "wasi":
        raise DataError("WebAssembly is built as a module, not an archive; name a .wasm file")
    check_replaceable([path, path.with_suffix(".h")])


def write_library(
    ensemble: Ensemble,
    path: Path,
    name: str | None = None,
    target: Target | None = None,
    explain: bool = False,
    options: KernelOptions = DEFAULT_OPTIONS,
) -> Library | None:
    """Write a library and its header, and return the library if this machine can load it."""
    name = resolve_symbol_prefix(name, path.stem)
    built = build_library_files(ensemble, path, name, target, explain, options)
    check_replaceable(built.files)
    write_files(built.files)
    return built.library


def build_library_files(
    ensemble: Ensemble,
    path: Path,
    name: str,
    target: Target | None = None,
    explain: bool = False,
    options: KernelOptions = DEFAULT_OPTIONS,
) -> LibraryFiles:
    """Build a library that embeds the model, for C callers and for `Predictor`. Writes nothing.

    target: the platform to build for with zig, or None to build with the host's compiler.
    """
    toolchain = find_toolchain() if target is None else find_cross_toolchain(target)
    target = target or get_host()
    has_manifest = target.system == "macos" and not _is_static(path)
    manifest = create_manifest(name, target.platform) if has_manifest else b""
    with LibraryBuilder(toolchain, target, ensemble.aggregation.precision, explain) as builder:
        plan = create_plan(ensemble, name, explain, options)
        objects = builder.compile_objects(name, plan.tables, plan.parts, manifest)
    stack_bytes = plan.row_stack + RECORD_BYTES_PER_FEATURE * len(ensemble.inputs.features)
    header = render_template(
        "library/model.h.j2",
        name=name,
        signature=ensemble.signature,
        stack_kib=-(-stack_bytes // 1024),
    )
    files = {path.with_suffix(".h"): header.encode()}
    if _is_static(path):
        return LibraryFiles(files | {path: builder.link_static(objects, name)}, stack_bytes, None)
    files |= builder.link_shared(objects, path, stack_bytes)
    if has_manifest:
        files[path] = mach_o.write_checksum(files[path])
    elif target.system != "wasi":
        files[path] = append_footer(files[path], name, target.platform)
    library = _load_checked(files[path], plan, explain) if target == get_host() else None
    return LibraryFiles(files, stack_bytes, library)


def _is_static(path: Path) -> bool:
    return path.suffix.lower() in STATIC_SUFFIXES


def _load_checked(content: bytes, plan: Plan, explain: bool) -> Library:
    library = Library(content, "the new library")
    plan.self_check.check_scores(library)
    if explain:
        check_shap_values(plan.self_check, library)
    return library
