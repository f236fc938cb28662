"""Packs one quantized signal as a binary search whose result fills one or more bins.

A split is then `bin >= operand` or, for a set, `bin & operand`: such a bin serves eight sets.
"""

from dataclasses import dataclass, field

import numpy as np

from treesmith.compiler.passes.deduplicate_conditions import find_missing_bin
from treesmith.compiler.passes.prune_subtrees import deduplicate_rows
from treesmith.compiler.passes.quantize import QuantizedSignal, StepFunction
from treesmith.errors import ModelError
from treesmith.model.arrays import Array

MAX_SET_CELLS = 2**28


@dataclass(frozen=True)
class Search:
    signal: QuantizedSignal
    edges: Array
    """The sortable key at which each interval but the first begins."""
    split_bin: Array
    """For each split on the signal, which of the search's bins it reads."""
    split_operand: Array
    maps: Array | None = None
    """(bins, intervals + 1), with NaN last. If None, a bin is the index of the interval."""
    missing_bins: list[int] = field(default_factory=list)
    """Without `maps`, the value of each bin for NaN."""

    @property
    def bin_count(self) -> int:
        return len(self.missing_bins if self.maps is None else self.maps)


def find_first_right(signal: QuantizedSignal, function: StepFunction) -> Array:
    """Return, for each split on a number, the first interval that goes right."""
    return np.searchsorted(function.bins, signal.conditions.min_bin[signal.split_condition])


def pack_number(signal: QuantizedSignal, function: StepFunction, has_nan: bool) -> Search:
    edges = function.edges[1:]
    if signal.quantizer.transform:
        bins = np.append(function.bins, [function.nan_bin])
        operand = signal.conditions.min_bin[signal.split_condition]
        return _pack_mapped(signal, edges, bins, bins == signal.quantizer.missing_bin, operand)
    operand = find_first_right(signal, function)
    if not signal.quantizer.is_monotone:
        is_missing = np.append(function.is_missing, True)
        return _pack_mapped(signal, edges, np.arange(len(is_missing)), is_missing, operand)
    split_bin, missing_bins = _route_missing(signal, operand, has_nan)
    return Search(signal, edges, split_bin, operand, missing_bins=missing_bins)


def pack_interval_index(signal: QuantizedSignal, function: StepFunction) -> Search:
    """The one bin is the index of the interval, or the number of intervals for NaN."""
    zero = np.zeros(1, np.int64)
    return Search(signal, function.edges[1:], zero, zero, missing_bins=[len(function.bins)])


def pack_statistic(signal: QuantizedSignal) -> Search:
    """The entries of a key table take the role of intervals."""
    bins, is_missing = signal.quantizer.assign_statistic_bins()
    operand = signal.conditions.min_bin[signal.split_condition]
    return _pack_mapped(signal, np.empty(0, np.int64), bins, is_missing, operand)


def pack_category(signal: QuantizedSignal, function: StepFunction, name: str) -> Search:
    sets, split_set = deduplicate_rows(signal.split_condition[:, None])
    bins = np.append(function.bins, [function.nan_bin])
    missing_bin = signal.quantizer.missing_bin
    if len(sets) * (len(bins) + missing_bin) > MAX_SET_CELLS:
        raise ModelError(
            f"the feature {name!r} has too many categories ({missing_bin - 1:,}) and sets "
            f"({len(sets):,}) for firmware; use fewer, or build a library with `treesmith compile`"
        )
    goes_right = np.ones((len(sets), missing_bin + 1), bool)
    goes_right[signal.conditions.list_left_bins(sets.ravel())] = False
    maps = np.packbits(goes_right, axis=0, bitorder="little")[:, bins]
    is_change = (maps[:, 1:-1] != maps[:, :-2]).any(axis=0)
    maps = maps[:, np.concatenate([[True], is_change, [True]])]
    return Search(signal, function.edges[1:][is_change], split_set // 8, 1 << split_set % 8, maps)


def _pack_mapped(
    signal: QuantizedSignal, edges: Array, bins: Array, is_missing: Array, operand: Array
) -> Search:
    """Bins are shifted up by one, which keeps 0 free for missing values."""
    split_bin, missing_bins = _route_missing(signal, operand + 1, bool(is_missing.any()))
    maps = np.array([np.where(is_missing, value, bins + 1) for value in missing_bins], np.int64)
    return Search(signal, edges, split_bin, operand + 1, maps)


def _route_missing(
    signal: QuantizedSignal, operand: Array, has_missing: bool
) -> tuple[Array, list[int]]:
    """Return each split's bin, and each bin's value when missing.

    If no one value routes every split correctly, those that default left read a second bin.
    """
    default_left = signal.conditions.default_left[signal.split_condition]
    missing_bin, is_consistent = (
        find_missing_bin(operand, default_left) if has_missing else (0, True)
    )
    if is_consistent:
        return np.zeros_like(operand), [missing_bin]
    return default_left.astype(np.int64), [missing_bin, 0]
