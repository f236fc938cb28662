"""scikit-learn's TransformedTargetRegressor."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import special
from sklearn import compose, pipeline, preprocessing
from sklearn.frozen import FrozenEstimator

from treesmith.errors import ModelError
from treesmith.importers.composites.composition import Composition
from treesmith.importers.composites.functions import clip_value, compute_expit, compute_logit
from treesmith.importers.composites.scores import Scores
from treesmith.importers.composites.values import Value, apply_operator, select_value
from treesmith.importers.pipelines.trace import Table

_UFUNCS: dict[np.ufunc, Callable[..., Value]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.negative: operator.neg,
    np.positive: lambda value: value,
    np.square: lambda value: value * value,
    np.reciprocal: lambda value: 1 / value,
    np.absolute: lambda value: select_value(value < 0, -value, value),
    np.sign: lambda value: (value > 0) - (value < 0),
    np.maximum: lambda left, right: select_value(left < right, right, left),
    np.minimum: lambda left, right: select_value(left > right, right, left),
    np.power: partial(apply_operator, "power"),
    np.exp2: partial(apply_operator, "power", 2),
    special.exp10: partial(apply_operator, "power", 10),
    special.expit: compute_expit,
    special.logit: compute_logit,
    **{
        ufunc: partial(apply_operator, ufunc.__name__)
        for ufunc in (np.exp, np.expm1, np.log, np.log1p, np.sqrt)
    },
}


@dataclass(frozen=True, eq=False)
class _SymbolicArray(NDArrayOperatorsMixin):
    """Stands for the predictions in a call of `inverse_func`. Other uses raise a TypeError."""

    value: Value

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        operands = [item.value if isinstance(item, _SymbolicArray) else item for item in inputs]
        are_scalars = all(isinstance(item, Value | int | float | np.number) for item in operands)
        if ufunc not in _UFUNCS or method != "__call__" or options or not are_scalars:
            raise TypeError(f"{ufunc.__name__} is not supported")
        return _SymbolicArray(_UFUNCS[ufunc](*operands))

    def __array__(self, *arguments: object, **options: object) -> None:
        raise TypeError("it is not elementwise")

    def __bool__(self) -> bool:
        raise TypeError("it branches on the predictions")

    def clip(self, min: float | None = None, max: float | None = None, out: None = None) -> Any:
        low, high = -np.inf if min is None else min, np.inf if max is None else max
        return _SymbolicArray(clip_value(self.value, low, high))


def trace_transformed_target(
    model: compose.TransformedTargetRegressor, table: Table, composition: Composition
) -> Scores:
    member = composition.trace_model(model.regressor_, table)
    predictions = [
        _apply_inverse_transform(model.transformer_, index, value)
        for index, value in enumerate(member.predictions)
    ]
    if raw := member.raw:
        description = f"{raw.description}, before the target's inverse transform"
        raw = replace(raw, scale=f"{raw.scale} {model.transformer_!r}", description=description)
    return Scores(predictions, raw)


def _apply_inverse_transform(step: Any, index: int, value: Value) -> Value:
    """Repeat `step.inverse_transform` for output `index`. The scalers compute in place."""
    precision = value.precision
    match step:
        case None | "passthrough" | preprocessing.FunctionTransformer(inverse_func=None):
            return value
        case FrozenEstimator():
            return _apply_inverse_transform(step.estimator, index, value)
        case pipeline.Pipeline():
            for _, inner in reversed(step.steps):
                value = _apply_inverse_transform(inner, index, value)
            return value
        case preprocessing.FunctionTransformer():
            return _trace_function(step.inverse_func, step.inv_kw_args or {}, value)
        case preprocessing.StandardScaler():
            value = value * float(step.scale_[index]) if step.with_std else value
            return value + float(step.mean_[index]) if step.with_mean else value
        case preprocessing.MinMaxScaler():
            value = (value - step.min_[index]).astype(precision)
            return (value / step.scale_[index]).astype(precision)
        case preprocessing.MaxAbsScaler():
            return (value * step.scale_[index]).astype(precision)
        case preprocessing.RobustScaler():
            value = (value * step.scale_[index]).astype(precision) if step.with_scaling else value
            return (value + step.center_[index]).astype(precision) if step.with_centering else value
        case preprocessing.PowerTransformer():
            value = (
                _apply_inverse_transform(step._scaler, index, value) if step.standardize else value
            )
            invert = (
                _apply_inverse_box_cox if step.method == "box-cox" else _apply_inverse_yeo_johnson
            )
            return invert(value, step.lambdas_[index]).astype(precision)
    raise _build_unsupported_error(type(step).__name__)


def _trace_function(function: Callable[..., Any], options: dict[str, Any], value: Value) -> Value:
    try:
        return function(_SymbolicArray(value), **options).value
    except Exception as error:  # The user's function may raise anything for such an argument.
        name = getattr(function, "__name__", type(function).__name__)
        raise _build_unsupported_error(f"{name}: {error!s:.100}") from error


def _apply_inverse_box_cox(value: Value, exponent: np.floating) -> Value:
    if exponent == 0:
        return apply_operator("exp", value.astype("float64"))
    return apply_operator("exp", apply_operator("log1p", exponent * value) / exponent)


def _apply_inverse_yeo_johnson(value: Value, exponent: np.floating) -> Value:
    def apply_positive_branch(value: Value, exponent: np.floating) -> Value:
        if abs(exponent) < np.spacing(1.0):
            return apply_operator("exp", value) - 1
        return apply_operator("power", value * exponent + 1, 1 / exponent) - 1

    negative = -apply_positive_branch(-value, 2 - exponent)
    return select_value(value < 0, negative, apply_positive_branch(value, exponent))


def _build_unsupported_error(name: str) -> ModelError:
    return ModelError(
        f"the target's inverse transform ({name}) cannot be compiled; compile model.regressor_, "
        "and apply model.transformer_.inverse_transform to its predictions"
    )
