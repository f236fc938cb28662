"""Precomputes each leaf's SHAP values for oblivious trees, as CatBoost's UsePreCalc mode does.

At each level a row goes left, goes right, or is absent, so a tree of depth d has only 3**d
conditional means. A leaf's SHAP values are weighted sums of the means that agree with it.
"""

from dataclasses import dataclass
from math import comb

import numpy as np

from treesmith.compiler.native.analysis import Analysis
from treesmith.compiler.native.shap.inputs import ShapInputs
from treesmith.compiler.native.struct_packing import Offsets, StructArray, get_constant
from treesmith.model.arrays import Array, compute_offsets
from treesmith.model.ensemble import Ensemble

# Shallower trees are faster by quadrature. Deeper ones take too long to precompute.
MIN_DEPTH, MAX_DEPTH = 3, get_constant("table_depth")
BATCH_CELLS = 1 << 15


@dataclass(frozen=True, eq=False)
class TableTrees:
    """One tree for each output of each source tree, sorted by output."""

    output: Array
    sizes: Array
    """The number of feature groups in each."""
    trees: StructArray


def can_tabulate(analysis: Analysis) -> Array:
    depths = analysis.ensemble.trees.depths
    return analysis.is_oblivious & (depths >= MIN_DEPTH) & (depths <= MAX_DEPTH)


def build_table_trees(
    ensemble: Ensemble, inputs: ShapInputs, is_selected: Array, split_condition: Array
) -> TableTrees:
    trees = ensemble.trees
    outputs = (
        trees.output[:, None] + np.arange(trees.leaf_vector_size) - ensemble.aggregation.hidden
    )
    tree, column = np.nonzero(is_selected[:, None] & (outputs >= 0))
    order = np.argsort(outputs[tree, column], kind="stable")
    tree, column = tree[order], column[order]
    depths = trees.depths[tree]

    # Bits past a tree's depth repeat its last one, and so add no group.
    bits = np.minimum(np.arange(MAX_DEPTH), depths[:, None] - 1)
    splits = trees.split_start[tree, None] + (1 << bits) - 1
    bit_group = inputs.split_group[splits]
    is_first = (bit_group[:, :, None] == bit_group[:, None]).argmax(axis=2) == np.arange(MAX_DEPTH)
    group = np.take_along_axis(bit_group, np.argsort(~is_first, axis=1, kind="stable"), axis=1)
    group_counts = is_first.sum(axis=1)

    offsets = compute_offsets(group_counts << depths)
    values = np.empty(offsets[-1], ensemble.aggregation.precision)
    for depth, count in np.unique(np.column_stack([depths, group_counts]), axis=0).tolist():
        matches = np.flatnonzero((depths == depth) & (group_counts == count))
        batch_count = min(len(matches) * 3**depth // BATCH_CELLS + 1, len(matches))
        for batch in np.array_split(matches, batch_count):
            leaves = trees.leaf_start[tree[batch]] + np.arange(2**depth)[:, None]
            left_fractions = inputs.fractions[leaves[:-1] - tree[batch], 0]
            means = _compute_conditional_means(inputs.values[leaves, column[batch]], left_fractions)
            is_member = group[batch, :count, None] == bit_group[batch, None, :depth]
            shap_values = _compute_shapley_values(means, (is_member @ (1 << np.arange(depth))).T)
            values[offsets[batch] + np.arange(count << depth)[:, None]] = shap_values
    structs = StructArray(
        "ts_table_tree",
        len(tree),
        depth=depths,
        groups=group_counts,
        condition=split_condition[splits],
        group=group,
        values=Offsets(values, offsets[:-1] * values.itemsize),
    )
    return TableTrees(outputs[tree, column], group_counts, structs)


def _compute_conditional_means(values: Array, left_fractions: Array) -> Array:
    """Map (leaves, trees) `values` and (splits, trees) `left_fractions` to (3**depth, trees).

    A cell's index has a ternary digit for each bit of the leaf index: that bit, or 2 if absent.
    """
    means, half = values[:, None], 1
    while len(means) > 1:
        left, right, fraction = means[::2], means[1::2], left_fractions[half - 1 :: 2 * half, None]
        means = np.concatenate([left, right, fraction * left + (1 - fraction) * right], axis=1)
        half *= 2
    return means[0]


def _compute_shapley_values(means: Array, group_bits: Array) -> Array:
    """Return (groups * leaves, trees), given the (groups, trees) masks of each group's levels."""
    group_count, tree_count = group_bits.shape
    present = np.zeros(1, np.intp)
    while len(present) < len(means):
        bit = present.max() + 1
        present = np.concatenate([present + bit, present + bit, present])

    # A set of bits is a coalition if it holds either all or none of each group's bits.
    shared_bits = np.arange(present.max() + 1)[:, None] & group_bits[:, None]
    is_member = shared_bits == group_bits[:, None]
    is_coalition, size = (is_member | (shared_bits == 0)).all(axis=0), is_member.sum(axis=0)
    by_size = np.array([1 / (group_count * comb(group_count - 1, k)) for k in range(group_count)])
    weights = np.where(is_member, 1, -1) * by_size[size - is_member] * is_coalition

    sums, remaining = weights[:, present] * means, len(means)
    while remaining > 1:
        remaining //= 3
        digits = sums.reshape(-1, 3, remaining * tree_count)
        sums = digits[:, :2] + digits[:, 2:]
    return sums.reshape(-1, tree_count)
