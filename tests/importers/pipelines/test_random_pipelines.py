"""Random pipelines predict as their fitted objects do, and refuse what those refuse.

TREESMITH_PIPELINE_SEEDS=START:STOP selects other draws.
"""

import os

import catboost
import numpy as np
import pandas as pd
import pytest
import sklearn

import treesmith as ts
from tests.support.random_pipelines import draw_case
from treesmith.importers.catboost.hashing import hash_categories
from treesmith.model import reference
from treesmith.model.feature_rules import MAX_FINITE

SEEDS = range(*map(int, os.environ.get("TREESMITH_PIPELINE_SEEDS", "0:50").split(":")))
MIN_ROW_COUNT = 600


def list_numbers(ensemble, index, training, dtype, rng):
    """Return training values, and the floats at and beside every edge of the feature."""
    feature = ensemble.inputs.features[index]
    if feature.allowed_values is not None:
        return np.array(feature.allowed_values, dtype)
    transforms = {reader.transform for reader in ensemble.readers if reader.feature == index}
    transforms.discard(None)
    functions = [
        steps for item in transforms for steps in (item.steps, item.float32_steps) if steps
    ]
    known = training.astype("float64").dropna().to_numpy()
    edges = np.concatenate([[0, -1, 1], *(steps.edges for steps in functions)])
    edges = np.unique(edges[np.abs(edges) < 1e9]).astype(dtype)
    keys = edges.view(f"i{edges.itemsize}")
    distances = [-1, 0, 1, *(rng.integers(-scale, scale, len(keys)) for scale in (4, 40, 4000))]
    neighbours = [(keys + distance).astype(keys.dtype).view(dtype) for distance in distances]
    values = np.concatenate([known, *neighbours], dtype=dtype)
    low, high = np.array(feature.bounds or (-np.inf, np.inf))
    return values[(values >= low) & (values <= high) & (values != feature.excluded_value)]


def list_categories(case, feature, training):
    """Return the feature's values, and those of the special values that it accepts."""
    if feature.kind == "hashed":
        values = [*training.dropna().unique().tolist(), 7 if training.dtype.kind == "i" else "new"]
        return values + [np.nan] * (feature.missing_text is not None)
    values = [*feature.categories, *["new"] * (feature.unseen == "code")]
    values += [None] * (feature.none != "error" and training.dtype != "category")
    return values + [np.nan] * (feature.accepts_missing and case.container != "polars")


def build_rows(case, ensemble, dtypes, rng):
    columns = {}
    for index, feature in enumerate(ensemble.inputs.features):
        name = feature.name if ensemble.inputs.named else case.training.columns[index]
        training = case.training[name]
        if not feature.is_used:
            columns[name] = training.to_numpy()
        elif feature.kind == "number":
            values = list_numbers(ensemble, index, training, dtypes[index], rng)
            columns[name] = np.append(
                values, np.full(int(feature.accepts_missing), np.nan, values.dtype)
            )
            if is_native(case, training):
                known = training.cat.categories.tolist()
                columns[name] = np.array(known + [7] * (feature.allowed_values is None), object)
        else:
            columns[name] = np.array(list_categories(case, feature, training), object)
    row_count = max(MIN_ROW_COUNT, *map(len, columns.values()))
    frame = pd.DataFrame(index=range(row_count))
    for name, values in columns.items():
        frame[name] = pd.Series(rng.permutation(np.resize(values, row_count)), dtype=values.dtype)
        if is_native(case, case.training[name]):
            frame[name] = pd.Categorical(frame[name].tolist())
    return frame


def is_native(case, training):
    """Return whether the column reaches the estimator as a pandas category."""
    branches = getattr(case.pipeline[0], "transformers", [()])
    return training.dtype == "category" and branches[-1][:2] == ("categories", "passthrough")


