"""Symbolic values, whose arithmetic records an Expression with NumPy's type promotion."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from treesmith.model.arrays import Array
from treesmith.model.expression import Operation
from treesmith.model.signature import Precision


@dataclass(frozen=True, eq=False)
class Node:
    """An operation whose arguments are not yet numbered. An accumulator has no arguments."""

    operator: str
    precision: Precision
    arguments: tuple[Value, ...] = ()
    constants: Array | None = None


@dataclass(frozen=True)
class Value:
    """One result of a node. As in NumPy, a Python number takes the other operand's type."""

    node: Node
    index: int = 0

    __array_ufunc__ = None  # So that `np.float64(2) * value` calls `__rmul__`.

    @property
    def precision(self) -> Precision:
        return self.node.precision

    def astype(self, precision: Precision) -> Value:
        return self if precision == self.precision else Value(Node("round", precision, (self,)))

    def __add__(self, other: Operand) -> Value:
        return apply_operator("add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return apply_operator("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return apply_operator("subtract", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return apply_operator("subtract", other, self)

    def __mul__(self, other: Operand) -> Value:
        return apply_operator("multiply", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return apply_operator("multiply", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return apply_operator("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return apply_operator("divide", other, self)

    def __neg__(self) -> Value:
        return self * -1

    def __gt__(self, other: Operand) -> Value:
        return apply_operator("greater", self, other)

    def __lt__(self, other: Operand) -> Value:
        return apply_operator("greater", other, self)


Operand = Value | float | np.floating


def get_common_precision(operands: Sequence[Operand]) -> Precision:
    precisions = {
        operand.precision if isinstance(operand, Value) else operand.dtype.name
        for operand in operands
        if isinstance(operand, Value | np.generic)
    }
    return "float32" if precisions == {"float32"} else "float64"


def apply_operator(operator: str, *operands: Operand) -> Value:
    precision = get_common_precision(operands)
    arguments = tuple(to_value(operand, precision) for operand in operands)
    return Value(Node(operator, precision, arguments))


def apply_link(link: str, scores: Sequence[Value]) -> list[Value]:
    if link == "identity":
        return list(scores)
    node = Node(f"link:{link}", get_common_precision(scores), tuple(scores))
    return [Value(node, index) for index in range(len(scores))]


def to_value(operand: Operand, precision: Precision = "float64") -> Value:
    if isinstance(operand, Value):
        return operand
    return Value(Node("constant", precision, constants=np.array([operand], precision)))


def select_value(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    precision = get_common_precision([if_true, if_false])
    arguments = condition, to_value(if_true, precision), to_value(if_false, precision)
    return Value(Node("select", precision, arguments))


def find_interval(edges: Array, value: Value) -> Value:
    return Value(Node("find_interval", "float64", (value,), edges))


def look_up_value(table: Array, index: Value) -> Value:
    precision: Precision = "float32" if table.dtype == np.float32 else "float64"
    return Value(Node("look_up", precision, (index,), table))


def assign_registers(
    accumulators: Sequence[Value], results: Sequence[Value]
) -> tuple[tuple[Operation, ...], tuple[int, ...]]:
    """Return the operations that `results` depend on, in order, and the results' registers."""
    first_register = {value.node: index for index, value in enumerate(accumulators)}
    operations: list[Operation] = []
    register_count = len(accumulators)
    stack = [value.node for value in reversed(results)]
    while stack:
        node = stack[-1]
        if pending := [value.node for value in node.arguments if value.node not in first_register]:
            stack += reversed(pending)
        elif stack.pop() not in first_register:
            arguments = tuple(first_register[value.node] + value.index for value in node.arguments)
            operations.append(Operation(node.operator, node.precision, arguments, node.constants))
            first_register[node] = register_count
            register_count += operations[-1].result_count
    return tuple(operations), tuple(first_register[value.node] + value.index for value in results)


def replay_operations(
    operations: Sequence[Operation], accumulators: Sequence[Value]
) -> list[Value]:
    """Return the value of every register: the inverse of `assign_registers`."""
    registers = list(accumulators)
    for operation in operations:
        arguments = tuple(registers[index] for index in operation.arguments)
        node = Node(operation.operator, operation.precision, arguments, operation.constants)
        registers += [Value(node, index) for index in range(operation.result_count)]
    return registers
