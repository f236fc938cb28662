"""Steps that apply a monotone function to each column: scalers, power transforms and ufuncs."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special
from sklearn import preprocessing

from treesmith.importers.pipelines.columns import UNBOUNDED, Column
from treesmith.importers.pipelines.containers import (
    Container,
    get_column_dtypes,
    is_frame,
    is_sparse,
)
from treesmith.importers.pipelines.edges import ZERO_EDGES
from treesmith.importers.pipelines.monotone import LARGE_VALUE, Crossings, MonotoneFunction
from treesmith.importers.pipelines.trace import Table, Trace, UfuncCall, UnsupportedStepError
from treesmith.model.feature_rules import MAX_FINITE

MONOTONE_FUNCTIONS = (
    *(np.log, np.log1p, np.log2, np.log10, np.exp, np.expm1, np.exp2, np.sqrt, np.cbrt),
    *(np.sinh, np.tanh, np.arcsinh, np.arccosh, np.arctanh, np.arcsin, np.arctan),
    *(np.negative, np.positive, np.sign, np.floor, np.ceil, np.rint, np.trunc),
    *(np.degrees, np.radians, np.deg2rad, np.rad2deg, special.expit, special.logit),
)
_CENTRE_ATTRIBUTES = ("mean_", "center_", "data_max_", "max_abs_")


def trace_scaler(step: object, table: Table, trace: Trace) -> list[Column]:
    """Each operation of a scaler is correctly rounded, so it is monotone in floats too."""
    for name in _CENTRE_ATTRIBUTES:
        if (centres := getattr(step, name, None)) is not None:
            for column, centre in zip(table.columns, np.nan_to_num(centres), strict=True):
                column.typical_value = float(centre)
            break
    return trace_monotone(step.transform, table, trace)  # type: ignore[attr-defined]


def trace_quantile_transformer(
    step: preprocessing.QuantileTransformer, table: Table, trace: Trace
) -> list[Column]:
    min_value = 0 if is_sparse(table.sample) and not step.ignore_implicit_zeros else -np.inf
    return trace_monotone(
        step.transform, table, trace, has_rounding_errors=True, min_value=min_value
    )


def trace_power_transformer(
    step: preprocessing.PowerTransformer, table: Table, trace: Trace
) -> list[Column]:
    min_value = np.nextafter(0, 1) if step.method == "box-cox" else -np.inf
    return trace_monotone(
        step.transform, table, trace, has_rounding_errors=True, min_value=min_value
    )


def trace_function_transformer(
    step: preprocessing.FunctionTransformer, table: Table, trace: Trace
) -> list[Column]:
    if step.func is None:
        return list(table.columns)
    if step.kw_args or not any(step.func is function for function in MONOTONE_FUNCTIONS):
        name = getattr(step.func, "__name__", step.func)
        raise UnsupportedStepError(f"its function {name} is not one of NumPy's monotone functions")
    for column in table.columns:
        column.accepts_nan &= not step.validate
    keeps_types = not step.validate and is_frame(table.sample)
    trace.ufunc_calls.append(UfuncCall(table, step.func, keeps_types))
    return trace_monotone(
        step.transform,
        table,
        trace,
        has_rounding_errors=True,
        keeps_types=keeps_types,
        validates=step.validate,
        interior_value=2 if step.func is np.arccosh else 0.5,
    )


def trace_monotone(
    transform: Callable[[Container], Container],
    table: Table,
    trace: Trace,
    *,
    has_rounding_errors: bool = False,
    keeps_types: bool = False,
    validates: bool = True,
    interior_value: float = 1.0,
    min_value: float = -np.inf,
) -> list[Column]:
    """Trace a function whose domain is an interval around `interior_value`.

    It raises below `min_value`, and gives NaN for other values outside its domain.
    With `keeps_types`, each column is computed in its own type, not in the table's common type.
    With `validates`, it refuses infinite inputs.
    """
    if validates:
        trace.require_finite(table)
    type_sources = trace.record_arithmetic(table, keeps_types=keeps_types)
    shared: dict[Column, Column] = {}
    outputs = []
    for column, sources in zip(table.columns, type_sources, strict=True):
        column.is_number = True
        column.restrict_bounds((min_value, np.inf))
        if not column.is_discrete or column not in shared:
            shared[column] = Column(column.feature, column.is_discrete, sources)
        outputs.append(shared[column])
    create_function = partial(
        MonotoneFunction,
        transform,
        table.sample,
        interior_value=interior_value,
        min_value=min_value,
    )
    trace.add_propagator(
        partial(_update_inputs, create_function, table, outputs, has_rounding_errors)
    )
    return outputs


def _update_inputs(
    create_function: Callable[[np.dtype], MonotoneFunction],
    table: Table,
    outputs: list[Column],
    has_rounding_errors: bool,
) -> None:
    continuous, discrete = [], []
    for index, (column, output) in enumerate(zip(table.columns, outputs, strict=True)):
        column.accepts_nan &= output.accepts_nan
        if column.is_discrete:
            discrete.append(index)
            continue
        continuous.append(index)
        column.is_encoded |= output.is_encoded
        column.is_computed_key |= output.is_encoded
        output.convert_poles_to_bounds()
        if output.allowed is not None:
            raise UnsupportedStepError(
                "a later encoder with handle_unknown='error' looks up its computed results"
            )
        if output.missing_texts:
            raise UnsupportedStepError("CatBoost takes its computed results as categories")
    if table.sample is None:
        return
    dtypes = get_column_dtypes(table.sample)
    for index in discrete:
        function = create_function(dtypes[index])
        table.columns[index].checks.append(partial(_is_accepted, function, index, outputs[index]))
    for dtype in np.dtype(np.float32), np.dtype(np.float64):
        is_float32 = dtype == np.float32
        if pairs := {
            index: (table.columns[index], outputs[index])
            for index in continuous
            if (dtypes[index] == np.float32) == is_float32
        }:
            _move_edges(create_function(dtype), pairs, has_rounding_errors)


def _is_accepted(function: MonotoneFunction, index: int, output: Column, value: float) -> bool:
    return output.accepts_value(function.evaluate_value(index, value))


def _move_edges(
    function: MonotoneFunction, pairs: dict[int, tuple[Column, Column]], has_rounding_errors: bool
) -> None:
    """Give each input column the preimages of its output column's bounds and edges."""
    targets = []
    for _, output in pairs.values():
        low, high = output.bounds
        # The targets -inf and NaN, which no result reaches, find the two ends of the domain.
        above_high = np.nextafter(high, np.inf) if high < np.inf else np.nan
        targets.append(np.concatenate([[low, above_high, -np.inf, np.nan], output.get_edges()]))
    indices, sizes = np.array(list(pairs)), list(map(len, targets))
    is_decreasing = np.repeat(function.find_decreasing(indices), sizes)
    crossings = Crossings(
        function, np.repeat(indices, sizes), np.concatenate(targets), is_decreasing
    )
    keys, first_keys = crossings.keys, crossings.find_first_keys()
    edge_columns, edge_keys = crossings.columns, first_keys
    if has_rounding_errors:
        reversed_indices, reversal_keys = crossings.find_reversals(first_keys)
        edge_columns = np.append(edge_columns, edge_columns[reversed_indices])
        edge_keys = np.append(edge_keys, reversal_keys)

    limits = np.array([np.sort(first_keys[crossings.columns == index][:2]) for index in pairs]).T
    insides = keys.to_values(limits - [[0], [1]]).astype(np.float64)
    outsides = keys.to_values(np.clip(limits - [[1], [0]], keys.lowest, keys.highest))
    extremes = np.repeat([[-LARGE_VALUE], [LARGE_VALUE]], len(indices), axis=1)
    is_nan = np.isnan(function.evaluate_columns(indices, np.stack([outsides, extremes])))
    for position, (index, (column, output)) in enumerate(pairs.items()):
        column.edges.append(keys.to_values(edge_keys[edge_columns == index]).astype(np.float64))
        column.edges.append(ZERO_EDGES)
        if output.accepts_nan and output.bounds == UNBOUNDED:
            continue
        low, high = map(_normalize_overflow_limit, insides[:, position].tolist())
        # With a narrower domain the accepted values would have a gap, so NaN results are refused.
        accepts_nan = output.accepts_nan and min(map(abs, output.bounds)) >= MAX_FINITE
        for side, bounds in enumerate([(low, np.inf), (-np.inf, high)]):
            is_outside_nan, is_extreme_nan = is_nan[:, side, position]
            outside = float(outsides[side, position])
            if not (accepts_nan and is_extreme_nan) or outside < function.min_value:
                column.restrict_bounds(bounds)
            elif not is_outside_nan:
                column.poles[outside] = bounds


def _normalize_overflow_limit(limit: float) -> float:
    """A limit beyond float32's range only marks an overflow, and is stated as finiteness."""
    is_overflow = float(np.finfo(np.float32).max) <= abs(limit) < np.inf
    return float(np.copysign(MAX_FINITE, limit)) if is_overflow else limit
