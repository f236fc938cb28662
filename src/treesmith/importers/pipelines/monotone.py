"""Moves edges back through a step that is monotone in each column, by calling the fitted step.

Each call evaluates one probe for every edge of every column.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from treesmith.importers.pipelines.containers import Container, build_repeated_rows, iter_columns
from treesmith.model.arrays import Array, compute_offsets
from treesmith.model.sortable_keys import SortableKeys

LARGE_VALUE = 1e30
ADJACENT_PROBES = 16
"""Floats on each side of an edge that are all tried."""
NOISE_STEPS = 12
"""Rounding errors are assumed to stay below this many of the function's smallest steps."""
SPREAD_PROBES = 96
"""Evenly spaced probes on each side of an edge, across the range of its rounding errors."""
MAX_BATCH_CROSSINGS = 8192


@dataclass(frozen=True)
class MonotoneFunction:
    """A step's effect on columns of one float type. Outside its domain it gives NaN."""

    transform: Callable[[Container], Container]
    sample: Container
    """One valid row of the step's input."""
    dtype: np.dtype
    interior_value: float
    """A value inside the domain."""
    min_value: float = -np.inf
    """The step raises for lower values, so it does not get them."""

    def evaluate_columns(self, columns: Array, values: Array) -> Array:
        """Return the result for each `values[..., i]` in column `columns[i]`, which ascend."""
        used, segment, sizes = np.unique(columns, return_inverse=True, return_counts=True)
        position = np.arange(len(columns)) - compute_offsets(sizes)[segment]
        batches = values.reshape(-1, len(columns))
        is_refused = batches < np.float64(self.min_value)
        probes = np.empty((len(used), sizes.max(), len(batches)))
        probes[:] = self.interior_value
        probes[segment, position] = np.where(is_refused, self.interior_value, batches).T
        replaced = dict(zip(used.tolist(), probes.reshape(len(used), -1), strict=True))
        output = self.transform(build_repeated_rows(self.sample, replaced))
        results = np.array([*iter_columns(output, used.tolist())], np.float64).reshape(probes.shape)
        return np.where(is_refused, np.nan, results[segment, position].T).reshape(values.shape)

    def evaluate_value(self, column: int, value: float) -> float:
        return float(self.evaluate_columns(np.array([column]), np.array([value], np.float64))[0])

    def find_decreasing(self, columns: Array) -> Array:
        extremes = np.repeat([[-LARGE_VALUE], [LARGE_VALUE]], len(columns), axis=1)
        lowest, highest = self.evaluate_columns(columns, extremes)
        return highest < lowest


@dataclass(frozen=True)
class Crossings:
    """The conditions "the function has passed `targets[i]` in column `columns[i]`"."""

    function: MonotoneFunction
    columns: Array
    targets: Array
    is_decreasing: Array

    @property
    def keys(self) -> SortableKeys:
        return SortableKeys(self.function.dtype)

    def select_subset(self, indices: Array) -> Crossings:
        arrays = self.columns, self.targets, self.is_decreasing
        return Crossings(self.function, *(array[indices] for array in arrays))

    def has_passed(self, values: Array) -> Array:
        results = self.function.evaluate_columns(self.columns, values)
        is_above_domain = values > self.function.interior_value
        has_passed = (results >= self.targets) != self.is_decreasing
        return np.where(np.isnan(results), is_above_domain, has_passed)

    def find_first_keys(self) -> Array:
        return self.keys.find_first(self.has_passed, len(self.targets))

    def find_reversals(self, first_keys: Array) -> tuple[Array, Array]:
        """Return the indices and keys of further crossings, which rounding errors cause.

        A function that is monotone on paper, such as NumPy's float32 `log`, need not be so in
        floats: near an edge it can pass the target, fall back and pass it again.
        """
        count = len(first_keys)
        batch_count = -(-count // MAX_BATCH_CROSSINGS)
        indices, keys = [np.empty(0, np.intp)], [np.empty(0, np.int64)]
        for offset in range(batch_count):
            # A strided batch has a share of every column, and one call evaluates them all.
            batch = np.arange(offset, count, batch_count)
            radii = self.select_subset(batch)._measure_noise_radii(first_keys[batch])
            spread_counts = np.clip(radii - ADJACENT_PROBES, 0, SPREAD_PROBES)
            for spread_count in np.unique(spread_counts):
                selected = spread_counts == spread_count
                subset, distances = batch[selected], _list_distances(radii[selected], spread_count)
                found, found_keys = self.select_subset(subset)._search_around(
                    first_keys[subset], distances
                )
                indices.append(subset[found])
                keys.append(found_keys)
        return np.concatenate(indices), np.concatenate(keys)

    def _measure_noise_radii(self, first_keys: Array) -> Array:
        """Return how many floats from each edge a rounding error could still reach its target."""

        def evaluate_offsets(offsets: Array) -> Array:
            values = self.keys.to_values(self._clip_keys(first_keys + offsets))
            return self.function.evaluate_columns(self.columns, values)

        before, after = evaluate_offsets(np.array([[-1], [0]]))
        tolerance = NOISE_STEPS * np.abs(after - before)
        exponents = np.zeros(len(first_keys), np.int64)
        max_exponent = np.finfo(self.function.dtype).nmant - 2
        for bit in 32, 16, 8, 4, 2, 1:
            candidates = np.minimum(exponents + bit, max_exponent)
            distances = np.abs(evaluate_offsets(np.array([[-1], [1]]) << candidates) - after)
            exponents = np.where((distances <= tolerance).any(axis=0), candidates, exponents)
        return 2 << exponents

    def _search_around(self, first_keys: Array, distances: Array) -> tuple[Array, Array]:
        """Return the other crossings among the probes at `distances` on each side of an edge."""
        probes = self._clip_keys(first_keys + np.vstack([-1 - distances[::-1], distances]))
        has_passed = self.has_passed(self.keys.to_values(probes))
        is_crossing = (has_passed[1:] != has_passed[:-1]) & (probes[1:] != first_keys)
        indices, rows = np.nonzero(is_crossing.T)
        if not indices.size:
            return indices, indices
        crossings, outcomes = self.select_subset(indices), has_passed[rows + 1, indices]
        return indices, self.keys.find_first_between(
            lambda values: crossings.has_passed(values) == outcomes,
            probes[rows, indices] + 1,
            probes[rows + 1, indices],
        )

    def _clip_keys(self, keys: Array) -> Array:
        return np.clip(keys, self.keys.lowest, self.keys.highest)


def _list_distances(radii: Array, spread_count: int) -> Array:
    """Return a column of ascending distances for each radius: adjacent ones, then spread ones."""
    adjacent = np.repeat(np.arange(ADJACENT_PROBES + 1)[:, None], len(radii), axis=1)
    strides = np.maximum(radii // SPREAD_PROBES, 1)
    spread = np.arange(1, spread_count + 1)[:, None] * strides + ADJACENT_PROBES
    return np.vstack([adjacent, spread])
