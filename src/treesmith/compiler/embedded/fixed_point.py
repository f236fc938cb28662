"""Converts leaves to fixed point, with a bound on the resulting error."""

from dataclasses import dataclass

import numpy as np

from treesmith.compiler.embedded.options import Options
from treesmith.compiler.embedded.tables import to_narrowest
from treesmith.errors import ModelError
from treesmith.model.arrays import Array
from treesmith.model.ensemble import Ensemble

DEFAULT_LEAF_BITS = 16
MAX_FRACTION_BITS = 62
MAX_SUM = 2**31 - 2


@dataclass(frozen=True)
class FixedPoint:
    """`start` plus the leaves of a row is its raw score times `2 ** fraction_bits`.

    For an isolation forest, that is the score before the power of two.
    """

    start: Array
    values: Array
    fraction_bits: int
    error: float
    """The maximum absolute error of any row's score."""


def to_fixed_point(ensemble: Ensemble, options: Options) -> FixedPoint:
    _check_supported(ensemble, options)
    trees, aggregation = ensemble.trees, ensemble.aggregation
    real = np.dtype(aggregation.precision).type
    is_additive = aggregation.curve == "none"
    with np.errstate(all="ignore"):
        factor = np.float64(real(aggregation.scale if is_additive else 1)) / real(
            aggregation.divisor
        )
        values = trees.value.astype(real) * factor
        start = aggregation.start.astype(real) * factor
        max_score = np.abs(start) + _sum_over_trees(
            ensemble, _find_tree_maxima(ensemble, np.abs(values))
        )
        if is_additive and aggregation.bias is not None:
            start += aggregation.bias.astype(real)
            max_score += np.abs(aggregation.bias)
    if not np.isfinite(max_score).all():
        raise _create_error("leaves that are not finite")

    max_leaf = 2 ** ((options.leaf_bits or DEFAULT_LEAF_BITS) - 1) - 1
    high, low = _find_tree_maxima(ensemble, values), -_find_tree_maxima(ensemble, -values)
    bits = min(
        _count_fraction_bits((high / 2 - low / 2).max(), max_leaf - 2),
        _count_fraction_bits(max_score.max(), MAX_SUM - 2 * len(trees) - 1),
    )
    scaled, scaled_start = np.rint(np.ldexp(values, bits)), np.rint(np.ldexp(start, bits))
    error = np.abs(np.ldexp(scaled_start, -bits) - start)
    error += _sum_over_trees(
        ensemble, _find_tree_maxima(ensemble, np.abs(np.ldexp(scaled, -bits) - values))
    )
    # The model itself rounds at each addition, and at a few steps after them.
    additions = _sum_over_trees(ensemble, np.ones_like(high))
    error += (additions + 4) * max_score * np.finfo(real).eps

    # A tree far from zero, as a first tree often is, moves its midpoint into `start`.
    high, low = _find_tree_maxima(ensemble, scaled), -_find_tree_maxima(ensemble, -scaled)
    midpoint = np.where(np.maximum(high, -low) > max_leaf, (high + low) // 2, 0)
    scaled -= midpoint[trees.leaf_tree]
    scaled_start += _sum_over_trees(ensemble, midpoint)
    return FixedPoint(
        scaled_start.astype(np.int32), to_narrowest(scaled, signed=True), bits, float(error.max())
    )


def _check_supported(ensemble: Ensemble, options: Options) -> None:
    if ensemble.trees.linear:
        raise _create_error("linear leaves")
    if (method := ensemble.aggregation.method) != "sum":
        raise _create_error(f"trees combined by their {method}")
    if ensemble.aggregation.curve != "none" and not (options.label_only and ensemble.label):
        raise ModelError(
            "an integer build cannot give scores that are a power of two, as an isolation forest's "
            "are; add --label-only, or export without --integer"
        )


def _create_error(cause: str) -> ModelError:
    return ModelError(f"an integer build cannot hold {cause}; export without --integer")


def _count_fraction_bits(magnitude: float, limit: int) -> int:
    if magnitude == 0:
        return MAX_FRACTION_BITS
    return min(int(np.floor(np.log2(limit) - np.log2(magnitude))), MAX_FRACTION_BITS)


def _find_tree_maxima(ensemble: Ensemble, values: Array) -> Array:
    """Reduce (leaves, leaf vector size) `values` to (trees, leaf vector size)."""
    return np.maximum.reduceat(values, ensemble.trees.leaf_start[:-1])


def _sum_over_trees(ensemble: Ensemble, values: Array) -> Array:
    """Reduce (trees, leaf vector size) `values` to one sum per accumulator."""
    accumulators = ensemble.trees.output[:, None] + np.arange(ensemble.trees.leaf_vector_size)
    return np.bincount(accumulators.ravel(), values.ravel(), ensemble.accumulator_count)
