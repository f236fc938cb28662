"""The results of the shared passes, as flat arrays for the native kernels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from treesmith.compiler.native.key_tables import quantize_key_parts
from treesmith.compiler.passes.deduplicate_conditions import Conditions
from treesmith.compiler.passes.detect_oblivious import detect_oblivious
from treesmith.compiler.passes.order_nodes import compute_preorder
from treesmith.compiler.passes.quantize import Quantizer, quantize_splits
from treesmith.model.arrays import Array, compute_offsets, compute_segment_ids
from treesmith.model.ensemble import Ensemble


@dataclass(frozen=True, eq=False)
class Analysis:
    """A *signal* is a quantity that splits or key tables read: a feature as a number or as a
    category, or a statistic of several features. A feature may give none or several. Each signal
    is quantized to a *bin*, a small integer on which its *conditions*, the distinct splits, depend.
    """

    ensemble: Ensemble
    quantizers: tuple[Quantizer, ...]
    """One per signal of the plan: key parts, then features, then statistics by table."""
    key_parts: dict[int, list[int]]
    """For each key table in use, the signals of its parts."""
    conditions: Conditions
    condition_signal: Array
    split_condition: Array

    @classmethod
    def from_ensemble(cls, ensemble: Ensemble) -> Analysis:
        split_count = len(ensemble.trees.signal)
        signals = quantize_splits(ensemble, np.arange(split_count))
        # In the order of their features, a block's columns are transposed only once.
        signals.sort(key=lambda signal: _get_read_order(signal.quantizer))
        quantizers = [signal.quantizer for signal in signals]
        tables = {quantizer.key_table for quantizer in quantizers}
        parts, key_parts = quantize_key_parts(ensemble, sorted(t for t in tables if t is not None))
        offsets = compute_offsets([len(signal.conditions) for signal in signals])
        split_condition = np.empty(split_count, np.int32)
        for signal, offset in zip(signals, offsets[:-1], strict=True):
            split_condition[signal.splits] = offset + signal.split_condition
        return cls(
            ensemble,
            (*parts, *quantizers),
            key_parts,
            Conditions.from_parts([signal.conditions for signal in signals]),
            len(parts) + compute_segment_ids(offsets).astype(np.int64),
            split_condition,
        )

    @cached_property
    def bin_counts(self) -> Array:
        return np.array([quantizer.max_bin + 1 for quantizer in self.quantizers], np.int64)

    @cached_property
    def is_oblivious(self) -> Array:
        return detect_oblivious(self.ensemble.trees, self.split_condition)

    @cached_property
    def preorder(self) -> Array:
        return compute_preorder(self.ensemble.trees)

    @cached_property
    def split_probabilities(self) -> Array:
        """The fraction of rows that is expected to reach each split."""
        trees = self.ensemble.trees
        weight = np.ones(len(trees.value))
        if trees.cover is not None and np.isfinite(trees.cover).all():
            weight = np.abs(trees.cover) + 1e-9
        weight /= np.add.reduceat(weight, trees.leaf_start[:-1])[trees.leaf_tree]
        cumulative = np.append(0, np.cumsum(weight))
        return cumulative[trees.shape.end_leaf] - cumulative[trees.shape.first_leaf]

    @cached_property
    def mean_depths(self) -> Array:
        """The expected path length in each tree."""
        return self.sum_by_tree(self.split_probabilities)

    @cached_property
    def root_nodes(self) -> Array:
        """The index of each tree's root in the traversal kernels' node array."""
        return 2 * self.ensemble.trees.leaf_start[:-1] - np.arange(len(self.ensemble.trees))

    def sum_by_tree(self, split_values: Array) -> Array:
        trees = self.ensemble.trees
        return np.bincount(trees.split_tree, split_values, minlength=len(trees))

    def locate_children(self, splits: Array) -> Array:
        """Return the node index of each split's first child; the second child follows it.

        Sibling pairs follow their root in preorder, so most steps to the left stay in a cache line.
        """
        tree = self.ensemble.trees.split_tree[splits]
        return 2 * self.preorder[splits].astype(np.int64) + tree + 1

    def list_level_conditions(self, selected: Array) -> tuple[Array, Array, Array]:
        """For `selected` oblivious trees, return triples of tree, leaf index bit and condition."""
        trees = self.ensemble.trees
        depths = trees.depths[selected]
        position, bit = np.nonzero(np.arange(depths.max(initial=0)) < depths[:, None])
        splits = trees.split_start[selected[position]] + (1 << bit) - 1
        return selected[position], bit, self.split_condition[splits]


def _get_read_order(quantizer: Quantizer) -> tuple[int, int, bool]:
    """A feature's one-hot columns and missing indicators are adjacent, and so share one search."""
    if quantizer.key_table is not None:
        return quantizer.key_table, 0, False
    transform = quantizer.transform
    return -1, quantizer.feature, transform is not None and len(transform.steps.edges) <= 2
