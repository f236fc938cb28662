"""The identity of a served model version, and the order of versions."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple


class ModelKey(NamedTuple):
    name: str
    version: str
    """Empty only for an unversioned MLServer model whose name also has explicit versions."""


def sort_keys(keys: Iterable[ModelKey]) -> list[ModelKey]:
    """Sort by name, then by version, so that each model's default version comes last.

    As in MLServer, versions compare as integers if all are integers and otherwise as strings, and
    the empty version is the default.
    """
    versions_by_name: dict[str, list[str]] = defaultdict(list)
    for name, version in keys:
        versions_by_name[name].append(version)
    sorted_keys = []
    for name, versions in sorted(versions_by_name.items()):
        explicit_versions = sorted(filter(None, versions))
        if all(map(str.isdecimal, explicit_versions)):
            explicit_versions.sort(key=int)
        sorted_keys += [
            ModelKey(name, version) for version in explicit_versions + [""] * ("" in versions)
        ]
    return sorted_keys
