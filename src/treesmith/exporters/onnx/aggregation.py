"""Computes raw scores from signals, in the reference evaluator's order of operations."""

import numpy as np

from treesmith.errors import ModelError
from treesmith.exporters.onnx.builder import Builder
from treesmith.exporters.onnx.trees import add_trees
from treesmith.model.arrays import Array, compute_segment_ids
from treesmith.model.ensemble import Ensemble
from treesmith.model.trees import LinearLeaves

Signals = tuple[str, Array]


def add_raw_scores(emit: Builder, ensemble: Ensemble, signals: Signals) -> str:
    """Add the raw scores, including the hidden accumulators."""
    trees, aggregation = ensemble.trees, ensemble.aggregation
    if aggregation.method == "median" and aggregation.tree_weights is not None:
        values = _add_leaf_values(emit, ensemble, signals, trees.value)
        raw = _add_median(emit, values, aggregation.tree_weights)
    elif trees.linear:
        values = _add_linear_values(emit, ensemble, trees.linear, signals)
        raw = _add_output_sums(emit, ensemble, values)
    else:
        start, method = aggregation.start, aggregation.method
        raw = add_trees(emit, ensemble, signals, trees.value, trees.output, start, method)
    if aggregation.divisor != 1:
        raw = emit("Div", raw, aggregation.divisor)
    if aggregation.curve == "exp2":
        raw = emit("Pow", 2, raw)
    if aggregation.scale != 1:
        raw = emit("Mul", raw, aggregation.scale)
    return raw if aggregation.bias is None else emit("Add", raw, aggregation.bias)


def _add_leaf_values(emit: Builder, ensemble: Ensemble, signals: Signals, value: Array) -> str:
    """Add the (rows, trees) matrix of each tree's leaf value."""
    count = len(ensemble.trees)
    return add_trees(emit, ensemble, signals, value, np.arange(count), np.zeros(count))


def _add_median(emit: Builder, values: str, weights: Array) -> str:
    ranked, order = emit("TopK", values, emit.add_indices([len(weights)]), largest=0, outputs=2)
    sorted_weights = emit("Gather", emit.add_constant(weights, np.float64), order)
    cumulative = emit.add_cumulative_sum(sorted_weights, axis=1)
    half = emit("Mul", emit.select_columns(cumulative, [-1]), emit.add_constant(0.5, np.float64))
    is_past_half = emit.add_cast(emit("GreaterOrEqual", cumulative, half), np.int32)
    middle = emit("ArgMax", is_past_half, axis=1)
    return emit("GatherElements", ranked, middle, axis=1)


def _add_linear_values(
    emit: Builder, ensemble: Ensemble, linear: LinearLeaves, signals: Signals
) -> str:
    """Add (rows, trees) linear leaf values. Each leaf's terms are padded to the same count."""
    trees, (matrix, columns) = ensemble.trees, signals
    if trees.leaf_counts.max() > 2**24:
        raise ModelError("a tree has too many linear leaves for ONNX; use smaller trees")
    leaf_index = np.arange(len(trees.value)) - trees.leaf_start[trees.leaf_tree]
    leaf = emit.add_cast(_add_leaf_values(emit, ensemble, signals, leaf_index[:, None]), np.int64)
    leaf = emit("Add", leaf, emit.add_indices(trees.leaf_start[:-1]))

    term_leaf = compute_segment_ids(linear.term_start)
    term_index = 1 + np.arange(len(term_leaf)) - linear.term_start[term_leaf]
    shape = (len(trees.value), 1 + int(term_index.max(initial=0)))
    # The constant and the padding multiply a prepended column of ones.
    coefficient, column = np.zeros(shape), np.zeros(shape, int)
    coefficient[:, 0] = linear.constant
    coefficient[term_leaf, term_index] = linear.coefficient
    column[term_leaf, term_index] = 1 + columns[linear.signal]
    padded = emit("Pad", matrix, emit.add_indices([0, 1, 0, 0]), 1)
    flat = emit("Flatten", emit("Gather", emit.add_indices(column), leaf))
    values = emit("GatherElements", padded, flat, axis=1)
    values = emit("Reshape", values, emit.add_indices([-1, len(trees), shape[1]]))

    sums = emit.add_cumulative_sum(emit("Mul", emit("Gather", coefficient, leaf), values), axis=2)
    is_missing = emit.add_cast(emit("IsNaN", values), np.int32)
    has_missing = emit("ReduceMax", is_missing, emit.add_indices([2]), keepdims=0)
    has_missing = emit.add_cast(has_missing, bool)
    fallback = emit("Gather", trees.value[:, 0], leaf)
    return emit("Where", has_missing, fallback, emit("Gather", sums, emit.add_indices(-1), axis=2))


def _add_output_sums(emit: Builder, ensemble: Ensemble, values: str) -> str:
    sums = []
    for output, start in enumerate(ensemble.aggregation.start):
        output_values = emit.select_columns(values, np.flatnonzero(ensemble.trees.output == output))
        started = emit("Pad", output_values, emit.add_indices([0, 1, 0, 0]), start)
        sums.append(emit.select_columns(emit.add_cumulative_sum(started, axis=1), [-1]))
    return emit("Concat", *sums, axis=1)
