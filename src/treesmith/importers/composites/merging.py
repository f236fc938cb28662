"""Merges a composite's members, which have the same inputs, into one Ensemble."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from treesmith.errors import ModelError
from treesmith.importers.composites.scores import Member, RawScores, Scores
from treesmith.importers.composites.values import Value, assign_registers, get_common_precision
from treesmith.model.arrays import Array, compute_offsets
from treesmith.model.ensemble import Aggregation, Ensemble, LabelRule, Output
from treesmith.model.expression import Expression
from treesmith.model.signals import KeyTable, Signal, Statistic
from treesmith.model.signature import Origin
from treesmith.model.trees import LinearLeaves, Trees

_SEPARATE_REMEDY = "compile the members separately, and combine their predictions"


def merge_members(members: Sequence[Member], scores: Scores, title: str) -> Ensemble:
    """Return the Ensemble that gives `scores`. It has an expression only if it needs one."""
    if single_model := _find_single_model(members[0], scores):
        return single_model
    ensembles = [member.ensemble for member in members]
    _check_members(ensembles, title)

    accumulators = [value for member in members for value in member.accumulators]
    is_float32 = np.array([value.precision == "float32" for value in accumulators])
    order = np.argsort(~is_float32, kind="stable")
    first_outputs = compute_offsets([ensemble.accumulator_count for ensemble in ensembles])
    outputs = [item.trees.output + first_outputs[index] for index, item in enumerate(ensembles)]
    signals, key_tables, signal_maps = _merge_signals(ensembles)
    trees = _concatenate_trees(ensembles, signal_maps, np.argsort(order)[np.concatenate(outputs)])

    # Leaf vectors are padded to the longest, so a tree may add zeros past the last accumulator.
    padding = max(int(trees.output.max()) + trees.leaf_vector_size - len(order), 0)
    start = np.concatenate([ensemble.aggregation.start for ensemble in ensembles])
    start = np.pad(np.where(is_float32, start.astype(np.float32), start)[order], (0, padding))
    registers = [accumulators[index] for index in order]
    registers += [Value(replace(registers[-1].node)) for _ in range(padding)]
    if is_float32.all():
        aggregation = Aggregation("float32", start)
    else:
        aggregation = Aggregation("float64", start, float32_count=int(is_float32.sum()))

    label = None
    if len(scores.class_indices) == 1:
        label = LabelRule("argmax", "prediction", classes=scores.classes)
    elif scores.class_indices:
        label = LabelRule("above", "prediction", classes=scores.classes)
    libraries = (name for ensemble in ensembles for name in ensemble.origin.library.split(", "))
    summaries = (
        summary
        for ensemble in ensembles
        for summary in ensemble.origin.members or [ensemble.signature.summarize()]
    )
    origin = Origin(", ".join(dict.fromkeys(libraries)), objective=title, members=tuple(summaries))
    inputs, expression = ensembles[0].inputs, _build_expression(registers, scores)
    return Ensemble(
        inputs, signals, trees, aggregation, Output(), label, origin, key_tables, expression
    )


def _find_single_model(member: Member, scores: Scores) -> Ensemble | None:
    """Return the member's ensemble if `scores` differ from its own at most by a label rule."""
    ensemble, aggregation = member.ensemble, member.ensemble.aggregation
    if scores is member.scores:
        return ensemble
    is_relabelled = scores.predictions is member.scores.predictions and scores.label_rule
    if not is_relabelled or ensemble.expression or scores.keeps_first_class:
        return None
    trees = ensemble.trees
    if hidden := aggregation.hidden:  # Only the previous label rule read these accumulators.
        if trees.leaf_vector_size != ensemble.accumulator_count:
            return None
        trees = replace(trees, value=trees.value[:, hidden:])
        bias = None if aggregation.bias is None else aggregation.bias[hidden:]
        aggregation = replace(aggregation, start=aggregation.start[hidden:], bias=bias, hidden=0)
    return replace(ensemble, trees=trees, aggregation=aggregation, label=scores.label_rule)


def _check_members(ensembles: Sequence[Ensemble], title: str) -> None:
    for ensemble in ensembles:
        if (method := ensemble.aggregation.method) != "sum":
            raise ModelError(
                f"the {title} has a member ({ensemble.origin.objective}) that takes the {method} "
                f"of its trees, and only sums can be merged; {_SEPARATE_REMEDY}"
            )
    kinds = {(bool(item.trees.linear), item.aggregation.precision) for item in ensembles}
    if len(kinds) > 1 and any(is_linear for is_linear, _ in kinds):
        raise ModelError(
            f"the {title} mixes linear leaves with another kind of model; {_SEPARATE_REMEDY}"
        )


