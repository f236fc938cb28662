"""Converts an ONNX model to an Ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import onnx

from treesmith.errors import ModelError
from treesmith.importers.onnx import direct
from treesmith.importers.onnx.graph import Graph, read_graph
from treesmith.importers.onnx.operators import Operator, read_operator
from treesmith.importers.onnx.postprocessing import build_composite
from treesmith.importers.onnx.preprocessing import trace_preprocessing
from treesmith.importers.onnx.scores import Labels, Scores, fill_leaves, read_scores
from treesmith.importers.onnx.splits import Rows, read_nodes
from treesmith.importers.parsing import decode_python_json
from treesmith.importers.validation import check_size
from treesmith.model.arrays import check_model
from treesmith.model.ensemble import Ensemble
from treesmith.model.signature import Feature, Inputs, Origin, Value


@dataclass(frozen=True)
class Translation:
    ensemble: Ensemble
    graph: Graph
    score_names: tuple[str, ...]
    """The graph's outputs that the ensemble predicts. Empty if it outputs only labels."""


def translate_model(model: onnx.ModelProto) -> Translation:
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if model.producer_name == "treesmith" and metadata.keys() & {"unseen_codes", "none_codes"}:
        raise ModelError(
            "this ONNX file is treesmith's export of a pipeline with categories, and lacks its "
            "rules for nulls; pass the pipeline, or the model that treesmith saved from it"
        )
    graph = read_graph(model)
    operators = [read_operator(node) for node in graph.trees]
    preprocessing = None
    if (all_rows := direct.read_rows(graph, operators)) is None:
        preprocessing = trace_preprocessing(graph)
        all_rows = preprocessing.list_rows()
    results = [
        read_scores(operator, rows.dtype)
        for operator, rows in zip(operators, all_rows, strict=True)
    ]
    outputs = direct.read_outputs(graph, results[0]) if len(operators) == 1 else None
    all_outputs = [outputs] if outputs else list(map(_get_operator_outputs, results))

    if preprocessing is None:
        feature_count = max(rows.feature_count for rows in all_rows) or max(
            int(operator.branches.feature.max()) + 1 for operator in operators
        )
        all_rows = [replace(rows, feature_count=feature_count) for rows in all_rows]
    members = [
        _build_member(model, operator, rows, member_outputs)
        for operator, rows, member_outputs in zip(operators, all_rows, all_outputs, strict=True)
    ]
    if preprocessing:
        members = preprocessing.rebase_members(members)
    if model.producer_name == "treesmith":
        inputs = _apply_metadata(metadata, members[0].inputs)
        members = [replace(member, inputs=inputs) for member in members]
    if outputs:
        return Translation(members[0], graph, outputs.score_names)
    ensemble, score_names = build_composite(graph, operators, members)
    return Translation(ensemble, graph, score_names)


def _get_operator_outputs(results: Sequence[Labels | Scores]) -> direct.Outputs:
    result = results[0]
    if isinstance(result, Labels):
        return direct.Outputs(result.scores, result.rule, ())
    return direct.Outputs(result, None, ())


def _build_member(
    model: onnx.ModelProto,
    operator: Operator,
    rows: Rows,
    outputs: direct.Outputs,
) -> Ensemble:
    """Return one tree operator as a model of `rows`."""
    scores, feature_count = outputs.scores, rows.feature_count
    check_size(feature_count, scores.output_count)
    signals, nodes = read_nodes(operator.branches, rows, feature_count)
    producer = f"{model.producer_name} {model.producer_version}".strip()
    features = tuple(Feature(f"x{index}") for index in range(feature_count))
    return Ensemble(
        inputs=Inputs(features, False, rows.precision),
        signals=signals,
        trees=fill_leaves(nodes.to_trees(), scores, operator),
        aggregation=scores.aggregation,
        output=scores.output,
        label=outputs.label,
        origin=Origin("ONNX", producer, operator.name),
    )


def _apply_metadata(metadata: dict[str, str], inputs: Inputs) -> Inputs:
    """Add the feature names and categories, which only treesmith's exports contain."""
    names = decode_python_json(metadata.get("feature_names", "[]"), list[str], "feature_names")
    check_model(len(names) in (0, len(inputs.features)), f"it has {len(names)} feature names")
    text = metadata.get("categories", "{}")
    categories = decode_python_json(text, dict[str, list[Value]], "categories")
    text = metadata.get("unplaced_categories", "[]")
    unassigned = decode_python_json(text, tuple[tuple[Value, ...], ...], "unplaced_categories")
    features = tuple(
        Feature(name, "category", tuple(categories[name])) if name in categories else Feature(name)
        for name in names or (f"x{index}" for index in range(len(inputs.features)))
    )
    return Inputs(features, bool(names), inputs.precision, unplaced_categories=unassigned)
