"""Bounds the effect of two math libraries' different rounding on an expression's results."""

from dataclasses import replace

import numpy as np

from treesmith.model.arrays import Array
from treesmith.model.expression import Expression, Operation
from treesmith.runtime.abi import Result

# IEEE 754 fixes the results of all other operators.
INEXACT_OPERATORS = ("exp", "expm1", "log", "log1p", "power")
EXACT_LINKS = ("identity", "signed_square", "step", "sorted")
FUNCTION_ULPS, LINK_ULPS = 4, 16
SAMPLE_COUNT, SAFETY_FACTOR = 8, 4


@np.errstate(all="ignore")
def compute_expected_results(
    expression: Expression, accumulators: Array
) -> dict[Result, tuple[Array, Array]]:
    """Return the reference evaluator's values for each result, and their absolute tolerances."""
    tolerances, expected = _compute_tolerances(expression, accumulators), {}
    for result, registers in (
        (Result.PREDICTION, expression.prediction),
        (Result.RAW, expression.raw),
        (Result.CLASS_INDEX, expression.class_index),
    ):
        if registers:
            values, tolerance = (
                expression.evaluate(accumulators, registers),
                tolerances[[*registers]].T,
            )
            # The conversion to the output type can round an inexact value the other way.
            rounding = np.nan_to_num(np.spacing(abs(values).astype(expression.precision)))
            expected[result] = values, tolerance + (tolerance > 0) * rounding
    return expected


def _compute_tolerances(expression: Expression, accumulators: Array) -> Array:
    """Return a (registers, rows) array, which is zero wherever the result must be exact.

    This is Monte Carlo arithmetic: each transcendental function's result is perturbed, upwards in
    one sample, downwards in another, and at random in the rest. Sample 0 is not perturbed.
    """
    random, shape = np.random.default_rng(0), (1 + SAMPLE_COUNT, len(accumulators))
    registers = [np.tile(column, shape[0]) for column in accumulators.T.astype(np.float64)]
    for operation in expression.operations:
        arguments = [registers[index] for index in operation.arguments] or registers[:1]
        for result in _evaluate_operation(expression, operation, np.column_stack(arguments)).T:
            if ulps := _get_error_ulps(operation):
                signs = random.choice([-1.0, 1.0], shape)
                signs[:3] = [[0], [1], [-1]]
                error = ulps * np.nan_to_num(np.spacing(abs(result).astype(operation.precision)))
                result += signs.ravel() * error
            registers.append(result)
    samples = np.reshape(registers, (len(registers), *shape))
    exact = samples[:, :1]
    is_same = (samples == exact) | np.isnan(samples) & np.isnan(exact)
    deviations = np.where(is_same, 0, np.nan_to_num(abs(samples - exact), nan=np.inf))
    return SAFETY_FACTOR * deviations.max(axis=1)


def _get_error_ulps(operation: Operation) -> int:
    if operation.link is not None:
        return 0 if operation.link in EXACT_LINKS else LINK_ULPS
    return FUNCTION_ULPS if operation.operator in INEXACT_OPERATORS else 0


def _evaluate_operation(expression: Expression, operation: Operation, arguments: Array) -> Array:
    single = replace(operation, arguments=tuple(range(len(operation.arguments))))
    results = range(arguments.shape[1], arguments.shape[1] + operation.result_count)
    return replace(expression, operations=(single,)).evaluate(arguments, tuple(results))
