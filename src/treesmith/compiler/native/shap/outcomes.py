"""Tables that give every condition's outcome from a row's bins (codegen/shap/outcomes.h)."""

import numpy as np

from treesmith.compiler.native.analysis import Analysis
from treesmith.compiler.native.struct_packing import StructArray
from treesmith.model.arrays import Array, compute_offsets, expand_ranges


def build_outcome_tables(analysis: Analysis) -> tuple[StructArray, Array]:
    """Return the tables, and each split's condition in their numbering.

    Conditions are sorted into families of one signal and one mask. Within a family a number goes
    left from some condition on, so its outcome changes twice, however many conditions there are.
    """
    conditions, signal = analysis.conditions, analysis.condition_signal
    order = np.lexsort((conditions.min_bin, conditions.mask, signal))
    renumbered, signals = np.argsort(order), np.unique(signal)
    is_read = np.isin(np.arange(len(analysis.quantizers)), signals)
    first_bin = compute_offsets(analysis.bin_counts * is_read)

    sets = np.flatnonzero(conditions.is_set)
    position, members = conditions.list_left_bins(sets)
    # A set may list a bin twice.
    set_keys = np.unique(
        first_bin[signal[sets[position]]] + members << 32 | renumbered[sets[position]]
    )
    bins, first, end = _list_left_ranges(analysis, order, first_bin)
    keys = np.concatenate([bins << 32 | first, bins << 32 | end, set_keys, set_keys + 1])
    # Where one range ends and the next begins, the outcome does not change.
    keys, counts = np.unique(keys, return_counts=True)
    keys = keys[counts % 2 == 1]
    tables = StructArray(
        "ts_outcomes",
        condition_count=len(conditions),
        signal_count=len(signals),
        signals=signals.astype(np.uint32),
        first_bin=first_bin[signals].astype(np.uint32),
        change_start=compute_offsets(np.bincount(keys >> 32, minlength=first_bin[-1])).astype(
            np.uint32
        ),
        changes=keys.astype(np.uint32),
    )
    return tables, renumbered[analysis.split_condition]


def _list_left_ranges(analysis: Analysis, order: Array, first_bin: Array) -> tuple[Array, ...]:
    """For each numeric family and each bin of its signal: the bin, and its range that goes left."""
    signal, mask = analysis.condition_signal[order], analysis.conditions.mask[order]
    min_bin = analysis.conditions.min_bin[order]
    _, starts, family = np.unique(signal << 32 | mask, return_index=True, return_inverse=True)
    ends = np.append(starts[1:], len(order))
    counts = analysis.bin_counts[signal[starts]] * (min_bin[starts] > 0)
    bin_family = np.repeat(np.arange(len(starts)), counts)
    bins = expand_ranges(np.zeros_like(counts), counts)
    keys = bin_family << 32 | bins & mask[starts][bin_family]
    first = np.searchsorted(family << 32 | min_bin, keys, "right")
    return first_bin[signal[starts]][bin_family] + bins, first, ends[bin_family]
