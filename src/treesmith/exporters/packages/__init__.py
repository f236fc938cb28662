"""Exports a model as a package for Java, Go, Rust or Node, as docs/packages.md describes."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from treesmith.compiler.c_source import render_template
from treesmith.compiler.native.build import build_library, build_library_files
from treesmith.compiler.outputs import check_replaceable
from treesmith.compiler.toolchain import cache
from treesmith.compiler.toolchain.targets import Target, get_host
from treesmith.errors import DataError
from treesmith.exporters.packages.interface import Interface
from treesmith.exporters.packages.languages import LANGUAGES, Language
from treesmith.files import write_files
from treesmith.model.ensemble import Ensemble

_NUMBER = "(0|[1-9][0-9]{0,8})"
_VERSION = re.compile(rf"{_NUMBER}(\.{_NUMBER}){{2}}(-[A-Za-z][\w-]*(\.{_NUMBER})?)?", re.ASCII)


@dataclass(frozen=True)
class Package:
    name: str
    """The name as the language spells it."""
    targets: tuple[str, ...]
    files: tuple[Path, ...]


def write_package(
    load_ensemble: Callable[[], Ensemble],
    directory: Path,
    to: str,
    name: str,
    version: str,
    target_names: Iterable[str] | None,
    explain: bool,
) -> Package:
    """Write the package's files into `directory`, or nothing if any step fails."""
    if to not in LANGUAGES:
        raise DataError(f"there is no package for {to!r}; choose one of {', '.join(LANGUAGES)}")
    if not isinstance(name, str):
        raise DataError(f"name must be a string, not {name!r}")
    if not isinstance(version, str) or not _VERSION.fullmatch(version) or "_" in version:
        raise DataError(f"the version {version!r} must have the form 1.2.3 or 1.2.3-rc.1")
    language = LANGUAGES[to](name, target_names)
    templates, libraries = language.list_templates(), language.list_libraries()
    paths = [directory / file for file in (*templates, *libraries)]
    _check_output_paths(paths)

    ensemble = load_ensemble()
    interface = Interface.from_signature(ensemble.signature)
    language.check_limits(interface)
    # The prefix keeps the symbols of any two packages in one program apart.
    prefix = f"model_{cache.compute_key(ensemble.compute_digest(), str(explain))[:16]}"
    builds = {
        file: build_library_files(ensemble, Path(file), prefix, target, explain)
        for file, target in libraries.items()
    }
    if not any(build.library for build in builds.values()):
        _run_self_check(ensemble, prefix, list(libraries.values()), explain)
    contents = {file: build.files[Path(file)] for file, build in builds.items()}
    stack_size = max(build.stack_bytes for build in builds.values())
    context = {"prefix": prefix, "package_version": version, "stack_size": stack_size}
    contents |= _render_sources(language, interface, explain=explain, **context)

    _check_output_paths(paths)
    write_files({directory / file: content for file, content in contents.items()})
    return Package(language.package_name, tuple(language.targets), tuple(paths))


def _run_self_check(ensemble: Ensemble, prefix: str, targets: list[Target], explain: bool) -> None:
    """Check the closest build that can be loaded here, for a package whose libraries cannot."""
    host = get_host()
    if host in targets:
        build_library_files(ensemble, Path(f"model{host.suffix}"), prefix, host, explain)
    else:
        shared = [v for v in host.variants if any(v in target.variants for target in targets)]
        build_library(ensemble, explain=explain, variants=shared)


def _render_sources(
    language: Language, interface: Interface, **context: object
) -> dict[str, bytes]:
    fields = language.assign_field_identifiers(interface)
    return {
        file: render_template(
            f"packages/{template}.j2", language=language, model=interface, fields=fields, **context
        ).encode()
        for file, template in language.list_templates().items()
    }


def _check_output_paths(paths: list[Path]) -> None:
    for path in paths:
        if path.is_dir():
            raise DataError(f"{path} is a directory; move it, or choose another output directory")
        if file := next((parent for parent in path.parents if parent.is_file()), None):
            raise DataError(f"{file} is a file, not a directory; choose another output directory")
    check_replaceable(paths)
