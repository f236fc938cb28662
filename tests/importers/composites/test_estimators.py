"""scikit-learn's meta-estimators against the fitted objects: saved, loaded and compiled."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import ensemble, linear_model, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor, RegressorChain
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import treesmith as ts
from tests.support.composites import (
    FRAME,
    TARGETS,
    create_members,
    create_model,
    generate_rows,
    load_saved,
    measure_ulps,
)
from treesmith import train
from treesmith.errors import DataError, ModelError
from treesmith.importers.composites.estimators import trace_estimator
from treesmith.importers.composites.verification import verify_import
from treesmith.model import reference

pytestmark = pytest.mark.filterwarnings("ignore")

CLASSIFICATIONS = ("binary", "multiclass")
MIXED = ("xgboost", "lightgbm", "forest")


def assert_matches(model, target, max_ulps=0, max_error=None):
    """Fit `model`, compare it with its import, and return that."""
    model.fit(FRAME, TARGETS[target] if isinstance(target, str) else target)
    imported = load_saved(model)
    rows = generate_rows(imported)
    frame = pd.DataFrame(rows, columns=FRAME.columns)
    predictor = ts.compile(imported)
    if imported.label:
        np.testing.assert_array_equal(predictor.predict_label(frame), model.predict(frame))
    if imported.label and not hasattr(model, "predict_proba"):
        return imported
    expected = model.predict_proba(frame) if imported.label else model.predict(frame)
    if isinstance(expected, list):
        expected = np.column_stack([probabilities[:, 1] for probabilities in expected])
    elif imported.label and imported.output_count == 1:
        expected = expected[:, 1]
    actual = predictor.predict(frame)
    if max_error:
        np.testing.assert_allclose(actual, expected.reshape(actual.shape), max_error, max_error)
    else:
        assert measure_ulps(actual, expected) <= max_ulps
    return imported


@pytest.mark.parametrize("target", CLASSIFICATIONS)
@pytest.mark.parametrize("library", [*MIXED, "catboost"])
@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
def test_calibration(method, library, target):
    model = CalibratedClassifierCV(create_model(library), method=method, cv=2)
    max_error = None
    if (library, target) == ("catboost", "multiclass"):  # Its softmax has an exp of its own.
        max_error = 1e-13
    elif method == "temperature":  # NumPy's exp and log depend on the processor.
        max_error = 2 * np.finfo(np.float32 if library == "xgboost" else np.float64).eps
    imported = assert_matches(model, target, max_error=max_error)
    assert imported.signature.raw_description == (
        "the mean raw score of 2 models, before calibration"
    )
    assert not any(reader.transform for reader in imported.readers)
    is_probability = (library, target) == ("forest", "binary")
    assert imported.signature.score_kind == ("probability" if is_probability else "margin")


def test_calibration_of_a_frozen_model_keeps_its_raw_scores():
    inner = create_model("lightgbm").fit(FRAME, TARGETS["binary"])
    imported = assert_matches(CalibratedClassifierCV(FrozenEstimator(inner)), "binary")
    raw = reference.predict_raw(imported, FRAME.to_numpy())[:, 0]
    np.testing.assert_array_equal(raw, inner.decision_function(FRAME))


def test_calibration_with_nine_classes_and_nine_folds():
    """From eight values on, NumPy sums in another order."""
    target = np.arange(len(FRAME)) % 9
    model = CalibratedClassifierCV(create_model("forest", n_estimators=2), method="isotonic", cv=9)
    assert_matches(model, target)


NESTED = {
    "pipeline in calibrator": lambda: CalibratedClassifierCV(
        make_pipeline(StandardScaler(), create_model("lightgbm")), cv=2
    ),
    "calibrator in pipeline": lambda: make_pipeline(
        StandardScaler(), CalibratedClassifierCV(create_model("histogram"), cv=2)
    ),
    "pipeline beside a bare model": lambda: ensemble.VotingClassifier(
        [
            ("scaled", make_pipeline(StandardScaler(), create_model("forest"))),
            *create_members("lightgbm", "histogram"),
        ],
        voting="soft",
    ),
    "bagged pipelines": lambda: ensemble.BaggingClassifier(
        make_pipeline(StandardScaler(), create_model("lightgbm")), 2, max_features=3
    ),
    "search over calibrated blends": lambda: GridSearchCV(
        CalibratedClassifierCV(
            ensemble.VotingClassifier(create_members("lightgbm", "forest"), voting="soft"), cv=2
        ),
        {"method": ["isotonic"]},
        cv=2,
    ),
}


@pytest.mark.parametrize("target", CLASSIFICATIONS)
@pytest.mark.parametrize("name", NESTED)
def test_nested_estimators(name, target):
    labels = np.array(["no", "yes", "zebra"])[TARGETS[target]]
    assert_matches(NESTED[name](), labels)


@pytest.mark.parametrize("target", CLASSIFICATIONS)
@pytest.mark.parametrize("weights", [None, [1, 2, 3], [0.1, 0.2, 0.3]])
@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_voting_classifier(voting, weights, target):
    model = ensemble.VotingClassifier(create_members(*MIXED), voting=voting, weights=weights)
    assert_matches(model, target)


@pytest.mark.parametrize("weights", [None, [1, 9, 2, 0.3, 1, 5]])
def test_voting_regressor(weights):
    members = create_members(*MIXED, "catboost", "histogram", is_classifier=False)
    model = ensemble.VotingRegressor([*members, ("dropped", "drop")], weights=weights)
    imported = assert_matches(model, "number")
    assert len(imported.origin.members) == 5
    assert imported.inputs.absent == "error"
    rows = FRAME.to_numpy()
    np.testing.assert_array_equal(
        reference.predict_raw(imported, rows), reference.predict(imported, rows)
    )


@pytest.mark.parametrize("target", CLASSIFICATIONS)
@pytest.mark.parametrize("method", ["auto", "decision_function", "predict"])
def test_stacking_classifier(method, target):
    members = create_members("lightgbm", "histogram")
    model = ensemble.StackingClassifier(members, cv=2, stack_method=method)
    assert_matches(model, target, max_error=2e-15)


@pytest.mark.parametrize("final", [None, linear_model.Lasso(0.01), linear_model.LinearRegression()])
def test_stacking_regressor(final):
    model = ensemble.StackingRegressor(create_members(*MIXED, is_classifier=False), final, cv=2)
    assert_matches(model, "number", max_error=4e-15)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_bagging_regressor(library):
    member = create_model(library, is_classifier=False)
    model = ensemble.BaggingRegressor(member, 3, max_features=3, bootstrap_features=True)
    assert_matches(model, "number")


@pytest.mark.parametrize("target", CLASSIFICATIONS)
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_bagging_classifier(library, target):
    assert_matches(ensemble.BaggingClassifier(create_model(library), 3), target)


def test_bagging_members_may_lack_a_class():
    member = make_pipeline(create_model("forest"))
    model = ensemble.BaggingClassifier(member, 6, max_samples=3, random_state=0)
    assert_matches(model, "multiclass")
    assert min(len(estimator.classes_) for estimator in model.estimators_) < 3


@pytest.mark.parametrize("target", [*CLASSIFICATIONS, "labels"])
@pytest.mark.parametrize("library", MIXED)
def test_one_vs_rest(library, target):
    assert_matches(OneVsRestClassifier(create_model(library)), target)


def test_one_vs_rest_with_a_constant_label():
    target = np.column_stack([TARGETS["labels"], np.ones(len(FRAME), int)])
    assert_matches(OneVsRestClassifier(create_model("forest")), target)


def test_multi_output():
    assert_matches(MultiOutputRegressor(create_model("xgboost", False)), "numbers")
    assert_matches(MultiOutputClassifier(create_model("forest")), "labels")


TARGET_TRANSFORMS = {
    "log": {"func": np.log, "inverse_func": np.exp},
    "log1p": {"func": np.log1p, "inverse_func": np.expm1},
    "log10": {"func": np.log10, "inverse_func": lambda y: 10**y},
    "sqrt": {"func": np.sqrt, "inverse_func": np.square},
    "logit": {
        "func": lambda y: special.logit(y / 99),
        "inverse_func": lambda y: 99 * special.expit(y),
    },
    "clipped": {"func": np.negative, "inverse_func": lambda y: np.clip(-y, 1.25, None)},
    "floored": {"func": lambda y: y * 3, "inverse_func": lambda y: np.maximum(y / 3, 1.25)},
    "none": {},
    "box-cox": {"transformer": preprocessing.PowerTransformer("box-cox")},
    "yeo-johnson": {"transformer": preprocessing.PowerTransformer()},
    "scalers": {
        "transformer": make_pipeline(
            preprocessing.RobustScaler(),
            preprocessing.MinMaxScaler(),
            "passthrough",
            preprocessing.MaxAbsScaler(),
            StandardScaler(),
        )
    },
}


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
@pytest.mark.parametrize("name", TARGET_TRANSFORMS)
def test_transformed_target(name, library):
    member = create_model(library, is_classifier=False)
    model = TransformedTargetRegressor(member, check_inverse=False, **TARGET_TRANSFORMS[name])
    is_exact = name in ("sqrt", "clipped", "floored", "none", "scalers")
    assert_matches(model, "positive", 0 if is_exact else 4)


def test_transformed_target_with_negative_values_and_two_outputs():
    member = create_model("forest", is_classifier=False)
    model = TransformedTargetRegressor(member, transformer=preprocessing.PowerTransformer())
    assert_matches(model, "numbers", max_error=1e-15)


@pytest.mark.parametrize("positive_label", [0, 1])
@pytest.mark.parametrize(
    ("library", "method"),
    [*((library, "predict_proba") for library in MIXED), ("lightgbm", "decision_function")],
)
def test_scores_on_a_fixed_threshold(library, method, positive_label):
    inner = create_model(library).fit(FRAME, TARGETS["binary"])
    scores = getattr(inner, method)(FRAME)
    scores = scores[:, positive_label] if scores.ndim == 2 else scores * (2 * positive_label - 1)
    threshold = float(np.sort(scores)[len(scores) // 2])
    for neighbour in (threshold, np.nextafter(threshold, np.inf), np.nextafter(threshold, -np.inf)):
        model = FixedThresholdClassifier(
            FrozenEstimator(inner),
            threshold=neighbour,
            pos_label=positive_label,
            response_method=method,
        )
        imported = assert_matches(model, "binary")
        assert bool(imported.expression) == ((library, positive_label) == ("forest", 0))


@pytest.mark.parametrize("is_calibrated", [False, True])
def test_tuned_threshold_around_a_pipeline(is_calibrated):
    inner = make_pipeline(StandardScaler(), create_model("lightgbm"))
    inner = CalibratedClassifierCV(inner, method="isotonic", cv=2) if is_calibrated else inner
    labels = np.array(["stay", "leave"])[TARGETS["binary"]]
    imported = assert_matches(TunedThresholdClassifierCV(inner, cv=2, thresholds=9), labels)
    assert bool(imported.expression) == is_calibrated


def test_own_estimators_as_members():
    members = [("own", train.GradientBoostingClassifier(n_estimators=4)), *create_members("forest")]
    assert_matches(ensemble.VotingClassifier(members, voting="soft"), "binary")


def test_a_passthrough_pipeline_is_the_plain_model():
    inner = create_model("lightgbm", is_classifier=False, linear_tree=True)
    model = Pipeline([("a", "passthrough"), ("b", None), ("c", inner)]).fit(
        FRAME, TARGETS["number"]
    )
    assert ts.load(model, rounds=2).compute_digest() == ts.load(inner, rounds=2).compute_digest()


def test_load_options():
    model = CalibratedClassifierCV(create_model("xgboost"), cv=2)
    model.fit(FRAME.to_numpy(), TARGETS["binary"])
    imported = ts.load(model, classes=["no", "yes"], feature_names=list("wxyz"))
    assert imported.label.classes == ("no", "yes")
    assert [feature.name for feature in imported.inputs.features] == list("wxyz")
    for name, value in (("rounds", 2), ("missing", 0.0), ("weights", [1, 1])):
        with pytest.raises(DataError, match=f"option {name} does not apply"):
            ts.load(model, **{name: value})
    pipeline = make_pipeline(StandardScaler(), create_model("xgboost")).fit(
        FRAME, TARGETS["binary"]
    )
    assert len(ts.load(pipeline, rounds=2).trees) == 2


@pytest.mark.parametrize("libraries", [("lightgbm", "xgboost"), ("catboost",)])
def test_feature_names_are_those_of_the_training_frame(libraries):
    frame = FRAME.add_prefix("the ")
    model = ensemble.VotingRegressor(create_members(*libraries, is_classifier=False))
    inputs = ts.load(model.fit(frame, TARGETS["number"])).inputs
    assert inputs.named
    assert [feature.name for feature in inputs.features] == list(frame.columns)


FOREST, REGRESSOR = create_model("forest"), create_model("forest", is_classifier=False)
REFUSALS = [
    (ensemble.BaggingRegressor(linear_model.Ridge(), 2), "number", "Ridge is not a tree model"),
    (ensemble.StackingRegressor([("a", REGRESSOR)], REGRESSOR, cv=2), "number", "final estimator"),
    (
        ensemble.StackingRegressor([("a", REGRESSOR)], passthrough=True),
        "number",
        "passthrough=True",
    ),
    (
        ensemble.VotingRegressor([("a", ensemble.AdaBoostRegressor(n_estimators=2))]),
        "number",
        "median",
    ),
    (GridSearchCV(FOREST, {"max_depth": [1]}, cv=2, refit=False), "binary", "refit=True"),
    (OneVsOneClassifier(FOREST), "multiclass", "OneVsOneClassifier does more"),
    (OneVsRestClassifier(REGRESSOR), "multiclass", "no predict_proba"),
    (RegressorChain(REGRESSOR), "numbers", "RegressorChain does more"),
    (
        TransformedTargetRegressor(REGRESSOR, func=np.arcsinh, inverse_func=np.sinh),
        "number",
        "sinh",
    ),
    (
        TransformedTargetRegressor(REGRESSOR, inverse_func=lambda y: y - y.mean(), func=abs),
        "number",
        "mean",
    ),
    (
        TransformedTargetRegressor(REGRESSOR, transformer=preprocessing.QuantileTransformer()),
        "number",
        "QuantileTransformer",
    ),
]


@pytest.mark.parametrize(("model", "target", "message"), REFUSALS, ids=[x[2] for x in REFUSALS])
def test_refusals_name_the_cause(model, target, message):
    with pytest.raises(ModelError, match=message):
        ts.load(model.fit(FRAME, TARGETS[target]))


def test_multiclass_targets_of_a_multi_output_classifier_are_refused():
    target = np.column_stack([TARGETS["binary"], TARGETS["multiclass"]])
    with pytest.raises(ModelError, match="compile each of its estimators_"):
        ts.load(MultiOutputClassifier(FOREST).fit(FRAME, target))


@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(create_model("forest")),
        FixedThresholdClassifier(create_model("forest")),
        ensemble.VotingClassifier(create_members("forest")),
        ensemble.BaggingClassifier(create_model("lightgbm")),
        make_pipeline(StandardScaler(), create_model("xgboost")),
        GridSearchCV(create_model("forest"), {}),
    ],
    ids=lambda model: type(model).__name__,
)
def test_unfitted_estimators_are_refused(model):
    with pytest.raises(ModelError, match="is not fitted"):
        ts.load(model)


class ShiftedScaler(StandardScaler):
    def inverse_transform(self, x, copy=None):
        return super().inverse_transform(x, copy) + 0.01


def test_a_different_formula_is_detected():
    model = TransformedTargetRegressor(REGRESSOR, transformer=ShiftedScaler(), check_inverse=False)
    with pytest.raises(ModelError, match="TransformedTargetRegressor predicts differently"):
        ts.load(model.fit(FRAME, TARGETS["number"]))


@pytest.mark.parametrize("name", NESTED)
def test_verification_compares_most_rows(name):
    traced = trace_estimator(NESTED[name]().fit(FRAME, TARGETS["binary"]), ts.load)
    assert verify_import(traced.ensemble, traced.oracle) > 200


def test_steps_that_work_in_place_pass_verification():
    model = make_pipeline(StandardScaler(copy=False), create_model("forest"))
    traced = trace_estimator(model.fit(FRAME.to_numpy() * 9 + 5, TARGETS["binary"]), ts.load)
    assert verify_import(traced.ensemble, traced.oracle) == 256


def test_regressors_with_a_logistic_objective():
    members = [
        ("a", create_model("xgboost", is_classifier=False, objective="binary:logistic")),
        ("b", create_model("lightgbm", is_classifier=False, objective="binary")),
    ]
    assert assert_matches(ensemble.VotingRegressor(members), "binary").label is None


def test_logitraw_gives_the_probabilities_of_its_wrapper():
    member = create_model("xgboost", objective="binary:logitraw")
    assert_matches(make_pipeline(StandardScaler(), member), "binary")


def test_unseen_numbers_that_an_encoder_refuses_cannot_become_missing():
    model = make_pipeline(preprocessing.OrdinalEncoder(), create_model("forest"))
    model.fit(FRAME.round(), TARGETS["binary"])
    with pytest.raises(DataError, match="refuses unseen numbers in 'a'"):
        ts.load(model, unseen_category="missing")
