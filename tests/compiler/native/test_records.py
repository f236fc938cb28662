"""The C record call, and encoded categories in float rows, against the source libraries."""

import ctypes
from dataclasses import replace

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

import treesmith as ts
from tests.support.random_models import generate_ensemble
from treesmith.runtime.abi import Result, Status

FRAME = pd.DataFrame(
    {
        "age": np.random.default_rng(0).normal(size=600),
        "home": np.resize(["rent", "Own Home", "other"], 600),
        "shop": np.resize([101, 205, 307, 412], 600),
    }
)
TARGET = FRAME.age + 2 * (FRAME.home == "rent") - (FRAME.home == "other") + FRAME.shop % 7
CATEGORIES = {name: pd.CategoricalDtype(np.unique(FRAME[name])) for name in ("home", "shop")}


class Value(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_int),
        ("number", ctypes.c_double),
        ("text", ctypes.c_char_p),
        ("size", ctypes.c_size_t),
    )


def to_value(value):
    if isinstance(value, str):
        return Value(2, 0, value.encode(), len(value.encode()))
    return Value() if value is None else Value(1, value)


class Caller:
    def __init__(self, model, directory, policy="default"):
        ensemble = ts.load(model)
        ensemble = replace(ensemble, inputs=replace(ensemble.inputs, unseen_policy=policy))
        ts.compile(ensemble, directory / "model.so")
        self.library = ctypes.CDLL(str(directory / "model.so"))
        self.out = np.zeros(1, ensemble.aggregation.precision)

    def predict_record(self, *values):
        record = (Value * len(values))(*map(to_value, values))
        status = self.library.model_predict_record(record, None, Result.RAW, self.out.ctypes)
        return Status(status) if status else self.out[0]

    def predict_row(self, values, dtype):
        row, is_double = np.array(values, dtype), dtype == "float64"
        status = self.library.model_predict_one(row.ctypes, is_double, Result.RAW, self.out.ctypes)
        return Status(status) if status else self.out[0]

    def encode_text(self, feature, text):
        code, size = ctypes.c_int32(), ctypes.c_size_t
        self.library.model_encode(size(feature), text.encode(), size(len(text)), ctypes.byref(code))
        return code.value


@pytest.fixture(scope="module")
def models():
    frame = FRAME.astype(CATEGORIES)
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1, "depth": 4}
    return {
        "lightgbm": lightgbm.LGBMRegressor(n_estimators=9, verbose=-1).fit(frame, TARGET),
        "xgboost": xgboost.XGBRegressor(n_estimators=9, enable_categorical=True).fit(frame, TARGET),
        "catboost": catboost.CatBoostRegressor(30, cat_features=[1, 2], **quiet).fit(FRAME, TARGET),
    }


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_a_record_gets_the_source_library_s_score(models, library, tmp_path):
    caller, model = Caller(models[library], tmp_path), models[library]
    frame = FRAME[:24].copy()
    frame.loc[::5, "age"] = np.nan
    expected = model.predict(frame if library == "catboost" else frame.astype(CATEGORIES)).tolist()
    records = [(None if age != age else age, home, shop) for age, home, shop in frame.values]
    assert [caller.predict_record(*record) for record in records] == expected
    assert [caller.predict_record(age, home, str(shop)) for age, home, shop in records] == expected
    assert caller.predict_record(0, "rent ", 101) == caller.predict_record(0, "rent", 101)
    for home in ("RENT", " Rent", "own home"):
        assert caller.predict_record(0, home, 101) is Status.BAD_CATEGORY
    assert caller.predict_record("0", "rent", 101) is Status.BAD_ARGUMENT


@pytest.mark.parametrize(
    ("library", "policy", "is_refused"),
    [
        ("lightgbm", "default", False),
        ("lightgbm", "error", True),
        ("xgboost", "library", True),
        ("xgboost", "missing", False),
    ],
)
def test_unseen_categories_follow_the_policy(models, library, policy, is_refused, tmp_path):
    caller = Caller(models[library], tmp_path, policy)
    for unseen, missing in [(("boat", 101), (None, 101)), (("rent", 999), ("rent", None))]:
        expected = Status.BAD_CATEGORY if is_refused else caller.predict_record(0, *missing)
        assert caller.predict_record(0, *unseen) == expected
    assert caller.predict_record(0, 1, 101) is Status.BAD_CATEGORY
    assert caller.predict_record(0, "rent", "101.0") is Status.BAD_CATEGORY
    if library == "xgboost":
        assert caller.predict_row([0, -1, 0], "float32") is Status.BAD_CATEGORY


def test_unseen_hashed_categories_follow_the_policy(models, tmp_path_factory):
    caller = Caller(models["catboost"], tmp_path_factory.mktemp("default"))
    assert caller.predict_record(0, "boat", 9) == models["catboost"].predict([0, "boat", 9])
    assert caller.predict_record(0, None, 101) is Status.MISSING_VALUE
    caller = Caller(models["catboost"], tmp_path_factory.mktemp("error"), "error")
    assert caller.predict_record(0, "boat", 101) is Status.BAD_CATEGORY


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_hash_in_a_float_row_is_refused(models, dtype, tmp_path):
    caller = Caller(models["catboost"], tmp_path)
    rent, boat = caller.encode_text(1, "rent"), caller.encode_text(1, "boat")
    assert caller.predict_row([0, rent, 101], dtype) is Status.BAD_CATEGORY
    assert caller.predict_row([0, 7, caller.encode_text(2, "205")], dtype) is Status.BAD_CATEGORY
    assert caller.predict_row([0, boat, 205], dtype) == models["catboost"].predict([0, "boat", 205])


def test_a_fraction_is_refused_where_only_integers_are_exact(tmp_path):
    ensemble = generate_ensemble(features=2)
    first, second = ensemble.inputs.features
    inputs = replace(ensemble.inputs, features=(replace(first, integers_only=True), second))
    ensemble = replace(ensemble, inputs=inputs)
    caller = Caller(ensemble, tmp_path)
    assert caller.predict_row([0.5, 0.5], "float32") is Status.BAD_CATEGORY
    for value in (3, np.nan):
        expected = ts.compile(generate_ensemble(features=2)).predict_raw(np.array([[value, 0.5]]))
        assert caller.predict_record(value, 0.5) == expected[0]
    with pytest.raises(ts.TreesmithError, match="integer --input-type"):
        ts.export_c(ensemble, tmp_path / "firmware")
