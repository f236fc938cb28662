"""Signals: the quantities that splits test, each read from a row. NaN means missing."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from treesmith.model.arrays import Array, check_model, freeze_arrays
from treesmith.model.transforms import Transform

KEY_MULTIPLIER = 0x4906BA494954CB65
MAX_SOLVED_HASHES = 2**21


@dataclass(frozen=True)
class Number:
    """A feature's value. Splits compare it with a threshold."""

    feature: int
    missing: float | None = None
    """A value that counts as missing, as NaN always does."""
    transform: Transform | None = None
    """Applied first, to the feature's value after the input cast. Likewise in the other records."""


@dataclass(frozen=True)
class Category:
    """A feature's code or hash. Splits test whether it is in a set."""

    feature: int
    rounding: Literal["none", "down", "toward_zero"] = "none"
    missing: float | None = None
    """A value that, before rounding, counts as missing."""
    known: tuple[float, ...] | None = None
    """If given, every other value counts as missing."""
    transform: Transform | None = None


@dataclass(frozen=True)
class KeyPart:
    """One element of a key: a hashed feature's hash, or 1 or 0 as a test passes or fails."""

    feature: int
    test: Literal["none", "above", "equals"] = "none"
    value: float = 0.0
    missing_passes: bool = False
    transform: Transform | None = None


@dataclass(frozen=True, eq=False)
class KeyTable:
    """The hashed category combinations that occurred in training.

    A row's key starts at 0 and folds in each part, sign-extended, as `key = M * (key + M * part)`
    modulo 2**64, where M is KEY_MULTIPLIER.
    """

    parts: tuple[KeyPart, ...]
    keys: Array
    """Ascending."""

    def __post_init__(self) -> None:
        freeze_arrays(self, keys=np.uint64)
        check_model(self.parts, "a key has no parts")
        check_model(
            self.keys.ndim == 1 and (self.keys[1:] > self.keys[:-1]).all(), "keys must ascend"
        )

    @property
    def is_solvable(self) -> bool:
        """Whether exactly one part is a hash, and the others' outcomes are few enough to list."""
        hashes = sum(part.test == "none" for part in self.parts)
        return hashes == 1 and max(len(self.keys), 1) << len(self.parts) <= MAX_SOLVED_HASHES

    def compute_key_terms(self) -> tuple[int, Array]:
        """For a solvable table, return the hash's weight in a key and every sum of other terms."""
        hash_weight, offsets = 1, np.zeros(1, np.uint64)
        for index, part in enumerate(self.parts):
            weight = pow(KEY_MULTIPLIER, len(self.parts) - index + 1, 2**64)
            if part.test == "none":
                hash_weight = weight
            else:
                offsets = np.add.outer(offsets, np.array([0, weight], np.uint64)).ravel()
        return hash_weight, offsets

    def solve_hashes(self) -> Array:
        """Return every hash that gives one of the keys. Its weight is odd, so it is invertible."""
        weight, offsets = self.compute_key_terms()
        solved = np.subtract.outer(self.keys, offsets) * np.uint64(pow(weight, -1, 2**64))
        solved = solved.view(np.int64)
        return solved[solved == solved.astype(np.int32)]


@dataclass(frozen=True, eq=False)
class Statistic:
    """A number that training stored for each key of a table, such as CatBoost's CTRs."""

    table: int
    values: Array
    """One per key, then one for all unseen keys."""

    def __post_init__(self) -> None:
        freeze_arrays(self, values=np.float32)


Signal = Number | Category | Statistic
Reader = Number | Category | KeyPart
"""A record that reads one feature."""
