"""Composable constraints on parameter values."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from treesmith.errors import DataError
from treesmith.formatting import format_value

MAX_INT32 = 2**31 - 1

Seed = int | np.random.RandomState | np.random.Generator | None


class ParameterError(DataError, TypeError):
    """An invalid parameter. It is also a TypeError, as in scikit-learn."""


@dataclass(frozen=True)
class Constraint:
    """A predicate with its description. `first | second` accepts what either accepts."""

    description: str
    accepts: Callable[[object], bool]

    def __or__(self, other: Constraint) -> Constraint:
        return Constraint(
            f"{self.description} or {other.description}",
            lambda value: self.accepts(value) or other.accepts(value),
        )

    def check_value(self, name: str, value: object) -> None:
        if not self.accepts(value):
            raise ParameterError(f"{name} is {format_value(value)}; it must be {self.description}")


def require_number(
    description: str, predicate: Callable[[float], bool], number_type: type = Real
) -> Constraint:
    def accept_value(value: object) -> bool:
        is_number = isinstance(value, number_type) and not isinstance(value, bool)
        return is_number and predicate(value)  # type: ignore[arg-type]

    return Constraint(description, accept_value)


def require_integer(minimum: int, maximum: int = MAX_INT32) -> Constraint:
    description = f"an integer from {minimum}" + f" to {maximum:,}" * (maximum < MAX_INT32)
    return require_number(description, lambda value: minimum <= value <= maximum, Integral)


def require_between(lower: float, upper: float) -> Constraint:
    """Return a constraint that excludes both bounds."""
    description = f"a number between {lower} and {upper}"
    return require_number(description, lambda value: lower < value < upper)


def require_choice(*choices: str) -> Constraint:
    description = f"one of {', '.join(choices)}"
    return Constraint(description, lambda value: isinstance(value, str) and value in choices)


def create_generator(random_state: Seed) -> np.random.Generator:
    """Return a generator for `random_state`. None draws entropy from the operating system."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    try:
        return np.random.default_rng(random_state)
    except TypeError, ValueError:
        raise ParameterError(
            f"the seed is {format_value(random_state)}; it must be an integer from 0"
        ) from None
