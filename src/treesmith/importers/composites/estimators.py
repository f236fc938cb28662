"""scikit-learn's pipelines and meta-estimators."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from sklearn import calibration as sklearn_calibration
from sklearn import compose, ensemble, model_selection, multiclass, multioutput
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline

from treesmith.errors import DataError, ModelError
from treesmith.importers.composites import blends, calibration, targets
from treesmith.importers.composites.composition import Composition, ModelTracer
from treesmith.importers.composites.inputs import merge_inputs
from treesmith.importers.composites.merging import merge_members
from treesmith.importers.composites.oracle import EstimatorOracle
from treesmith.importers.composites.scores import Member, Scores
from treesmith.importers.composites.verification import verify_import
from treesmith.importers.pipelines.columns import Column
from treesmith.importers.pipelines.folding import fold_preprocessing
from treesmith.importers.pipelines.raw import RawSchema
from treesmith.importers.pipelines.steps import find_raw_schema, trace_steps
from treesmith.importers.pipelines.trace import Table, Trace
from treesmith.importers.sklearn.attributes import check_estimator_fitted
from treesmith.model.ensemble import Ensemble
from treesmith.model.signature import IntegerRule
from treesmith.options import LoadOptions

MemberImporter = Callable[[Any], Ensemble]


@dataclass(frozen=True)
class TracedEstimator:
    ensemble: Ensemble
    oracle: EstimatorOracle
    """Scores the ensemble's rows with the fitted object."""
    has_dot_product: bool


def is_composite(model: object) -> bool:
    return isinstance(model, tuple(_TRACERS))


def import_estimator(model: Any, import_member: MemberImporter, options: LoadOptions) -> Ensemble:
    """Convert a fitted meta-estimator, and check the result against it."""
    if (inner := _unwrap_estimator(model)) is not model:
        return import_member(inner)
    traced = trace_estimator(model, import_member)
    member_options = sorted(options.keys() & {"rounds", "missing"})
    if member_options and traced.ensemble.expression:
        raise DataError(
            f"the option {member_options[0]} does not apply to a {type(model).__name__} that was "
            "fitted around its models' predictions; leave it out"
        )
    # treesmith's own estimators would have to be compiled in order to predict.
    if not member_options and "treesmith" not in traced.ensemble.origin.library:
        verify_import(traced.ensemble, traced.oracle)
    return traced.ensemble


def trace_estimator(model: Any, import_member: MemberImporter) -> TracedEstimator:
    imported: dict[int, Ensemble] = {}

    def import_once(member: Any) -> Ensemble:
        if id(member) not in imported:
            imported[id(member)] = import_member(member)
        return imported[id(member)]

    def trace_object(trace: Trace) -> tuple[Composition, Scores]:
        composition = Composition(trace, _TRACERS, import_once)
        return composition, composition.trace_model(model, trace.raw)

    schema = find_raw_schema(model)
    raw = Table(list(map(Column.create_raw, range(len(schema.names)))))
    composition, scores = trace_object(Trace(raw))
    schema = _select_feature_names(schema, composition)
    folded = fold_preprocessing(schema, trace_object) if composition.trace.members else None
    members = _convert_members(composition, folded.members if folded else [], schema)
    result = merge_members(members, scores, type(model).__name__)
    categorical = _find_categorical_columns(composition)
    objects = folded.object_features if folded else frozenset()
    oracle = EstimatorOracle(model, schema, result, categorical, objects)
    return TracedEstimator(result, oracle, composition.has_dot_product)


def _select_feature_names(schema: RawSchema, composition: Composition) -> RawSchema:
    """Prefer the names in a member: CatBoost exposes none, and LightGBM replaces their spaces."""
    candidates = [schema.names] if schema.container != "array" else []
    candidates += [
        tuple(feature.name for feature in member.ensemble.inputs.features)
        for member, table in zip(composition.members, composition.tables, strict=True)
        if table is composition.trace.raw and member.ensemble.inputs.named
    ]
    names = max(candidates, key=lambda names: "".join(names).count(" "), default=schema.names)
    return schema if names == schema.names else RawSchema(names, "frame")


