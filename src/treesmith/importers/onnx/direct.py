"""Reads the nodes that need no step function or expression.

Casts and scalers before the trees move their thresholds. Arithmetic, a link and a label rule after
them become the Ensemble's own fields. For any other node the functions here return None.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeGuard

import numpy as np
import onnx
from onnx import TensorProto

from treesmith.importers.onnx.graph import STANDARD_DOMAINS, Graph
from treesmith.importers.onnx.operators import Attributes, Operator, as_array
from treesmith.importers.onnx.scores import Labels, Scores
from treesmith.importers.onnx.splits import Rows, has_set_splits
from treesmith.model.arrays import Array, check_model, is_in_range
from treesmith.model.ensemble import LabelRule, Output
from treesmith.model.signature import Precision

FLOATS: dict[int, Precision] = {TensorProto.FLOAT: "float32", TensorProto.DOUBLE: "float64"}
INTEGERS = (TensorProto.INT32, TensorProto.INT64)
LINKS = {"Exp": "exp", "Sigmoid": "sigmoid", "Softmax": "softmax"}
INPUT_COUNTS = {"Constant": 0} | dict.fromkeys(
    ("Reshape", "Gather", "Add", "Mul", "Div", "Greater"), 2
)
"""The input counts of the operators that do not take exactly one."""
Tensor = Array | Rows | Scores | Labels


@dataclass(frozen=True)
class Outputs:
    scores: Scores
    label: LabelRule | None
    score_names: tuple[str, ...]
    """The graph's output of the scores. Empty if it outputs only labels."""


def read_rows(graph: Graph, operators: Sequence[Operator]) -> list[Rows] | None:
    """Return what each tree operator reads, if that is one input, at most cast and scaled."""
    input_type = graph.inputs[0].type.tensor_type
    if len(graph.inputs) > 1 or input_type.elem_type not in (*FLOATS, *INTEGERS):
        return None
    feature_count = input_type.shape.dim[-1].dim_value if input_type.shape.dim else 0
    precision = FLOATS.get(input_type.elem_type, "float32")
    is_integer = input_type.elem_type in INTEGERS
    source = {
        graph.inputs[0].name: Rows(feature_count, precision, precision, is_integer=is_integer)
    }
    tensors = _evaluate_nodes(graph.preprocessing, {**graph.constants, **source})
    all_rows = []
    for node, operator in zip(graph.trees, operators, strict=True):
        rows = tensors.get(node.input[0])
        if not isinstance(rows, Rows) or (rows.scalers and has_set_splits(operator.branches)):
            return None
        all_rows.append(rows)
    return all_rows if len({rows.precision for rows in all_rows}) == 1 else None


def read_outputs(graph: Graph, results: Sequence[Labels | Scores]) -> Outputs | None:
    """`results` are the outputs of the graph's only tree operator."""
    sources = dict(zip(graph.trees[0].output, results, strict=False))
    tensors = _evaluate_nodes(graph.postprocessing, {**graph.constants, **sources})
    if not all(name in tensors for name in graph.outputs):
        return None
    outputs = [(name, tensors[name]) for name in graph.outputs]
    labels = next((value for _, value in outputs if isinstance(value, Labels)), None)
    rule = labels.rule if labels else None
    for name, value in outputs:
        if isinstance(value, Scores):
            is_consistent = labels is None or _has_same_scores(labels, value)
            return Outputs(value, rule, (name,)) if is_consistent else None
    return Outputs(labels.scores, rule, ()) if labels else None


def _has_same_scores(labels: Labels, scores: Scores) -> bool:
    """Whether the label rule gives the same labels when it is applied to `scores`."""
    before, after = labels.scores.aggregation, scores.aggregation
    return (
        (before.divisor, before.scale) == (after.divisor, after.scale)
        and np.array_equal(before.bias, after.bias)  # type: ignore[arg-type]
        and (labels.rule.scores == "raw" or labels.scores.output == scores.output)
    )


