"""NumPy's and SciPy's functions on symbolic values, with their order of operations."""

import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from treesmith.importers.composites.values import (
    Operand,
    Value,
    apply_operator,
    find_interval,
    get_common_precision,
    look_up_value,
    select_value,
    to_value,
)
from treesmith.model.arrays import Array

_UNROLLED_SUMS = 8
_PAIRWISE_BLOCK = 128


def to_common_type(values: Sequence[Value]) -> list[Value]:
    """Return the values as one array would hold them."""
    precision = get_common_precision(values)
    return [value.astype(precision) for value in values]


def sum_in_order(values: Sequence[Value]) -> Value:
    """Sum as NumPy does along an axis that is not contiguous."""
    return reduce(operator.add, values)


def sum_pairwise(values: Sequence[Value]) -> Value:
    """Sum as NumPy does along a contiguous axis."""
    count = len(values)
    if count < _UNROLLED_SUMS:
        return sum_in_order(values)
    if count > _PAIRWISE_BLOCK:
        middle = count // 2 - count // 2 % _UNROLLED_SUMS
        return sum_pairwise(values[:middle]) + sum_pairwise(values[middle:])
    end = count - count % _UNROLLED_SUMS
    sums = [sum_in_order(values[first:end:_UNROLLED_SUMS]) for first in range(_UNROLLED_SUMS)]
    while len(sums) > 1:
        sums = [left + right for left, right in zip(sums[::2], sums[1::2], strict=True)]
    return sum_in_order([*sums, *values[end:]])


def compute_average(values: Sequence[Value], weights: Sequence[float] | None = None) -> Value:
    """Compute `np.average` over models."""
    values = to_common_type(values)
    if weights is None:
        return sum_in_order(values) / len(values)
    float_weights = np.array(weights, np.float64)
    terms = [value * weight for value, weight in zip(values, float_weights, strict=True)]
    return sum_in_order(terms) / float_weights.sum()


def find_argmax(values: Sequence[Value]) -> Value:
    index, maximum = to_value(0), values[0]
    for position, value in enumerate(values[1:], 1):
        is_greater = value > maximum
        index = select_value(is_greater, position, index)
        maximum = select_value(is_greater, value, maximum)
    return index


def is_equal(value: Value, other: Operand) -> Value:
    return 1 - (value > other) - (value < other)


def clip_value(value: Value, low: Operand, high: Operand) -> Value:
    return select_value(value < low, low, select_value(value > high, high, value))


def compute_expit(value: Value) -> Value:
    return 1 / (1 + apply_operator("exp", -value))


def compute_logit(value: Value) -> Value:
    """SciPy avoids the cancellation near one half with `log1p`."""
    centred = 2 * (value - 0.5)
    near_half = apply_operator("log1p", centred) - apply_operator("log1p", -centred)
    wide = value.astype("float64")
    is_far = (wide < 0.3) + (wide > 0.65)
    return select_value(is_far, apply_operator("log", value / (1 - value)), near_half)


def compute_softmax(scores: Sequence[Value]) -> list[Value]:
    maximum = reduce(lambda left, right: select_value(right > left, right, left), scores)
    powers = [apply_operator("exp", score - maximum) for score in scores]
    total = sum_pairwise(powers)
    return [power / total for power in powers]


def normalize_values(values: Sequence[Value], total: Value, fallback: float) -> list[Value]:
    """Divide each value by `total`, or give `fallback` where that is zero."""
    return [select_value(total, value / total, fallback) for value in values]


def compute_interpolation(xs: Array, ys: Array, value: Value) -> Value:
    """Compute SciPy's `interp1d` within the range of `xs`. The formula depends on the type."""
    if len(xs) == 1:
        return look_up_value(ys, to_value(0))
    if xs.dtype == ys.dtype == np.float64:
        index = find_interval(xs[1:], value)
        slopes = np.append(np.diff(ys) / np.diff(xs), 0)
        offset = value - look_up_value(xs, index)
        return look_up_value(slopes, index) * offset + look_up_value(ys, index)
    index = find_interval(np.nextafter(xs[1:], np.inf), value)
    x_low, x_high = look_up_value(xs[:-1], index), look_up_value(xs[1:], index)
    y_low, y_high = look_up_value(ys[:-1], index), look_up_value(ys[1:], index)
    width = x_high - x_low
    return (value - x_low) / width * y_high + (x_high - value) / width * y_low
