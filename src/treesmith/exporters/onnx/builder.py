"""Builds an ONNX graph from a sequence of calls."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper


class Builder:
    """Tensors are represented by their names. Numbers become constants of `precision`."""

    def __init__(self, precision: str) -> None:
        self.precision = precision
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add_constant(self, values: ArrayLike, dtype: DTypeLike) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def add_indices(self, values: ArrayLike) -> str:
        return self.add_constant(values, np.int64)

    def __call__(
        self, operator: str, *inputs: ArrayLike, outputs: int = 1, **attributes: Any
    ) -> Any:
        """Add a node, and return its output, or a list if it has several."""
        sources = [
            source if isinstance(source, str) else self.add_constant(source, self.precision)
            for source in inputs
        ]
        name = f"{operator.lower()}_{len(self.nodes)}"
        results = [name, *(f"{name}_{index}" for index in range(1, outputs))]
        self.nodes.append(helper.make_node(operator, sources, results, name, **attributes))
        return results if outputs > 1 else name

    def add_cast(self, source: str, dtype: DTypeLike) -> str:
        return self("Cast", source, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def select_columns(self, source: str, selection: ArrayLike) -> str:
        return self("Gather", source, self.add_indices(selection), axis=1)

    def select_where(self, selection: ArrayLike, inside: str, outside: str) -> str:
        """Select `inside` in the columns where `selection` is true, and `outside` elsewhere."""
        return self("Where", self.add_constant(selection, bool), inside, outside)

    def add_cumulative_sum(self, source: str, axis: int) -> str:
        """Add a CumSum, which unlike ReduceSum has a defined order of addition."""
        return self("CumSum", source, self.add_indices(axis))

    def add_output(self, source: str, name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [source], [name], name))
