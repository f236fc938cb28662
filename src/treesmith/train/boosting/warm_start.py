"""Warm start: appends trees to an existing model from any library."""

from dataclasses import replace
from typing import Any

import numpy as np

from treesmith.errors import DataError
from treesmith.model.arrays import Array, compute_offsets
from treesmith.model.ensemble import Ensemble
from treesmith.model.signals import Signal
from treesmith.model.trees import LinearLeaves, Trees
from treesmith.train.boosting.losses import Loss
from treesmith.train.tree.assembly import join_linear


def reject_whole_model(init_model: Ensemble) -> None:
    if init_model.expression or any(reader.transform for reader in init_model.readers):
        raise DataError(
            "cannot continue from init_model, as it is a pipeline or a composite; continue from "
            "the tree model inside it, on the output of the steps before it"
        )


def check_init_model(init_model: Ensemble, loss: Loss) -> None:
    aggregation, inputs = init_model.aggregation, init_model.inputs
    is_sum = (aggregation.method, aggregation.curve, aggregation.hidden) == ("sum", "none", 0)
    output_count = init_model.output_count
    problems = {
        "is not an unscaled sum of trees": not (
            is_sum and aggregation.divisor == aggregation.scale == 1
        ),
        "has vector leaves": init_model.trees.leaf_vector_size > 1,
        "hashes its categories": any(feature.kind == "hashed" for feature in inputs.features),
        "does not map its category lists to features": bool(inputs.unplaced_categories),
        f"has {output_count} outputs, not {loss.outputs}": output_count != loss.outputs,
        f"does not have the {loss.name} loss's link function": init_model.output != loss.output,
    }
    for problem, applies in problems.items():
        if applies:
            raise DataError(
                f"cannot continue from init_model, as it {problem}; "
                "choose a matching estimator and objective, or train a new model"
            )


def append_trees(init_model: Ensemble, added: Ensemble) -> Ensemble:
    """Append the trees of `added`, which was trained from the raw scores of `init_model`."""
    signals = dict.fromkeys((*init_model.signals, *added.signals))
    signal_indices = {signal: index for index, signal in enumerate(signals)}
    first, second = (_remap_signals(part, signal_indices) for part in (init_model, added))

    def concatenate_field(field: str) -> Array | None:
        parts = getattr(first, field), getattr(second, field)
        return None if parts[0] is None else np.concatenate(parts)

    def concatenate_nodes(field: str) -> Array:
        nodes = getattr(second, field)
        shifted = np.where(nodes < 0, nodes - len(first.value), nodes + len(first.signal))
        return np.concatenate([getattr(first, field), shifted])

    field_names = "output signal threshold missing_left set_values value leaf_id cover gain"
    fields: dict[str, Any] = {field: concatenate_field(field) for field in field_names.split()}
    fields |= {field: concatenate_nodes(field) for field in ("root", "left", "right")}
    for field in "leaf_start", "set_start":
        sizes = [np.diff(getattr(trees, field)) for trees in (first, second)]
        fields[field] = compute_offsets(np.concatenate(sizes))
    if first.linear or second.linear:
        fields["linear"] = join_linear(
            [_as_linear(first), _as_linear(second)], np.arange(len(signals))
        )
    rounds = len(first) // init_model.output_count + len(second) // init_model.output_count
    return replace(
        init_model,
        signals=tuple(signals),
        trees=Trees(**fields),
        label=added.label,
        origin=replace(added.origin, rounds=rounds, stored_rounds=rounds),
    )


def _remap_signals(ensemble: Ensemble, signal_indices: dict[Signal, int]) -> Trees:
    trees = ensemble.trees
    signal_map = np.array([signal_indices[signal] for signal in ensemble.signals], np.int32)
    linear = trees.linear and join_linear([trees.linear], signal_map)
    return replace(trees, signal=signal_map[trees.signal], linear=linear)


def _as_linear(trees: Trees) -> LinearLeaves:
    no_terms = np.zeros(len(trees.value) + 1), np.zeros(0), np.zeros(0)
    return trees.linear or LinearLeaves(trees.value[:, 0], *no_terms)
