"""Orders each row's features by SHAP value."""

from numbers import Integral
from typing import Literal, NamedTuple, get_args

import numpy as np

from treesmith.errors import DataError
from treesmith.formatting import format_value
from treesmith.model.arrays import Array

Direction = Literal["any", "up", "down"]
DIRECTIONS: tuple[Direction, ...] = get_args(Direction)


class Reason(NamedTuple):
    feature: str
    value: object
    """The row's value of the feature; None if it is missing."""
    shap: float


def rank_features(values: Array, top: int, direction: Direction = "any") -> Array:
    """Return (rows, top) indices of the largest contributions in `direction`, padded with -1."""
    if direction not in DIRECTIONS:
        raise DataError(f"direction is {format_value(direction)}; choose any, up or down")
    if isinstance(top, bool) or not isinstance(top, Integral) or top < 1:
        raise DataError(f"top is {format_value(top)}; it must be an integer from 1")
    keys = np.abs(values) if direction == "any" else values if direction == "up" else -values
    order = np.argsort(-keys, axis=1, kind="stable")[:, :top]
    return np.where(np.take_along_axis(keys, order, axis=1) > 0, order, -1)