def _merge_signals(
    ensembles: Sequence[Ensemble],
) -> tuple[tuple[Signal, ...], tuple[KeyTable, ...], list[Array]]:
    """Return the distinct signals, the key tables, and each member's indices into the signals."""
    signals: dict[Signal, int] = {}
    key_tables: list[KeyTable] = []
    signal_maps = []
    for ensemble in ensembles:
        renumbered = [
            replace(signal, table=signal.table + len(key_tables))
            if isinstance(signal, Statistic)
            else signal
            for signal in ensemble.signals
        ]
        indices = [signals.setdefault(signal, len(signals)) for signal in renumbered]
        signal_maps.append(np.array(indices, np.int32))
        key_tables += ensemble.key_tables
    return tuple(signals), tuple(key_tables), signal_maps


def _build_expression(accumulators: Sequence[Value], scores: Scores) -> Expression:
    outputs, count, raw = scores.outputs, len(scores.outputs), scores.raw
    if raw is None or len(raw.values) != count:
        raw = RawScores(outputs, "identity", "the prediction")
    results = [*raw.values, *outputs, *scores.class_indices]
    operations, registers = assign_registers(accumulators, results)
    return Expression(
        operations,
        get_common_precision(outputs),
        registers[:count],
        registers[count : 2 * count],
        registers[2 * count :],
        raw.description,
        is_raw_probability=scores.is_binary and count == 1 and raw.scale == "identity",
    )


def _concatenate_trees(
    members: Sequence[Ensemble], signal_maps: Sequence[Array], outputs: Array
) -> Trees:
    all_trees = [member.trees for member in members]
    first_splits = compute_offsets([len(trees.signal) for trees in all_trees])
    first_leaves = compute_offsets([len(trees.value) for trees in all_trees])
    vector_size = max(trees.leaf_vector_size for trees in all_trees)

    def join_field(name: str) -> Array:
        return np.concatenate([getattr(trees, name) for trees in all_trees])

    def join_optional_field(name: str) -> Array | None:
        return (
            None if any(getattr(trees, name) is None for trees in all_trees) else join_field(name)
        )

    def join_nodes(name: str) -> Array:
        sizes = [len(getattr(trees, name)) for trees in all_trees]
        nodes = join_field(name)
        split_shift, leaf_shift = (
            np.repeat(first[:-1], sizes) for first in (first_splits, first_leaves)
        )
        return np.where(nodes >= 0, nodes + split_shift, nodes - leaf_shift)

    values = [
        np.pad(
            member.trees.value.astype(member.aggregation.precision),
            [(0, 0), (0, vector_size - member.trees.leaf_vector_size)],
        )
        for member in members
    ]
    return Trees(
        leaf_start=compute_offsets(join_field("leaf_counts")),
        root=join_nodes("root"),
        output=outputs,
        signal=np.concatenate(
            [indices[trees.signal] for indices, trees in zip(signal_maps, all_trees, strict=True)]
        ),
        threshold=join_field("threshold"),
        missing_left=join_field("missing_left"),
        left=join_nodes("left"),
        right=join_nodes("right"),
        set_start=compute_offsets(
            np.concatenate([np.diff(trees.set_start) for trees in all_trees])
        ),
        set_values=join_field("set_values"),
        value=np.concatenate(values),
        leaf_id=join_field("leaf_id"),
        cover=join_optional_field("cover"),
        gain=join_optional_field("gain"),
        linear=_concatenate_linear_leaves(all_trees, signal_maps),
    )


def _concatenate_linear_leaves(
    all_trees: Sequence[Trees], signal_maps: Sequence[Array]
) -> LinearLeaves | None:
    if not (tables := [trees.linear for trees in all_trees if trees.linear]):
        return None
    signals = [indices[table.signal] for indices, table in zip(signal_maps, tables, strict=True)]
    return LinearLeaves(
        constant=np.concatenate([table.constant for table in tables]),
        term_start=compute_offsets(np.concatenate([np.diff(table.term_start) for table in tables])),
        signal=np.concatenate(signals),
        coefficient=np.concatenate([table.coefficient for table in tables]),
    )
