"""Records the nodes after the trees as an Expression over the tree operators' accumulators."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from treesmith.errors import ModelError
from treesmith.importers.composites.merging import merge_members
from treesmith.importers.composites.scores import Member, RawScores, Scores, compute_mean_raw_scores
from treesmith.importers.composites.values import Node, Value, look_up_value
from treesmith.importers.onnx.evaluation import evaluate_nodes
from treesmith.importers.onnx.graph import Graph
from treesmith.importers.onnx.kernels import TEXT
from treesmith.importers.onnx.operators import Operator
from treesmith.importers.onnx.results import Choice, Score, to_symbolic_value
from treesmith.importers.onnx.scores import find_first_class_rule
from treesmith.importers.onnx.tensors import Tensor, create_tensor, get_dtype
from treesmith.model.arrays import check_model
from treesmith.model.ensemble import Ensemble
from treesmith.model.signature import Value as Label


def build_composite(
    graph: Graph, operators: Sequence[Operator], ensembles: Sequence[Ensemble]
) -> tuple[Ensemble, tuple[str, ...]]:
    """Return the whole model, and the names of the graph's outputs that it predicts."""
    members = [Member.from_ensemble(ensemble) for ensemble in ensembles]
    sources: dict[str, Tensor] = {}
    for node, operator, member in zip(graph.trees, operators, members, strict=True):
        sources.update(zip(node.output, _create_outputs(operator, member), strict=False))
    tensors = evaluate_nodes(graph.postprocessing, graph.constants, sources)
    check_model(all(name in tensors for name in graph.outputs), "a node has too many outputs")
    outputs = {name: tensors[name] for name in graph.outputs if tensors[name].size}

    label_name = next((name for name, tensor in outputs.items() if _is_label(tensor)), None)
    class_indices, classes = _read_labels(outputs[label_name]) if label_name else ([], None)
    scores = {
        name: [None if element is None else to_symbolic_value(element) for element in tensor.flat]
        for name, tensor in outputs.items()
        if name != label_name and tensor.dtype == object and get_dtype(tensor).kind == "f"
    }
    final_names = _find_final_scores(scores)
    predictions = _select_predictions(
        [value for name in final_names for value in scores[name]], len(class_indices), classes
    )
    earlier = [values for name, values in scores.items() if name not in final_names]
    if earlier and list(filter(None, earlier[0])) == earlier[0]:
        raw: RawScores | None = RawScores(list(filter(None, earlier[0])), "margin")
    else:
        raw = _compute_raw_scores(members, operators) if classes or len(members) == 1 else None
    if len(class_indices) == len(predictions) == 1:
        predictions = [1 - predictions[0], *predictions]
    ensemble = merge_members(members, Scores(predictions, raw, class_indices, classes), "pipeline")
    origin = replace(ensemble.origin, version=ensembles[0].origin.version)
    return replace(ensemble, origin=origin), final_names


def _create_outputs(operator: Operator, member: Member) -> list[Tensor]:
    """Return a tree operator's output tensors. Only TreeEnsemble gives scores in float64."""
    precision = member.ensemble.aggregation.precision
    precision = precision if operator.name == "TreeEnsemble" else "float32"
    values: list[Value | None] = [value.astype(precision) for value in member.scores.predictions]
    if member.scores.is_binary:
        rule, second = find_first_class_rule(operator), member.scores.predictions[1]
        values[0] = {"complement": values[0], "negation": -second.astype(precision)}.get(rule)
    elements = (Score(value, np.dtype(precision)) if value else None for value in values)
    scores = create_tensor(elements, (1, len(values)))
    if not (classes := member.scores.classes):
        return [scores]
    table = np.array(classes, TEXT if isinstance(classes[0], str) else np.int64)
    return [create_tensor([Choice.from_index(member.scores.class_indices[0], table)], (1,)), scores]


def _is_label(tensor: Tensor) -> bool:
    """A float with two values, such as a Binarizer's output, is a label too."""
    return all(
        isinstance(element, Choice) and (element.dtype.kind != "f" or len(element.table) == 2)
        for element in tensor.flat
    )


def _read_labels(tensor: Tensor) -> tuple[list[Value], tuple[Label, ...]]:
    """Return each label's class index, and the classes."""
    choices: list[Choice] = tensor.ravel().tolist()
    classes = tuple(dict.fromkeys(choices[0].table.tolist()))
    positions = {label: index for index, label in enumerate(classes)}
    if any(set(choice.table.tolist()) != set(classes) for choice in choices):
        raise _build_output_error("has labels with different classes")
    indices = [
        look_up_value(np.array([positions[label] for label in item.table.tolist()]), item.index)
        for item in choices
    ]
    return indices, classes


def _find_final_scores(scores: dict[str, list[Value | None]]) -> tuple[str, ...]:
    """Return the outputs that no other is computed from, such as ML.NET's probability."""
    distinct = {tuple(filter(None, values)): name for name, values in reversed(scores.items())}
    intermediate = _collect_arguments(value for values in distinct for value in values)
    return tuple(
        name for values, name in reversed(distinct.items()) if not intermediate.issuperset(values)
    )


def _collect_arguments(values: Iterable[Value]) -> set[Value]:
    """Return all values that `values` are computed from."""
    arguments: set[Value] = set()
    visited: set[Node] = set()
    pending = [value.node for value in values]
    while pending:
        if (node := pending.pop()) not in visited:
            visited.add(node)
            arguments.update(node.arguments)
            pending += [argument.node for argument in node.arguments]
    return arguments


def _select_predictions(
    values: list[Value | None], label_count: int, classes: tuple[Label, ...] | None
) -> list[Value]:
    """Drop the first class of each binary label."""
    if not values:
        raise _build_output_error("outputs no scores")
    if classes is not None:
        is_binary = len(classes) == 2
        values = values[1::2] if is_binary and len(values) == 2 * label_count else values
        if len(values) != (label_count if is_binary else len(classes)) or (
            label_count > 1 and not is_binary
        ):
            raise _build_output_error(
                f"outputs {len(values)} scores for {label_count} labels of {len(classes)} classes"
            )
    if None in values:
        raise _build_output_error("outputs a first-class score that the second does not imply")
    return list(filter(None, values))


def _compute_raw_scores(
    members: Sequence[Member], operators: Sequence[Operator]
) -> RawScores | None:
    """An untransformed binary score is a probability, unless it can be negative."""
    all_scores = []
    for member, operator in zip(members, operators, strict=True):
        scores = member.scores
        if scores.raw and (operator.weights.value < 0).any() and scores.raw.scale == "identity":
            scores = replace(scores, raw=replace(scores.raw, scale="margin"))
        all_scores.append(scores)
    return compute_mean_raw_scores(all_scores)


def _build_output_error(problem: str) -> ModelError:
    return ModelError(f"the ONNX graph {problem}; pass the model that it was converted from")
