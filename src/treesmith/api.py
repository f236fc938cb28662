"""The top-level functions. Imports are lazy, so that a cached build loads in milliseconds."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard, overload

from treesmith.compiler.toolchain import cache as build_cache
from treesmith.compiler.toolchain.discovery import find_toolchain
from treesmith.compiler.toolchain.targets import Variant, find_target, select_host_variants
from treesmith.compiler.toolchain.tools import Toolchain
from treesmith.errors import DataError
from treesmith.files import StrPath, check_output_path, read_bytes
from treesmith.model.floating_point import use_default_floating_point_mode
from treesmith.options import LOAD_OPTIONS, validate_load_options
from treesmith.runtime.library import Library
from treesmith.runtime.library_format import get_host_platform, is_library
from treesmith.runtime.predictor import Predictor

if TYPE_CHECKING:
    from treesmith.exporters.edge import Report
    from treesmith.exporters.packages import Package
    from treesmith.model.ensemble import Ensemble


@overload
def compile(
    source: object, path: StrPath | None = None, *, target: None = None, **options: Any
) -> Predictor: ...
@overload
def compile(source: object, path: StrPath, *, target: str, **options: Any) -> Predictor | None: ...
@use_default_floating_point_mode()
def compile(
    source: object,
    path: StrPath | None = None,
    *,
    name: str | None = None,
    target: str | None = None,
    explain: bool = False,
    cache: bool = True,
    all_variants: bool = False,
    **load_options: Any,
) -> Predictor | None:
    """Compile a model, check the result against the reference evaluator, and load it.

    source: any source that `treesmith.load` accepts, with its options.
    path: where to write the shared library; its C header is written beside it.
    name: the prefix of the library's symbols; by default, derived from the stem of `path`.
    target: a platform to build for, such as "aarch64-linux". A library that this machine cannot
        load is written unchecked, and the result is None. A `path` in .a or .lib makes it static.
    explain: whether the library also computes SHAP values.
    cache: whether a build without a `path` reads and writes the build cache.
    all_variants: whether a build without a `path` compiles and checks the kernels of every
        instruction set. Otherwise it has only this processor's, and pickling adds the others.
    """
    if path is not None:
        library = _write_library(source, path, name, target, explain, load_options)
    elif target is not None:
        raise DataError("a build for a target needs a path to write the library to")
    else:
        variants = None if all_variants else select_host_variants()
        if cache:
            library = _build_with_cache(source, explain, variants, load_options)
        else:
            library = _build_library(_load_ensemble(source, load_options), explain, variants)
        if variants:
            library.link_all_variants = partial(_link_all_variants, find_toolchain())
    return None if library is None else Predictor.from_library(library)


def is_built(source: object) -> TypeGuard[Predictor | StrPath]:
    """Return whether `source` is a Predictor or the path of a built library."""
    if isinstance(source, str | os.PathLike):
        return is_library(source)
    return isinstance(source, Predictor)


def open_model(source: object, explain: bool = False, **load_options: Any) -> Predictor:
    """Return a Predictor for a Predictor, a built library or any source that `load` accepts."""
    if not is_built(source):
        return compile(source, explain=explain, **load_options)
    load_options.pop("trust_pickle", None)  # A permission that a command's other files may need.
    name = "the Predictor" if isinstance(source, Predictor) else source
    if options := [option for option, value in load_options.items() if value is not None]:
        raise DataError(f"{name} is already built: give {options[0]} when compiling its model")
    predictor = source if isinstance(source, Predictor) else Predictor(source)
    if explain and not predictor.explains:
        raise DataError(
            f"{name} was not built to explain: compile its model with explain=True (--explain)"
        )
    return predictor


@use_default_floating_point_mode()
def export_c(
    source: object, folder: StrPath, name: str = "model", integer: bool = False, **options: Any
) -> Report:
    """Write freestanding C as `name.c` and `name.h`, and report its resource usage."""
    from treesmith.exporters.edge import export

    load_options = {key: options.pop(key) for key in LOAD_OPTIONS if key in options}
    return export(
        _load_ensemble(source, load_options), folder, name=name, integer=integer, **options
    )


@use_default_floating_point_mode()
def export_onnx(source: object, path: StrPath, **load_options: Any) -> None:
    """Write the model as ONNX, after checking that ONNX Runtime predicts the same."""
    from treesmith.compiler.outputs import check_replaceable
    from treesmith.exporters.onnx import export

    check_output_path(path, *_list_sources(source))
    check_replaceable([Path(path)])
    export(_load_ensemble(source, load_options), path)


@use_default_floating_point_mode()
def export_package(
    source: object,
    directory: StrPath,
    to: str,
    *,
    name: str = "model",
    version: str = "1.0.0",
    targets: Iterable[str] | None = None,
    explain: bool = False,
    **load_options: Any,
) -> Package:
    """Write a package that scores the model in another language, and builds with its usual tool.

    to: "java", "go", "rust" or "node".
    name, version: the package's, such as "com.acme.churn" and "2.1.0".
    targets: the platforms that it runs on, such as "aarch64-linux". Node's runs on all.
    explain: whether the package also computes SHAP values and reasons.
    """
    from treesmith.exporters.packages import write_package

    load_ensemble = partial(_load_ensemble, source, load_options)
    return write_package(load_ensemble, Path(directory), to, name, version, targets, explain)


def _list_sources(source: object) -> list[object]:
    """Return the members of a blend, or the single source."""
    return list(source) if isinstance(source, list | tuple) else [source]


def _load_ensemble(source: object, options: dict[str, Any]) -> Ensemble:
    from treesmith.importers import load

    return load(source, **options)


def _write_library(
    source: object,
    path: StrPath,
    name: str | None,
    target_name: str | None,
    explain: bool,
    options: dict[str, Any],
) -> Library | None:
    from treesmith.compiler.c_source import resolve_symbol_prefix
    from treesmith.compiler.native.build import check_library_path, write_library

    # A large model takes seconds to load, so the arguments are checked first.
    check_output_path(path, *_list_sources(source))
    path, target = Path(path), None if target_name is None else find_target(target_name)
    check_library_path(path, target)
    name = resolve_symbol_prefix(name, path.stem)
    return write_library(_load_ensemble(source, options), path, name, target, explain)


def _build_library(
    ensemble: Ensemble, explain: bool, variants: tuple[Variant, ...] | None
) -> Library:
    from treesmith.compiler.native.build import build_library

    return build_library(ensemble, explain=explain, variants=variants)


def _link_all_variants(toolchain: Toolchain, library: Library) -> bytes:
    from treesmith.compiler.native.build import link_all_variants

    return link_all_variants(library, toolchain)


def _build_with_cache(
    source: object, explain: bool, variants: tuple[Variant, ...] | None, options: dict[str, Any]
) -> Library:
    settings = get_host_platform(), find_toolchain().identity, repr((explain, variants))
    # What a pickle yields depends on the installed code, not only on its bytes.
    may_be_pickle = options.get("trust_pickle")
    if not isinstance(source, str | os.PathLike) or not Path(source).is_file() or may_be_pickle:
        ensemble = _load_ensemble(source, options)
        key = build_cache.compute_key(*settings, ensemble.compute_digest())
        if not (library := _fetch_library(key)):
            library = _build_library(ensemble, explain, variants)
            build_cache.store_entry(key, bytes(library.content))
        return library
    content, options = read_bytes(source), dict(validate_load_options(options))
    key = build_cache.compute_key(*settings, content, repr(sorted(options.items())))
    if not (library := _fetch_library(key)):
        library = _build_library(_load_ensemble(source, options), explain, variants)
        # A file that was replaced meanwhile must not be cached under its old content.
        if read_bytes(source) == content:
            build_cache.store_entry(key, bytes(library.content))
    return library


def _fetch_library(key: str) -> Library | None:
    stored = build_cache.fetch_entry(key)
    return Library(stored, "the cached library") if stored else None
