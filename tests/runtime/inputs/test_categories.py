"""The category rules, and that every input form, batch size and method applies the same ones."""

from functools import cache

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor

import treesmith as ts
from treesmith.errors import DataError
from treesmith.io import read_rows
from treesmith.runtime.inputs import CellError

LIBRARIES = ["lightgbm", "xgboost", "catboost"]
POLICIES = ["default", "library", "missing", "error"]
CITIES, STORES = ["Oslo", "Rome", " Lima", "Bern"], [101, 205, 412, 2]
CATEGORICAL = {"city": "category", "store": "category"}
QUIET = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "size": RANDOM.normal(size=300).round(2),
        "city": RANDOM.choice(CITIES, 300),
        "store": RANDOM.choice(STORES, 300),
    }
)
TARGET = FRAME["size"] + FRAME["city"].map(CITIES.index) + FRAME["store"] % 7


@cache
def fit_model(library):
    if library == "catboost":
        return catboost.CatBoostRegressor(20, cat_features=[1, 2], **QUIET).fit(FRAME, TARGET)
    if library == "xgboost":
        model = xgboost.XGBRegressor(n_estimators=5, enable_categorical=True)
    else:
        model = lightgbm.LGBMRegressor(n_estimators=5, min_data_per_group=5, verbose=-1)
    return model.fit(FRAME.astype(CATEGORICAL), TARGET)


@cache
def compile_model(library, policy="default"):
    options = {} if policy == "default" else {"unseen_category": policy}
    return ts.compile(fit_model(library), **options)


def predict_with_library(library, frame):
    return fit_model(library).predict(frame if library == "catboost" else frame.astype(CATEGORICAL))


@pytest.mark.parametrize("library", LIBRARIES)
def test_padding_is_ignored_and_letter_case_is_refused(library):
    predictor = compile_model(library)
    padded = FRAME.assign(city=FRAME["city"].replace({"Oslo": "Oslo ", " Lima": "Lima"}))
    assert_array_equal(predictor.predict(padded), predict_with_library(library, FRAME))
    with pytest.raises(CellError, match=r"'OSLO'.*'Oslo' only in letter case.*unseen_category"):
        predictor.predict(FRAME.assign(city=FRAME["city"].replace({"Oslo": "OSLO"})))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("city", ["Oslo ", "OSLO", "Kyiv"])
def test_explicit_policies_reconcile_nothing(library, city):
    is_oslo = FRAME["city"] == "Oslo"
    frame = FRAME.assign(city=FRAME["city"].mask(is_oslo, city))
    as_missing = frame if library == "catboost" else FRAME.assign(city=FRAME["city"].mask(is_oslo))
    for policy in "library", "missing", "error":
        predictor = compile_model(library, policy)
        assert_array_equal(predictor.predict(FRAME), predict_with_library(library, FRAME))
        if policy == "error" or (library, policy) == ("xgboost", "library"):
            with pytest.raises(CellError, match=repr(city)):
                predictor.predict(frame)
        else:
            assert_array_equal(predictor.predict(frame), predict_with_library(library, as_missing))


def test_a_hashed_column_with_no_known_value_is_refused():
    predictor, codes = compile_model("catboost"), FRAME.assign(city=FRAME["city"].map(CITIES.index))
    renamed = FRAME.assign(city=FRAME["city"] + " City")
    matrix = codes.to_numpy(float)
    for x in renamed, codes, matrix, matrix[:60], matrix.astype(int), sparse.csr_array(matrix):
        with pytest.raises(DataError, match="knows none of the values in the column 'city'"):
            predictor.predict(x)
    for frame in FRAME.assign(city="Kyiv"), FRAME.assign(store=7), renamed[:10]:
        assert_array_equal(predictor.predict(frame), predict_with_library("catboost", frame))
    expected = predict_with_library("catboost", renamed)
    assert_array_equal(compile_model("catboost", "library").predict(renamed), expected)


