"""Shapley values from their definition."""

import itertools
import math

import numpy as np

from treesmith.model import reference
from treesmith.model.signals import Statistic


def get_feature_group(ensemble, signal):
    if not isinstance(signal, Statistic):
        return (signal.feature,)
    parts = ensemble.key_tables[signal.table].parts
    return tuple(part.feature for part in parts if part.test == "none")


def compute_by_enumeration(ensemble, rows):
    """Compute the expected score of every coalition."""
    trees, rule = ensemble.trees, ensemble.aggregation
    signal_groups = [get_feature_group(ensemble, signal) for signal in ensemble.signals]
    groups = sorted(set(signal_groups))
    coalitions = np.array(list(itertools.product([False, True], repeat=len(groups))))
    signals = reference.read_signals(ensemble, rows)

    def compute_subtree_mean(node):
        """(rows, coalitions, width), and the training weight."""
        if node < 0:
            return trees.value[~node], trees.cover[~node]
        left, left_weight = compute_subtree_mean(trees.left[node])
        right, right_weight = compute_subtree_mean(trees.right[node])
        weight = left_weight + right_weight
        value = signals[:, trees.signal[node]]
        goes_left = value <= trees.threshold[node]
        if ensemble.is_set_split[node]:
            goes_left = np.isin(value, trees.set_values[slice(*trees.set_start[node : node + 2])])
        goes_left = np.where(np.isnan(value), trees.missing_left[node], goes_left)
        present = coalitions[:, groups.index(signal_groups[trees.signal[node]])]
        fraction = np.where(present, goes_left[:, None], left_weight / weight if weight else 0.5)
        return fraction[..., None] * left + (1 - fraction[..., None]) * right, weight

    scores = np.tile(rule.start, (len(rows), len(coalitions), 1))
    for root, output in zip(trees.root, trees.output, strict=True):
        scores[..., output : output + trees.leaf_vector_size] += compute_subtree_mean(root)[0]
    scores = scores / rule.divisor * rule.scale + (0 if rule.bias is None else rule.bias)
    values = np.zeros((len(rows), ensemble.accumulator_count, len(ensemble.inputs.features) + 1))
    values[..., -1] = scores[:, 0]
    for present, group in zip(coalitions.T, groups, strict=True):
        sizes = coalitions[~present].sum(axis=1)
        orders = np.array([len(groups) * math.comb(len(groups) - 1, size) for size in sizes])
        gain = ((scores[:, present] - scores[:, ~present]) / orders[:, None]).sum(axis=1)
        values[..., group] += gain[..., None] / len(group)
    return values[:, rule.hidden :]
