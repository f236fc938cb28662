"""Keeps each model's route in step with its rollout settings and its built versions."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from treesmith.model.signature import Inputs
from treesmith.serve.inference.model_key import ModelKey, sort_keys
from treesmith.serve.inference.routing import Route
from treesmith.serve.repository.input_changes import InputsChangedError, check_inputs
from treesmith.serve.repository.rollout import Rollout, resolve_route
from treesmith.serve.repository.scanner import Artifact
from treesmith.serve.telemetry.metrics import Metrics

logger = logging.getLogger(__name__)


class Router:
    """`inputs` and `failures` are the repository's live maps of built and of failed versions."""

    def __init__(
        self, inputs: Mapping[ModelKey, Inputs], failures: Mapping[ModelKey, str], metrics: Metrics
    ) -> None:
        self.routes: dict[str, Route] = {}
        """Only for the models that have rollout settings."""
        self._inputs, self._failures, self._metrics = inputs, failures, metrics
        self._rollouts: dict[str, Rollout] = {}
        self._conflicts: set[str] = set()
        self._options: dict[ModelKey, Mapping[str, object]] = {}
        self._present_keys: set[ModelKey] = set()
        self._defaults: dict[str, str | None] = {}

    def read_settings(
        self, artifacts: Mapping[ModelKey, Artifact], previous: Mapping[ModelKey, Artifact]
    ) -> bool:
        """Adopt the settings that two scans agree on. Return whether any rollout changed.

        A model whose settings are invalid or contradictory keeps its last valid ones.
        """
        self._present_keys = {*artifacts, *previous}
        self._options = {key: self._options[key] for key in self._inputs if key in self._options}
        candidates: dict[str, list[Rollout]] = defaultdict(list)
        for key, artifact in artifacts.items():
            if artifact.error or previous.get(key) != artifact:
                continue
            self._options[key] = artifact.options
            rollouts = candidates[key.name]
            if artifact.rollout not in rollouts:
                rollouts.append(artifact.rollout)
        names = {key.name for key in (*self._present_keys, *self._inputs)}
        old_rollouts = self._rollouts
        self._rollouts = {name: old_rollouts[name] for name in names & old_rollouts.keys()}
        old_conflicts, self._conflicts = self._conflicts, set()
        for name, rollouts in candidates.items():
            # Versions from several roots or MLServer directories can have separate settings.
            match list(filter(None, rollouts)):
                case [rollout]:
                    self._rollouts[name] = rollout
                case []:
                    self._rollouts.pop(name, None)
                case [first, *_]:
                    self._rollouts.setdefault(name, first)
                    self._conflicts.add(name)
        for name in sorted(self._conflicts - old_conflicts):
            self._report_problem(
                name, "its versions' rollout settings differ; keep them in one file"
            )
        return self._rollouts != old_rollouts

    def is_resolvable(self) -> bool:
        """Whether the new settings need no further build."""
        return all(
            route.problems.keys() <= self.routes.get(name, Route(None)).problems.keys()
            for name, route in self._resolve_routes()[0].items()
        )

    def is_required(self, key: ModelKey) -> bool:
        """Whether a version stays loaded, though its files are gone, as a rollout's default."""
        route = self.routes.get(key.name)
        is_default = route is not None and route.default_version == key.version
        return is_default and any(other.name == key.name for other in self._present_keys)

    def update_routes(self) -> bool:
        """Return whether any route changed."""
        old_routes = self.routes
        self.routes, self._defaults = self._resolve_routes()
        for name in sorted({*old_routes, *self.routes} & self._defaults.keys()):
            if (route := self.routes.get(name)) == old_routes.get(name):
                continue
            route = route or Route(self._defaults[name])
            self._metrics.count_event("rollout_changed")
            log_fields = {
                "model": name,
                "default_version": route.default_version,
                "traffic": route.shares,
                "shadow_version": route.shadow_version,
            }
            logger.info("rollout changed", extra=log_fields)
            for problem in route.problems.values():
                self._report_problem(name, problem)
        return self.routes != old_routes

    def _resolve_routes(self) -> tuple[dict[str, Route], dict[str, str | None]]:
        """Return the routes, and every model's default version."""
        versions_by_name = defaultdict(list)
        for name, version in sort_keys(self._inputs):
            versions_by_name[name].append(version)
        routes, defaults = {}, dict[str, str | None]()
        for name, versions in versions_by_name.items():
            defaults[name] = versions[-1]
            rollout = self._rollouts.get(name, Rollout())
            if rollout or name in self.routes:
                present = [v for v in versions if ModelKey(name, v) in self._present_keys]
                find_problem = partial(self._find_problem, name)
                current = self._defaults.get(name)
                current = current if current in versions else None
                route = resolve_route(rollout, present, current, find_problem)
                if rollout or route.problems:
                    routes[name], defaults[name] = route, route.default_version
        return routes, defaults

    def _find_problem(self, name: str, version: str, predecessor: str | None) -> str | None:
        key = ModelKey(name, version)
        if key not in self._present_keys:
            return "the repository has no such version; add it, or correct the settings"
        if key not in self._inputs:
            return "it failed to load" if key in self._failures else "it is not built yet"
        if predecessor not in (None, version):
            old_inputs = self._inputs[ModelKey(name, predecessor or "")]
            try:
                check_inputs(old_inputs, self._inputs[key], self._options.get(key, {}))
            except InputsChangedError as error:
                return str(error)
        return None

    def _report_problem(self, name: str, problem: str) -> None:
        self._metrics.count_event("rollout_failed")
        logger.error("rollout settings not applied", extra={"model": name, "error": problem})
