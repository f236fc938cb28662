"""The structure of a graph: its tree operators, and the nodes before and after them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import onnx

from treesmith.errors import ModelError
from treesmith.formatting import format_value
from treesmith.importers.onnx.operators import as_array
from treesmith.importers.validation import build_unsupported_error
from treesmith.model.arrays import Array, check_model

TREE_OPERATORS = ("TreeEnsembleRegressor", "TreeEnsembleClassifier", "TreeEnsemble")
STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
MAX_OPSET = 5


class UnsupportedNodeError(Exception):
    """Why a node cannot be imported. The evaluator adds the node's name."""


@dataclass(frozen=True)
class Graph:
    """The nodes that the trees' outputs depend on. Every list is in the graph's own order."""

    constants: dict[str, Array]
    inputs: list[onnx.ValueInfoProto]
    """The inputs that reach a tree operator."""
    preprocessing: list[onnx.NodeProto]
    trees: list[onnx.NodeProto]
    postprocessing: list[onnx.NodeProto]
    outputs: list[str]
    """The outputs that are computed from a tree operator."""


def read_graph(model: onnx.ModelProto) -> Graph:
    graph = model.graph
    for opset in model.opset_import:
        if opset.domain == "ai.onnx.ml" and opset.version > MAX_OPSET:
            raise build_unsupported_error(f"version {opset.version} of ONNX's tree operators")
    if not any(node.op_type in TREE_OPERATORS for node in graph.node):
        raise ModelError(
            f"the ONNX graph has 0 tree operators ({', '.join(TREE_OPERATORS)}); pass the model "
            "that it was converted from"
        )
    constants = {tensor.name: as_array(tensor) for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    tree_results = _find_tree_results(graph, {*constants, *(value.name for value in inputs)})
    outputs = [output.name for output in graph.output if output.name in tree_results]
    if not outputs:
        raise ModelError("no output of the ONNX graph comes from its trees; convert it again")

    nodes, _ = _find_ancestors(graph.node, outputs)
    trees = [node for node in nodes if node.op_type in TREE_OPERATORS]
    others = [node for node in nodes if node.op_type not in TREE_OPERATORS]
    for node in trees:
        check_model(len(node.input) == 1, f"{node.op_type} has {len(node.input)} inputs")
        if node.domain not in STANDARD_DOMAINS:
            raise build_node_error(node, "it is a custom operator")
        if node.input[0] in tree_results:
            raise build_node_error(node, "it reads the output of another tree operator")
    preprocessing, consumed = _find_ancestors(others, [node.input[0] for node in trees])
    postprocessing, _ = _find_ancestors(others, outputs)
    columns = {value.name for value in inputs}
    for node in postprocessing:
        if not columns.isdisjoint(node.input):
            if not tree_results.isdisjoint(node.input):
                raise build_node_error(node, "it combines an input column with the trees' scores")
            columns.update(filter(None, node.output))
    inputs = [value for value in inputs if value.name in consumed]
    check_model(inputs, "its trees read no input")
    return Graph(constants, inputs, preprocessing, trees, postprocessing, outputs)


def build_node_error(node: onnx.NodeProto, reason: object) -> ModelError:
    return ModelError(
        f"treesmith cannot represent the ONNX graph's {describe_node(node)}: {reason}; pass the "
        "model that the graph was converted from, or convert it without this step"
    )


def describe_node(node: onnx.NodeProto) -> str:
    """A node without a name is identified by its first output."""
    return f"{node.op_type!s:.80} node {format_value(node.name or next(iter(node.output), ''))}"


def _find_tree_results(graph: onnx.GraphProto, sources: Collection[str]) -> set[str]:
    """Return the tensors that depend on a tree operator, and check every tensor's definition."""
    defined: set[str] = set(sources)
    results: set[str] = set()
    for node in graph.node:
        for name in filter(None, node.input):
            check_model(name in defined, f"the tensor {format_value(name)} is undefined")
        for name in filter(None, node.output):
            check_model(name not in defined, f"the tensor {format_value(name)} is defined twice")
            defined.add(name)
        if node.op_type in TREE_OPERATORS or not results.isdisjoint(node.input):
            results.update(filter(None, node.output))
    for output in graph.output:
        check_model(output.name in defined, f"the output {format_value(output.name)} is undefined")
    return results


def _find_ancestors(
    nodes: Sequence[onnx.NodeProto], names: Iterable[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """Return the nodes and the tensors that the tensors `names` depend on."""
    required, ancestors = set(names), []
    for node in reversed(nodes):
        if not required.isdisjoint(node.output):
            ancestors.append(node)
            required.update(filter(None, node.input))
    return ancestors[::-1], required
