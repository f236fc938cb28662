"""Scans model repositories for each version's files, by treesmith's, Triton's and MLServer's rules.

Whatever looks like a model or its settings but cannot be used becomes an artifact with an error,
so that it is reported like any other failed load.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from treesmith.errors import TreesmithError
from treesmith.importers.sources import MLFLOW_FILENAME
from treesmith.serve.inference import mlserver_settings, triton_config
from treesmith.serve.inference.model_key import ModelKey
from treesmith.serve.inference.outputs import ServerConfig
from treesmith.serve.inference.triton_config import TritonConfig
from treesmith.serve.repository import model_settings
from treesmith.serve.repository.files import (
    FileCache,
    FileKind,
    FileStat,
    get_file_stat,
    has_model_suffix,
    is_visible,
    make_settings_error,
)
from treesmith.serve.repository.rollout import ROLLOUT_OPTIONS, Rollout, parse_rollout
from treesmith.serve.repository.snapshot import Snapshot


@dataclass(frozen=True)
class Artifact:
    """The files of one version of a model, at the time of a scan."""

    path: Path
    """The model file or, with an `error`, the file or directory that caused it."""
    error: str | None = None
    file_stats: tuple[tuple[Path, FileStat], ...] = ()
    """The stat of every file that the version depends on."""
    options: dict[str, object] = field(default_factory=dict, compare=False)
    server_config: ServerConfig = field(default=None, compare=False)
    rollout: Rollout = field(default_factory=Rollout, compare=False)
    """The model's rollout settings, which all its versions share."""

    @property
    def build_inputs(self) -> object:
        """A value that compares equal for two artifacts that have the same build."""
        stats = [(path, stat) for path, stat in self.file_stats if path.suffix != ".toml"]
        return self.path, self.error, stats, model_settings.select_build_options(self.options)

    def has_changed(self) -> bool:
        return any(get_file_stat(path) != file_stat for path, file_stat in self.file_stats)


_Entry = tuple[ModelKey, Artifact]


class _Listing(NamedTuple):
    files: list[Path]
    directories: list[Path]


class RepositoryScanner:
    def __init__(self, roots: list[Path]) -> None:
        self._scanners = [_RootScanner(root) for root in roots]

    def scan_artifacts(self) -> dict[ModelKey, Artifact]:
        entries = [entry for scanner in self._scanners for entry in scanner.scan_artifacts()]
        versioned_names = {key.name for key, _ in entries if key.version}
        artifacts: dict[ModelKey, list[Artifact]] = defaultdict(list)
        for key, artifact in entries:
            version = key.version or ("" if key.name in versioned_names else "1")
            artifacts[ModelKey(_to_utf8(key.name), _to_utf8(version))].append(artifact)
        return {
            key: matches[0] if len(matches) == 1 else _make_conflict([m.path for m in matches])
            for key, matches in artifacts.items()
        }

    def get_ignored_files(self) -> set[Path]:
        """The files with a model's suffix, or .toml, that no version used in the last scan."""
        return {path for scanner in self._scanners for path in scanner.ignored_files}


