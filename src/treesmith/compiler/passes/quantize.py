"""Maps each signal to a bin index that decides every split on it.

This is the only place where the compiler interprets a signal. A back end packs the result: the
conditions on bins, and the step function from a feature's values to bins.
"""

from dataclasses import dataclass, replace

import numpy as np

from treesmith.compiler.passes.deduplicate_conditions import (
    Conditions,
    deduplicate_sets,
    deduplicate_thresholds,
)
from treesmith.model import reference, transforms
from treesmith.model.arrays import Array, expand_ranges, floor_to_float32, group_indices
from treesmith.model.ensemble import Ensemble
from treesmith.model.signals import Category, KeyPart, Number, Signal, Statistic
from treesmith.model.signature import Inputs
from treesmith.model.sortable_keys import SortableKeys
from treesmith.model.transforms import Transform


@dataclass(frozen=True, eq=False)
class StepFunction:
    """A signal's bin as a function of its feature's value, once cast to the model's precision.

    Interval `i` runs from `edges[i]` up to the next edge, and the first edge is minus infinity.
    """

    edges: Array
    bins: Array
    is_missing: Array
    """Whether an interval counts as missing. A number's `bins` ascend regardless. Behind a
    transform this is all false, and `bins` are final and in any order."""
    nan_bin: int

    def merge_missing(self) -> tuple[Array, Array]:
        """Return edges and bins in which missing intervals have `nan_bin`."""
        bins = np.where(self.is_missing, self.nan_bin, self.bins)
        is_change = _find_changes(bins)
        return self.edges[is_change], bins[is_change]

    def convert_to_keys(self, keys: SortableKeys, edge_keys: Array) -> StepFunction:
        """Restate the function on an input type's sortable `keys`, without empty intervals."""
        is_reachable = edge_keys < np.append(edge_keys[1:], keys.highest + 1)
        columns = (edge_keys, self.bins, self.is_missing)
        edges, bins, is_missing = (column[is_reachable] for column in columns)
        return StepFunction(edges, bins, is_missing, self.nan_bin)


@dataclass(frozen=True, eq=False)
class Quantizer:
    """Assigns a signal's value to a bin.

    A number's bin counts the thresholds below it. A missing number shares the bin that goes the
    same way at every split or, if there is none, sets a higher bit. A category's bin is its index
    in `values`; then come one bin for other categories and one for missing. A key part's is 0 or 1,
    or the signed hash that its transform gives.
    """

    source: Signal | KeyPart
    values: Array
    """The sorted, distinct thresholds or categories."""
    missing_bin: int

    @property
    def is_category(self) -> bool:
        return isinstance(self.source, Category)

    @property
    def feature(self) -> int:
        assert not isinstance(self.source, Statistic)
        return self.source.feature

    @property
    def key_table(self) -> int | None:
        """The index of a statistic's table, or None for a signal that is read from a feature."""
        return self.source.table if isinstance(self.source, Statistic) else None

    @property
    def transform(self) -> Transform | None:
        return None if isinstance(self.source, Statistic) else self.source.transform

    @property
    def is_monotone(self) -> bool:
        """Whether the bin never falls as the feature's value rises, and only NaN is missing."""
        source = self.source
        return isinstance(source, Number) and source.missing is None and not source.transform

    @property
    def max_bin(self) -> int:
        return max(len(self.values), self.missing_bin)

    def has_ascending_bins(self, bins: Array) -> bool:
        """Whether a step function's `bins` ascend, and are all ranks among `values`."""
        return bool(bins[0] >= 0 and bins[-1] <= len(self.values) and (np.diff(bins) > 0).all())

    def assign_bins(self, signal: Array) -> Array:
        bins = np.searchsorted(self.values, signal)
        if self.is_category:
            bins[np.append(self.values, np.nan)[bins] != signal] = len(self.values)
        bins[np.isnan(signal)] = self.missing_bin
        return bins

    def assign_statistic_bins(self) -> tuple[Array, Array]:
        """Return the bin of each entry of a statistic's key table, and whether it is missing."""
        assert isinstance(self.source, Statistic)
        return self.assign_bins(self.source.values.astype(np.float64)), np.isnan(self.source.values)

    def compute_step_function(self, inputs: Inputs, is_float32: bool = False) -> StepFunction:
        """Evaluate each interval with the reference evaluator, for float32 or any other input.

        Transforms, zero bands, missing values and rounding thus need no code in any back end.
        """
        if transform := self.transform:
            float32_steps = transform.float32_steps if is_float32 else None
            return self._compose_steps(inputs, float32_steps or transform.steps)
        source, edges = self.source, self._list_candidate_edges(inputs.zero_band)
        assert not isinstance(source, Statistic)
        values = reference.cast_feature(replace(inputs, precision="float64"), source.feature, edges)
        if isinstance(source, KeyPart):
            bins, nan_bin = reference.read_key_part(source, values), int(source.missing_passes)
            is_missing = np.zeros(len(edges), bool)
        else:
            signal, nan_bin = reference.read_signal(source, values), self.missing_bin
            bins = self.assign_bins(signal if self.is_category else values)
            is_missing = np.isnan(signal)
        is_change = _find_changes(2 * bins + is_missing)
        return StepFunction(edges[is_change], bins[is_change], is_missing[is_change], nan_bin)

    @np.errstate(invalid="ignore")
    def _compose_steps(self, inputs: Inputs, steps: transforms.StepFunction) -> StepFunction:
        source, band = self.source, inputs.zero_band
        assert not isinstance(source, Statistic)
        edges = np.union1d(steps.edges, [-np.inf, -band, np.nextafter(band, np.inf)])
        column = np.append(np.where(np.abs(edges) <= band, 0.0, edges), np.nan)
        if isinstance(source, KeyPart):
            bins = reference.read_key_part(source, steps.evaluate(column))
            bins = np.clip(bins, -(2**31), 2**31 - 1)
        else:
            bins = self.assign_bins(reference.read_signal(source, steps.evaluate(column)))
        starts = np.flatnonzero(_find_changes(bins[:-1]))
        return StepFunction(edges[starts], bins[starts], np.zeros(len(starts), bool), int(bins[-1]))

    @np.errstate(over="ignore")
    def _list_candidate_edges(self, zero_band: float) -> Array:
        source, points = self.source, [self.values, np.array([-zero_band, zero_band])]
        if isinstance(source, Number | Category) and source.missing is not None:
            points.append(np.array([source.missing]))
        if isinstance(source, Category):
            points.append(known := np.array(source.known or ()))
            if source.rounding != "none":
                points += [values + shift for values in (self.values, known) for shift in (-1, 1)]
        exact = np.concatenate(points)
        edges = np.unique(np.concatenate([[-np.inf], exact, np.nextafter(exact, np.inf)]))
        return edges[~np.isnan(edges)]


