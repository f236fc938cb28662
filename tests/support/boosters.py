"""Training data, and comparisons with XGBoost and LightGBM themselves."""

import os

import lightgbm
import numpy as np
import pandas as pd
import xgboost

import treesmith as ts
from treesmith.model import reference
from treesmith.model.boundary_inputs import generate_boundary_inputs

ROWS = 300
TEST_ROW_COUNT = 150


def make_training_rows(missing=None, categories=False):
    """Return four features and a score. With `categories`, the last two features are codes."""
    random = np.random.default_rng(0)
    x = random.normal(size=(ROWS, 4))
    x[random.random(ROWS) < 0.2, 1] = 0
    if categories:
        x[:, 2], x[:, 3] = random.integers(3, size=ROWS), random.integers(14, size=ROWS) * 5
    score = x[:, 0] - x[:, 1] + np.sin(2 * x[:, 2]) + np.cos(x[:, 3])
    if missing is not None:
        is_missing = random.random(x.shape) < 0.15
        x[is_missing] = missing
        score += is_missing @ [3, -3, 2, -2]
    return x, score


def make_target(kind, score):
    ranks = score.argsort().argsort() / len(score)
    return {
        "real": score,
        "positive": np.exp(score / 3),
        "share": ranks,
        "binary": (ranks > 0.6).astype(int),
        "classes": (ranks * 3).astype(int),
        "several": np.column_stack([score, np.abs(score), ranks]),
        "labels": np.column_stack([ranks > 0.3, ranks > 0.7]).astype(int),
    }[kind]


def make_training_frame(colours=("red", "green", "blue", "grey")):
    random = np.random.default_rng(0)
    colour, size = random.integers(len(colours), size=ROWS), random.integers(3, size=ROWS)
    frame = pd.DataFrame(
        {
            "weight": random.normal(size=ROWS),
            "colour": pd.Categorical.from_codes(colour, list(colours)),
            "size": pd.Categorical.from_codes(size, [30, 10, 20]),
        }
    )
    return frame, frame["weight"].to_numpy() + 2 * (colour % 2) - 3 * (size == 1)


def train_xgboost(x, y, rounds=3, missing=np.nan, categories=False, **settings):
    types = ["q", "q", "c", "c"] if categories else None
    data = xgboost.DMatrix(x, y, missing=missing, feature_types=types, enable_categorical=True)
    objective = settings.get("objective", "")
    if objective.startswith("rank:"):
        data.set_group([len(x) // 3] * 3)
    if objective == "survival:aft":
        data.set_info(label_lower_bound=y, label_upper_bound=2 * y)
    return xgboost.train({"nthread": 1, "verbosity": 0, **settings}, data, rounds)


def train_lightgbm(x, y, rounds=3, categories=False, **settings):
    ranks = settings.get("objective") in ("lambdarank", "rank_xendcg")
    data = lightgbm.Dataset(
        x,
        y,
        categorical_feature=[2, 3] if categories else "auto",
        group=[len(x) // 3] * 3 if ranks else None,
    )
    small = {"num_leaves": 12, "min_data_in_leaf": 5, "min_data_per_group": 5, "cat_smooth": 1}
    return lightgbm.train({"verbose": -1, "num_threads": 1, **small, **settings}, data, rounds)


def assert_same_bits(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.ravel(), expected.ravel())


def generate_test_rows(ensemble):
    for precision in ("float32", "float64"):
        yield generate_boundary_inputs(ensemble, TEST_ROW_COUNT, precision).astype(precision)


def assert_matches_xgboost(ensemble, booster, missing=np.nan, rounds=0, in_place=True, build=True):
    """Compare with `inplace_predict`, or without `in_place` (dart, gblinear) with `predict`.

    Without `build`, only the reference evaluator's raw scores are compared.
    """
    predictor = build and ts.compile(ensemble, cache=False)
    span = {"iteration_range": (0, rounds), "validate_features": False}
    for x in generate_test_rows(ensemble):
        finite = np.where(np.abs(x) > 1e38, 1e38, x).astype(x.dtype)  # DMatrix refuses infinity.
        data = xgboost.DMatrix(finite, missing=missing, nthread=1)
        if in_place:
            raw = booster.inplace_predict(x, predict_type="margin", missing=missing, **span)
            response = booster.inplace_predict(x, missing=missing, **span)
        else:
            x = finite
            raw = booster.predict(data, output_margin=True, **span)
            response = booster.predict(data, **span)
        assert_same_bits(reference.predict_raw(ensemble, x), raw)
        if not predictor:
            continue
        assert_same_bits(predictor.predict_raw(x), raw)
        if ensemble.origin.objective == "multi:softmax":
            np.testing.assert_array_equal(predictor.predict_label(x), response)
        else:
            assert_same_bits(predictor.predict(x), response)
    if not predictor:
        return
    offset = np.random.default_rng(0).normal(size=raw.shape).astype(np.float32)
    data = xgboost.DMatrix(finite, missing=missing, base_margin=offset, nthread=1)
    with_offset = booster.predict(data, output_margin=True, **span)
    assert_same_bits(predictor.predict_raw(finite, offset=offset), with_offset)
    if ensemble.trees.linear is None:
        leaves = booster.predict(data, pred_leaf=True, **span).reshape(len(x), -1)
        np.testing.assert_array_equal(predictor.predict_leaves(finite), leaves)


def assert_matches_lightgbm(ensemble, booster, rounds=None, build=True):
    predictor = build and ts.compile(ensemble, cache=False)
    settings = {"num_iteration": rounds, "num_threads": 1}
    for x in generate_test_rows(ensemble):
        raw = booster.predict(x, raw_score=True, **settings)
        assert_same_bits(reference.predict_raw(ensemble, x), raw)
        if predictor:
            assert_same_bits(predictor.predict_raw(x), raw)
            assert_same_bits(predictor.predict(x), booster.predict(x, **settings))
            leaves = booster.predict(x, pred_leaf=True, **settings)
            np.testing.assert_array_equal(predictor.predict_leaves(x), leaves)


def mark_compiled_cases(cases):
    """Add a flag to each case: compile one in seven, which covers every value of every axis."""
    step = 1 if os.environ.get("TREESMITH_TEST_EVERY_BUILD") else 7
    return [(*case, index % step == 0) for index, case in enumerate(cases)]
