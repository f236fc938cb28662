"""Inputs that the fitted object refuses, or computes on in a way that a library cannot follow."""

import category_encoders
import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMRegressor
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    BaggingRegressor,
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
    VotingRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)

import treesmith as ts
from treesmith.errors import DataError
from treesmith.importers.composites.estimators import trace_estimator
from treesmith.importers.composites.verification import verify_import
from treesmith.importers.lightgbm.features import ZERO_BAND

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:X does not have valid")

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "count": RNG.integers(1, 100, 200),
        "time": RNG.integers(0, 5000, 200) + 2**30,
        "grade": RNG.integers(1, 4, 200) * 10,
        "city": pd.Series(RNG.choice(["Oslo", "Lima", "Pune"], 200), dtype=object),
    }
)
INTEGERS = FRAME[["count", "time"]]
TARGET = (
    np.sin(FRAME["count"]) + np.sin(FRAME.time / 500) + FRAME.grade / 9 + (FRAME.city == "Oslo")
)


def create_lightgbm(**options):
    return LGBMRegressor(n_estimators=5, min_child_samples=3, verbose=-1, n_jobs=1, **options)


def fit_pipeline(*branches, estimator=None, **options):
    columns = make_column_transformer(*branches).set_params(**options)
    estimator = create_lightgbm() if estimator is None else estimator
    pipeline = make_pipeline(columns, estimator).fit(FRAME, TARGET)
    return pipeline, ts.compile(pipeline)


def assert_matches(model, predictor, rows):
    assert_array_equal(predictor.predict(rows), model.predict(rows))


def assert_both_refuse(model, predictor, rows, message):
    with pytest.raises(ValueError, match=r"infinity|NaN"):
        model.predict(rows)
    with pytest.raises(DataError, match=message):
        predictor.predict(rows)


def test_narrow_types_before_a_ufunc_are_refused():
    scaled = make_pipeline(StandardScaler(), FunctionTransformer(np.tanh))
    pipeline, predictor = fit_pipeline(
        (FunctionTransformer(np.log1p), ["count"]), (scaled, ["grade"])
    )
    for dtype in "int8", "uint16", "bool", "Int16", "Float32":
        with pytest.raises(DataError, match=r"'count' in the type .* cast to float64"):
            predictor.predict(FRAME.astype({"count": dtype}))
    narrow = FRAME.astype({"count": "int8"})
    for rows in pl.from_pandas(narrow), {name: narrow[name].to_numpy() for name in narrow}:
        with pytest.raises(DataError, match="'count' in the type int8"):
            predictor.predict(rows)
    for dtype in "int32", "uint32", "Int64", "float32":
        assert_matches(pipeline, predictor, FRAME.astype({"count": dtype, "grade": "int8"}))


def test_integer_overflow_is_refused():
    weights = {"passthrough": 3}
    branches = (FunctionTransformer(np.negative), ["count"]), ("passthrough", ["grade"])
    pipeline, predictor = fit_pipeline(*branches, transformer_weights=weights)
    for name, dtype in ("count", "uint32"), ("grade", "int8"):
        with pytest.raises(DataError, match=f"'{name}' in the type {dtype}"):
            predictor.predict(FRAME.astype({name: dtype}))
    assert_matches(pipeline, predictor, FRAME.astype({"count": "int8", "grade": "int32"}))


def test_integer_array_that_lightgbm_rounds_is_refused(tmp_path):
    pipeline, predictor = fit_pipeline(("passthrough", ["count", "time"]))
    ts.load(pipeline).save(path := tmp_path / "model.tsm")
    for compiled in predictor, ts.compile(path):
        with pytest.raises(DataError, match=r"'time'.*round"):
            compiled.predict(FRAME)
    assert_array_equal(
        predictor.predict(FRAME.astype({"time": "float32"})), pipeline.predict(FRAME)
    )
    assert_matches(pipeline, predictor, FRAME.assign(time=7))
    assert_matches(pipeline, predictor, FRAME.astype({"count": float}))
    assert_matches(*fit_pipeline(("passthrough", ["time"]), (OneHotEncoder(), ["city"])), FRAME)


def test_blends_refuse_only_the_integers_that_lightgbm_rounds():
    members = [("a", create_lightgbm()), ("b", HistGradientBoostingRegressor(max_iter=3))]
    voting = VotingRegressor(members).fit(INTEGERS, TARGET)
    bagging = BaggingRegressor(create_lightgbm(), 2, random_state=0).fit(INTEGERS, TARGET)
    matrix = INTEGERS.to_numpy()
    for model, accepted, refused in (voting, INTEGERS, matrix), (bagging, matrix, INTEGERS):
        assert_matches(model, predictor := ts.compile(model), accepted)
        with pytest.raises(DataError, match=r"'time'.*round"):
            predictor.predict(refused)


