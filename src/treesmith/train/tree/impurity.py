"""Gini impurity and entropy, computed from per-bin class weights."""

import math

import numpy as np

from treesmith.model.arrays import Array
from treesmith.train.jit.decorators import compile_inline, unsigned
from treesmith.train.tree.splitting import INVALID_GAIN
from treesmith.train.tree.structs import CartState, GradientScale, Scratch


@compile_inline
def fill_default_classes(bin_classes: Array, feature: np.record, class_sums: Array) -> None:
    for label in range(len(class_sums)):
        weight = class_sums[label]
        for bin_index in range(feature.bins):
            weight -= bin_classes[bin_index, label]
        bin_classes[feature.default, label] = weight


@compile_inline
def sum_class_weights(rows: Array, pairs: Array, node: np.record, cart: CartState) -> float:
    """Sum the node's class weights and return its purity.

    The gradients become the majority class's weights, so categories sort by its fraction.
    """
    sums = cart.class_sums[0]
    for label in range(len(sums)):
        sums[label] = 0
    for row in rows:
        sums[unsigned(cart.target[row])] += pairs[row, 1]
    majority, terms, weight = 0, 0.0, 0
    for label in range(len(sums)):
        majority = label if sums[label] > sums[majority] else majority
        terms += _compute_term(sums[label], cart.entropy)
        weight += sums[label]
    for row in rows:
        pairs[row, 0] = pairs[row, 1] * (cart.target[row] == majority)
    node.gradient = sums[majority]
    return _compute_purity(terms, weight, cart.entropy)


@compile_inline
def score_classes(
    bin_classes: Array, count: int, scale: GradientScale, scratch: Scratch, cart: CartState
) -> None:
    """Replace the gain of each valid split with the total purity of its two sides."""
    totals, left, entropy = cart.class_sums[0], cart.class_sums[1], cart.entropy
    weight = 0
    for label in range(len(left)):
        left[label] = 0
        weight += totals[label]
    for index in range(count):
        left_terms = right_terms = 0.0
        for label in range(len(left)):
            left[label] += bin_classes[scratch.order[index], label]
            left_terms += _compute_term(left[label], entropy)
            right_terms += _compute_term(totals[label] - left[label], entropy)
        if scratch.gains[index] != INVALID_GAIN:
            left_weight = scratch.packed_sums[index] >> scale.count_bits
            purity = _compute_purity(left_terms, left_weight, entropy)
            purity += _compute_purity(right_terms, weight - left_weight, entropy)
            scratch.gains[index] = purity * scale.hessian


@compile_inline
def _compute_term(weight: int, entropy: bool) -> float:
    return weight * (math.log2(max(weight, 1.0)) if entropy else float(weight))


@compile_inline
def _compute_purity(terms: float, weight: int, entropy: bool) -> float:
    """Return the negative weighted impurity, up to a term that is the same for all splits."""
    return terms - _compute_term(weight, entropy) if entropy else terms / max(weight, 1.0)
