"""Pipelines and composites in skops archives and MLflow directories."""

import mlflow
import numpy as np
import pandas as pd
import pytest
import skops.io
from mlflow.models import infer_signature
from sklearn import (
    calibration,
    compose,
    ensemble,
    feature_selection,
    impute,
    model_selection,
    multiclass,
    preprocessing,
)
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline, make_union

import treesmith as ts
from tests.importers.archives.estimators import assert_same_model
from tests.support.whole_models import (
    DEFAULTED,
    FACTORIES,
    LOANS,
    create_lightgbm,
    create_pipeline,
    create_xgboost,
    fit_whole_model,
)
from treesmith.errors import ModelError


def create_every_step():
    numbers = make_union(
        preprocessing.QuantileTransformer(n_quantiles=20),
        preprocessing.PowerTransformer(),
        preprocessing.KBinsDiscretizer(3, encode="onehot-dense"),
        preprocessing.RobustScaler(),
        preprocessing.Binarizer(threshold=40),
    )
    columns = compose.make_column_transformer(
        (
            make_pipeline(impute.SimpleImputer(), numbers),
            compose.make_column_selector(dtype_include=np.number),
        ),
        (impute.MissingIndicator(), slice(2, 3)),
        (preprocessing.TargetEncoder(), ["home"]),
        (preprocessing.OrdinalEncoder(encoded_missing_value=-1), ["home"]),
        ("passthrough", ["income"]),
    )
    return make_pipeline(
        columns, feature_selection.SelectFromModel(create_lightgbm()), create_xgboost()
    )


MORE_FACTORIES = {
    "every_step": create_every_step,
    "frames": lambda: make_pipeline(
        compose.make_column_transformer(
            (preprocessing.MinMaxScaler(), ["age"]),
            ("drop", ["note", "home"]),
            remainder="passthrough",
        ),
        create_xgboost(),
    ).set_output(transform="pandas"),
    "search": lambda: model_selection.RandomizedSearchCV(
        create_pipeline(create_xgboost()),
        {"xgbclassifier__max_depth": [2]},
        n_iter=1,
        cv=2,
        scoring="f1",
    ),
    "temperature": lambda: create_pipeline(
        calibration.CalibratedClassifierCV(create_lightgbm(), method="temperature", cv=2)
    ),
    "bagging": lambda: create_pipeline(ensemble.BaggingClassifier(create_lightgbm(), 2)),
    "one_vs_rest": lambda: create_pipeline(multiclass.OneVsRestClassifier(create_lightgbm())),
}


@pytest.mark.parametrize("name", MORE_FACTORIES)
def test_an_archive_equals_its_object(name):
    model = MORE_FACTORIES[name]().fit(LOANS, DEFAULTED)
    assert_same_model(ts.load(skops.io.dumps(model)), ts.load(model))


def test_an_archive_of_a_dict_vectorizer():
    records = LOANS[["income", "home"]].fillna("none").to_dict("records")
    model = make_pipeline(DictVectorizer(), create_xgboost()).fit(records, DEFAULTED)
    assert_same_model(ts.load(skops.io.dumps(model)), ts.load(model))


@pytest.mark.parametrize(
    ("name", "get_part", "attribute", "value"),
    [
        ("stacking", lambda model: model[-1], "stack_method_", ["save_model", "predict"]),
        ("calibrated", lambda model: model, "response_method", "fit"),
        ("calibrated", lambda model: model._curve_scorer, "_response_method", ["fit"]),
        ("xgboost", lambda model: model[0]["text"], "_check_X", np.abs),
    ],
)
def test_an_archive_cannot_choose_the_methods_to_call(name, get_part, attribute, value):
    model = FACTORIES[name]().fit(LOANS, DEFAULTED)
    setattr(get_part(model), attribute, value)
    with pytest.raises(ModelError, match=f"{attribute}.*could run code"):
        ts.load(skops.io.dumps(model))


@pytest.mark.parametrize(
    "step", [CountVectorizer(input="filename"), preprocessing.FunctionTransformer(np.load)]
)
def test_steps_that_open_files_are_not_constructed(step):
    with pytest.raises(ModelError, match=r"(CountVectorizer|load) .*could run code"):
        ts.load(skops.io.dumps(make_pipeline(step, fit_whole_model("xgboost"))))


def save_with_mlflow(model, path, frame):
    mlflow.sklearn.save_model(
        model,
        str(path),
        signature=infer_signature(frame),
        pip_requirements=[],
        pyfunc_predict_fn="predict_proba",
        skops_trusted_types=skops.io.get_untrusted_types(data=skops.io.dumps(model)),
    )
    return mlflow.pyfunc.load_model(str(path))


def test_signature_columns_are_selected_by_name(tmp_path):
    frame = LOANS[["home", "age", "note", "income"]].assign(note=pd.Timestamp(0), id=1)
    pyfunc = save_with_mlflow(fit_whole_model("xgboost"), tmp_path / "model", frame)
    np.testing.assert_array_equal(
        ts.compile(tmp_path / "model").predict(frame), pyfunc.predict(frame)[:, 1]
    )


@pytest.mark.parametrize(
    "types",
    [("float32", "float32"), ("float64", "float64"), ("float32", "int32"), ("float32", "int64")],
)
def test_the_signature_decides_the_type_to_compute_in(types, tmp_path, run_command):
    frame = LOANS[["income", "age"]].fillna(40)
    typed = frame.astype(dict(zip(frame, types, strict=True)))
    model = make_pipeline(
        preprocessing.StandardScaler(), create_xgboost().set_params(n_estimators=30)
    )
    pyfunc = save_with_mlflow(model.fit(typed, DEFAULTED), tmp_path / "model", typed)
    predictor = ts.compile(tmp_path / "model")
    # MLflow widens float32 to a double column, and its server rounds JSON to a float column.
    narrow = frame.astype("float32")
    for rows, converted in (frame, typed), (narrow, narrow.astype(typed.dtypes)):
        np.testing.assert_array_equal(predictor.predict(rows), pyfunc.predict(converted)[:, 1])
    status, report = run_command("verify", tmp_path / "model")
    assert (status, "the fitted Pipeline: 2,000 rows identical" in report) == (0, True), report
