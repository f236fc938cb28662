"""What follows the trees of a composite: calibration, blending and inverse transforms."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from treesmith.model.arrays import Array, check_model, freeze_arrays
from treesmith.model.links import LINKS
from treesmith.model.signature import Precision

ELEMENTWISE_OPERATORS: dict[str, tuple[int, Callable[..., Array]]] = {
    "round": (1, np.positive),
    "add": (2, np.add),
    "subtract": (2, np.subtract),
    "multiply": (2, np.multiply),
    "divide": (2, np.divide),
    "power": (2, np.power),
    "greater": (2, np.greater),
    "select": (3, lambda condition, if_true, if_false: np.where(condition != 0, if_true, if_false)),
    "sqrt": (1, np.sqrt),
    "exp": (1, np.exp),
    "expm1": (1, np.expm1),
    "log": (1, np.log),
    "log1p": (1, np.log1p),
}
"""The argument count and definition of each operator that reads no constants."""

_EXACT_OPERATORS = ("constant", "round", "greater", "select", "find_interval", "look_up")


@dataclass(frozen=True, eq=False)
class Operation:
    """Reads the registers `arguments`, and appends its results, rounded to `precision`.

    Besides the ELEMENTWISE_OPERATORS there are:

    constant: gives `constants[0]`.
    find_interval: gives the number of `constants`, which ascend, that are at most its argument.
    look_up: gives `constants[argument]`, with the index clamped to their range.
    link:NAME: applies that link function to all its arguments, and gives as many results.
    """

    operator: str
    precision: Precision
    arguments: tuple[int, ...] = ()
    constants: Array | None = None

    def __post_init__(self) -> None:
        freeze_arrays(self, constants=np.float64)
        argument_count, constants = len(self.arguments), self.constants
        if self.operator in ELEMENTWISE_OPERATORS:
            is_valid = argument_count == ELEMENTWISE_OPERATORS[self.operator][0]
        elif self.link is not None:
            is_valid = self.link in LINKS and argument_count > 0
        else:
            expected = {"constant": 0, "find_interval": 1, "look_up": 1}.get(self.operator)
            has_constants = constants is not None and constants.ndim == 1 and constants.size > 0
            is_valid = argument_count == expected and has_constants
        check_model(is_valid, f"{self.operator!r} with {argument_count} arguments is no operation")

    @property
    def link(self) -> str | None:
        return self.operator.removeprefix("link:") if self.operator.startswith("link:") else None

    @property
    def result_count(self) -> int:
        return 1 if self.link is None else len(self.arguments)


@dataclass(frozen=True, eq=False)
class Expression:
    """A straight-line program over float64 registers, which start as the accumulators."""

    operations: tuple[Operation, ...]
    precision: Precision
    """The type of the raw scores and predictions."""
    raw: tuple[int, ...]
    """The registers of the raw scores, one per output."""
    prediction: tuple[int, ...]
    class_index: tuple[int, ...]
    """The registers of the class indices, one per label."""
    raw_description: str
    """What the raw scores are, such as "the mean margin of 5 folds, before calibration"."""
    is_raw_probability: bool = False
    """Whether the one raw score is the probability of a binary classifier's second class."""

    def check_registers(self, accumulator_count: int) -> None:
        """Check that no register is read before it is written."""
        count = accumulator_count
        for index, operation in enumerate(self.operations):
            is_valid = all(0 <= register < count for register in operation.arguments)
            check_model(is_valid, f"operation {index} reads beyond register {count - 1}")
            count += operation.result_count
        check_model(
            len(self.raw) == len(self.prediction) > 0
            and all(0 <= index < count for index in self.raw + self.prediction + self.class_index),
            f"the expression's results are not among its {count} registers",
        )

    @np.errstate(all="ignore")
    def evaluate(
        self,
        accumulators: Array,
        results: tuple[int, ...],
        perturb: Callable[[Array], Array] | None = None,
    ) -> Array:
        """Return the registers `results` for each row of `accumulators`.

        `perturb` is applied to the results of arithmetic, to measure their sensitivity to rounding.
        """
        registers = list(accumulators.T.astype(np.float64))
        for operation in self.operations:
            arguments = [registers[index] for index in operation.arguments]
            for result in _apply_operation(operation, arguments, len(accumulators)):
                rounded = result.astype(operation.precision)
                if perturb and operation.operator not in _EXACT_OPERATORS:
                    rounded = perturb(rounded)
                registers.append(rounded.astype(np.float64))
        return np.column_stack([registers[index] for index in results])


def _apply_operation(operation: Operation, arguments: list[Array], row_count: int) -> list[Array]:
    """Compute in float64. Rounding afterwards gives float32's own result for arithmetic."""
    if operation.link is not None:
        scores = np.column_stack(arguments).astype(operation.precision)
        return list(LINKS[operation.link](scores).T)
    if (constants := operation.constants) is None:
        return [ELEMENTWISE_OPERATORS[operation.operator][1](*arguments)]
    if operation.operator == "constant":
        return [np.full(row_count, constants[0])]
    if operation.operator == "find_interval":
        return [np.searchsorted(constants, arguments[0], side="right")]
    indices = np.clip(np.nan_to_num(arguments[0]), 0, len(constants) - 1)
    return [constants[indices.astype(np.intp)]]
