"""The reference evaluator: what an Ensemble predicts, in plain NumPy.

`rows` is always a (rows, features) array in which a category feature holds its code and a hashed
feature its hash. Results are always two-dimensional. For input that is read as float32, evaluate
`ensemble.for_float32_input()`.
"""

from collections.abc import Callable

import numpy as np

from treesmith.errors import DataError
from treesmith.model.arrays import Array, compute_segment_ids
from treesmith.model.ensemble import Ensemble
from treesmith.model.links import LINKS
from treesmith.model.signals import (
    KEY_MULTIPLIER,
    Category,
    KeyPart,
    KeyTable,
    Number,
    Reader,
    Statistic,
)
from treesmith.model.signature import Inputs
from treesmith.model.trees import LinearLeaves, Trees


def predict(ensemble: Ensemble, rows: Array, offset: Array | None = None) -> Array:
    if expression := ensemble.expression:
        return _evaluate_expression(ensemble, expression.prediction, rows, offset)
    return apply_link(ensemble, predict_raw(ensemble, rows, offset))


def predict_raw(ensemble: Ensemble, rows: Array, offset: Array | None = None) -> Array:
    if expression := ensemble.expression:
        return _evaluate_expression(ensemble, expression.raw, rows, offset)
    return _compute_raw_scores(ensemble, rows, offset)[:, ensemble.aggregation.hidden :]


def predict_class_index(ensemble: Ensemble, rows: Array, offset: Array | None = None) -> Array:
    if (label := ensemble.label) is None:
        raise DataError("this model is not a classifier, so it has no labels; call predict")
    if expression := ensemble.expression:
        return _evaluate_expression(ensemble, expression.class_index, rows, offset).astype(np.int32)
    scores = _compute_raw_scores(ensemble, rows, offset)
    if label.scores == "prediction":
        scores = apply_link(ensemble, scores)
    if label.rule == "argmax":
        return scores.argmax(axis=1, keepdims=True).astype(np.int32)
    return (scores.astype(np.float64) > label.cut).astype(np.int32)


def predict_leaves(ensemble: Ensemble, rows: Array) -> Array:
    return ensemble.trees.leaf_id[find_leaves(ensemble, read_signals(ensemble, rows))]


def compute_accumulators(ensemble: Ensemble, rows: Array) -> Array:
    """Return the sums that a composite's expression starts from."""
    return _compute_raw_scores(ensemble, rows, None)


def read_signals(ensemble: Ensemble, rows: Array) -> Array:
    """Return every signal of every row, as float64."""
    rows = np.asarray(rows)

    def read_column(reader: Reader) -> Array:
        values = cast_feature(ensemble.inputs, reader.feature, rows[:, reader.feature])
        return reader.transform.steps.evaluate(values) if reader.transform else values

    entries = [_find_entries(table, read_column) for table in ensemble.key_tables]
    signals = np.empty((len(rows), len(ensemble.signals)))
    for index, signal in enumerate(ensemble.signals):
        if isinstance(signal, Statistic):
            signals[:, index] = signal.values[entries[signal.table]]
        else:
            signals[:, index] = read_signal(signal, read_column(signal))
    return signals


def cast_feature(inputs: Inputs, feature: int, column: Array) -> Array:
    """Apply the input cast and the zero band to a feature's column. The result is float64."""
    if inputs.features[feature].kind == "hashed":
        return column.astype(np.float64)
    with np.errstate(over="ignore"):
        values = column.astype(inputs.precision).astype(np.float64)
    return np.where(np.abs(values) <= inputs.zero_band, 0.0, values) if inputs.zero_band else values


def read_signal(signal: Number | Category, values: Array) -> Array:
    if signal.missing is not None:
        values = np.where(values == signal.missing, np.nan, values)
    if isinstance(signal, Category):
        if signal.rounding != "none":
            values = np.floor(values) if signal.rounding == "down" else np.trunc(values)
        if signal.known is not None:
            values = np.where(np.isin(values, signal.known), values, np.nan)
    return values


def read_key_part(part: KeyPart, values: Array) -> Array:
    if part.test == "none":
        return values.astype(np.int64)
    passes = values > part.value if part.test == "above" else values == part.value
    return np.where(np.isnan(values), part.missing_passes, passes).astype(np.int64)


