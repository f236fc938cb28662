"""Split search over the histogram of one feature.

Numeric and categorical features differ only in the order in which bins join the left side.
"""

import numpy as np

from treesmith.model.arrays import Array
from treesmith.train.jit.decorators import compile_inline, signed, unsigned
from treesmith.train.tree.histogram import count_rows, get_hessian
from treesmith.train.tree.structs import MAX_BINS, NONE, GradientScale, Scratch, TreeParams

INVALID_GAIN = -np.inf
GAIN_TOLERANCE = 1e-12
"""A gain below this fraction of the parent's gain is rounding error."""
_EPSILON = 1e-300


@compile_inline
def solve_leaf(
    gradient: float, hessian: float, l1: float, lower: float, upper: float
) -> tuple[float, float]:
    """Return the optimal leaf value in [lower, upper] and its loss reduction."""
    regularized = gradient - min(max(gradient, -l1), l1)
    value = min(max(-regularized / hessian if hessian > _EPSILON else 0.0, lower), upper)
    return value, -value * (regularized + 0.5 * hessian * value)


@compile_inline
def evaluate_node(node: np.record, scale: GradientScale, params: TreeParams) -> tuple[float, float]:
    hessian = get_hessian(node.packed, scale) + params.l2
    return solve_leaf(node.gradient * scale.gradient, hessian, params.l1, node.lower, node.upper)


@compile_inline
def can_fill_leaf(
    bins: Array, feature: np.record, node: np.record, scale: GradientScale, params: TreeParams
) -> bool:
    """Return whether a sparse feature has `min_rows` rows outside its default bin."""
    return count_rows(node.packed - bins[feature.default, 1], scale) >= params.min_rows


@compile_inline
def list_nonempty_bins(bins: Array, feature: np.record, order: Array) -> int:
    """Write the non-empty bins, except the missing bin, to `order` and return their count."""
    count = unsigned(0)
    for index in range(feature.bins - 1):
        order[count] = index
        count += unsigned(bins[index, 1] != 0)
    return signed(count)


@compile_inline
def sort_categories(
    bins: Array, count: int, scale: GradientScale, params: TreeParams, scratch: Scratch
) -> int:
    """Sort `scratch.order` by leaf value and return its length. Rare categories go right."""
    order, keys = scratch.order, scratch.gains
    kept_count = 0
    for index in range(count):
        category = order[index]
        if count_rows(bins[category, 1], scale) >= params.category_smoothing:
            hessian = get_hessian(bins[category, 1], scale) + params.category_smoothing
            key = bins[category, 0] / (hessian + _EPSILON)
            position = kept_count
            while position and keys[position - 1] > key:
                order[position], keys[position] = order[position - 1], keys[position - 1]
                position -= 1
            order[position], keys[position] = category, key
            kept_count += 1
    return kept_count


@compile_inline
def reorder_bins(bins: Array, feature: np.record, order: Array, count: int) -> int:
    """Reorder the bins for the second scan and return their count, or 0 if none is needed.

    Categories are reversed. For a numeric feature, missing values move to the left side.
    """
    if feature.categorical:
        for index in range(count >> 1):
            order[index], order[count - 1 - index] = order[count - 1 - index], order[index]
        return count
    if bins[feature.bins - 1, 1] == 0:
        return 0
    for index in range(count):
        order[count - index] = order[count - index - 1]
    order[0] = feature.bins - 1
    return count + 1


@compile_inline
def score_splits(
    bins: Array,
    feature: np.record,
    count: int,
    node: np.record,
    scale: GradientScale,
    params: TreeParams,
    scratch: Scratch,
) -> None:
    """Set `gains[i]` to the children's loss reduction when `order[: i + 1]` goes left."""
    order, gradients, packed_sums, gains, _ = scratch
    gradient = packed = 0
    for index in range(count):
        gradient += bins[order[index], 0]
        packed += bins[order[index], 1]
        gradients[index], packed_sums[index] = gradient, packed

    l2 = params.l2 + (params.category_l2 if feature.categorical else 0.0)
    limit = params.max_set_size if feature.categorical else MAX_BINS
    gradient, packed, lower, upper = node.gradient, node.packed, node.lower, node.upper
    direction = float(feature.monotone)
    for index in range(count):  # Branch-free, so that LLVM vectorizes it.
        left_packed, right_packed = packed_sums[index], packed - packed_sums[index]
        left_hessian = get_hessian(left_packed, scale)
        right_hessian = get_hessian(right_packed, scale)
        left_gradient = gradients[index] * scale.gradient
        right_gradient = (gradient - gradients[index]) * scale.gradient
        left, left_gain = solve_leaf(left_gradient, left_hessian + l2, params.l1, lower, upper)
        right, right_gain = solve_leaf(right_gradient, right_hessian + l2, params.l1, lower, upper)
        min_count = min(count_rows(left_packed, scale), count_rows(right_packed, scale))
        is_valid = (
            (min_count >= params.min_rows)
            & (min(left_hessian, right_hessian) >= params.min_hessian)
            & ((right - left) * direction >= 0)
            & (index < limit)
        )
        gains[index] = left_gain + right_gain if is_valid else INVALID_GAIN


@compile_inline
def update_best(
    bins: Array,
    feature: np.record,
    feature_index: int,
    count: int,
    packed: int,
    scratch: Scratch,
    split: np.record,
) -> None:
    """Replace `split` with the best scored split of this feature if that has a higher gain."""
    order, gains = scratch.order, scratch.gains
    best, gain, missing = NONE, split.gain, feature.bins - 1
    if signed(order[0]) == missing:
        gains[0] = INVALID_GAIN  # No threshold expresses this; the first scan has its mirror.
    for index in range(count):
        if gains[index] > gain:
            best, gain = index, gains[index]
    if best == NONE:
        return
    split.gain, split.feature = gain, feature_index
    split.gradient, split.packed = scratch.gradients[best], scratch.packed_sums[best]
    if feature.categorical:
        split.missing_left = False
        for word in range(len(split.bitset)):
            split.bitset[word] = 0
        for index in range(best + 1):
            category = signed(order[index])
            split.bitset[category >> 6] |= 1 << (category & 63)
        return
    if bins[missing, 1]:
        split.missing_left = signed(order[0]) == missing
    else:
        split.missing_left = split.packed > packed - split.packed
    if best + 1 == count:
        split.bin_threshold = missing - 1
    else:  # The midpoint of the empty bins between the two sides.
        split.bin_threshold = (signed(order[best] + order[best + 1]) - 1) >> 1
