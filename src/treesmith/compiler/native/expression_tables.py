"""Compiles a composite's expression to instructions (codegen/engine/expression.h)."""

from dataclasses import dataclass
from itertools import count

import numpy as np

from treesmith.compiler.native.struct_packing import Fields, StructArray, get_constant
from treesmith.model.arrays import compute_offsets
from treesmith.model.ensemble import Ensemble
from treesmith.model.expression import Expression, Operation
from treesmith.model.links import LINKS

TILE_ROWS = get_constant("expression_rows")
MAX_ARGUMENTS = get_constant("max_arguments")


@dataclass(frozen=True)
class ExpressionPlan:
    """The defaults are those of a model without an expression."""

    tables: StructArray | None = None
    register_count: int = 0
    max_link_scores: int = 0

    def get_workspace_bytes(self, rows: int) -> int:
        return 8 * (self.register_count * min(rows, TILE_ROWS) + self.max_link_scores)


def create_expression_plan(ensemble: Ensemble) -> ExpressionPlan:
    if (expression := ensemble.expression) is None:
        return ExpressionPlan()
    # In the order of treesmith_result.
    results = (expression.prediction, expression.raw, expression.class_index)
    programs = [_Program(expression, ensemble.accumulator_count, values) for values in results]
    register_count = max(program.register_count for program in programs)
    tables = StructArray(
        "ts_expression",
        register_count=register_count,
        programs=StructArray.from_rows("ts_program", (p.build_fields() for p in programs)),
    )
    max_link_scores = max((op.result_count for op in expression.operations), default=0)
    return ExpressionPlan(tables, register_count, max_link_scores)


class _Program:
    """The operations that `results` depend on, with a linear-scan allocation of registers."""

    def __init__(
        self, expression: Expression, accumulator_count: int, results: tuple[int, ...]
    ) -> None:
        operations = expression.operations
        starts = (
            accumulator_count + compute_offsets([o.result_count for o in operations])
        ).tolist()
        last_use, live_indices = dict.fromkeys(results, len(operations)), []
        for index in reversed(range(len(operations))):
            if any(value in last_use for value in range(starts[index], starts[index + 1])):
                live_indices.append(index)
                for value in operations[index].arguments:
                    last_use.setdefault(value, index)

        registers = {value: value for value in range(accumulator_count)}
        free_registers: list[int] = []
        new_registers = count(accumulator_count)
        self.instructions: list[Fields] = []
        for index in reversed(live_indices):
            operation, values = operations[index], range(starts[index], starts[index + 1])
            arguments = [registers[value] for value in operation.arguments]
            targets = [
                free_registers.pop() if free_registers else next(new_registers) for _ in values
            ]
            registers.update(zip(values, targets, strict=True))
            self.instructions.append(_pack_instruction(operation, arguments, targets))
            for value in sorted({*operation.arguments, *values}):
                if last_use.get(value, index) == index:
                    free_registers.append(registers.pop(value))
        self.register_count = next(new_registers)
        self.results = [registers[value] for value in results]

    def build_fields(self) -> Fields:
        return {
            "instruction_count": len(self.instructions),
            "instructions": StructArray.from_rows("ts_instruction", self.instructions),
            "result_count": len(self.results),
            "results": np.array(self.results, np.uint32),
        }


@np.errstate(over="ignore")
def _pack_instruction(operation: Operation, arguments: list[int], targets: list[int]) -> Fields:
    link, table, constant = operation.link, operation.constants, 0.0
    count = 0 if table is None else len(table)
    if link is not None:
        table, count, arguments = np.array(arguments + targets, np.uint32), len(targets), []
    elif table is not None and operation.operator == "constant":
        constant = float(table[0].astype(operation.precision))
        table = None
    return {
        "operator_code": get_constant(f"op_{'link' if link else operation.operator}"),
        "is_float32": operation.precision == "float32",
        "link": list(LINKS).index(link or "identity"),
        "target": targets[0],
        "arguments": np.array(arguments + [0] * (MAX_ARGUMENTS - len(arguments))),
        "count": count,
        "constant": constant,
        "table": table,
    }
