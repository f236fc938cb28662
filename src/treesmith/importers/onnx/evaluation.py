"""Symbolic evaluation of the nodes before or after the trees, for a batch of one row."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from treesmith.errors import ModelError
from treesmith.importers.onnx import ml_operators, standard_operators
from treesmith.importers.onnx.graph import (
    STANDARD_DOMAINS,
    UnsupportedNodeError,
    build_node_error,
    describe_node,
)
from treesmith.importers.onnx.operators import Attributes
from treesmith.importers.onnx.tensors import Tensor, to_constant
from treesmith.importers.validation import build_damage_error
from treesmith.model.arrays import Array, check_model

HANDLERS = standard_operators.HANDLERS | ml_operators.HANDLERS
_IGNORED_ATTRIBUTES = ("broadcast", "saturate", "round_mode", "multi_class")


def evaluate_nodes(
    nodes: Sequence[onnx.NodeProto], constants: Mapping[str, Array], sources: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Return `sources` and the outputs of all `nodes`, by name."""
    tensors = dict(sources)

    def get_tensor(name: str) -> Tensor:
        check_model(name in tensors or name in constants, f"the tensor {name!r} is undefined")
        return tensors[name] if name in tensors else to_constant(constants[name])

    for node in nodes:
        try:
            arguments = [get_tensor(name) if name else None for name in node.input]
            tensors.update(zip(node.output, _evaluate_node(node, arguments), strict=False))
        except UnsupportedNodeError as error:
            raise build_node_error(node, error) from error
        except ModelError:
            raise
        except (ValueError, TypeError, IndexError, ArithmeticError) as error:
            # NumPy validates the shapes, types, axes and indices, and Python the input count.
            problem = f"its {describe_node(node)} does not fit its inputs ({error!s:.200})"
            raise build_damage_error(problem) from error
    return tensors


def _evaluate_node(node: onnx.NodeProto, arguments: list[Tensor | None]) -> Sequence[Tensor]:
    if node.domain not in STANDARD_DOMAINS:
        raise UnsupportedNodeError("it is a custom operator")
    if node.op_type not in HANDLERS:
        raise UnsupportedNodeError("the operator mixes columns, or treesmith does not know it")
    required_count = 1 if node.op_type in ("Clip", "Slice", "Squeeze") else len(arguments)
    if not all(node.input[:required_count]):
        raise ValueError("a required input has no name")
    attributes = Attributes(node)
    results = HANDLERS[node.op_type](attributes, *arguments)
    attributes.reject_unread(*_IGNORED_ATTRIBUTES)
    return (results,) if isinstance(results, np.ndarray) else results
