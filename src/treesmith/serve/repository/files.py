"""Classifies and parses repository files, caching each result until the file changes."""

import codecs
import json
import re
import tomllib
from collections.abc import Callable, Iterable
from enum import IntEnum
from pathlib import Path
from typing import cast

from treesmith.errors import ModelError, TreesmithError
from treesmith.importers import sources
from treesmith.runtime.library_format import is_library
from treesmith.serve.inference import mlserver_settings
from treesmith.serve.repository import model_settings

SUFFIXES = {".json", ".ubj", ".bst", ".xgb", ".model", ".txt", ".lgb", ".cbm", ".onnx", ".bin"}
SUFFIXES |= {".treesmith", ".skops", ".so", ".dylib"}
_UNSUPPORTED_SUFFIXES = {".joblib", ".pkl", ".pickle", ".tl", ".pmml"}
_TEMPORARY_SUFFIXES = (".tmp", ".temp", ".part", ".partial", ".crdownload", "~")
_TEXT_SUFFIXES = (".json", ".txt")
_HEADER_BYTES = 4096
_TREE_LIST = re.compile(rb'"(trees|tree_info|oblivious_trees|weights)"\s*:\s*\[')

FileStat = tuple[int, int, int, int] | None


class FileKind(IntEnum):
    """In order of preference as a version's model file."""

    MODEL = 0
    SKOPS_ARCHIVE = 1
    """A model or, beside a model file, a fitted encoder."""
    UNREADABLE_MODEL = 2
    SIDECAR = 3


def get_file_stat(path: Path) -> FileStat:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_visible(name: str) -> bool:
    """False for hidden files and for copies in progress."""
    return not name.startswith(".") and not name.lower().endswith(_TEMPORARY_SUFFIXES)


def has_model_suffix(path: Path) -> bool:
    suffix = path.suffix.lower()
    is_known = suffix in SUFFIXES or suffix in _UNSUPPORTED_SUFFIXES
    return is_known and path.name != mlserver_settings.FILENAME


class FileCache:
    def __init__(self) -> None:
        self._results: dict[tuple[Path, str], tuple[FileStat, object]] = {}
        self._model_paths: set[Path] = set()

    @property
    def paths(self) -> set[Path]:
        return {path for path, _ in self._results}

    def retain_paths(self, paths: set[Path]) -> None:
        self._results = {key: entry for key, entry in self._results.items() if key[0] in paths}
        self._model_paths &= paths

    def parse_file[T](self, path: Path, parse_text: Callable[[str], T]) -> T:
        try:
            return self._get_cached(path, "parse", lambda: parse_text(path.read_text("utf-8-sig")))
        except (OSError, ValueError, RecursionError) as error:
            raise make_settings_error(path, error) from error

    def classify_file(self, path: Path) -> FileKind:
        """A model that is overwritten with other content is a broken model, not a sidecar."""
        try:
            kind = self._get_cached(path, "classify", lambda: _classify_file(path))
        except OSError:
            return FileKind.UNREADABLE_MODEL
        if kind is FileKind.MODEL:
            self._model_paths.add(path)
        return min(kind, FileKind.UNREADABLE_MODEL) if path in self._model_paths else kind

    def select_models(self, paths: Iterable[Path]) -> list[Path]:
        """Return the files of the most preferred kind, excluding sidecars."""
        kinds = {path: self.classify_file(path) for path in paths}
        best_kind = min([FileKind.UNREADABLE_MODEL, *kinds.values()])
        return [path for path, kind in kinds.items() if kind is best_kind]

    def is_model_settings(self, path: Path) -> bool:
        """Whether a file is TOML that holds only model settings, unlike pyproject.toml."""
        if path.suffix.lower() != ".toml":
            return False
        try:
            names = self._get_cached(
                path, "names", lambda: {*tomllib.loads(path.read_text("utf-8-sig"))}
            )
        except OSError, ValueError:
            return False
        return bool(names) and names <= model_settings.OPTION_NAMES

    def _get_cached[T](self, path: Path, operation: str, compute: Callable[[], T]) -> T:
        file_stat, entry = get_file_stat(path), self._results.get((path, operation))
        if entry is None or entry[0] != file_stat:
            entry = self._results[path, operation] = file_stat, compute()
        return cast(T, entry[1])


def make_settings_error(path: Path, cause: Exception | str) -> TreesmithError:
    return TreesmithError(f"cannot use {path}: {cause}; correct or remove it")


def _classify_file(path: Path) -> FileKind:
    if is_library(path):
        return FileKind.MODEL
    with path.open("rb") as file:
        content = file.read(_HEADER_BYTES).removeprefix(codecs.BOM_UTF8)
        is_json_object = re.match(rb'\s*\{\s*["}]', content) is not None
        if is_json_object:
            content += file.read()
    try:
        source = sources.detect_content_source(content)
    except ModelError:
        source = None
    if source is sources.SKOPS and path.suffix.lower() == ".skops":
        return FileKind.SKOPS_ARCHIVE
    if source in (None, sources.SKOPS, sources.PICKLE):
        is_text = path.suffix.lower() in _TEXT_SUFFIXES and b"\0" not in content
        is_empty_model = not content.strip() and path.name.lower() != "requirements.txt"
        is_placeholder = is_empty_model or content.startswith(b"version https://git-lfs")
        is_sidecar = (is_text and not is_placeholder) or not has_model_suffix(path)
        return FileKind.SIDECAR if is_sidecar else FileKind.UNREADABLE_MODEL
    if not is_json_object or _TREE_LIST.search(content):
        return FileKind.MODEL
    # It has a model's keys but no trees: XGBoost's save_config(), or a truncated model.
    try:
        json.loads(content)
    except ValueError, RecursionError:
        return FileKind.UNREADABLE_MODEL
    return FileKind.SIDECAR