def test_one_hot_categories_that_no_split_tests_are_accepted():
    frame = FRAME[["city"]]
    model = catboost.CatBoostRegressor(1, depth=1, cat_features=[0], one_hot_max_size=9, **QUIET)
    model.fit(frame, (frame["city"] == "Oslo") * 1.0)
    untested = frame[frame["city"] != "Oslo"]
    assert_array_equal(ts.compile(model).predict(untested), model.predict(untested))
    with pytest.raises(DataError, match=r"unseen_category='error'.*all categories of 'city'"):
        ts.load(model, unseen_category="error")


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "scikit-learn"])
def test_a_policy_holds_or_is_refused_without_stored_values(library):
    codes = FRAME[["store"]].to_numpy(float) % 4
    if library == "lightgbm":
        model = lightgbm.LGBMRegressor(n_estimators=3, min_data_per_group=5, verbose=-1)
        model.fit(codes, TARGET, categorical_feature=[0])
    elif library == "xgboost":
        model = xgboost.XGBRegressor(n_estimators=3, enable_categorical=True, feature_types=["c"])
        model.fit(codes, TARGET)
    else:
        model = HistGradientBoostingRegressor(max_iter=3, categorical_features=[0])
        model.fit(codes, TARGET)
    for policy in ["error", "missing"] if library == "xgboost" else ["error"]:
        with pytest.raises(DataError, match=f"unseen_category='{policy}'.*all categories"):
            ts.load(model, unseen_category=policy)
    if library != "xgboost":
        predictor = ts.compile(model, unseen_category="missing")
        assert_array_equal(predictor.predict([[9.0]]), predictor.predict([[np.nan]]))


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("row_count", [1, 3, 300, 30_000])
def test_a_category_value_in_a_matrix_is_refused(library, row_count):
    predictor = compile_model(library)
    matrix = np.tile([0.0, 1.0, 2.0], (row_count, 1))
    expected = predict_with_library(library, FRAME[:1].assign(size=0.0, city="Bern", store=205))
    assert_array_equal(predictor.predict(matrix), np.repeat(expected, row_count))
    matrix[-1, 2] = 205
    forms = [matrix, matrix.astype("f4"), matrix.astype(int), matrix.astype(object)]
    forms += [np.asfortranarray(matrix), matrix.tolist(), sparse.csr_array(matrix)]
    for x in forms + [matrix[0]] * (row_count == 1):
        for options in {}, {"offset": 0}, {"out": np.empty(row_count, expected.dtype)}:
            with pytest.raises(
                CellError, match=rf"row {row_count - 1} .*'store'.*cannot be a code"
            ):
                predictor.predict(x, **options)
    assert len(compile_model(library, "library").predict(matrix)) == row_count


def list_input_forms(frame, predictor, directory):
    """Yield the same rows in each form that carries category values."""
    yield from (frame, frame.iloc[:, ::-1], frame.astype(CATEGORICAL), frame.astype(object))
    yield from (pl.from_pandas(frame), pa.table(frame), frame.to_records(index=False))
    yield from (frame.to_dict("list"), frame.to_dict("records"), list(frame.itertuples()))
    yield [row for _, row in frame.iterrows()]
    if len(frame) == 1:
        yield from (frame.iloc[0], frame.iloc[0].to_dict(), next(frame.itertuples()))
    if any(feature.kind == "hashed" for feature in predictor.signature.inputs.features):
        yield from (frame.to_numpy(), frame.to_numpy().tolist())
    for name in "csv", "ndjson", "parquet":
        getattr(pl.from_pandas(frame), f"write_{name}")(path := directory / name)
        inputs, hash_texts = predictor.signature.inputs, predictor.library.hash_texts
        yield read_rows(path, inputs, hash_texts=hash_texts).features


def get_outcome(method, x):
    try:
        return method(x).tolist()
    except CellError as error:
        return error.row, error.column


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("policy", POLICIES)
def test_every_form_batch_size_and_method_agrees(library, policy, tmp_path):
    predictor, random = compile_model(library, policy), np.random.default_rng(1)
    anomalies = [("city", city) for city in ("Oslo ", "Lima", "ROME", "Kyiv")]
    for column, value in [*anomalies, ("store", 999), ("size", np.nan)]:
        frame = FRAME.sample(random.choice([2, 9, 70]), random_state=random, ignore_index=True)
        frame.loc[row := random.integers(len(frame)), column] = value
        for method in predictor.predict, predictor.predict_raw, predictor.predict_leaves:
            single = get_outcome(method, frame[row : row + 1])
            batch = get_outcome(method, frame)
            assert batch == (row, column) if single == (0, column) else [batch[row]] == single
        for rows in frame, frame[row : row + 1]:
            expected = get_outcome(predictor.predict, rows)
            for x in list_input_forms(rows, predictor, tmp_path):
                assert get_outcome(predictor.predict, x) == expected, x
