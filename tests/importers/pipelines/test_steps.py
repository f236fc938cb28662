"""Particular steps and inputs that random pipelines do not reach, and the refusals."""

import re

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from scipy import sparse
from sklearn import preprocessing
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import VotingRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_selection import SelectKBest, VarianceThreshold, f_regression
from sklearn.impute import KNNImputer, MissingIndicator, SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import treesmith as ts
from treesmith.errors import DataError, ModelError
from treesmith.importers.pipelines import probes
from treesmith.model import reference

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "age": RNG.integers(0, 6, 300).astype(float),
        "income": RNG.lognormal(size=300),
        "city": pd.Series(RNG.choice(["Oslo", "Lima", "Pune"], 300), dtype=object),
    }
)
NUMBERS = ["age", "income"]
TARGET = (FRAME.age == 0) * 3 + FRAME.income + (FRAME.city == "Lima") * 2
WITH_MISSING = FRAME.assign(city=FRAME.city.mask(FRAME.index % 7 == 0))


def create_xgboost():
    return XGBRegressor(n_estimators=8, max_depth=3)


def create_catboost():
    return CatBoostRegressor(
        iterations=15, cat_features=("city",), verbose=0, allow_writing_files=False, thread_count=1
    )


def create_frame_transformer(*branches):
    return make_column_transformer(
        *branches, remainder="passthrough", verbose_feature_names_out=False
    ).set_output(transform="pandas")


def assert_same_predictions(pipeline, rows):
    np.testing.assert_array_equal(ts.compile(pipeline).predict(rows), pipeline.predict(rows))


class CustomStep(TransformerMixin, BaseEstimator):
    def fit(self, x, y=None):
        self.is_fitted_ = True
        return self

    def transform(self, x):
        return x * 2


class CustomScaler(StandardScaler):
    def transform(self, x):
        return super().transform(x) ** 2


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    "step",
    [
        PCA(),
        KNNImputer(),
        preprocessing.Normalizer(),
        preprocessing.PolynomialFeatures(),
        FunctionTransformer(np.sin),
        FunctionTransformer(lambda x: x + 1),
        CustomStep(),
        CustomScaler(),
    ],
    ids=lambda step: type(step).__name__,
)
def test_refusal_names_the_step_and_its_remedy_works(step, is_nested):
    name, outer = "odd", step
    if is_nested:
        inner = Pipeline([("impute", SimpleImputer()), ("odd", step)])
        name, outer = "columns__numbers__odd", ColumnTransformer([("numbers", inner, [0, 1])])
    steps = [("first", SimpleImputer()), (name.split("__")[0], outer), ("last", StandardScaler())]
    rows = FRAME[NUMBERS]
    pipeline = Pipeline([*steps, ("model", create_xgboost())]).fit(rows, TARGET)
    with pytest.raises(ModelError, match=rf"'{name}' \({type(step).__name__}\)") as caught:
        ts.load(pipeline)
    start = int(re.search(r"Compile pipeline\[(\d+):\]", str(caught.value))[1])
    scores = reference.predict(ts.load(pipeline[start:]), pipeline[:start].transform(rows))
    np.testing.assert_array_equal(scores.ravel(), pipeline.predict(rows))


def test_custom_first_step_is_refused_by_name():
    pipeline = make_pipeline(CustomStep(), create_xgboost()).fit(FRAME[NUMBERS], TARGET)
    with pytest.raises(ModelError, match=r"'customstep' \(CustomStep\).*pipeline\[1:\]"):
        ts.load(pipeline)


def test_error_inside_a_step_names_it():
    columns = make_column_transformer((StandardScaler(), NUMBERS))
    pipeline = make_pipeline(columns, create_xgboost()).fit(FRAME, TARGET)
    columns.named_transformers_["standardscaler"].scale_ = np.ones(5)
    with pytest.raises(ModelError, match=r"'columntransformer__standardscaler'.*raised ValueError"):
        ts.load(pipeline)


def test_error_on_new_with_a_marker_has_a_remedy():
    indicator = MissingIndicator(missing_values=0)
    pipeline = make_pipeline(indicator, create_xgboost()).fit(FRAME[NUMBERS], TARGET)
    with pytest.raises(ModelError, match="Set its error_on_new to False"):
        ts.load(pipeline)
    indicator.error_on_new = False
    assert_same_predictions(pipeline, FRAME[NUMBERS])