def find_leaves(ensemble: Ensemble, signals: Array) -> Array:
    """Return (rows, trees) indices into `ensemble.trees.value`: the leaves that the rows reach."""
    trees = ensemble.trees
    sets = _CategorySets(trees)
    nodes = np.tile(trees.root, len(signals))
    active = np.flatnonzero(nodes >= 0)
    while active.size:
        splits = nodes[active]
        values = signals[active // len(trees), trees.signal[splits]]
        left = values <= trees.threshold[splits]
        by_set = ensemble.is_set_split[splits]
        left[by_set] = sets.contains_values(splits[by_set], values[by_set])
        left = np.where(np.isnan(values), trees.missing_left[splits], left)
        nodes[active] = children = np.where(left, trees.left[splits], trees.right[splits])
        active = active[children >= 0]
    return ~nodes.reshape(len(signals), len(trees))


def apply_link(ensemble: Ensemble, raw: Array) -> Array:
    output, real = ensemble.output, raw.dtype.type
    with np.errstate(all="ignore"):
        scores = raw / real(output.divisor) * real(output.scale)
        return LINKS[output.link](scores + real(output.shift) if output.shift else scores)


class _CategorySets:
    """Every split's set, as one sorted list of (split, value) pairs."""

    def __init__(self, trees: Trees) -> None:
        self.values = np.append(np.unique(trees.set_values), np.nan)
        pairs = self._encode_pairs(compute_segment_ids(trees.set_start), trees.set_values)
        self.pairs = np.append(np.sort(pairs), np.iinfo(np.int64).max)

    def contains_values(self, splits: Array, values: Array) -> Array:
        pairs = self._encode_pairs(splits, values)
        is_known = self.values[pairs % len(self.values)] == values
        return is_known & (self.pairs[np.searchsorted(self.pairs, pairs)] == pairs)

    def _encode_pairs(self, splits: Array, values: Array) -> Array:
        return splits.astype(np.int64) * len(self.values) + np.searchsorted(self.values, values)


def _evaluate_expression(
    ensemble: Ensemble, results: tuple[int, ...], rows: Array, offset: Array | None
) -> Array:
    assert ensemble.expression
    if offset is not None:
        raise DataError("a composite model takes no offset; leave it out")
    accumulators = compute_accumulators(ensemble, rows)
    return ensemble.expression.evaluate(accumulators, results).astype(ensemble.expression.precision)


def _find_entries(table: KeyTable, read_column: Callable[[Reader], Array]) -> Array:
    multiplier = np.uint64(KEY_MULTIPLIER)
    keys = np.zeros(1, np.uint64)
    for part in table.parts:
        element = read_key_part(part, read_column(part)).astype(np.uint64)
        keys = multiplier * (keys + multiplier * element)
    first, end = (np.searchsorted(table.keys, keys, side) for side in ("left", "right"))
    return np.where(first < end, first, len(table.keys))


@np.errstate(all="ignore")
def _compute_raw_scores(ensemble: Ensemble, rows: Array, offset: Array | None) -> Array:
    """Return the raw scores of all accumulators, including hidden ones."""
    aggregation = ensemble.aggregation
    real = np.dtype(aggregation.precision).type
    accumulators = np.tile(aggregation.start.astype(real), (len(rows), 1))
    visible = np.s_[:, aggregation.hidden :]
    if offset is not None:
        offset = np.asarray(offset).astype(real).reshape(accumulators[visible].shape)
        if aggregation.offset == "replaces_start":
            accumulators[visible] = offset
    _aggregate_leaves(ensemble, read_signals(ensemble, rows), accumulators)
    raw = accumulators / real(aggregation.divisor)
    if aggregation.curve == "exp2":
        raw = real(2) ** raw
    raw *= real(aggregation.scale)
    if aggregation.bias is not None:
        raw += aggregation.bias.astype(real)
    if offset is not None and aggregation.offset == "added_last":
        raw[visible] += offset
    return raw


def _aggregate_leaves(ensemble: Ensemble, signals: Array, accumulators: Array) -> None:
    trees, aggregation = ensemble.trees, ensemble.aggregation
    leaves = find_leaves(ensemble, signals)
    if aggregation.tree_weights is not None and aggregation.method == "median":
        accumulators[:, 0] = _compute_weighted_median(
            trees.value[leaves, 0], aggregation.tree_weights
        )
        return
    combine = {"sum": np.add, "min": np.minimum, "max": np.maximum}[aggregation.method]
    for leaf, output in zip(leaves.T, trees.output.tolist(), strict=True):
        values = trees.value[leaf].astype(accumulators.dtype)
        if trees.linear:
            values[:, 0] = _evaluate_linear_leaves(trees.linear, leaf, signals, values[:, 0])
        targets = accumulators[:, output : output + trees.leaf_vector_size]
        if output < aggregation.float32_count:
            width = min(trees.leaf_vector_size, aggregation.float32_count - output)
            targets, values = targets[:, :width], values[:, :width]
            targets[:] = targets.astype(np.float32) + values.astype(np.float32)
        else:
            combine(targets, values, out=targets)


def _compute_weighted_median(values: Array, weights: Array) -> Array:
    order = np.argsort(values, axis=1, kind="stable")
    below = np.cumsum(weights[order], axis=1)
    middle = (below >= 0.5 * below[:, -1:]).argmax(axis=1)
    rows = np.arange(len(values))
    return values[rows, order[rows, middle]]


def _evaluate_linear_leaves(
    linear: LinearLeaves, leaf: Array, signals: Array, fallback: Array
) -> Array:
    real = fallback.dtype
    total = linear.constant[leaf].astype(real)
    missing = np.zeros(len(leaf), bool)
    first, end = linear.term_start[leaf], linear.term_start[leaf + 1]
    for position in range((end - first).max(initial=0)):
        rows = np.flatnonzero(first + position < end)
        terms = first[rows] + position
        values = signals[rows, linear.signal[terms]].astype(real)
        missing[rows] |= np.isnan(values)
        total[rows] += linear.coefficient[terms].astype(real) * values
    return np.where(missing, fallback, total)