def _convert_members(
    composition: Composition, folded: list[Ensemble], schema: RawSchema
) -> list[Member]:
    """Return the members as models of the raw features. `folded` are those behind preprocessing."""
    ensembles, columns, remaining = [], [], iter(folded)
    for member, table in zip(composition.members, composition.tables, strict=True):
        is_raw = composition.is_raw(table)
        ensembles.append(member.ensemble if is_raw else next(remaining))
        raw_table = table if is_raw else composition.trace.raw
        columns.append([column.feature for column in raw_table.columns])
    unified = merge_inputs(ensembles, columns, schema.names, schema.container != "array")
    if any(
        member.ensemble.inputs.narrows_integer_arrays and table is not composition.trace.raw
        for member, table in zip(composition.members, composition.tables, strict=True)
        if composition.is_raw(table)
    ):  # Bagging converts a frame to an array before LightGBM receives it.
        inputs, rule = unified[0].inputs, IntegerRule(tuple(range(len(schema.names))), (), "always")
        inputs = replace(inputs, integer_rules=(*inputs.integer_rules, rule))
        unified = [replace(member, inputs=inputs) for member in unified]
    pairs = zip(composition.members, unified, strict=True)
    return [replace(member, ensemble=rebased) for member, rebased in pairs]


def _find_categorical_columns(composition: Composition) -> frozenset[int]:
    """Return the raw features that reach XGBoost or LightGBM as pandas categories."""
    return frozenset(
        column.feature
        for member, table in zip(composition.members, composition.tables, strict=True)
        if member.ensemble.origin.library in ("XGBoost", "LightGBM")
        for feature, column in zip(member.ensemble.inputs.features, table.columns, strict=True)
        if feature.categories is not None and not column.is_discrete
    )


def _unwrap_estimator(model: Any) -> Any:
    """Return the inner estimator if `model` only delegates to it, and otherwise `model`."""
    check_estimator_fitted(model)
    if isinstance(model, FrozenEstimator):
        return model.estimator
    if isinstance(model, BaseSearchCV):
        if not hasattr(model, "best_estimator_"):
            raise ModelError(
                f"the {type(model).__name__} has no best estimator; fit it with refit=True"
            )
        return model.best_estimator_
    is_pipeline = isinstance(model, Pipeline)
    if is_pipeline and all(step in (None, "passthrough") for _, step in model.steps[:-1]):
        return model.steps[-1][1]
    return model


def _trace_pipeline(model: Pipeline, table: Table, composition: Composition) -> Scores:
    table = trace_steps(model.steps[:-1], table, composition.trace)
    return composition.trace_model(model.steps[-1][1], table)


def _trace_wrapper(model: Any, table: Table, composition: Composition) -> Scores:
    return composition.trace_model(_unwrap_estimator(model), table)


_TRACERS: dict[type, ModelTracer] = {
    Pipeline: _trace_pipeline,
    FrozenEstimator: _trace_wrapper,
    BaseSearchCV: _trace_wrapper,
    sklearn_calibration.CalibratedClassifierCV: calibration.trace_calibrated_classifier,
    model_selection.FixedThresholdClassifier: calibration.trace_threshold_classifier,
    model_selection.TunedThresholdClassifierCV: calibration.trace_threshold_classifier,
    compose.TransformedTargetRegressor: targets.trace_transformed_target,
    ensemble.VotingClassifier: blends.trace_voting,
    ensemble.VotingRegressor: blends.trace_voting,
    ensemble.BaggingClassifier: blends.trace_bagging,
    ensemble.BaggingRegressor: blends.trace_bagging,
    ensemble.StackingClassifier: blends.trace_stacking,
    ensemble.StackingRegressor: blends.trace_stacking,
    multioutput.MultiOutputClassifier: blends.trace_multi_output,
    multioutput.MultiOutputRegressor: blends.trace_multi_output,
    multiclass.OneVsRestClassifier: blends.trace_one_vs_rest,
    multiclass._ConstantPredictor: blends.trace_constant_predictor,
}
