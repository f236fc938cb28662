"""Sortable keys: integers that sort as the numbers of some type do.

What a model does to a value before comparing it (casts, scaling, the zero band) is monotone, so a
binary search over the keys moves a threshold back through it exactly. Embedded builds compare
keys instead of floats.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from treesmith.model.arrays import Array


@dataclass(frozen=True)
class SortableKeys:
    """An integer is its own key. A float's key is its magnitude's bits, inverted if negative."""

    dtype: np.dtype

    @property
    def storage(self) -> np.dtype:
        return np.dtype(f"i{self.dtype.itemsize}") if self.dtype.kind == "f" else self.dtype

    @property
    def highest(self) -> int:
        if self.dtype.kind == "f":
            return int(np.array(np.inf, self.dtype).view(self.storage))
        return int(np.iinfo(self.dtype).max)

    @property
    def lowest(self) -> int:
        return 0 if self.dtype.kind == "u" else ~self.highest

    def to_values(self, keys: Array) -> Array:
        if self.dtype.kind != "f":
            return keys.astype(self.dtype)
        magnitudes = np.where(keys < 0, ~keys, keys).astype(self.storage).view(self.dtype)
        return np.where(keys < 0, -magnitudes, magnitudes)

    def find_first(self, predicate: Callable[[Array], Array], count: int) -> Array:
        """Return the lowest key at which each of `count` conditions is true, or `highest + 1`.

        `predicate` takes one value per condition, and must stay true for all greater values.
        """
        low, high = np.full(count, self.lowest), np.full(count, self.highest + 1)
        return self.find_first_between(predicate, low, high)

    def find_first_between(
        self, predicate: Callable[[Array], Array], low: Array, high: Array
    ) -> Array:
        """As `find_first`, among the keys from `low` on. The result is `high` if none below is."""
        while (is_searching := low < high).any():
            middle = (low & high) + ((low ^ high) >> 1)
            is_true = predicate(self.to_values(np.minimum(middle, self.highest)))
            high = np.where(is_searching & is_true, middle, high)
            low = np.where(is_searching & ~is_true, middle + 1, low)
        return low


@np.errstate(all="ignore")
def find_last_float(predicate: Callable[[Array], Array], count: int, precision: str) -> Array:
    """Return the greatest float at which each of `count` conditions is true, or NaN if none.

    `predicate` takes one value per condition, and must be true for all lower values.
    """
    keys = SortableKeys(np.dtype(precision))
    last = keys.find_first(lambda values: ~predicate(values), count) - 1
    return keys.to_values(last).astype(np.float64)
