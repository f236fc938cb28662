"""Traces a preprocessing step: the steps that contain others, and the table of all the rest."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn import compose, impute, pipeline, preprocessing
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing, get_tags

from treesmith.importers.overrides import get_package
from treesmith.importers.pipelines import arithmetic, encoders, imputers
from treesmith.importers.pipelines.columns import Column
from treesmith.importers.pipelines.containers import Container, is_frame
from treesmith.importers.pipelines.raw import RawSchema
from treesmith.importers.pipelines.trace import Table, Trace, UfuncCall, UnsupportedStepError

StepTracer = Callable[[Any, Table, Trace], list[Column]]
"""Returns a step's output columns, and records what it requires of its input columns."""

_STEP_PACKAGES = ("sklearn", "imblearn", "category_encoders")
_INNER_ESTIMATORS = ("best_estimator_", "estimator_", "regressor_")
_CONTAINER_STEPS = (pipeline.Pipeline, pipeline.FeatureUnion, compose.ColumnTransformer)
CATEGORY_ENCODERS = (
    *("OrdinalEncoder", "OneHotEncoder", "BinaryEncoder", "BaseNEncoder", "CountEncoder"),
    *("TargetEncoder", "CatBoostEncoder", "LeaveOneOutEncoder", "MEstimateEncoder"),
    *("JamesSteinEncoder", "WOEEncoder", "QuantileEncoder", "HelmertEncoder", "SumEncoder"),
    *("BackwardDifferenceEncoder", "PolynomialEncoder"),
)


def find_raw_schema(model: Any) -> RawSchema:
    """Return what a fitted estimator takes, as the first step that sees the data recorded it."""
    if isinstance(model, DictVectorizer):
        return RawSchema(tuple(encoders.list_dict_keys(model)), "dicts", model.separator)
    if (inner := _find_first_consumer(model)) is not None:
        return find_raw_schema(inner)
    # category_encoders records an array's column indices as names.
    names = tuple(getattr(model, "feature_names_in_", ()))
    if names and all(isinstance(name, str) for name in names):
        return RawSchema(tuple(map(str, names)), "frame")
    if not hasattr(model, "n_features_in_"):
        # Only a step that the trace then refuses by name, such as custom code, records nothing.
        return RawSchema(("x0",), "array")
    return RawSchema(tuple(f"x{index}" for index in range(model.n_features_in_)), "array")


def _find_first_consumer(model: Any) -> Any:
    """Return the estimator inside `model` that receives its input unchanged, or None."""
    if isinstance(model, pipeline.Pipeline | pipeline.FeatureUnion):
        steps = model.steps if isinstance(model, pipeline.Pipeline) else model.transformer_list
        return next((step for _, step in steps if hasattr(step, "fit")), None)
    if isinstance(model, FrozenEstimator):
        return model.estimator
    if hasattr(model, "n_features_in_"):
        return None
    # A meta-estimator around a DictVectorizer has no columns to count.
    inner = getattr(model, "calibrated_classifiers_", None)
    candidates = [inner[0].estimator] if inner else list(getattr(model, "estimators_", ()))
    candidates += [getattr(model, name, None) for name in _INNER_ESTIMATORS]
    return next((candidate for candidate in candidates if candidate is not None), None)


def trace_steps(steps: Sequence[tuple[str, Any]], table: Table, trace: Trace) -> Table:
    """Trace consecutive steps of a pipeline. Samplers act only in training."""
    for index, (name, step) in enumerate(steps):
        if not hasattr(step, "fit_resample"):
            table = trace_step(name, step, table, trace, index)
    return table


def trace_step(name: str, step: Any, table: Table, trace: Trace, index: int = 0) -> Table:
    """`index` is that of the step in its Pipeline."""
    if step is None or isinstance(step, str):  # "passthrough"
        return table
    if isinstance(step, FrozenEstimator):
        return trace_step(name, step.estimator, table, trace, index)
    with trace.enter_step(name, step, index) as context:
        columns = _find_tracer(step)(step, table, trace)
        if not isinstance(step, _CONTAINER_STEPS) and not _is_identity(step):
            trace.mark_used(table)
        output = Table(columns, table, context.report_errors()(step.transform))
        if output.sample is not None and output.sample.shape[1] != len(columns):
            raise UnsupportedStepError(
                f"it gives {output.sample.shape[1]} columns, where {len(columns)} were expected"
            )
    return output if is_frame(output.sample) else trace.convert_to_common_type(output)


