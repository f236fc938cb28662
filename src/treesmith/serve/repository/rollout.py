"""Parses a model's rollout settings, and resolves them against the versions that have a build."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from treesmith.serve.inference.model_key import ModelKey, sort_keys
from treesmith.serve.inference.routing import Route

ROLLOUT_OPTIONS = ("default_version", "traffic", "shadow_version")

FindProblem = Callable[[str, str | None], str | None]
"""Given a version and the one whose requests it would get, returns why it cannot take them."""


@dataclass(frozen=True)
class Rollout:
    default_version: str | None = None
    traffic: dict[str, float] = field(default_factory=dict)
    """Positive fractions that sum to 1, in version order."""
    shadow_version: str | None = None

    def __bool__(self) -> bool:
        return bool(self.default_version or self.traffic or self.shadow_version)

    def select_default(self, versions: Sequence[str]) -> str | None:
        """Return the version that should be the default. `versions` are in ascending order."""
        if self.default_version or self.traffic:
            return self.default_version or next(iter(self.traffic))
        return next((other for other in reversed(versions) if other != self.shadow_version), None)


def parse_rollout(options: Mapping[str, object]) -> Rollout:
    """Raises ValueError for an invalid value."""
    default_version, shadow_version = (
        _parse_version(name, options[name]) if name in options else None
        for name in ("default_version", "shadow_version")
    )
    traffic = _parse_traffic(options.get("traffic", {}), default_version)
    return Rollout(default_version, traffic, shadow_version)


def resolve_route(
    rollout: Rollout,
    versions: Sequence[str],
    current_default: str | None,
    find_problem: FindProblem,
) -> Route:
    """Apply `rollout` as far as is safe. No version gets traffic that nobody assigned to it.

    versions: those that have files and a build, in ascending order.
    current_default: keeps its role if the version that should replace it is unusable.
    """
    problems: dict[str, str] = {}

    def check_version(setting: str, version: str, predecessor: str | None) -> bool:
        if problem := find_problem(version, predecessor):
            problems.setdefault(version, f"{setting} names version {version}, but {problem}")
        return version not in problems

    default = rollout.select_default(versions)
    setting = "default_version" if rollout.default_version or not rollout.traffic else "traffic"
    if default is None and (shadow := rollout.shadow_version):
        problems[shadow] = f"version {shadow} is the shadow_version, but there is no other version"
    if default is None or not check_version(setting, default, current_default):
        default = current_default
    for version in rollout.traffic:
        check_version("traffic", version, default)
    shadow = rollout.shadow_version
    if shadow and not check_version("shadow_version", shadow, default):
        shadow = None
    return Route(default, rollout.traffic, shadow, problems)


def _parse_version(name: str, value: object) -> str:
    if type(value) not in (int, str) or value == "" or (type(value) is int and value < 0):
        raise ValueError(f'{name} must be a version, such as 1 or "1", not {value!r:.80}')
    return str(value)


def _parse_traffic(value: object, default_version: str | None) -> dict[str, float]:
    example = 'as in traffic = {"1" = 0.9, "2" = 0.1}'
    if not isinstance(value, dict):
        raise ValueError(f"traffic must be a table of weights, {example}, not {value!r:.80}")
    for version, weight in value.items():
        _parse_version("a key of traffic", version)
        if type(weight) not in (int, float) or not 0 <= weight < 1e18:
            raise ValueError(
                f"traffic gives version {version} the weight {weight!r:.80}; use a number that is "
                f"not negative, {example}"
            )
    total = math.fsum(value.values())
    # {"2" = 0.1} or {"2" = 10} means a tenth to its author, but would normalize to all traffic.
    is_ratio = total > 1 and len(value) > 1 and default_version in (None, *value)
    has_fractions = any(0 < weight < 1 for weight in value.values())
    is_complete = math.isclose(total, 1, abs_tol=1e-6) or math.isclose(total, 100, abs_tol=1e-4)
    if value and not (is_complete or (is_ratio and not has_fractions)):
        raise ValueError(
            f"the weights of traffic sum to {total:g}; list every version that takes traffic, "
            f"with weights that sum to 1, {example}"
        )
    keys = sort_keys(ModelKey("", version) for version, weight in value.items() if weight)
    return {key.version: value[key.version] / total for key in keys}
