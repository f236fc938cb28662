"""Ordered boosting (Prokhorenkova et al., "CatBoost", 2018).

Standard boosting scores a split on rows that earlier trees were fitted to, so their gradients are
biased. Here the rows are permuted, and supporting models are boosted on the first n, 2n, 4n...
rows. Each scores splits on the rows that follow its prefix, which it was never fitted to. These
scores select a tree's splits, and its leaves are then fitted to all rows.
"""

from dataclasses import dataclass

import numpy as np

from treesmith.model.arrays import Array, compute_offsets, compute_segment_ids
from treesmith.train.binning.packing import get_slot_count
from treesmith.train.boosting.losses import Huber, Loss
from treesmith.train.dataset import Dataset
from treesmith.train.jit.thread_pool import ThreadPool
from treesmith.train.tree.grower import GrownTree, find_leaves
from treesmith.train.tree.histogram import quantize_pairs_kernel
from treesmith.train.tree.ordered_splitting import score_ordered_splits
from treesmith.train.tree.structs import NODE, NONE, SPLIT, BinnedMatrix, GradientScale, TreeParams

_SUPPORT_COUNT = 5
_MIN_L2 = 1e-6


@dataclass
class _SupportModel:
    rows: Array
    prefix_length: int
    """The length of the prefix of `rows` that it is fitted to. The rest score splits."""
    scores: Array
    derivatives: Array
    pairs: Array
    histograms: Array