class _RootScanner:
    """Scans one file or directory of the command line."""

    def __init__(self, root: Path) -> None:
        self.ignored_files: set[Path] = set()
        self._root = root
        self._cache = FileCache()
        self._listings: dict[Path, _Listing] = {}
        self._entries: list[_Entry] | None = None
        self._snapshot: Snapshot | None = None
        self._mlserver_keys: dict[Path, ModelKey] = {}

    def scan_artifacts(self) -> list[_Entry]:
        """A root that cannot be read keeps its models, so a lost mount does not unload them."""
        root = self._root
        try:
            root.stat()
            if root.is_dir():
                if self._entries is None or not (self._snapshot and self._snapshot.is_current()):
                    self._entries = self._scan_repository()
            else:
                self._entries = [(ModelKey(root.stem, "1"), self._make_artifact([root], []))]
        except OSError as error:
            if self._entries is None:
                raise TreesmithError(f"cannot read {root}: {error.strerror}") from error
        return self._entries

    def _scan_repository(self) -> list[_Entry]:
        start_time_ns, start_cpu_time = time.time_ns(), time.thread_time()
        self._listings = dict(_list_tree(self._root))
        files = set(self._iterate_files(self._root))
        self._cache.retain_paths(files)
        settings_paths = sorted(path for path in files if path.name == mlserver_settings.FILENAME)
        entries = [entry for path in settings_paths for entry in self._scan_mlserver_model(path)]
        if self._root / mlserver_settings.FILENAME not in files:
            # MLServer's directories, and files that its settings name, are not scanned again.
            claimed = {*settings_paths, *(artifact.path for _, artifact in entries)}
            claimed |= {parent for path in claimed for parent in path.parents}
            entries += self._scan_root(claimed)
        used_files = {path for _, artifact in entries for path, _ in artifact.file_stats}
        self.ignored_files = {
            path for path in files - used_files if has_model_suffix(path) or path.suffix == ".toml"
        }
        paths = {*self._listings, *used_files, *self.ignored_files, *self._cache.paths}
        self._snapshot = Snapshot(paths, start_time_ns, time.thread_time() - start_cpu_time)
        return entries

    def _scan_root(self, claimed: set[Path]) -> Iterator[_Entry]:
        root = self._root
        files, directories = (
            [path for path in paths if path not in claimed] for paths in self._listings[root]
        )
        name = Path(os.path.abspath(root)).name  # noqa: PTH100 - resolve() would follow symlinks.
        if root / triton_config.FILENAME in files or root / MLFLOW_FILENAME in files:
            yield from self._scan_model_directory(name, root)
            return

        version_directories = [path for path in directories if path.name.isdecimal()]
        for directory in version_directories:
            yield from self._scan_version(ModelKey(name, str(int(directory.name))), root, directory)
        model_directories = [path for path in directories if not path.name.isdecimal()]
        for directory in model_directories:
            yield from self._scan_model_directory(directory.name, directory)

        files_by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in filter(has_model_suffix, files):
            files_by_stem[path.stem].append(path)
        models = {
            stem: selected
            for stem, paths in files_by_stem.items()
            if (selected := self._cache.select_models(paths))
        }
        # With one model file and nothing else, the root is that model's own directory.
        is_model_directory = len(models) == 1 and not version_directories
        for stem, paths in models.items():
            artifact = self._make_artifact(paths, [root] if is_model_directory else [])
            yield ModelKey(stem, "1"), artifact

        used_stems = {*models, *(directory.name for directory in model_directories)}
        if is_model_directory or version_directories:
            used_stems.add(Path(model_settings.FILENAME).stem)
        for path in files:
            is_used = path.stem in used_stems and path.suffix == ".toml"
            if not is_used and self._cache.is_model_settings(path):
                error = f"{path} belongs to no model; name it after the model's file or directory"
                yield ModelKey(path.stem, path.name), _make_failure(path, error)

    def _scan_model_directory(self, name: str, directory: Path) -> Iterator[_Entry]:
        files, directories = self._listings[directory]
        config_path, config = directory / triton_config.FILENAME, None
        versions = [(int(path.name), path) for path in directories if path.name.isdecimal()]
        if config_path in files:
            # Triton skips a version directory with a leading zero.
            versions = [(number, path) for number, path in versions if path.name == str(number)]
            try:
                config = self._cache.parse_file(config_path, triton_config.parse_triton_config)
                if config.name not in ("", name):
                    cause = f"name {config.name!r} differs from the directory's name {name!r}"
                    raise make_settings_error(config_path, cause)
            except TreesmithError as error:
                for number in [number for number, _ in versions] or [1]:
                    yield ModelKey(name, str(number)), _make_failure(config_path, str(error))
                return
            numbers = [number for number, path in versions if any(self._listings[path])]
            versions = [(n, directory / str(n)) for n in config.select_versions(numbers)]

        entries = [
            entry
            for number, path in versions
            for entry in self._scan_version(ModelKey(name, str(number)), directory, path, config)
        ]
        if not entries and directory / MLFLOW_FILENAME in files:
            yield from self._scan_version(ModelKey(name, "1"), directory, directory, config)
            return
        unnumbered = [path for path in directories if not path.name.isdecimal()]
        if entries:
            unnumbered += files
        elif config or self._cache.select_models(filter(has_model_suffix, files)):
            entries += self._scan_version(ModelKey(name, "1"), directory, directory, config)
        yield from entries
        for path in unnumbered:
            candidates = self._iterate_files(path) if path in self._listings else [path]
            if self._is_misplaced_version(path, list(filter(has_model_suffix, candidates))):
                message = f"{path} is not a version; put the model in a directory such as {name}/1"
                yield ModelKey(name, path.name), _make_failure(path, message)

    def _is_misplaced_version(self, path: Path, candidates: list[Path]) -> bool:
        """A pickle beside the version directories is a sidecar, such as a fitted encoder."""
        if path in self._listings:
            return bool(self._cache.select_models(candidates))
        return any(self._cache.classify_file(file) is FileKind.MODEL for file in candidates)

    def _scan_version(
        self,
        key: ModelKey,
        model_directory: Path,
        directory: Path,
        config: TritonConfig | None = None,
    ) -> Iterator[_Entry]:
        """Yields nothing for an empty directory, whose files may be about to arrive."""
        if directory not in self._listings:
            yield key, _make_failure(directory, f"version_policy names {directory}; create it")
            return
        if not any(self._listings[directory]):
            return
        files = self._listings[directory].files
        if config and not config.backend and directory / "model.py" in files:
            error = f'{directory} holds a model.py; set backend: "fil" if it need not run'
            yield key, _make_failure(directory / "model.py", error)
            return
        if config and config.default_model_filename:
            paths = [directory / config.default_model_filename]
            if paths[0] not in self._iterate_files(directory):
                error = f"default_model_filename names {paths[0]}, which is not in {directory}"
                yield key, _make_failure(directory, error)
                return
        else:
            paths = self._find_models(directory, [config.model_type_filename] if config else [])
        yield key, self._make_artifact(paths, [model_directory, directory], config)

    def _scan_mlserver_model(self, settings_path: Path) -> Iterator[_Entry]:
        directory = settings_path.parent
        name = Path(os.path.abspath(directory)).name  # noqa: PTH100
        default_version = str(int(name)) if name.isdecimal() else ""
        if default_version and directory != self._root:
            name = directory.parent.name or name
        # A settings file that becomes unreadable must not rename, and so unload, its model.
        key = self._mlserver_keys.get(settings_path, ModelKey(name, default_version))
        try:
            settings = self._cache.parse_file(
                settings_path, mlserver_settings.parse_mlserver_settings
            )
            key = ModelKey(settings.name or name, settings.version or default_version)
            self._mlserver_keys[settings_path] = key
            settings.check_supported()
            if (directory / triton_config.FILENAME).exists():
                raise ValueError(f"{triton_config.FILENAME} beside it gives other rules")
            target = settings.resolve_uri(directory, self._root)
        except (TreesmithError, ValueError) as error:
            if not isinstance(error, TreesmithError):
                error = make_settings_error(settings_path, error)
            yield key, _make_failure(settings_path, str(error))
            return

        parents = [directory.parent] if default_version and directory != self._root else []
        if not target.is_dir():
            yield key, self._make_artifact([target], [*parents, directory], settings)
            return
        if target not in self._listings:  # A hidden directory, or an absolute path.
            self._listings.update(_list_tree(target))
        paths = self._find_models(target, settings.default_filenames)
        versions = [path for path in self._listings[target].directories if path.name.isdecimal()]
        if paths or not versions:
            yield key, self._make_artifact(paths, [*parents, directory, target], settings)
            return
        for path in versions:
            if any(self._listings[path]) and not (path / mlserver_settings.FILENAME).exists():
                paths = self._find_models(path, settings.default_filenames)
                version = settings.version if len(versions) == 1 else ""
                artifact = self._make_artifact(paths, [directory, path], settings)
                yield ModelKey(key.name, version or str(int(path.name))), artifact

    def _find_models(self, directory: Path, default_filenames: Sequence[str]) -> list[Path]:
        """Return the first of `default_filenames` that exists, or else detect models by content."""
        files = self._listings[directory].files
        for filename in (*default_filenames, MLFLOW_FILENAME):
            if directory / filename in files:
                return [directory / filename]
        select_models = self._cache.select_models
        return select_models(filter(has_model_suffix, files)) or select_models(files)

    def _make_artifact(
        self, paths: list[Path], directories: list[Path], server_config: ServerConfig = None
    ) -> Artifact:
        """`directories` hold the settings of the model at `paths`; the most specific is last."""
        if not paths:
            error = f"{directories[-1]} holds no model file that treesmith reads; add one"
            return _make_failure(directories[-1], error)
        if len(paths) > 1:
            return _make_conflict(paths)
        path, directories = paths[0], list(dict.fromkeys(directories))
        settings_paths = [directory / model_settings.FILENAME for directory in directories]
        if directories and directories[0] != self._root:
            settings_paths.insert(0, directories[0].with_name(f"{directories[0].name}.toml"))
        settings_paths.append(path.with_suffix(".toml"))
        dependencies = [path, *settings_paths]
        if path.name == MLFLOW_FILENAME:
            path = path.parent
            dependencies += self._iterate_files(path) if path in self._listings else []
        for filename in (triton_config.FILENAME, mlserver_settings.FILENAME):
            dependencies += [directory / filename for directory in directories]
        # Stat before reading, so that a change during the reads below is detected.
        file_stats = {dependency: get_file_stat(dependency) for dependency in dependencies}

        options: dict[str, object] = {}
        try:
            # A plain root's other settings files may belong to other models.
            if server_config or directories != [self._root]:
                self._check_settings_placement(directories, settings_paths)
            for settings_path in filter(file_stats.get, settings_paths):
                parse = partial(model_settings.parse_model_settings, directory=settings_path.parent)
                file_options = self._cache.parse_file(settings_path, parse)
                _check_rollout_placement(settings_path, file_options, directories)
                options |= file_options
            rollout = parse_rollout(options)
        except (TreesmithError, ValueError) as error:
            return replace(_make_failure(path, str(error)), file_stats=tuple(file_stats.items()))
        file_stats |= {
            value: get_file_stat(value) for value in options.values() if isinstance(value, Path)
        }
        return Artifact(path, None, tuple(file_stats.items()), options, server_config, rollout)

    def _check_settings_placement(self, directories: list[Path], used_paths: list[Path]) -> None:
        """Serving a model without settings that were meant for it would change its results."""
        for index, directory in enumerate(directories):
            for path in self._listings[directory].files:
                if path.name == triton_config.FILENAME and index:
                    raise TreesmithError(f"{path} is misplaced; move it to {directories[0]}")
                if path not in used_paths and self._cache.is_model_settings(path):
                    expected_path = directory / model_settings.FILENAME
                    raise TreesmithError(f"{path} is not read; rename it to {expected_path}")

    def _iterate_files(self, directory: Path) -> Iterator[Path]:
        files, directories = self._listings[directory]
        yield from files
        for subdirectory in directories:
            yield from self._iterate_files(subdirectory)


