"""Builds every model in the repositories. A failed build never replaces a working one."""

import codecs
import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from treesmith.errors import BuildError, TreesmithError
from treesmith.files import read_bytes
from treesmith.importers import load, sources
from treesmith.model.signature import Inputs
from treesmith.runtime.library_format import is_library
from treesmith.runtime.predictor import Predictor
from treesmith.serve.inference.model import ServedModel
from treesmith.serve.inference.model_key import ModelKey, sort_keys
from treesmith.serve.inference.outputs import get_server_rounds
from treesmith.serve.inference.registry import ModelBuild, RegistryUpdate
from treesmith.serve.inference.triton_config import SHAP_OUTPUT, TritonConfig
from treesmith.serve.repository.files import SUFFIXES
from treesmith.serve.repository.input_changes import InputsChangedError, check_inputs
from treesmith.serve.repository.model_settings import select_build_options
from treesmith.serve.repository.router import Router
from treesmith.serve.repository.scanner import Artifact, RepositoryScanner
from treesmith.serve.telemetry.metrics import Metrics

logger = logging.getLogger(__name__)

RETRY_SECONDS = 10.0
"""The delay before another attempt at a build that failed for lack of a system resource."""


class Repository:
    def __init__(self, roots: list[Path], options: Mapping[str, object], metrics: Metrics) -> None:
        self.builds: dict[ModelKey, ModelBuild] = {}
        self.failures: dict[ModelKey, str] = {}
        self.metrics = metrics
        self._roots = roots
        _reject_trust_pickle(options)
        self._load_options = {name: value for name, value in options.items() if value is not None}
        self._scanner = RepositoryScanner(roots)
        self._artifacts: dict[ModelKey, Artifact] = {}
        self._attempted: dict[ModelKey, Artifact] = {}
        self._inputs: dict[ModelKey, Inputs] = {}
        self._blocked_keys: set[ModelKey] = set()
        """Versions that are offline because their inputs changed."""
        self._retry_times: dict[ModelKey, float] = {}
        self._ignored_files: set[Path] = set()
        self._build_inputs: dict[ModelKey, object] = {}
        self.router = Router(self._inputs, self.failures, metrics)

    def load(self) -> None:
        """Build every model. Raise if all fail, or if a file named on the command line fails."""
        self._scan_artifacts()
        for key in sort_keys(self._artifacts):
            self._build_model(key, self._artifacts[key], is_startup=True)
        if self.failures and not self.builds:
            raise TreesmithError(f"no model could be loaded: {next(iter(self.failures.values()))}")
        self.router.read_settings(self._artifacts, self._artifacts)
        self.router.update_routes()
        if not self._artifacts:
            logger.warning("no models yet", extra={"suffixes": sorted(SUFFIXES)})

    def apply_changes(self) -> bool:
        """Apply the changes that two consecutive scans agree on. Return whether there were any."""
        previous = self._artifacts
        self._scan_artifacts()
        # A rollback is published before any build starts; the next call does the builds.
        has_new_settings = self.router.read_settings(self._artifacts, previous)
        if has_new_settings and self.router.is_resolvable() and self.router.update_routes():
            return True
        now = time.monotonic()
        changed_keys = [
            key
            for key, artifact in self._artifacts.items()
            if previous.get(key) == artifact
            and (self._attempted.get(key) != artifact or self._retry_times.get(key, now) < now)
        ]
        for key in sort_keys(changed_keys):
            self._build_model(key, self._artifacts[key])
        removed_keys = [
            key
            for key in self._attempted
            if key not in self._artifacts
            and key not in previous
            and not self._is_fallback(key, previous)
            and not self.router.is_required(key)
        ]
        for key in removed_keys:
            del self._attempted[key]
            self._clear_failure(key)
            if self.builds.pop(key, None):
                del self._inputs[key], self._build_inputs[key]
                logger.info("model unloaded", extra={"model": key.name, "version": key.version})
        return self.router.update_routes() or bool(changed_keys or removed_keys)

    def create_update(self) -> RegistryUpdate:
        """Return a snapshot of what the workers should serve."""
        return RegistryUpdate(dict(self.builds), frozenset(self.failures), dict(self.router.routes))

    def _scan_artifacts(self) -> None:
        self._artifacts = self._scanner.scan_artifacts()
        ignored_files = self._scanner.get_ignored_files()
        for path in sorted(ignored_files - self._ignored_files):
            logger.info("file ignored", extra={"path": path})
        self._ignored_files = ignored_files

    def _is_fallback(self, key: ModelKey, previous: dict[ModelKey, Artifact]) -> bool:
        """Whether a removed version must stay loaded because none of its successors has a build."""
        successors = {
            other
            for other, artifact in (previous | self._artifacts).items()
            if other.name == key.name and artifact.path.suffix.lower() != ".toml"
        }
        return key in self.builds and bool(successors) and successors.isdisjoint(self.builds)

    def _build_model(self, key: ModelKey, artifact: Artifact, is_startup: bool = False) -> None:
        start_time = time.perf_counter()
        self._attempted[key] = artifact
        self._clear_failure(key)
        if self._build_inputs.get(key) == artifact.build_inputs:
            return
        log_fields = dict[str, object](model=key.name, version=key.version, path=artifact.path)
        try:
            predictor = _open_artifact(artifact, self._load_options)
            self._check_inputs(key, predictor.signature.inputs, artifact, is_startup)
            config = artifact.server_config
            slot = self.metrics.assign_slot(key, predictor.signature)
            model = ServedModel(
                key, predictor, config, slot
            )  # Runs every output, as a worker will.
            build = ModelBuild(bytes(predictor.library.content), config, slot)
        except Exception as error:
            if is_startup and artifact.path in self._roots:
                raise
            self.failures[key] = str(error)
            if isinstance(error, InputsChangedError):
                self._blocked_keys.add(key)
            elif isinstance(error.__cause__ or error, BuildError | OSError | MemoryError):
                self._retry_times[key] = time.monotonic() + RETRY_SECONDS
            self.metrics.count_event("load_failed")
            log_fields |= {"error": str(error), "old_model_serves": key in self.builds}
            cause = None if isinstance(error, TreesmithError) else error
            logger.error("model failed to load", exc_info=cause, extra=log_fields)
        else:
            self.builds[key], self._inputs[key] = build, predictor.signature.inputs
            self._build_inputs[key] = artifact.build_inputs
            # Retry the blocked versions, since their predecessor has changed.
            self._retry_times |= {
                other: 0.0 for other in self._blocked_keys if other.name == key.name
            }
            self.metrics.count_event("loaded")
            log_fields["build"] = model.build_id
            log_fields["seconds"] = round(time.perf_counter() - start_time, 3)
            logger.info("model loaded", extra=log_fields)

    def _clear_failure(self, key: ModelKey) -> None:
        self.failures.pop(key, None)
        self._retry_times.pop(key, None)
        self._blocked_keys.discard(key)

    def _check_inputs(
        self, key: ModelKey, inputs: Inputs, artifact: Artifact, is_startup: bool
    ) -> None:
        """Compare `inputs` with those of the version whose requests `key` would receive."""
        predecessor = key
        if key not in self._inputs:
            keys = sort_keys([key, *(other for other in self._inputs if other.name == key.name)])
            is_rollback = keys[-1] != key and keys[-1] not in self._artifacts
            if len(keys) == 1 or (keys[-1] != key and not is_rollback):
                return
            predecessor = keys[-1] if is_rollback else keys[-2]
        old_inputs = self._inputs[predecessor]
        # At startup the older version has no known clients, and a wrong width is never silent.
        if not is_startup or len(old_inputs.features) == len(inputs.features):
            check_inputs(old_inputs, inputs, artifact.options)