def _evaluate_nodes(
    nodes: Sequence[onnx.NodeProto], tensors: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Add the outputs that can be represented. A handler returns None for any other."""
    for node in nodes:
        arguments = [tensors[name] for name in node.input if name in tensors]
        if (
            node.domain in STANDARD_DOMAINS
            and node.op_type in HANDLERS
            and len(arguments) == len(node.input) == INPUT_COUNTS.get(node.op_type, 1)
        ):
            result = HANDLERS[node.op_type](node.op_type, Attributes(node), *arguments)
            if result is not None:
                tensors[node.output[0]] = result
    return tensors


def _is_numeric(tensor: object) -> TypeGuard[Array]:
    return isinstance(tensor, np.ndarray) and tensor.dtype.kind in "fiu"


def _evaluate_constant(name: str, attributes: Attributes) -> Tensor | None:
    tensor = attributes.get("value")
    return as_array(tensor) if isinstance(tensor, TensorProto) else None


def _evaluate_reshape(
    name: str, attributes: Attributes, source: Tensor, shape: Tensor
) -> Tensor | None:
    if not _is_numeric(shape):
        return None
    if isinstance(source, Scores):
        return source if shape.tolist() == [-1, source.output_count] else None
    return source if isinstance(source, Labels) and shape.tolist() in ([-1], [-1, 1]) else None


def _evaluate_cast(name: str, attributes: Attributes, source: Tensor) -> Tensor | None:
    target_type = attributes.get("to", TensorProto.UNDEFINED)
    check_model(target_type in onnx.helper.get_all_tensor_dtypes(), "a Cast has an unknown type")
    if isinstance(source, Labels):
        return source.cast_to(onnx.helper.tensor_dtype_to_np_dtype(target_type))
    if target_type not in FLOATS:
        return None
    if isinstance(source, np.ndarray):
        return source.astype(FLOATS[target_type]) if source.dtype.kind != "O" else None
    return source.cast_to(FLOATS[target_type]) if isinstance(source, Rows) else source


def _evaluate_scaler(name: str, attributes: Attributes, source: Tensor) -> Rows | None:
    if isinstance(source, Rows):
        return source.with_scaler(attributes.read_floats("offset"), attributes.read_floats("scale"))
    return None


def _evaluate_arithmetic(
    name: str, attributes: Attributes, source: Tensor, constant: Tensor
) -> Scores | None:
    if name != "Div" and isinstance(constant, Scores):
        source, constant = constant, source
    if not (isinstance(source, Scores) and _is_numeric(constant)):
        return None
    if (constant == (0 if name == "Add" else 1)).all():
        return source
    aggregation = source.aggregation
    if name != "Add" and source.output == Output("exp") and (constant > 0).all():
        # c * exp(x) = exp(x + log(c)). onnxmltools applies XGBoost's base score this way.
        shift = np.log(constant, dtype=np.float64) * (1 if name == "Mul" else -1)
        shifted = _evaluate_arithmetic("Add", attributes, replace(source, output=Output()), shift)
        return shifted and replace(shifted, output=source.output)
    if source.output != Output() or source.is_final:
        return None
    if name == "Add" and constant.size in (1, source.output_count):
        bias = constant.ravel() + (
            0 * aggregation.start if aggregation.bias is None else aggregation.bias
        )
        return replace(source, aggregation=replace(aggregation, bias=bias))
    if constant.size != 1:
        return None
    if name == "Div" and aggregation.bias is None and aggregation.scale == aggregation.divisor == 1:
        return replace(source, aggregation=replace(aggregation, divisor=constant.item()))
    factor = float(constant.item() if name == "Mul" else np.divide(1.0, constant.item()))
    bias = None if aggregation.bias is None else aggregation.bias * factor
    return replace(
        source, aggregation=replace(aggregation, scale=aggregation.scale * factor, bias=bias)
    )


def _evaluate_link(name: str, attributes: Attributes, source: Tensor) -> Scores | None:
    if isinstance(source, Scores) and source.output == Output() and not source.is_final:
        along_rows = attributes.get("axis", 1) in (1, -1)
        return replace(source, output=Output(LINKS[name])) if along_rows else None
    return None


def _evaluate_label(
    name: str, attributes: Attributes, source: Tensor, threshold: Tensor | None = None
) -> Labels | None:
    if not isinstance(source, Scores) or source.is_final:
        return None
    stage: Literal["raw", "prediction"] = "raw" if source.output == Output() else "prediction"
    if name == "Greater" and _is_numeric(threshold) and threshold.size == 1:
        return Labels(LabelRule("above", stage, threshold.item(), (0, 1)), source)
    if attributes.get("axis") in (1, -1) and not attributes.get("select_last_index"):
        return Labels(LabelRule("argmax", stage, classes=tuple(range(source.output_count))), source)
    return None


def _evaluate_gather(
    name: str, attributes: Attributes, source: Tensor, indices: Tensor
) -> Tensor | None:
    if isinstance(source, np.ndarray) and isinstance(indices, Labels) and source.ndim == 1:
        positions = np.array(indices.rule.classes)
        is_valid = positions.dtype.kind == "i" and is_in_range(positions, len(source))
        return indices.with_classes(source[positions].tolist()) if is_valid else None
    if isinstance(source, Scores) and source.output_count == 2 and attributes.get("axis") == 1:
        is_second = isinstance(indices, np.ndarray) and indices.tolist() == [1]
        if is_second and source.output == Output():
            return replace(source, aggregation=replace(source.aggregation, hidden=1), is_final=True)
    return None


HANDLERS: dict[str, Callable[..., Tensor | None]] = {
    **dict.fromkeys(("Identity", "ZipMap"), lambda name, attributes, source: source),
    "Constant": _evaluate_constant,
    "Reshape": _evaluate_reshape,
    "Cast": _evaluate_cast,
    "Scaler": _evaluate_scaler,
    "Gather": _evaluate_gather,
    **dict.fromkeys(("Add", "Mul", "Div"), _evaluate_arithmetic),
    **dict.fromkeys(LINKS, _evaluate_link),
    **dict.fromkeys(("Greater", "ArgMax"), _evaluate_label),
}