def test_linear_leaves_are_refused_and_the_remedy_works():
    model = LGBMRegressor(n_estimators=3, linear_tree=True, verbose=-1)
    pipeline = make_pipeline(StandardScaler(), model).fit(FRAME[NUMBERS], TARGET)
    with pytest.raises(ModelError, match=r"linear leaves.*compile the final estimator"):
        ts.load(pipeline)
    assert_same_predictions(pipeline[-1], pipeline[:-1].transform(FRAME[NUMBERS]))


def test_column_that_a_selector_drops_is_still_validated():
    columns = make_column_transformer((OneHotEncoder(), ["city"]), remainder="passthrough")
    pipeline = make_pipeline(columns, SelectKBest(f_regression, k=1), create_xgboost())
    pipeline.fit(FRAME, FRAME.income)
    with pytest.raises(DataError, match="Rome"):
        ts.compile(pipeline).predict(FRAME.assign(city="Rome"))


@pytest.mark.parametrize("missing", [np.nan, None])
@pytest.mark.parametrize("handle_unknown", ["error", "ignore"])
def test_booleans_with_missing_values_are_objects(handle_unknown, missing):
    flags = pd.Series([True, False, missing] * 100, dtype=object)
    frame = FRAME[NUMBERS].assign(flag=flags)
    encoder = OneHotEncoder(handle_unknown=handle_unknown)
    columns = make_column_transformer((encoder, ["flag"]), (StandardScaler(), NUMBERS))
    pipeline = make_pipeline(columns, create_xgboost()).fit(frame, TARGET + frame.index % 3 * 5)
    assert_same_predictions(pipeline, frame)


@pytest.mark.parametrize(
    "rows",
    [
        FRAME[["city"]].to_numpy(str),
        FRAME[["city"]].astype("string"),
        pd.DataFrame({"identifier": 2**60 + FRAME.age.astype(int)}),
    ],
    ids=["unicode array", "nullable text", "integers above 2**53"],
)
def test_other_types_of_categories(rows):
    pipeline = make_pipeline(OneHotEncoder(handle_unknown="ignore"), create_xgboost())
    assert_same_predictions(pipeline.fit(rows, TARGET), rows)


def test_equal_float32_steps_are_dropped():
    pipeline = make_pipeline(SimpleImputer(), create_xgboost()).fit(FRAME[NUMBERS], TARGET)
    ensemble = ts.load(pipeline)
    assert ensemble.inputs.type_groups == ()
    assert ensemble.for_float32_input() is ensemble


def test_batch_size_does_not_change_the_result(monkeypatch):
    columns = make_column_transformer((StandardScaler(), NUMBERS), (OneHotEncoder(), ["city"]))
    pipeline = make_pipeline(columns, create_xgboost()).fit(WITH_MISSING, TARGET)
    expected = ts.load(pipeline).compute_digest()
    monkeypatch.setattr(probes, "MAX_BATCH_CELLS", 42)
    assert ts.load(pipeline).compute_digest() == expected


def test_steps_that_overwrite_their_input():
    rows = FRAME[NUMBERS].to_numpy(copy=True)
    pipeline = make_pipeline(SimpleImputer(), StandardScaler(copy=False), create_xgboost())
    pipeline.fit(rows.copy(), TARGET)
    np.testing.assert_array_equal(ts.compile(pipeline).predict(rows), pipeline.predict(rows.copy()))


def test_code_beyond_the_categories_is_refused():
    pipeline = make_pipeline(OneHotEncoder(handle_unknown="ignore"), create_xgboost())
    predictor = ts.compile(pipeline.fit(FRAME[["city"]], TARGET))
    expected = pipeline.predict(pd.DataFrame({"city": ["Rome"]}))
    np.testing.assert_array_equal(predictor.predict(np.array([[3.0]])), expected)
    with pytest.raises(DataError):
        predictor.predict(np.array([[99.0]]))


@pytest.mark.parametrize("strategy", ["constant", "most_frequent"])
def test_catboost_hashes_the_imputed_text(strategy):
    columns = create_frame_transformer((SimpleImputer(strategy=strategy), ["city"]))
    pipeline = make_pipeline(columns, create_catboost())
    pipeline.fit(WITH_MISSING, TARGET + WITH_MISSING.city.isna() * 5)
    assert_same_predictions(pipeline, WITH_MISSING.replace("Pune", "Rome"))