def encode_rows(ensemble, frame):
    columns = []
    for feature, name in zip(ensemble.inputs.features, frame, strict=True):
        values = frame[name].astype(object).tolist()
        if not feature.is_used:
            values = np.zeros(len(frame))
        elif feature.kind == "hashed":
            values = hash_categories(feature.missing_text if pd.isna(v) else v for v in values)
        elif feature.kind == "category":
            codes = {value: code for code, value in enumerate(feature.categories)}
            codes[None] = feature.none_code
            values = [codes.get(v, feature.unseen_code) if v == v else np.nan for v in values]
        columns.append(np.array(values, np.float64))
    return np.column_stack(columns)


def list_refused_values(case, feature, name):
    if not feature.is_used or feature.kind == "hashed":
        return []
    is_null_nan = feature.kind == "number" or case.container != "polars"
    values = [np.nan] * (not feature.accepts_missing and is_null_nan)
    values += ["new"] * (feature.unseen == "error")
    values += [None] * (feature.none == "error" and case.container != "dicts")
    values += [12345.0] * (feature.allowed_values is not None)
    values += [feature.excluded_value] * (feature.excluded_value is not None)
    # Box-Cox accepts the NaN of an earlier function, but a feature's bounds are one interval.
    text = case.pipeline.__repr__(10**6)
    has_gap = "box-cox" in text and "ufunc" in text
    low, high = feature.bounds if feature.bounds and not has_gap else (-np.inf, np.inf)
    values += [np.inf] * (high == MAX_FINITE and case.training[name].dtype.kind == "f")
    return values + [v for v in (low - 1 - abs(low), high + 1 + abs(high)) if abs(v) < 1e9]


def predict_with_overflow(case, frame):
    """A step may overflow float32, and Box-Cox float64 too. treesmith scores the limit."""
    try:
        return case.predict(frame)
    except ValueError as error:
        can_overflow = "dtype('float32')" in str(error) or "box-cox" in case.pipeline.__repr__(
            10**6
        )
        if "infinity" not in str(error) or not can_overflow:
            raise
    with sklearn.config_context(assume_finite=True):
        return case.predict(frame)


def assert_same_scores(actual, expected):
    actual = actual.reshape(len(actual), -1)
    np.testing.assert_array_equal(actual, expected[:, -actual.shape[1] :])


@pytest.mark.parametrize("seed", SEEDS)
def test_random_pipeline_matches_fitted_object(seed):
    case, rng = draw_case(seed), np.random.default_rng(seed)
    try:
        ensemble = ts.load(case.pipeline)
    except ts.TreesmithError as error:
        if "lies outside the domain" not in str(error):
            raise
        pytest.skip("a feature's valid values must be an interval")
    features, predictor = ensemble.inputs.features, ts.compile(ensemble)
    mixed = [(np.float32, np.float64)[index] for index in rng.integers(2, size=len(features))]
    for dtypes in [np.float32] * len(features), mixed, [np.float64] * len(features):
        frame = build_rows(case, ensemble, dtypes, rng)
        expected = predict_with_overflow(case, frame)
        try:
            assert_same_scores(predictor.predict_raw(case.convert_rows(frame)), expected)
        except ts.TreesmithError as error:
            is_polars = case.container == "polars" and ensemble.inputs.polars_float32 == "error"
            groups = ensemble.inputs.type_groups
            has_overlap = sum(map(len, groups)) > len(set().union(*groups))
            assert is_polars or (dtypes is mixed and has_overlap), error
            assert "float32" in str(error).lower()
    assert_same_scores(reference.predict_raw(ensemble, encode_rows(ensemble, frame)), expected)

    for feature, name in zip(features, frame, strict=True):
        for value in list_refused_values(case, feature, name):
            rows = frame[:2].copy()
            dtype = "category" if is_native(case, case.training[name]) else rows[name].dtype
            rows[name] = pd.Series([value, rows[name][1]], dtype=dtype)
            with pytest.raises((ValueError, TypeError, catboost.CatBoostError)):
                case.predict(rows)
            with pytest.raises(ts.TreesmithError, match=feature.name):
                predictor.predict(case.convert_rows(rows))
