"""Packs the leaves, and the rules that turn accumulators into results."""

import numpy as np

from treesmith.compiler.native.struct_packing import ALIGNMENT, Fields, StructArray, get_constant
from treesmith.compiler.passes.prune_subtrees import deduplicate_rows
from treesmith.model.arrays import Array
from treesmith.model.ensemble import Ensemble
from treesmith.model.links import LINKS
from treesmith.model.signals import Number

# Up to this many leaves, a tree's values can be looked up in registers.
MAX_REGISTER_LEAVES = 256
MIN_PART_BYTES = 16
# With more accumulators, each has too few trees among the lanes to be worth a register.
MAX_ROUND_ROBIN_ACCUMULATORS = 32
MIN_DEDUPLICATED_BYTES = 2**19


def compute_interleave(ensemble: Ensemble) -> int:
    """Return how many of a row's accumulators are adjacent: 1 unless leaves add as vectors."""
    trees = ensemble.trees
    min_size = 2 if trees.leaf_counts.max() > MAX_REGISTER_LEAVES else 3
    is_whole_vector = min_size <= trees.leaf_vector_size == ensemble.accumulator_count
    if not is_whole_vector or ensemble.aggregation.float32_count:
        return 1
    real_bytes = np.dtype(ensemble.aggregation.precision).itemsize
    return compute_part_bytes(trees.leaf_vector_size * real_bytes) // real_bytes


def compute_part_bytes(remaining_bytes: int) -> int:
    """Return the size of the next part of a leaf vector."""
    return min(max(1 << (remaining_bytes - 1).bit_length(), MIN_PART_BYTES), ALIGNMENT)


@np.errstate(over="ignore")
def cast_leaf_values(ensemble: Ensemble) -> Array:
    return ensemble.trees.value.astype(ensemble.aggregation.precision, copy=False)


def list_factors(ensemble: Ensemble) -> list[Number]:
    """Return the signals that linear leaves multiply."""
    indices = np.unique(ensemble.trees.linear.signal) if ensemble.trees.linear else ()
    return [signal for index in indices if isinstance(signal := ensemble.signals[index], Number)]


def build_leaf_tables(ensemble: Ensemble) -> StructArray:
    trees, values = ensemble.trees, cast_leaf_values(ensemble)
    is_cyclic = (
        trees.leaf_vector_size == 1
        and (trees.output == np.arange(len(trees)) % ensemble.accumulator_count).all()
    )
    has_members = ensemble.aggregation.float32_count > 0 or (
        ensemble.expression is not None
        and trees.leaf_vector_size < ensemble.accumulator_count
        and not is_cyclic
    )
    return StructArray(
        "ts_leaves",
        has_member_runs=has_members and not trees.linear,
        width=trees.leaf_vector_size,
        float32_count=ensemble.aggregation.float32_count,
        interleave=compute_interleave(ensemble),
        is_round_robin=is_cyclic and ensemble.accumulator_count <= MAX_ROUND_ROBIN_ACCUMULATORS,
        offsets=trees.leaf_start.astype(np.uint32),
        output=trees.output.astype(np.uint32),
        **_pack_values(values),
        ids=trees.leaf_id,
        **_pack_linear_leaves(ensemble),
        **_pack_median(ensemble, values),
    )


def build_score_tables(ensemble: Ensemble) -> StructArray:
    aggregation, output, label = ensemble.aggregation, ensemble.output, ensemble.label
    return StructArray(
        "ts_scores",
        method=get_constant(aggregation.method),
        accumulators=ensemble.accumulator_count,
        hidden=aggregation.hidden,
        outputs=ensemble.output_count,
        has_float32_outputs=ensemble.signature.precision == "float32",
        start=aggregation.start.astype(aggregation.precision),
        offset_replaces_start=aggregation.offset == "replaces_start",
        divisor=aggregation.divisor,
        uses_exp2=aggregation.curve == "exp2",
        scale=aggregation.scale,
        bias=None if aggregation.bias is None else aggregation.bias.astype(aggregation.precision),
        link=list(LINKS).index(output.link),
        link_divisor=output.divisor,
        link_scale=output.scale,
        link_shift=output.shift,
        label_rule=get_constant(label.rule if label else "no_label"),
        labels_follow_link=label is not None and label.scores == "prediction",
        label_threshold=label.cut if label else 0,
    )


def _pack_values(values: Array) -> Fields:
    """Most leaves of a forest classifier are pure, so the few distinct ones stay in the cache."""
    if values.shape[1] > 1 and values.nbytes >= MIN_DEDUPLICATED_BYTES:
        distinct, value_map = deduplicate_rows(values)
        if 4 * len(distinct) <= len(values):
            return {"values": distinct, "value_map": value_map.astype(np.uint32)}
    return {"values": values}


def _pack_linear_leaves(ensemble: Ensemble) -> Fields:
    if (linear := ensemble.trees.linear) is None:
        return {}
    factors = [
        {"feature": signal.feature, "missing": np.nan if signal.missing is None else signal.missing}
        for signal in list_factors(ensemble)
    ]
    return {
        "factor_count": len(factors),
        "factors": StructArray.from_rows("ts_factor", factors),
        "constants": linear.constant.astype(ensemble.aggregation.precision),
        "term_start": linear.term_start.astype(np.uint32),
        "term_factor": np.unique(linear.signal, return_inverse=True)[1].astype(np.uint32),
        "coefficients": linear.coefficient.astype(ensemble.aggregation.precision),
    }


def _pack_median(ensemble: Ensemble, values: Array) -> Fields:
    weights = ensemble.aggregation.tree_weights
    if ensemble.aggregation.method != "median" or weights is None:
        return {}
    order = np.argsort(ensemble.trees.value[:, 0], kind="stable")
    return {
        "sorted_index": np.argsort(order).astype(np.uint32),
        "sorted_values": values[order],
        "sorted_weights": weights[ensemble.trees.leaf_tree[order]],
    }