def test_column_is_hashed_for_one_member_and_stored_for_another():
    members = [("hashed", create_catboost()), ("stored", LGBMRegressor(n_estimators=5, verbose=-1))]
    columns = create_frame_transformer((StandardScaler(), NUMBERS))
    pipeline = make_pipeline(columns, VotingRegressor(members))
    pipeline.fit(FRAME.astype({"city": "category"}), TARGET)
    assert_same_predictions(pipeline, FRAME.replace("Pune", "Rome").astype({"city": "category"}))


def test_text_marker_before_catboost_is_refused():
    imputer = SimpleImputer(missing_values="Pune", strategy="constant")
    pipeline = make_pipeline(create_frame_transformer((imputer, ["city"])), create_catboost())
    with pytest.raises(ModelError, match="'city' only by their hashes"):
        ts.load(pipeline.fit(FRAME, TARGET))


def test_lightgbm_category_list_goes_to_the_unchanged_column():
    frame = pd.DataFrame({"age": FRAME.age, "level": (FRAME.index % 6) * 10})
    frame["level"] = pd.Categorical(frame.level, ordered=True)
    columns = create_frame_transformer((preprocessing.OrdinalEncoder(), ["age"]))
    pipeline = make_pipeline(columns, LGBMRegressor(n_estimators=5, verbose=-1))
    pipeline.fit(frame, TARGET + frame.index % 6)
    assert ts.load(pipeline[-1]).inputs.unplaced_categories
    assert_same_predictions(pipeline, frame)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("model", [create_xgboost(), LGBMRegressor(n_estimators=8, verbose=-1)])
def test_dict_vectorizer_with_absent_keys_and_none(model, is_sparse):
    records = FRAME.replace("Lima", "<=50K").to_dict("records")
    for index, record in enumerate(records[:120]):
        key = FRAME.columns[index % 3]
        if index % 2:
            del record[key]
        else:
            record[key] = None
    pipeline = make_pipeline(DictVectorizer(sparse=is_sparse), model)
    pipeline.fit(records, TARGET + (FRAME.index < 120) * (FRAME.index % 6))
    assert_same_predictions(pipeline, [*records, {"age": 0, "city": "Rome"}])


def test_key_that_contains_the_separator_is_refused():
    records = FRAME.rename(columns={"city": "city=home"}).to_dict("records")
    pipeline = make_pipeline(DictVectorizer(), create_xgboost()).fit(records, TARGET)
    with pytest.raises(DataError, match="separator"):
        ts.compile(pipeline).predict(records)
    pipeline.set_params(dictvectorizer__separator="|").fit(records, TARGET)
    assert_same_predictions(pipeline, records)


@pytest.mark.parametrize("model", [create_xgboost(), LGBMRegressor(n_estimators=8, verbose=-1)])
def test_sparse_input(model):
    rows = sparse.csr_matrix(FRAME[NUMBERS].to_numpy())
    pipeline = make_pipeline(VarianceThreshold(), model).fit(rows, TARGET)
    assert_same_predictions(pipeline, rows)
    assert_same_predictions(pipeline, rows.toarray())


def test_sparse_input_is_refused_where_the_pipeline_refuses_it():
    rows = FRAME[NUMBERS].to_numpy()
    pipeline = make_pipeline(StandardScaler(), create_xgboost()).fit(rows, TARGET)
    with pytest.raises(DataError, match="sparse"):
        ts.compile(pipeline).predict(sparse.csr_matrix(rows))


def test_imbalanced_learn_samplers_are_skipped():
    imblearn = pytest.importorskip("imblearn", exc_type=ImportError)
    pipeline = imblearn.pipeline.make_pipeline(
        imblearn.under_sampling.RandomUnderSampler(sampling_strategy=0.5, random_state=0),
        make_column_transformer((StandardScaler(), NUMBERS), (OneHotEncoder(), ["city"])),
        imblearn.over_sampling.SMOTE(random_state=0),
        XGBClassifier(n_estimators=8),
    ).fit(FRAME, TARGET > 4)
    expected = pipeline.predict(FRAME, output_margin=True)
    np.testing.assert_array_equal(ts.compile(pipeline).predict_raw(FRAME), expected)
