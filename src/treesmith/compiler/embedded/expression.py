"""Lowers a composite's Expression to C statements (codegen/embedded/expression.c.j2)."""

from dataclasses import dataclass, field

import numpy as np

from treesmith.compiler.c_source import get_c_type
from treesmith.compiler.embedded.tables import Table, format_literals
from treesmith.errors import ModelError
from treesmith.model.expression import Expression, Operation

SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "greater": ">"}
FUNCTIONS = ("exp", "expm1", "log", "log1p", "sqrt")
POWER_FUNCTIONS = {2.0: "exp2", 10.0: "exp10"}
EXP_LINKS = ("sigmoid", "softmax", "softmax_zero", "exp", "mean_and_variance", "softplus", "rising")
LOG1P_LINKS = ("softplus", "rising")


@dataclass(frozen=True)
class Operand:
    text: str
    precision: str
    constant: float | None = None

    def cast_to(self, precision: str) -> str:
        return self.text if precision == self.precision else f"({get_c_type(precision)}){self.text}"


@dataclass
class Program:
    statements: list[str] = field(default_factory=list)
    tables: dict[str, Table] = field(default_factory=dict)
    functions: set[str] = field(default_factory=set)
    """The mathematical functions that the statements call. Each is approximate."""
    helpers: set[str] = field(default_factory=set)
    links: set[tuple[str, str]] = field(default_factory=set)
    """The name and C type of each link function."""
    register_count: int = 0
    search_steps: int = 0


def lower_expression(expression: Expression, accumulators: list[str], label_only: bool) -> Program:
    """`accumulators` holds each one's precision. The statements fill a `ts_results`."""
    results = {"labels": expression.class_index}
    if not label_only:
        results |= {"raw": expression.raw, "prediction": expression.prediction}
    is_live = _find_live_operations(expression, len(accumulators), results)
    program = Program()
    registers = [Operand(f"accumulators[{i}]", type_) for i, type_ in enumerate(accumulators)]
    for operation, is_needed in zip(expression.operations, is_live, strict=True):
        if is_needed:
            arguments = [registers[index] for index in operation.arguments]
            registers += _lower_operation(program, operation, arguments, f"r{len(registers)}")
        else:
            registers += [Operand("", operation.precision)] * operation.result_count
    for name, indices in results.items():
        for position, index in enumerate(indices):
            register = registers[index]
            value = register.cast_to(expression.precision)
            value = f"(int){register.text}" if name == "labels" else value
            program.statements.append(f"results->{name}[{position}] = {value};")
    return program


def _find_live_operations(
    expression: Expression, accumulator_count: int, results: dict[str, tuple[int, ...]]
) -> list[bool]:
    live = set().union(*results.values())
    end = accumulator_count + sum(operation.result_count for operation in expression.operations)
    is_live = []
    for operation in reversed(expression.operations):
        is_live.append(not live.isdisjoint(range(end - operation.result_count, end)))
        live.update(operation.arguments * is_live[-1])
        end -= operation.result_count
    return is_live[::-1]


def _lower_operation(
    program: Program, operation: Operation, arguments: list[Operand], name: str
) -> list[Operand]:
    precision, c_type = operation.precision, get_c_type(operation.precision)
    if operation.operator == "constant" and operation.constants is not None:
        value = operation.constants[0].astype(precision)
        return [Operand(format_literals(value)[0], precision, float(value))]
    program.register_count += operation.result_count
    if operation.link is None:
        result = _lower_value(program, operation, arguments, name)
        # The volatile keeps a compiler from fusing a product with the addition that follows it.
        qualifier = "volatile" if operation.operator in ("multiply", "divide") else "const"
        program.statements.append(f"{qualifier} {c_type} {name} = {result.cast_to(precision)};")
        return [Operand(name, precision)]

    if (link := operation.link.removeprefix("wide_")) == "probit":
        raise _create_error("the PROBIT transform")
    program.links.add((link, c_type))
    program.functions.update(["exp"] * (link in EXP_LINKS) + ["log1p"] * (link in LOG1P_LINKS))
    results = [Operand(f"{name}[{index}]", precision) for index in range(len(arguments))]
    program.statements.append(f"{c_type} {name}[{len(results)}];")
    for result, argument in zip(results, arguments, strict=True):
        program.statements.append(f"{result.text} = {argument.cast_to(precision)};")
    program.statements.append(f"ts_link_{link}_{c_type}({name}, {len(results)});")
    return results


def _lower_value(
    program: Program, operation: Operation, arguments: list[Operand], name: str
) -> Operand:
    """As in the reference evaluator, the result is float64's, which the caller rounds."""
    operator, precision = operation.operator, operation.precision
    if operator == "round":
        return arguments[0]
    if operator == "select":
        if_true, if_false = (argument.cast_to(precision) for argument in arguments[1:])
        return Operand(f"{arguments[0].text} != 0 ? {if_true} : {if_false}", precision)
    if operator in SYMBOLS:
        # With float32 operands and result, float32 arithmetic gives the same bits, and is faster.
        precisions = {precision, *(argument.precision for argument in arguments)}
        common = "float32" if precisions == {"float32"} else "float64"
        text = f" {SYMBOLS[operator]} ".join(argument.cast_to(common) for argument in arguments)
        if operator == "greater":
            return Operand(f"{text} ? 1 : 0", precision)
        return Operand(text if common == precision else f"({text})", common)

    argument = arguments[-1].cast_to("float64")
    if (constants := operation.constants) is not None and operator == "find_interval":
        program.tables[f"{name}_edges"] = constants
        program.helpers.add(operator)
        program.search_steps += len(constants).bit_length()
        return Operand(f"find_interval({name}_edges, {len(constants)}, {argument})", "float64")
    if constants is not None and operator == "look_up":
        program.tables[f"{name}_values"] = constants.astype(precision)
        program.helpers.add("clamp_index")
        return Operand(f"{name}_values[clamp_index({argument}, {len(constants) - 1})]", precision)
    if operator == "power":
        if (function := POWER_FUNCTIONS.get(arguments[0].constant or np.nan)) is None:
            raise _create_error("a power whose base is not 2 or 10")
    elif (function := operator) not in FUNCTIONS:
        raise _create_error(f"the function {operator}")
    program.functions.add(function)
    return Operand(f"ts_{function}({argument})", "float64")


def _create_error(cause: str) -> ModelError:
    return ModelError(
        f"firmware cannot compute {cause}, which this composite applies after its trees; "
        "export the tree model inside it, or build a library with `treesmith compile`"
    )
