"""Members that encode one categorical column differently, compiled and scored on raw frames."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import treesmith as ts
from tests.support.composites import FRAME, TARGETS, create_model, load_saved
from treesmith.errors import DataError, ModelError
from treesmith.importers.catboost.hashing import hash_categories
from treesmith.importers.composites.estimators import trace_estimator
from treesmith.importers.composites.verification import verify_import

pytestmark = pytest.mark.filterwarnings("ignore")

TOWNS = np.array(["Oslo", "Bergen", "Tromsø", "Molde", "Bodø", "Alta"], object)
NUMBERS = np.array([40, 7, 1000, -2, 3, 12])
CODES = np.arange(len(FRAME)) % len(TOWNS)
TARGET = TARGETS["number"] + np.array([3, -2, 0, 5, -4, 1])[CODES]


def build_frame(values, codes=CODES, ordered=False):
    return FRAME[: len(codes)].assign(town=pd.Categorical(values[codes], ordered=ordered))


def create_member(name):
    if name == "encoder":
        encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        columns = make_column_transformer((encoder, ["town"]), remainder="passthrough")
        return make_pipeline(columns, create_member("forest"))
    parameters = {
        "xgboost": {"enable_categorical": True},
        "lightgbm": {"min_data_per_group": 5, "cat_smooth": 1},
        "catboost": {"cat_features": ("town",), "n_estimators": 20},
    }
    return create_model(name, is_classifier=False, **parameters.get(name, {}))


def assert_is_mean(source, models, frame):
    expected = np.mean([model.predict(frame) for model in models], axis=0)
    predictor = ts.compile(load_saved(source))
    np.testing.assert_array_equal(predictor.predict(frame), expected)
    return predictor


@pytest.mark.parametrize(
    ("names", "values", "ordered"),
    [
        (("catboost", "lightgbm"), TOWNS, False),
        (("catboost", "lightgbm"), TOWNS, True),
        (("catboost", "lightgbm"), NUMBERS, False),
        (("catboost", "catboost"), TOWNS, False),
        (("encoder", "catboost", "lightgbm"), TOWNS, False),
        (("forest", "catboost", "lightgbm"), NUMBERS, False),
    ],
)
def test_blends_on_one_categorical_column(names, values, ordered):
    model = VotingRegressor([(str(index), create_member(name)) for index, name in enumerate(names)])
    model.fit(build_frame(values, ordered=ordered), TARGET)
    with_unseen = np.append(values, "Paris" if values is TOWNS else 55)
    frame = build_frame(with_unseen, np.arange(len(FRAME)) % len(with_unseen), ordered)
    assert_is_mean(model, model.estimators_, frame)
    traced = trace_estimator(model, ts.load)
    assert verify_import(traced.ensemble, traced.oracle) > 200


def test_a_blend_refuses_what_a_member_refuses():
    frame = build_frame(TOWNS)
    models = [create_member(name).fit(frame, TARGET) for name in ("catboost", "xgboost")]
    predictor = assert_is_mean(models, models, frame)
    for town in ("Paris", None):
        with pytest.raises(DataError, match="town"):
            predictor.predict(dict(frame.iloc[0]) | {"town": town})


@pytest.mark.parametrize("name", ["catboost", "lightgbm", "encoder"])
def test_members_that_know_different_categories(name):
    subsets = CODES != 0, CODES != 1
    models = [
        create_member(member).fit(build_frame(TOWNS, CODES[subset]), TARGET[subset])
        for member, subset in zip((name, "lightgbm"), subsets, strict=True)
    ]
    towns = np.append(TOWNS, "Paris")
    assert_is_mean(models, models, build_frame(towns, np.arange(len(FRAME)) % len(towns)))


@pytest.mark.parametrize("values", [NUMBERS, NUMBERS < 0])
def test_catboost_beside_lightgbm_on_categories_that_are_not_text(values):
    frame = build_frame(values)
    models = [create_member(name).fit(frame, TARGET) for name in ("catboost", "lightgbm")]
    assert_is_mean(models, models, frame)


def test_text_beside_codes_is_refused():
    models = [
        create_member("lightgbm").fit(build_frame(TOWNS), TARGET),
        create_member("forest").fit(FRAME.assign(town=CODES), TARGET),
    ]
    with pytest.raises(ModelError, match="'town' as text, and another as numbers"):
        ts.load(models)


def test_hashes_equal_those_of_the_compiled_library():
    library = ts.compile(create_member("catboost").fit(build_frame(TOWNS), TARGET)).library
    texts = [("aé9xyzQ" * 40)[:length] for length in range(260)]
    np.testing.assert_array_equal(hash_categories(texts), library.hash_texts(texts))
