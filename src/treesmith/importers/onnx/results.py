"""The values after the trees, whose arithmetic records an Expression."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Self

import numpy as np

from treesmith.importers.composites.functions import is_equal
from treesmith.importers.composites.values import (
    Value,
    apply_link,
    apply_operator,
    find_interval,
    look_up_value,
    select_value,
    to_value,
)
from treesmith.importers.onnx.graph import UnsupportedNodeError
from treesmith.importers.onnx.kernels import (
    COMPARISONS,
    KERNELS,
    TEXT,
    Kernel,
    cast_values,
    compute_point_edges,
    find_changes,
)
from treesmith.model.arrays import Array
from treesmith.model.signature import Precision

_ROUNDING_OFFSET = 2.0**52
"""Adding it to a smaller non-negative float64 rounds that to an integer."""


@dataclass(frozen=True, eq=False)
class Score:
    """A number that is computed from the trees."""

    value: Value
    dtype: np.dtype

    def map_points(self, points: Array, kernel: Kernel) -> Choice:
        """Apply a function that is constant between consecutive `points`."""
        edges = compute_point_edges(points)
        return Choice.from_steps(self.value, edges, kernel(np.append(-np.inf, edges)))

    def map_values(self, kernel: Kernel) -> Choice:
        raise UnsupportedNodeError("it needs a value from a finite set, and reads a score")

    def cast_to(self, dtype: np.dtype) -> Result:
        if dtype.kind == "b":
            return self.map_points(np.zeros(1), lambda values: values != 0)
        if dtype == TEXT:
            raise UnsupportedNodeError("it converts a score to text")
        value = self.value.astype(_get_precision(dtype))
        is_truncated = self.dtype.kind == "f" and dtype.kind != "f"
        return Score(_truncate_value(value) if is_truncated else value, dtype)


@dataclass(frozen=True, eq=False)
class Choice:
    """A label or other constant: `table[i]` if `edges[i - 1] <= source < edges[i]`."""

    source: Value
    edges: Array
    table: Array

    @classmethod
    def from_steps(cls, source: Value, edges: Array, table: Array) -> Self:
        changes = find_changes(table)
        return cls(source, edges[changes[1:] - 1], table[changes])

    @classmethod
    def from_index(cls, index: Value, table: Array) -> Self:
        return cls(index, np.arange(1.0, len(table)), table)

    @property
    def dtype(self) -> np.dtype:
        return self.table.dtype

    @property
    def index(self) -> Value:
        return find_interval(self.edges, self.source) if self.edges.size else to_value(0)

    @property
    def value(self) -> Value:
        return look_up_value(self.table.astype(_get_precision(self.dtype)), self.index)

    def map_points(self, points: Array, kernel: Kernel) -> Choice:
        return self.map_values(kernel)

    def map_values(self, kernel: Kernel) -> Choice:
        return Choice.from_steps(self.source, self.edges, kernel(self.table))

    def cast_to(self, dtype: np.dtype) -> Choice:
        return self.map_values(partial(cast_values, dtype=dtype))


Result = Score | Choice
Operand = Result | Array
"""A constant has the shape (1,)."""


def apply_to_results(name: str, operands: Sequence[Operand]) -> Result:
    """Apply the elementwise operator `name`."""
    kernel = KERNELS[name]
    scores = [item for item in operands if isinstance(item, Score)]
    choices = [item for item in operands if isinstance(item, Choice)]
    if not scores and len({choice.source for choice in choices}) == 1:
        edges = reduce(np.union1d, [choice.edges for choice in choices])
        firsts = np.append(-np.inf, edges)
        tables = [
            item.table[np.searchsorted(item.edges, firsts, "right")]
            if isinstance(item, Choice)
            else item
            for item in operands
        ]
        return Choice.from_steps(choices[0].source, edges, kernel(*tables))
    if name in COMPARISONS:
        match operands:
            case Score() as score, np.ndarray() as constant:
                return score.map_points(constant, lambda values: kernel(values, constant))
            case np.ndarray() as constant, Score() as score:
                return score.map_points(constant, lambda values: kernel(constant, values))
    dtype = kernel(*(np.ones(1, item.dtype) for item in operands)).dtype
    if name not in _OPERATIONS or any(item.dtype == TEXT for item in operands):
        raise UnsupportedNodeError("treesmith's expressions have no such operation")
    value = _OPERATIONS[name](*map(to_symbolic_value, operands))
    if dtype.kind == "b":
        return Choice.from_index(value, np.array([False, True]))
    return Score(value, dtype if dtype.kind == "f" else np.dtype(np.float64)).cast_to(dtype)


def to_symbolic_value(operand: Operand) -> Value:
    if isinstance(operand, np.ndarray):
        return to_value(float(operand[0]), _get_precision(operand.dtype))
    return operand.value


def _get_precision(dtype: np.dtype) -> Precision:
    return "float32" if dtype == np.float32 else "float64"


def _compute_magnitude(value: Value) -> Value:
    return select_value(value < 0, -value, value)


def _truncate_value(value: Value) -> Value:
    """Round a float64 toward zero."""
    magnitude = _compute_magnitude(value)
    nearest = magnitude + _ROUNDING_OFFSET - _ROUNDING_OFFSET
    floor = nearest - (nearest > magnitude)
    return select_value(value < 0, -floor, floor)


_OPERATIONS: dict[str, Callable[..., Value]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Neg": operator.neg,
    "Abs": _compute_magnitude,
    "Pow": partial(apply_operator, "power"),
    "Sqrt": partial(apply_operator, "sqrt"),
    "Exp": partial(apply_operator, "exp"),
    "Log": partial(apply_operator, "log"),
    "Sigmoid": lambda value: apply_link("sigmoid", [value])[0],
    "Min": lambda left, right: select_value(right < left, right, left),
    "Max": lambda left, right: select_value(right > left, right, left),
    "Where": select_value,
    "Equal": is_equal,
    "Less": operator.lt,
    "Greater": operator.gt,
    "LessOrEqual": lambda left, right: 1 - (left > right),
    "GreaterOrEqual": lambda left, right: 1 - (left < right),
    "And": operator.mul,
    "Or": lambda left, right: left + right > 0,
    "IsNaN": lambda value: select_value(value > -np.inf, 0, 1 - (value < np.inf)),
}