@dataclass(frozen=True, eq=False)
class QuantizedSignal:
    quantizer: Quantizer
    conditions: Conditions
    splits: Array
    """The positions, among the quantized splits, of those on this signal."""
    split_condition: Array
    """For each of them, an index into `conditions`."""


def quantize_splits(ensemble: Ensemble, splits: Array) -> list[QuantizedSignal]:
    """Quantize every signal that one of `splits` reads, in the order of `ensemble.signals`."""
    trees, quantized = ensemble.trees, []
    groups = group_indices(trees.signal[splits], len(ensemble.signals))
    for signal, positions in zip(ensemble.signals, groups, strict=True):
        if not len(selected := splits[positions]):
            continue
        default_left = trees.missing_left[selected]
        if isinstance(signal, Category):
            sizes = trees.set_start[selected + 1] - trees.set_start[selected]
            members = trees.set_values[expand_ranges(trees.set_start[selected], sizes)]
            quantized.append(_quantize_sets(signal, positions, members, sizes, default_left))
        else:
            thresholds = trees.threshold[selected]
            quantized.append(_quantize_thresholds(signal, positions, thresholds, default_left))
    return quantized


def quantize_key_part(part: KeyPart, position: int) -> QuantizedSignal:
    """Restate a part's comparison as one split: "above" passes right, and "equals" left."""
    positions, values = np.array([position]), np.array([part.value], np.float64)
    passes = np.array([part.missing_passes])
    if part.test == "above":
        number = Number(part.feature, transform=part.transform)
        return _quantize_thresholds(number, positions, values, ~passes)
    category = Category(part.feature, transform=part.transform)
    return _quantize_sets(category, positions, values, np.array([1]), passes)


def convert_edges_to_float32(edges: Array) -> Array:
    """Return the least float32 that reaches each edge."""
    return -floor_to_float32(-edges)


@np.errstate(over="ignore")
def convert_edges_to_keys(edges: Array, precision: str, keys: SortableKeys) -> Array:
    """Return the least key whose value, cast to `precision`, reaches each edge."""
    return keys.find_first(lambda values: values.astype(precision) >= edges, len(edges))


def _find_changes(values: Array) -> Array:
    """Return whether each value is the first or differs from its predecessor."""
    return np.append(True, values[1:] != values[:-1])


def _quantize_thresholds(
    signal: Signal, splits: Array, thresholds: Array, default_left: Array
) -> QuantizedSignal:
    values, ranks = np.unique(thresholds, return_inverse=True)
    conditions, inverse, missing_bin = deduplicate_thresholds(ranks, default_left, len(values))
    return QuantizedSignal(Quantizer(signal, values, missing_bin), conditions, splits, inverse)


def _quantize_sets(
    signal: Category, splits: Array, members: Array, sizes: Array, default_left: Array
) -> QuantizedSignal:
    values = np.unique(members)
    bins, missing_bin = np.searchsorted(values, members), len(values) + 1
    conditions, inverse = deduplicate_sets(bins, sizes, default_left, missing_bin)
    return QuantizedSignal(Quantizer(signal, values, missing_bin), conditions, splits, inverse)
