"""States the score that SHAP values explain as an affine function of the accumulators."""

import numpy as np

from treesmith.errors import ModelError
from treesmith.model.arrays import Array
from treesmith.model.ensemble import Ensemble
from treesmith.model.expression import Expression, Operation


def compute_score_weights(ensemble: Ensemble, expression: Expression) -> tuple[Array, Array]:
    """Return `weights` and `bias`, where the raw scores are `weights @ accumulators + bias`."""
    count = ensemble.accumulator_count
    # A register's form holds its weights and then its constant term, or is None if not affine.
    forms: list[Array | None] = list(np.eye(count, count + 1))
    for operation in expression.operations:
        arguments = [form for i in operation.arguments if (form := forms[i]) is not None]
        if len(arguments) < len(operation.arguments):
            forms += [None] * operation.result_count
        elif operation.operator in ("round", "link:identity"):
            forms += arguments
        else:
            forms += [_combine_forms(operation, arguments, count)] * operation.result_count
    raw = np.array([form for index in expression.raw if (form := forms[index]) is not None])
    if len(raw) < len(expression.raw) or not np.isfinite(raw).all():
        raise ModelError(
            f"this model cannot be explained: its raw score ({expression.raw_description}) is not "
            "a weighted sum of its trees; explain its members one by one, or compile it without "
            "explain and use permutation importance"
        )
    return raw[:, :-1], raw[:, -1]


@np.errstate(all="ignore")
def _combine_forms(operation: Operation, forms: list[Array], count: int) -> Array | None:
    is_constant = [not form[:-1].any() for form in forms]
    match operation.operator:
        case "constant" if operation.constants is not None:
            return np.append(np.zeros(count), operation.constants[0].astype(operation.precision))
        case "add":
            return forms[0] + forms[1]
        case "subtract":
            return forms[0] - forms[1]
        case "multiply" if any(is_constant):
            return forms[0] * forms[1][-1] if is_constant[1] else forms[1] * forms[0][-1]
        case "divide" if is_constant[1]:
            return forms[0] / forms[1][-1]
    return None