@pytest.mark.parametrize("sparse_threshold", [0, 1])
@pytest.mark.parametrize("zero_as_missing", [False, True])
def test_values_at_the_zero_band(sparse_threshold, zero_as_missing):
    frame = FRAME.assign(count=FRAME["count"] % 3 - 1.0)
    branches = ("passthrough", ["count"]), (OneHotEncoder(), ["city"])
    columns = make_column_transformer(*branches, sparse_threshold=sparse_threshold)
    pipeline = make_pipeline(columns, create_lightgbm(zero_as_missing=zero_as_missing))
    pipeline.fit(frame, frame["count"])
    values = [np.nextafter(x, to) for x in (-ZERO_BAND, 0, ZERO_BAND) for to in (-1, x, 1)]
    assert_matches(pipeline, ts.compile(pipeline), frame[:9].assign(count=values))


def test_infinities_are_refused_where_a_step_refuses_them():
    logarithm = make_pipeline(FunctionTransformer(np.log), SimpleImputer())
    pipeline, predictor = fit_pipeline(
        (logarithm, ["count"]), (MaxAbsScaler(), ["time"]), ("passthrough", ["grade"])
    )
    for name, value in ("count", np.inf), ("time", np.inf), ("time", -np.inf):
        assert_both_refuse(pipeline, predictor, FRAME.assign(**{name: value}), f"{name}.*infinite")
    assert_both_refuse(pipeline, predictor, FRAME.assign(count=0.0), "count.*gives an infinity")
    assert_matches(pipeline, predictor, FRAME.assign(count=-1.0, grade=np.inf))


def test_results_computed_from_an_encoder_are_checked():
    ordinal = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    for encoder, function in (ordinal, np.sqrt), (category_encoders.CountEncoder(), np.log):
        branch = make_pipeline(encoder, FunctionTransformer(function)), ["city"]
        pipeline, predictor = fit_pipeline(
            branch, estimator=GradientBoostingRegressor(n_estimators=3)
        )
        assert_matches(pipeline, predictor, FRAME)
        assert_both_refuse(pipeline, predictor, FRAME.assign(city="Rome"), "city")


def test_unseen_category_with_numeric_categories():
    encoder = OneHotEncoder(handle_unknown="ignore")
    pipeline, predictor = fit_pipeline((encoder, ["grade"]))
    assert_matches(pipeline, predictor, FRAME.assign(grade=15))
    assert_matches(pipeline, strict := ts.compile(pipeline, unseen_category="error"), FRAME)
    with pytest.raises(DataError, match=r"grade.*training never saw"):
        strict.predict(FRAME.assign(grade=15))
    with pytest.raises(DataError, match=r"cannot be applied.*grade"):
        ts.load(pipeline, unseen_category="missing")
    computed, _ = fit_pipeline((make_pipeline(FunctionTransformer(np.floor), encoder), ["grade"]))
    with pytest.raises(DataError, match=r"cannot be applied.*grade"):
        ts.load(computed, unseen_category="error")


def test_unseen_text_can_be_passed_as_missing():
    frame = FRAME.assign(city=FRAME.city.mask(FRAME.index % 5 == 0))
    columns = make_column_transformer((OneHotEncoder(), ["city"]))
    pipeline = make_pipeline(columns, create_lightgbm()).fit(frame, TARGET)
    predictor = ts.compile(pipeline, unseen_category="missing")
    assert predictor.predict({"city": "Rome"}) == pipeline.predict(frame[:1])


def test_import_is_verified_with_booleans_that_are_objects():
    frame = pd.DataFrame({"flag": np.resize(np.array([True, False, np.nan], object), len(TARGET))})
    pipeline = make_pipeline(OrdinalEncoder(), create_lightgbm()).fit(frame, TARGET)
    traced = trace_estimator(pipeline, ts.load)
    assert verify_import(traced.ensemble, traced.oracle) > 0


def test_forests_refuse_missing_values_in_sparse_output():
    forest = RandomForestRegressor(2, max_depth=3)
    branches = ("passthrough", ["count"]), (OneHotEncoder(), ["city"])
    pipeline, predictor = fit_pipeline(*branches, estimator=forest, sparse_threshold=1)
    assert_both_refuse(pipeline, predictor, FRAME.assign(count=np.nan), "count.*missing")