class OrderedGrower:
    def __init__(
        self,
        matrix: BinnedMatrix,
        params: TreeParams,
        order: Array,
        scores: Array,
        pool: ThreadPool,
    ) -> None:
        self._matrix, self._params, self._pool = matrix, params, pool
        self._l2 = max(params.l2, _MIN_L2)
        ends = [len(order) >> step for step in range(_SUPPORT_COUNT)]
        self._supports = [
            _SupportModel(
                rows=order[:end],
                prefix_length=end // 2,
                scores=scores.take(order[:end], axis=1),
                derivatives=np.zeros((2, len(scores), end), np.float32),
                pairs=np.zeros((len(order), 2), np.int32),
                histograms=np.zeros((2, get_slot_count(matrix), 2), np.int64),
            )
            for end in ends
            if end > 1 or end == len(order)
        ]
        self._bin_features = compute_segment_ids(compute_offsets(matrix.features["bins"]))

    @np.errstate(over="ignore", invalid="ignore")
    def begin_round(self, loss: Loss, dataset: Dataset) -> None:
        self._loss, self._dataset = loss, dataset
        for support in self._supports:
            target = dataset.target[support.rows]
            loss.compute_gradients(target, support.scores, *support.derivatives)
            if dataset.weight is not None:
                support.derivatives *= dataset.weight[support.rows]

    def grow_tree(
        self, output: int, derivatives: Array, row_mask: Array, feature_mask: Array, rate: float
    ) -> GrownTree:
        """Grow one tree. `derivatives` are those of the main model, for `output`."""
        scale = self._quantize_supports(output)
        nodes = np.zeros(2 * self._params.max_leaves - 1, NODE)
        tree = GrownTree(nodes, np.zeros(len(nodes), SPLIT))
        nodes["left"] = NONE
        leaves, size = np.zeros(derivatives.shape[1], np.intp), 1
        is_missing_bin = np.diff(self._bin_features, append=-1) != 0
        is_candidate = feature_mask[self._bin_features] & ~is_missing_bin
        for _ in range(self._params.max_depth):
            level = np.arange(size // 2, size)
            cosines = self._score_thresholds(leaves - level[0], len(level), row_mask, scale)
            cosines[:, ~is_candidate] = -np.inf
            side, bin_index = np.unravel_index(cosines.argmax(), cosines.shape)
            if size > 1 and cosines[side, bin_index] <= 0:
                break
            is_candidate[bin_index] = False
            feature = self._bin_features[bin_index]
            splits = tree.splits[level[0] : size]
            splits["feature"], splits["missing_left"] = feature, side
            splits["bin_threshold"] = bin_index - self._matrix.features["offset"][feature]
            nodes["left"][level], size = 2 * level + 1, 2 * size + 1
            parents, leaves = leaves, find_leaves(self._matrix, tree, self._pool)
            if self._params.min_gain:
                gains = self._compute_tree(leaves, derivatives, size)[1]
                if gains[level].sum() <= self._params.min_gain:
                    nodes["left"][level], leaves, size = NONE, parents, size // 2
                    break

        for support in self._supports:
            steps = self._compute_support_steps(support, output, leaves, size)
            support.scores[output] += rate * steps[leaves[support.rows]]
        values, gains = self._compute_tree(leaves, derivatives, size)
        nodes["value"][:size], tree.splits["gain"][: size // 2] = values, gains
        nodes["packed"][:size] = np.bincount(leaves, minlength=size)
        nodes["lower"], nodes["upper"] = -self._params.max_step, self._params.max_step
        return GrownTree(nodes[:size], tree.splits[:size])

    def _compute_support_steps(
        self, support: _SupportModel, output: int, leaves: Array, size: int
    ) -> Array:
        rows, count = support.rows[: support.prefix_length], support.prefix_length
        if isinstance(self._loss, Huber) and count:
            residuals = self._dataset.target[rows] - support.scores[0, :count]
            weight = None if self._dataset.weight is None else self._dataset.weight[rows]
            return self._loss.compute_leaf_values(residuals, weight, leaves[rows], size, self._l2)
        return self._compute_steps(leaves[rows], support.derivatives[:, output, :count], size)[0]

    def _compute_tree(self, leaves: Array, derivatives: Array, size: int) -> tuple[Array, Array]:
        """Return node values and split gains. A node below `min_rows` takes its parent's value."""
        values, gains = self._compute_steps(leaves, derivatives, size)
        is_small = _sum_subtrees(np.bincount(leaves, minlength=size)) < self._params.min_rows
        gains = np.maximum(gains[1::2] + gains[2::2] - gains[: size // 2], 0)
        for depth in range(1, size.bit_length()):
            level = np.arange(2**depth - 1, 2 ** (depth + 1) - 1)
            small = level[is_small[level]]
            values[small] = values[(small - 1) // 2]
        return values, gains

    def _quantize_supports(self, output: int) -> GradientScale:
        derivatives = [support.derivatives[:, output] for support in self._supports]
        scale = GradientScale.from_derivatives(*np.concatenate(derivatives, axis=1))
        for support in self._supports:
            pairs = np.empty((len(support.rows), 2), np.int32)
            quantize_pairs_kernel(*support.derivatives[:, output], scale, pairs)
            support.pairs[support.rows] = pairs
        return scale

    def _score_thresholds(
        self, leaves: Array, count: int, row_mask: Array, scale: GradientScale
    ) -> Array:
        """Return, per threshold, the cosine between the prefix's steps and the later gradients."""

        def score_support(support: _SupportModel) -> Array:
            rows, segments = support.rows, 2 * leaves[support.rows]
            segments[support.prefix_length :] += 1
            if len(row_mask):
                rows, segments = rows[row_mask[rows]], segments[row_mask[rows]]
            order = np.argsort(segments.astype(np.min_scalar_type(2 * count)), kind="stable")
            starts = compute_offsets(np.bincount(segments, minlength=2 * count))
            sums = np.zeros((2, 2, len(self._bin_features)))
            rows = rows[order].astype(np.uint32)
            pairs, buffers = support.pairs, support.histograms
            score_ordered_splits(self._matrix, rows, starts, pairs, scale, self._l2, buffers, sums)
            return sums

        products, squares = np.sum(self._pool.map_items(score_support, self._supports), axis=0)
        return np.divide(products, np.sqrt(squares), out=np.zeros_like(products), where=squares > 0)

    def _compute_steps(self, leaves: Array, derivatives: Array, size: int) -> tuple[Array, Array]:
        """Return every node's Newton step and its loss reduction."""
        params = self._params
        gradient, hessian = (_sum_subtrees(np.bincount(leaves, row, size)) for row in derivatives)
        gradient = gradient - np.clip(gradient, -params.l1, params.l1)
        steps = np.clip(-gradient / (hessian + self._l2), -params.max_step, params.max_step)
        steps[hessian < params.min_hessian] = 0
        return steps, -steps * gradient / 2


def _sum_subtrees(sums: Array) -> Array:
    """Fill in the internal nodes of a complete tree in heap order from its leaves, in place."""
    size = len(sums)
    while size := size // 2:
        children = sums[size : 2 * size + 1]
        sums[size // 2 : size] = children[::2] + children[1::2]
    return sums
