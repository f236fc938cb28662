"""Compares treesmith with the source library on the same input."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor

import treesmith as ts
from treesmith.io import read_rows

TEXTS = ["home town", "zone"]


def create_training_frame(rows=400):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": np.where(random.random(rows) < 0.1, np.nan, random.normal(size=rows)),
            "home town": random.choice(["Oslo", "Rome", "NA", "Lima"], rows),
            "count": random.integers(2**24, 2**24 + 9, rows),
            "zone": random.choice(["007", "7", "12"], rows),
            "floor": random.choice([30, 10, 20], rows),
            "owner": random.random(rows) < 0.5,
        }
    )
    effects = [random.normal(size=rows)[pd.factorize(frame[name])[0]] for name in frame]
    return frame, sum(effects)


def with_categories(frame):
    return frame.astype(dict.fromkeys([*TEXTS, "floor"], "category"))


def fit_lightgbm(frame, y):
    frame = with_categories(frame)
    model = lightgbm.LGBMRegressor(n_estimators=8, min_data_per_group=5, verbose=-1).fit(frame, y)
    return model, model.predict(frame)


def fit_lightgbm_ordered(frame, y):
    frame = with_categories(frame)
    frame = frame.assign(zone=frame["zone"].cat.as_ordered(), floor=frame["floor"].astype(int))
    model = lightgbm.LGBMRegressor(n_estimators=8, verbose=-1).fit(frame, y)
    return model, model.predict(frame)


def fit_xgboost(frame, y):
    frame = with_categories(frame)
    model = xgboost.XGBRegressor(n_estimators=8, enable_categorical=True).fit(frame, y)
    return model, model.predict(frame)


def fit_catboost(frame, y):
    options = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    model = catboost.CatBoostRegressor(20, cat_features=[*TEXTS, "floor", "owner"], **options)
    return model.fit(frame, y), model.predict(frame)


def fit_scikit_learn(frame, y):
    frame = with_categories(frame)
    model = HistGradientBoostingRegressor(max_iter=8).fit(frame, y)
    return model, model.predict(frame)


def reorder_columns(frame, categorical):
    frame = frame.astype(dict.fromkeys(categorical, "category"))[frame.columns[::-1]]
    for name in categorical:
        frame[name] = frame[name].cat.set_categories(frame[name].cat.categories[::-1])
    return frame


@pytest.mark.parametrize(
    "fit", [fit_lightgbm, fit_lightgbm_ordered, fit_xgboost, fit_catboost, fit_scikit_learn]
)
def test_frames_and_files_match_the_library(fit, tmp_path, monkeypatch):
    for module in "columns", "converter", "frames.polars":
        monkeypatch.setattr(f"treesmith.runtime.inputs.{module}.CHUNK_ROWS", 150)
    monkeypatch.setattr("treesmith.runtime.inputs.frames.polars._SAMPLE_ROWS", 3)
    frame, y = create_training_frame()
    model, expected = fit(frame, y)
    predictor = ts.compile(model)
    shuffled = reorder_columns(frame, TEXTS if fit is fit_lightgbm_ordered else [*TEXTS, "floor"])
    forms = [frame, shuffled, pl.from_pandas(frame), pa.table(shuffled)]
    forms += [frame.to_dict("list"), frame.to_dict("records")]
    frame.to_csv(tmp_path / "csv")
    frame.to_parquet(tmp_path / "parquet")
    (tmp_path / "jsonl").write_text(pl.from_pandas(frame).write_ndjson())
    inputs, hash_texts = predictor.signature.inputs, predictor.library.hash_texts
    forms += [
        read_rows(path, inputs, hash_texts=hash_texts).features for path in tmp_path.iterdir()
    ]
    for x in forms:
        np.testing.assert_array_equal(predictor.predict(x), expected)
    for row in range(20):
        for x in frame[row : row + 1], frame.iloc[row], frame.iloc[row].to_dict():
            assert predictor.predict(x).tolist() == [expected[row]]


@pytest.mark.parametrize("rooms", [1.5, 1])
def test_ordered_categories_survive_onnx(rooms, tmp_path):
    frame, y = create_training_frame()
    frame = frame[["floor"]].astype(pd.CategoricalDtype([10, 20, 30], ordered=True))
    frame["rooms"] = np.arange(len(y)) % 3 * rooms - (rooms > 1)
    model = lightgbm.LGBMRegressor(n_estimators=4, verbose=-1).fit(frame, y)
    ts.export_onnx(model, path := tmp_path / "model.onnx")
    np.testing.assert_array_equal(ts.compile(path).predict(frame), model.predict(frame))


def test_category_columns_assigns_ambiguous_category_lists():
    frame, y = create_training_frame()
    frame = frame[["floor", "size"]].assign(rooms=np.arange(len(y)) % 3)
    typed = frame.astype({"floor": "category"})
    model = lightgbm.LGBMRegressor(n_estimators=4, verbose=-1).fit(typed, y)
    with pytest.raises(ts.TreesmithError, match="category_columns"):
        ts.compile(model).predict(frame)
    predictor = ts.compile(model, category_columns=["floor"])
    np.testing.assert_array_equal(predictor.predict(frame), model.predict(typed))
    for names in ["flour"], ["floor", "rooms"]:
        with pytest.raises(ts.TreesmithError, match="category_columns lists"):
            ts.load(model, category_columns=names)


@pytest.mark.parametrize(
    "model",
    [
        lightgbm.LGBMRegressor(n_estimators=5, verbose=-1),
        xgboost.XGBRegressor(n_estimators=5),
        catboost.CatBoostRegressor(5, verbose=False, allow_writing_files=False, thread_count=1),
    ],
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_matrices_match_the_library(model):
    random = np.random.default_rng(0)
    x = random.integers(-2, 3, (300, 3)) + np.array([0, 0, 2**24])
    with_missing = np.where(random.random(x.shape) < 0.2, np.nan, x)
    model.fit(with_missing, np.nan_to_num(with_missing - x.mean(0), nan=5).sum(1))
    predictor = ts.compile(model)
    for rows in (
        x,
        x.astype(np.int32),
        np.asfortranarray(with_missing),
        sparse.csr_matrix(x.astype(float)),
    ):
        np.testing.assert_array_equal(predictor.predict(rows), model.predict(rows))