def select_columns(table: Table, indices: Sequence[int], *, as_array: bool = False) -> Table:
    def get_columns(data: Container) -> Container:
        data = np.asarray(data) if as_array and is_frame(data) else data
        return _safe_indexing(data, list(indices), axis=1)

    return Table([table.columns[index] for index in indices], table, get_columns)


def _is_identity(step: Any) -> bool:
    """A fitted ColumnTransformer holds such a step for "passthrough"."""
    return isinstance(step, preprocessing.FunctionTransformer) and step.func is None


def _find_tracer(step: Any) -> StepTracer:
    step_type = type(step)
    owner = next((cls for cls in step_type.__mro__ if "transform" in vars(cls)), step_type)
    if get_package(step_type) not in _STEP_PACKAGES or "transform" in vars(step):
        raise UnsupportedStepError(f"it runs custom code ({owner.__name__}.transform)")
    if get_package(step_type) == "category_encoders" and step_type.__name__ in CATEGORY_ENCODERS:
        return encoders.trace_category_encoder
    for cls in step_type.__mro__:
        if cls in _TRACERS:
            return _TRACERS[cls]
    raise UnsupportedStepError("it is not known to compute each output from one input column")


def _trace_pipeline(step: pipeline.Pipeline, table: Table, trace: Trace) -> list[Column]:
    return list(trace_steps(step.steps, table, trace).columns)


def _trace_column_transformer(
    step: compose.ColumnTransformer, table: Table, trace: Trace
) -> list[Column]:
    columns = []
    for name, transformer, _ in step.transformers_:
        if transformer != "drop" and len(indices := step._transformer_to_input_indices[name]):
            columns += _trace_branch(step, name, transformer, select_columns(table, indices), trace)
    return columns


def _trace_feature_union(step: pipeline.FeatureUnion, table: Table, trace: Trace) -> list[Column]:
    return [
        column
        for name, transformer in step.transformer_list
        if transformer != "drop"
        for column in _trace_branch(step, name, transformer, table, trace)
    ]


def _trace_branch(
    parent: Any, name: str, transformer: Any, table: Table, trace: Trace
) -> list[Column]:
    output = trace_step(name, transformer, table, trace)
    if (weight := (parent.transformer_weights or {}).get(name)) is None:
        return list(output.columns)

    def apply_weight(data: Container) -> Container:
        return data * weight

    trace.ufunc_calls.append(UfuncCall(output, apply_weight, keeps_types=True))
    return arithmetic.trace_monotone(apply_weight, output, trace, keeps_types=True, validates=False)


def _trace_selector(step: SelectorMixin, table: Table, trace: Trace) -> list[Column]:
    if not get_tags(step).input_tags.allow_nan:
        trace.require_finite(table, converts_objects=False)
        for column in table.columns:
            column.accepts_nan = False
    return [table.columns[index] for index in step.get_support(indices=True)]


_TRACERS: dict[type, StepTracer] = {
    pipeline.Pipeline: _trace_pipeline,
    pipeline.FeatureUnion: _trace_feature_union,
    compose.ColumnTransformer: _trace_column_transformer,
    SelectorMixin: _trace_selector,
    impute.SimpleImputer: imputers.trace_simple_imputer,
    impute.MissingIndicator: imputers.trace_missing_indicator,
    preprocessing.StandardScaler: arithmetic.trace_scaler,
    preprocessing.MinMaxScaler: arithmetic.trace_scaler,
    preprocessing.MaxAbsScaler: arithmetic.trace_scaler,
    preprocessing.RobustScaler: arithmetic.trace_scaler,
    preprocessing.QuantileTransformer: arithmetic.trace_quantile_transformer,
    preprocessing.PowerTransformer: arithmetic.trace_power_transformer,
    preprocessing.FunctionTransformer: arithmetic.trace_function_transformer,
    preprocessing.KBinsDiscretizer: encoders.trace_discretizer,
    preprocessing.Binarizer: encoders.trace_binarizer,
    preprocessing.OneHotEncoder: encoders.trace_one_hot_encoder,
    preprocessing.OrdinalEncoder: encoders.trace_ordinal_encoder,
    preprocessing.TargetEncoder: encoders.trace_target_encoder,
    DictVectorizer: encoders.trace_dict_vectorizer,
}
