"""Recovers the hashes of a model's known categories from its conditions and CTR keys."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from treesmith.model.arrays import Array
from treesmith.model.signals import KEY_MULTIPLIER, KeyTable

MAX_HASHES = 100_000
"""A built library's metadata lists the hashes, and must stay fast to read."""
MAX_COMBINATIONS = 2**18

_BOTH_OUTCOMES = np.array([0, 1])


def find_training_hashes(
    features: Sequence[int], one_hots: Mapping[int, Sequence[int]], tables: Sequence[KeyTable]
) -> dict[int, tuple[int, ...] | None]:
    """Return each feature's hashes, or None if they are too many or cannot be solved for."""
    tested = defaultdict(set, {feature: set(hashes) for feature, hashes in one_hots.items()})
    for table in tables:
        for part in table.parts:
            if part.test == "equals":
                tested[part.feature].add(int(part.value))
    # Training builds each combination by adding one feature to a shorter combination.
    solved: dict[int, Array] = {}
    unsolved = set()
    for table in sorted(
        tables, key=lambda table: (len(_list_hashed_features(table)), len(table.parts))
    ):
        unknown = [feature for feature in _list_hashed_features(table) if feature not in solved]
        unsolved.update(unknown)
        if len(unknown) == 1 and (hashes := _solve_hashes(table, unknown[0], solved)) is not None:
            solved[unknown[0]] = hashes
    for feature, hashes in solved.items():
        tested[feature].update(hashes.tolist())
    unsolved -= solved.keys()
    return {
        index: None if index in unsolved else tuple(sorted(tested[index])) for index in features
    }


def _list_hashed_features(table: KeyTable) -> list[int]:
    return [part.feature for part in table.parts if part.test == "none"]


def _solve_hashes(table: KeyTable, feature: int, solved: Mapping[int, Array]) -> Array | None:
    """Solve the keys, which are linear in their parts, for the 32-bit hashes of `feature`."""
    part_index = next(index for index, part in enumerate(table.parts) if part.feature == feature)
    others = {
        index: solved[part.feature] if part.test == "none" else _BOTH_OUTCOMES
        for index, part in enumerate(table.parts)
        if index != part_index
    }
    count = math.prod(map(len, others.values()))
    if not 0 < count <= MAX_COMBINATIONS or len(table.keys) > MAX_HASHES * count:
        return None
    terms = np.zeros(1, np.uint64)
    for index, values in others.items():
        weight = _compute_weight(part_index - index)
        terms = np.add.outer(terms, values.astype(np.int64).view(np.uint64) * weight)
    terms = np.sort(terms, axis=None)
    sums = table.keys * _compute_weight(part_index - len(table.parts) - 1) + np.uint64(2**31)
    remainders = sums - terms[np.searchsorted(terms, sums, side="right") - 1]
    if (remainders >> 32).any():
        return None
    hashes = np.unique(remainders).astype(np.int64) - 2**31
    return hashes if len(hashes) <= MAX_HASHES else None


def _compute_weight(exponent: int) -> np.uint64:
    return np.uint64(pow(KEY_MULTIPLIER, exponent, 2**64))