def _open_artifact(artifact: Artifact, default_options: Mapping[str, object]) -> Predictor:
    from treesmith.api import open_model

    if artifact.error:
        raise TreesmithError(artifact.error)
    path, config = artifact.path, artifact.server_config
    options: dict[str, Any] = {**default_options, **select_build_options(artifact.options)}
    _reject_trust_pickle(options)
    explain = options.pop("explain", False)
    if isinstance(config, TritonConfig) and config.get_output(SHAP_OUTPUT):
        explain = True
    if config and "rounds" not in options and _has_rounds_option(path):
        origin = load(path, **options).origin
        if (rounds := get_server_rounds(origin, config)) != origin.rounds:
            options["rounds"] = rounds
    predictor = open_model(path, explain=explain, **options)
    if artifact.has_changed():
        raise TreesmithError(f"{path} changed while it was read; finish writing it")
    return predictor


def _reject_trust_pickle(options: Mapping[str, object]) -> None:
    if options.get("trust_pickle"):
        raise TreesmithError(
            "the service never unpickles, so remove trust_pickle; serve the result of "
            "`treesmith compile MODEL --trust-pickle`"
        )


def _has_rounds_option(path: Path) -> bool:
    """False for a library, saved ensemble, estimator or MLflow model: each fixes its rounds."""
    if is_library(path) or path.is_dir():
        return False
    source = sources.detect_content_source(read_bytes(path).removeprefix(codecs.BOM_UTF8))
    return "rounds" in source.options and source is not sources.SKOPS