def _check_rollout_placement(
    settings_path: Path, options: dict[str, object], directories: list[Path]
) -> None:
    """One version's settings must not route the traffic of the others."""
    names = [name for name in ROLLOUT_OPTIONS if name in options]
    if names and settings_path.parent in directories[1:]:
        expected_path = directories[0] / model_settings.FILENAME
        raise TreesmithError(
            f"{settings_path} belongs to one version, but {names[0]} applies to the whole model; "
            f"move that setting to {expected_path}"
        )


def _list_tree(
    directory: Path, ancestors: frozenset[tuple[int, int]] = frozenset()
) -> Iterator[tuple[Path, _Listing]]:
    """Follows symlinks, except in cycles, and skips directories such as lost+found."""
    status, listing = directory.stat(), _Listing([], [])
    if (identity := (status.st_dev, status.st_ino)) not in ancestors:
        with os.scandir(directory) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if not is_visible(entry.name):
                    continue
                if not entry.is_dir():
                    # A dangling symlink is listed, so that it fails to load.
                    if entry.is_file() or not os.path.exists(entry):  # noqa: PTH110
                        listing.files.append(directory / entry.name)
                elif os.access(entry, os.R_OK | os.X_OK):
                    listing.directories.append(directory / entry.name)
    yield directory, listing
    for subdirectory in listing.directories:
        yield from _list_tree(subdirectory, ancestors | {identity})


def _make_failure(path: Path, error: str) -> Artifact:
    return Artifact(path, error, ((path, get_file_stat(path)),))


def _make_conflict(paths: list[Path]) -> Artifact:
    names = " and ".join(map(str, paths))
    error = f"{names} would be served under one name and version; remove or rename one"
    return Artifact(paths[0], error, tuple((path, get_file_stat(path)) for path in paths))


def _to_utf8(name: str) -> str:
    """A file's name may be any bytes, and a model's must be UTF-8."""
    return name.encode(errors="replace").decode()
