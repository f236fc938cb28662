"""Trees stored as named lists. For speed, each list is read for all trees at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from treesmith.importers.validation import build_damage_error, convert_field
from treesmith.model.arrays import Array

JoinLists = Callable[[list[Any], DTypeLike], tuple[Array, Array]]
"""Concatenates lists and returns their lengths too. None stands for an empty list."""


def join_lists(lists: list[Any], dtype: DTypeLike) -> tuple[Array, Array]:
    """Concatenate lists that are already parsed."""
    arrays = [values if isinstance(values, np.ndarray) else _to_array(values) for values in lists]
    sizes = np.array([len(array) for array in arrays], np.int64)
    values = np.concatenate(arrays or [np.empty(0)], dtype=dtype, casting="unsafe")
    return values, sizes


def _to_array(values: object) -> Array:
    numbers = convert_field(values or [], list[bool | float], "list of numbers")
    return np.array(numbers, np.float64)


@dataclass(frozen=True)
class TreeLists:
    trees: list[dict[str, Any]]
    join: JoinLists = join_lists

    def __len__(self) -> int:
        return len(self.trees)

    @cached_property
    def names(self) -> set[str]:
        return set().union(*self.trees)

    def select_first(self, count: int) -> Self:
        return replace(self, trees=self.trees[:count])

    def read_with_sizes(self, name: str, dtype: DTypeLike) -> tuple[Array, Array]:
        """Return the concatenated list `name` of all trees, and its length in each tree."""
        return self.join([tree.get(name) for tree in self.trees], dtype)

    def read(self, name: str, dtype: DTypeLike, sizes: Array | int) -> Array:
        values, actual_sizes = self.read_with_sizes(name, dtype)
        _check_lengths(name, actual_sizes == sizes)
        return values

    def read_optional(self, name: str, dtype: DTypeLike, sizes: Array, default: float) -> Array:
        """Like `read`, but fill in `default` for trees that lack the list."""
        values, actual_sizes = self.read_with_sizes(name, dtype)
        if (actual_sizes == sizes).all():
            return values
        _check_lengths(name, (actual_sizes == sizes) | (actual_sizes == 0))
        filled = np.full(sizes.sum(), default, values.dtype)
        filled[np.repeat(actual_sizes > 0, sizes)] = values
        return filled


def _check_lengths(name: str, is_valid: Array) -> None:
    if not is_valid.all():
        raise build_damage_error(f"tree {is_valid.argmin()}: {name} has the wrong length")
