"""The inputs of TreeSHAP: feature groups, leaf values, and the cover fractions of each split."""

from dataclasses import dataclass

import numpy as np

from treesmith.compiler.native.shap.score_weights import compute_score_weights
from treesmith.errors import ModelError
from treesmith.model.arrays import Array, group_indices
from treesmith.model.attribution import get_attributed_columns
from treesmith.model.ensemble import Ensemble
from treesmith.model.trees import Trees


@dataclass(frozen=True, eq=False)
class ShapInputs:
    groups: list[tuple[int, ...]]
    """The units of attribution, each as the features of its columns, which share it equally."""
    split_group: Array
    fractions: Array
    """(splits, 2): the fractions of a split's cover that went left and right."""
    splits_by_depth: list[Array]
    values: Array
    """The leaf values, on the scale of the explained score."""
    expected: Array
    """The expected score of each output."""
    output_weights: Array | None
    """For a composite, (outputs, accumulators): the raw scores' weights."""

    @classmethod
    def from_ensemble(cls, ensemble: Ensemble) -> ShapInputs:
        trees, cover = ensemble.trees, _validate_cover(ensemble)
        used, split_signal = np.unique(trees.signal, return_inverse=True)
        signals = [ensemble.signals[index] for index in used]
        groups = [frozenset(get_attributed_columns(ensemble, signal)) for signal in signals]
        indices = {group: index for index, group in enumerate(dict.fromkeys(groups))}
        splits_by_depth = group_indices(trees.shape.depth, int(trees.depths.max()))
        scale, start = compute_scale_and_start(ensemble)
        values = trees.value.astype(ensemble.aggregation.precision) * np.float64(scale)
        if float32_count := ensemble.aggregation.float32_count:
            # A float32 member's leaves end at the last float32 accumulator.
            accumulators = trees.output[trees.leaf_tree, None] + np.arange(trees.leaf_vector_size)
            values[(accumulators[:, :1] < float32_count) & (accumulators >= float32_count)] = 0
        means = np.add.reduceat(cover[:, None] * values, trees.leaf_start[:-1])
        means /= np.add.reduceat(cover, trees.leaf_start[:-1])[:, None]
        np.add.at(start, trees.output[:, None] + np.arange(trees.leaf_vector_size), means)
        weights, expected = None, start[ensemble.aggregation.hidden :]
        if ensemble.expression:
            weights, bias = compute_score_weights(ensemble, ensemble.expression)
            expected = weights @ expected + bias
        return cls(
            groups=[tuple(sorted(feature for feature, _ in group)) for group in indices],
            split_group=np.array([indices[group] for group in groups], np.int32)[split_signal],
            fractions=_compute_fractions(trees, cover, splits_by_depth),
            splits_by_depth=splits_by_depth,
            values=values,
            expected=expected,
            output_weights=weights,
        )


def compute_scale_and_start(ensemble: Ensemble) -> tuple[float, Array]:
    """The explained score is `start + scale * (the sum of the leaves)`, normally the raw score.

    An isolation forest is additive only before its power of two, so the mean of its trees is
    explained, as in the shap package.
    """
    rule = ensemble.aggregation
    if rule.curve != "none":
        return 1 / len(ensemble.trees), np.zeros(ensemble.accumulator_count)
    scale = rule.scale / rule.divisor
    return scale, rule.start * scale + (0 if rule.bias is None else rule.bias)


def to_node_index(trees: Trees, child: Array) -> Array:
    """Return a child's index in an array of all the splits followed by all the leaves."""
    return np.where(child >= 0, child, len(trees.signal) + ~child)


def _validate_cover(ensemble: Ensemble) -> Array:
    trees, method = ensemble.trees, ensemble.aggregation.method
    cover = np.zeros(len(trees.value)) if trees.cover is None else trees.cover
    cover = np.where(trees.leaf_counts[trees.leaf_tree] == 1, 1.0, cover)
    remedy = "compile it without explain, and use permutation importance"
    if method != "sum":
        cause = f"it takes the {method} of its trees, and TreeSHAP needs their sum or mean"
    elif trees.linear:
        cause = "its leaves are linear, and TreeSHAP needs constant ones"
    elif (is_invalid := ~np.isfinite(trees.value).all(axis=1)).any():
        cause = f"a leaf value of tree {trees.leaf_tree[is_invalid.argmax()]} is not finite"
    elif (is_invalid := ~(np.isfinite(cover) & (cover >= 0))).any():
        tree, value = trees.leaf_tree[is_invalid.argmax()], cover[is_invalid.argmax()]
        cause = f"a leaf of tree {tree} has cover {value}, which is negative or not finite"
    elif not np.add.reduceat(cover, trees.leaf_start[:-1]).all():
        cause = "it does not store how much training weight reached each leaf (cover)"
        remedy = "use the file that its training library saves, or a dump made with statistics"
    else:
        return cover
    raise ModelError(f"this model cannot be explained: {cause}; {remedy}")


def _compute_fractions(trees: Trees, cover: Array, splits_by_depth: list[Array]) -> Array:
    """A split without cover gives each side one half."""
    children = to_node_index(trees, np.column_stack([trees.left, trees.right]))
    weight = np.concatenate([np.zeros(len(children)), cover])
    for splits in reversed(splits_by_depth):
        weight[splits] = weight[children[splits, 0]] + weight[children[splits, 1]]
    total = weight[: len(children), None]
    return np.divide(weight[children], total, out=np.full(children.shape, 0.5), where=total > 0)
