"""The set of models that a worker serves."""

import logging
from collections import defaultdict
from dataclasses import dataclass, field

from treesmith.runtime.library import Library
from treesmith.runtime.predictor import Predictor
from treesmith.serve.inference.model import ServedModel
from treesmith.serve.inference.model_key import ModelKey, sort_keys
from treesmith.serve.inference.outputs import ServerConfig
from treesmith.serve.inference.routing import Route, TrafficSplitter
from treesmith.serve.protocol.errors import NotFoundError

logger = logging.getLogger(__name__)

FAILED = "it could not be loaded; the server's log says why"
OUTDATED = "its replacement could not be loaded; the server's log says why"
UNROUTED = "its rollout settings cannot be applied; the server's log says why"


@dataclass(frozen=True, eq=False)
class ModelBuild:
    """A compiled model, as the supervisor sends it to its workers."""

    library: bytes
    server_config: ServerConfig
    metrics_slot: int


@dataclass(frozen=True)
class RegistryUpdate:
    builds: dict[ModelKey, ModelBuild | None]
    """Every version to serve; None if the worker already has its build."""
    failed: frozenset[ModelKey]
    routes: dict[str, Route] = field(default_factory=dict)
    """For the models that have rollout settings."""


@dataclass(frozen=True)
class ModelRegistry:
    """An immutable snapshot. A running request keeps its model alive by reference."""

    models: dict[str, dict[str, ServedModel]] = field(default_factory=dict)
    """Keyed by name, then by version, in ascending order."""
    failed: frozenset[ModelKey] = frozenset()
    """The versions that the supervisor could not build."""
    pending: dict[ModelKey, ModelBuild] = field(default_factory=dict)
    """The builds that this worker could not load. Every update retries them."""
    routes: dict[str, Route] = field(default_factory=dict)
    defaults: dict[str, ServedModel] = field(default_factory=dict)
    """Lacks a model whose rollout settings leave it no usable default version."""
    splitters: dict[str, TrafficSplitter[ServedModel]] = field(default_factory=dict)
    shadows: dict[str, ServedModel] = field(default_factory=dict)

    def apply_update(self, update: RegistryUpdate) -> ModelRegistry:
        previous = self._flatten_models()
        loaded = {key: previous[key] for key in update.builds if key in previous}
        pending = {}
        for key, new_build in update.builds.items():
            if build := new_build or self.pending.get(key):
                if model := _load_model(key, build, is_retry=new_build is None):
                    loaded[key] = model
                else:
                    pending[key] = build
        # Keep serving a removed version until this worker has loaded a successor.
        unavailable_names = {key.name for key in pending} - {key.name for key in loaded}
        loaded |= {key: model for key, model in previous.items() if key.name in unavailable_names}
        models: dict[str, dict[str, ServedModel]] = defaultdict(dict)
        for key in sort_keys(loaded):
            models[key.name][key.version] = loaded[key]
        registry = ModelRegistry(dict(models), update.failed, pending, update.routes)
        for name in models:
            registry._apply_route(name, self.defaults.get(name))
        return registry

    def _apply_route(self, name: str, previous_default: ServedModel | None) -> None:
        versions, route = self.models[name], self.routes.get(name)
        if route is None:
            self.defaults[name] = next(reversed(versions.values()))
            return
        if route.default_version is None:
            return
        # The supervisor has built the default version, but this worker may not have loaded it.
        if (default := versions.get(route.default_version, previous_default)) is None:
            return
        self.defaults[name] = default
        if route.shares:
            usable = {key: model for key, model in versions.items() if key not in route.problems}
            shares = [(usable.get(key, default), share) for key, share in route.shares.items()]
            self.splitters[name] = TrafficSplitter(name, shares)
        if route.shadow_version is not None and route.shadow_version in versions:
            self.shadows[name] = versions[route.shadow_version]

    @property
    def memory_bytes(self) -> int:
        return sum(model.memory_bytes for model in self._flatten_models().values())

    @property
    def metrics_slots(self) -> dict[int, ModelKey]:
        return {model.metrics_slot: key for key, model in self._flatten_models().items()}

    def select_model(self, name: str, version: str, request_id: str) -> ServedModel:
        """Return the version that answers an inference request."""
        if not version and name in self.splitters:
            return self.splitters[name].select_target(request_id)
        return self.get_model(name, version)

    def get_traffic_shares(self, name: str) -> dict[str, float]:
        """Return each version's fraction of the requests that name no version."""
        if name not in self.splitters:
            return {self.defaults[name].version: 1.0} if name in self.defaults else {}
        shares: dict[str, float] = defaultdict(float)
        for model, share in self.splitters[name].shares:
            shares[model.version] += share
        return shares

    def get_model(self, name: str, version: str) -> ServedModel:
        """Return the model, or raise NOT_FOUND. An empty `version` selects the default."""
        versions = self.models.get(name)
        if versions is None:
            if any(key.name == name for key in (*self.failed, *self.pending)):
                raise NotFoundError(f"model {name!r} is not being served: {FAILED}")
            served = ", ".join(map(repr, self.models)) or "none"
            raise NotFoundError(f"there is no model {name[:200]!r}; served: {served}")
        if model := versions.get(version) if version else self.defaults.get(name):
            return model
        if not version:
            raise NotFoundError(f"model {name!r} has no default version: {UNROUTED}")
        raise NotFoundError(
            f"model {name!r} has no version {version[:200]!r}; served: {self.get_versions(name)}",
        )

    def get_metadata(self, name: str, version: str) -> dict[str, object]:
        return self.get_model(name, version).get_metadata() | {"versions": self.get_versions(name)}

    def get_config(self, name: str, version: str) -> dict[str, object]:
        return self.get_model(name, version).get_config()

    def get_versions(self, name: str) -> list[str]:
        return list(filter(None, self.models[name]))

    def get_index(self, ready_only: bool) -> list[dict[str, str]]:
        failed = self.failed | self.pending.keys()
        unrouted = {
            ModelKey(name, version): UNROUTED
            for name, route in self.routes.items()
            for version in route.problems
        }
        reasons = unrouted | {
            key: OUTDATED if key.version in self.models.get(key.name, ()) else FAILED
            for key in failed
        }
        ready = [
            {"name": key.name, "version": key.version, "state": "READY"}
            | ({"reason": reasons.pop(key)} if key in reasons else {})
            for key in self._flatten_models()
        ]
        unavailable = [
            {
                "name": key.name,
                "version": key.version,
                "state": "UNAVAILABLE",
                "reason": reasons[key],
            }
            for key in sort_keys(reasons)
        ]
        return ready if ready_only else ready + unavailable

    def _flatten_models(self) -> dict[ModelKey, ServedModel]:
        return {
            ModelKey(name, version): model
            for name, versions in self.models.items()
            for version, model in versions.items()
        }


def _load_model(key: ModelKey, build: ModelBuild, is_retry: bool) -> ServedModel | None:
    """Return None on failure: a valid build can still exhaust memory or file descriptors."""
    log_fields = {"model": key.name, "version": key.version}
    try:
        predictor = Predictor.from_library(Library(build.library, key.name))
        model = ServedModel(key, predictor, build.server_config, build.metrics_slot)
    except Exception:
        if not is_retry:
            logger.exception("worker could not load a model", extra=log_fields)
        return None
    if is_retry:
        logger.info("worker loaded a model on retry", extra=log_fields)
    return model
