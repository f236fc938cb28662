"""The oracle of a fitted pipeline or composite: its own `predict_proba` and `predict`."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from treesmith.errors import DataError
from treesmith.importers import load
from treesmith.importers.archives.mlflow_types import convert_columns
from treesmith.importers.oracles.base import MAX_FINITE_INPUT, NoOracleError, Oracle
from treesmith.model.arrays import Array
from treesmith.model.ensemble import Ensemble
from treesmith.model.feature_rules import list_allowed_values
from treesmith.options import LoadOptions

CATBOOST_EXP_TOLERANCE = 1e-12
"""CatBoost's softmax uses its own approximation of `exp`."""
MAX_ULPS = 4
_INEXACT_OPERATORS = ("power", "exp", "expm1", "log", "log1p")


def create_composite_oracle(
    model: Any, options: LoadOptions, column_types: Mapping[int, np.dtype]
) -> Oracle:
    """`column_types` has the type that MLflow converts each numeric feature to, by index."""
    import joblib

    from treesmith.importers.composites.estimators import trace_estimator
    from treesmith.importers.composites.verification import measure_rounding_error

    title = f"the fitted {type(model).__name__}"
    for name in sorted(options.keys() & {"rounds", "missing"}):
        raise NoOracleError(f"{title} has no option {name}")
    with np.errstate(all="ignore"):
        traced = trace_estimator(model, load)
    fitted = traced.oracle

    def call_model(predict: Callable[[Any], Any], data: Any) -> Any:
        try:
            # Parallel jobs would add a forest's trees in any order.
            with joblib.parallel_config("sequential"), warnings.catch_warnings(action="ignore"):
                return predict(data)
        except Exception as error:  # The libraries' errors share no narrower base class.
            raise DataError(
                f"{title} raises an error for these rows ({error!s:.200}); give DATA, a file of "
                "rows that it accepts"
            ) from error

    def prepare_rows(rows: Array) -> Any:
        return convert_columns(fitted.build_rows(rows, rows.dtype.name), column_types)

    def clamp_rows(rows: Array) -> Array:
        rows = fitted.clamp_rows(rows)
        try:
            call_model(model.predict, prepare_rows(rows))
        except DataError:  # A step may give an infinity, as `log` does for 0.
            return _clip_to_edges(traced.ensemble, rows)
        return rows

    label_oracle = Oracle(
        f"the labels of {title}",
        partial(call_model, fitted.predict_class_index),
        prepare_rows,
        clamp_rows,
        "class_index",
        takes_raw_input="feature_names" not in options,
    )
    is_classifier = traced.ensemble.label is not None
    if (
        is_classifier
        and not hasattr(model, "predict_proba")
        and not hasattr(model, "score_samples")
    ):
        return label_oracle
    return replace(
        label_oracle,
        title=title,
        score=partial(call_model, fitted.predict),
        result_kind="prediction",
        tolerance=get_prediction_tolerance(traced.ensemble),
        absolute_tolerance=measure_rounding_error(traced.ensemble) if traced.has_dot_product else 0,
        label_oracle=label_oracle if is_classifier and "threshold" not in options else None,
    )


@np.errstate(over="ignore")
def _clip_to_edges(ensemble: Ensemble, rows: Array) -> Array:
    """Clip each number to its feature's outermost edges, which lie in the training data's range."""
    edges: dict[int, list[Array]] = defaultdict(list)
    for reader in ensemble.readers:
        if (
            reader.transform
            and list_allowed_values(ensemble.inputs.features[reader.feature]) is None
        ):
            steps = reader.transform.steps
            is_nan = np.isnan(steps.values)  # Edges beside NaN are the ends of a function's domain.
            edges[reader.feature].append(steps.edges[~(is_nan[:-1] | is_nan[1:])])
    for index, arrays in edges.items():
        values = np.concatenate(arrays).astype(np.float32)
        if (values := values[np.abs(values) < MAX_FINITE_INPUT]).size:
            low, high = np.nextafter(values.min(), -np.inf), np.nextafter(values.max(), np.inf)
            rows[:, index] = rows[:, index].clip(low, high)
    return rows


def get_prediction_tolerance(ensemble: Ensemble) -> float:
    """Return MAX_ULPS in the lowest precision of the inexact functions after the trees, or 0."""
    precisions = []
    if ensemble.output.link != "identity" or ensemble.aggregation.curve != "none":
        precisions.append(ensemble.aggregation.precision)
    if expression := ensemble.expression:
        precisions += [
            operation.precision
            for operation in expression.operations
            if operation.link not in (None, "identity") or operation.operator in _INEXACT_OPERATORS
        ]
        precisions.append(expression.precision)  # BLAS chooses the order of a stack's dot product.
    tolerances = [MAX_ULPS * float(np.finfo(name).eps) for name in precisions]
    if tolerances and "CatBoost" in ensemble.origin.library:
        tolerances.append(CATBOOST_EXP_TOLERANCE)
    return max(tolerances, default=0.0)
