"""LightGBM's edge cases."""

import json
import re

import lightgbm
import numpy as np
import pandas as pd
import pytest

import treesmith as ts
from tests.support.boosters import (
    assert_matches_lightgbm,
    assert_same_bits,
    make_target,
    make_training_frame,
    make_training_rows,
    train_lightgbm,
)
from treesmith.errors import ModelError
from treesmith.importers.lightgbm.features import ZERO_BAND

X, SCORE = make_training_rows(np.nan)
SMALL = {"n_estimators": 3, "verbose": -1, "n_jobs": 1, "min_data_per_group": 5}


def assert_same_on(booster, x):
    assert_same_bits(ts.compile(booster).predict(x), booster.predict(x))


@pytest.mark.parametrize("missing", [None, np.nan])
def test_nan_and_invalid_codes_at_a_categorical_split(missing):
    x, score = make_training_rows(missing, categories=True)
    booster = train_lightgbm(x, score, categories=True)
    assert ts.load(booster).is_set_split.any()
    for code in (np.nan, -0.5, -1, 1.9, 4, 1000, 2**31, 2**32, np.inf):
        x[:, 2:] = code
        assert_same_on(booster, x)


@pytest.mark.parametrize("settings", [{"zero_as_missing": True}, {"use_missing": False}, {}])
def test_zero_as_missing_and_the_other_missing_types(settings):
    booster = train_lightgbm(X, SCORE, **settings)
    beside = np.nextafter(ZERO_BAND, 1)
    for value in (np.nan, 0.0, -0.0, ZERO_BAND, -ZERO_BAND, beside, -beside):
        assert_same_on(booster, np.where(np.isnan(X), value, X))


def test_float64_thresholds_are_not_narrowed():
    x = 1 + np.arange(300.0)[:, None] * 1e-12
    booster = train_lightgbm(x, np.arange(300.0))
    assert len(set(booster.predict(x))) > 5
    assert_same_on(booster, x)


def test_infinite_thresholds():
    booster = train_lightgbm(X, np.isnan(X[:, 0]))
    for source in (booster, json.dumps(booster.dump_model()).encode()):
        assert np.inf in ts.load(source).trees.threshold
        x = np.array([[value] * 4 for value in (1e305, np.inf, -np.inf, np.nan)])
        assert_same_bits(ts.compile(source).predict(x), booster.predict(x))


def test_average_output_divides_by_the_rounds_used():
    forest = {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.7, "objective": "binary"}
    booster = train_lightgbm(X, make_target("binary", SCORE), **forest)
    for rounds in (2, 3):
        assert ts.load(booster, rounds=rounds).output.divisor == rounds
        assert_matches_lightgbm(ts.load(booster, rounds=rounds), booster, rounds)


def test_linear_leaves_are_not_ignored():
    booster = train_lightgbm(X, SCORE, linear_tree=True)
    assert ts.load(booster).trees.linear.coefficient.any()
    assert_same_on(booster, X)


@pytest.mark.parametrize("linear", [False, True])
def test_trees_of_one_leaf(linear):
    booster = train_lightgbm(X, SCORE, min_gain_to_split=1e9, linear_tree=linear)
    for source in (booster, json.dumps(booster.dump_model()).encode()):
        assert_matches_lightgbm(ts.load(source), booster)
        assert ts.load(source).trees.cover > 0


@pytest.mark.parametrize("keep", [False, True])
def test_early_stopping_is_honoured(keep):
    booster = lightgbm.train(
        {"verbose": -1, "learning_rate": 1, "early_stopping_round": 2},
        lightgbm.Dataset(X[:200], SCORE[:200]),
        valid_sets=[lightgbm.Dataset(X[200:], SCORE[200:])],
        keep_training_booster=keep,
    )
    origin = ts.load(booster).origin
    assert origin.best_rounds == origin.rounds
    assert origin.rounds == booster.best_iteration == origin.stored_rounds - 2 * keep
    assert_matches_lightgbm(ts.load(booster), booster)


@pytest.mark.parametrize("keep", [False, True])
def test_a_sigmoid_has_the_digits_that_the_booster_uses(keep):
    settings = {"objective": "binary", "sigmoid": 1 / 3, "verbose": -1}
    data = lightgbm.Dataset(X, make_target("binary", SCORE))
    assert_same_on(lightgbm.train(settings, data, 3, keep_training_booster=keep), X)


@pytest.mark.parametrize(
    ("kind", "objective"),
    [("binary", None), ("binary", "regression"), ("classes", None), ("classes", "ova")],
)
def test_labels(kind, objective):
    y = np.array(["low", "mid", "high"])[make_target(kind, SCORE)]
    model = lightgbm.LGBMClassifier(objective=objective, **SMALL).fit(X, y)
    np.testing.assert_array_equal(ts.compile(model).predict_label(X), model.predict(X))


def test_cover_and_gain_match_lightgbm():
    booster = train_lightgbm(X, SCORE)
    trees, table = ts.load(booster).trees, booster.trees_to_dataframe()
    is_leaf = table["split_feature"].isna()
    assert sorted(trees.cover) == sorted(table["count"][is_leaf])
    np.testing.assert_allclose(sorted(trees.gain), sorted(table["split_gain"][~is_leaf]), rtol=1e-5)


def test_default_feature_names_are_ignored():
    assert not ts.load(train_lightgbm(X, SCORE)).inputs.named
    assert ts.load(lightgbm.LGBMRegressor(**SMALL).fit(*make_training_frame())).inputs.named


def test_reordered_frame_categories():
    frame, y = make_training_frame(("red", "grün", 'a "b"', "x=y"))
    model = lightgbm.LGBMRegressor(**SMALL).fit(frame, y)
    assert ts.load(model).inputs.features[2].categories == (30, 10, 20)
    reordered = frame.assign(colour=pd.Categorical(frame["colour"].astype(str)))
    assert_same_bits(ts.compile(model).predict(reordered.iloc[:, ::-1]), model.predict(frame))


WORDS, NUMBERS = ["c", "a", "b"], [2, 0, 1]


@pytest.mark.parametrize(
    ("categories", "ordered", "declared", "integer_count", "placed"),
    [
        (WORDS, False, "auto", 3, True),
        (WORDS, True, "auto", 9, True),
        (WORDS, True, "auto", 3, False),
        (WORDS, True, ["rival"], 2, False),
        (NUMBERS, False, "auto", 2, True),
        (NUMBERS, False, "auto", 3, False),
        (NUMBERS, True, ["rival"], 3, False),
    ],
)
def test_categories_are_assigned_only_if_unambiguous(
    categories, ordered, declared, integer_count, placed
):
    """`integers` is a column of small integers, to which the category list could also belong."""
    random = np.random.default_rng(0)
    codes, integers = random.integers(3, size=300), random.integers(integer_count, size=300)
    frame = pd.DataFrame(
        {"rival": integers, "own": pd.Categorical.from_codes(codes, categories, ordered)}
    )
    model = lightgbm.LGBMRegressor(**SMALL).fit(
        frame, codes + integers, categorical_feature=declared
    )
    inputs = ts.load(model).inputs
    assert [feature.categories for feature in inputs.features] == [
        None,
        tuple(categories) if placed else None,
    ]
    assert inputs.unplaced_categories == (() if placed else (tuple(categories),))
    assert_same_on(model, frame)


@pytest.fixture(scope="module")
def text():
    return lightgbm.LGBMRegressor(**SMALL).fit(*make_training_frame()).booster_.model_to_string()


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        ("version=v4", "version=v5", "version 'v5'"),
        ("objective=regression", "objective=cauchy", "objective 'cauchy'"),
        ("objective=regression", "objective=regression cube", "field 'cube'"),
        ("objective=regression", "objective=multiclass num_class:3", "does not have 1 outputs"),
        ("label_index=0", "output_scale=2", "field 'output_scale'"),
        ("is_linear=0", "is_cubic=1", "field 'is_cubic'"),
        (r"decision_type=\d+", "decision_type=12", "decision types"),
        ("max_feature_idx=2", "max_feature_idx=1999999999", "2,000,000,000 features.*limit"),
        ("iteration=1", "iteration=2000000000", "2,000,000,000 outputs.*limit"),
        (r"num_leaves=\d+", "num_leaves=2000000000", "wrong length"),
        (r"left_child=\d+", "left_child=0", "two parents"),
        (r"left_child=\d+", "left_child=99", "outside its tree"),
        (r"left_child=\d+", "left_child=-99", "outside its tree"),
        (r"split_feature=\d+", "split_feature=3", "feature 3 is outside the range 0..2"),
        (r"cat_boundaries=0 \d+", "cat_boundaries=0 2000000000", "set is cut short"),
        (r"(?s)Tree=2.*end of trees", "end of trees", "trees are missing"),
        (r"(?s)end of trees.*", "", "cut short"),
        (r"(?s)\[num_threads.*", "", "cut short"),
    ],
)
def test_what_cannot_be_predicted_is_rejected_by_name(text, pattern, replacement, message):
    if "missing" not in message:
        text = re.sub("tree_sizes=.*\n", "", text)
    with pytest.raises(ModelError, match=message):
        ts.load(re.sub(pattern, replacement, text, count=1).encode())


def test_a_file_truncated_in_its_footer_is_rejected_if_it_may_have_lost_categories(text):
    lines = text.splitlines(keepends=True)
    complete_count = (
        lines.index("end of parameters\n") + 1
    )  # All that LightGBM writes outside Python.
    for end in (complete_count, complete_count + 1):
        assert ts.load("".join(lines[:end]).encode()).inputs.codes_unconfirmed
    for end in {*range(lines.index("end of trees\n"), len(lines))} - {
        complete_count,
        complete_count + 1,
    }:
        with pytest.raises(ModelError, match="cut short"):
            ts.load("".join(lines[:end]).encode())


def test_a_dump_too_old_to_state_its_objective():
    dump = train_lightgbm(X, SCORE).dump_model()
    del dump["objective"], dump["average_output"]
    with pytest.raises(ModelError, match="omits the objective"):
        ts.load(json.dumps(dump).encode())


def test_objects_that_cannot_be_read():
    with pytest.raises(ModelError, match="pass a fitted model"):
        ts.load(lightgbm.LGBMRegressor())
    with pytest.raises(ModelError, match="Dataset is not a model"):
        ts.load(lightgbm.Dataset(X))
    with pytest.raises(ModelError, match="list of models is empty"):
        ts.load(lightgbm.CVBooster())
    with pytest.raises(ModelError, match="pred_early_stop"):
        ts.load(lightgbm.LGBMRegressor(pred_early_stop=True, **SMALL).fit(X, SCORE))


@pytest.mark.parametrize("linear", [False, True])
def test_a_byte_lost_from_a_tree_is_rejected(linear):
    content = train_lightgbm(X, SCORE, 2, num_leaves=3, linear_tree=linear).model_to_string()
    trimmed = re.sub(" +\n", "\n", content)
    assert ts.load(trimmed.encode()).compute_digest() == ts.load(content.encode()).compute_digest()
    for index in range(content.index("Tree=0"), content.index("end of trees")):
        if not content[index].isspace():
            with pytest.raises(ModelError):
                ts.load((content[:index] + content[index + 1 :]).encode())


def test_a_dump_that_clips_finite_thresholds_is_rejected():
    booster = train_lightgbm(np.abs(X) * 1e303, SCORE)
    with pytest.raises(ModelError, match="clips a threshold"):
        ts.load(json.dumps(booster.dump_model()).encode())


@pytest.mark.parametrize("named", [False, True])
def test_codes_are_values_only_where_the_model_shows_it(named):
    x, score = make_training_rows(categories=True)
    rows = pd.DataFrame(x, columns=list("abcd")) if named else x
    booster = train_lightgbm(rows, score, categories=True)
    text = booster.model_to_string()
    for source in (booster, text.encode(), json.dumps(booster.dump_model()).encode()):
        assert not ts.load(source).inputs.codes_unconfirmed
    without_line = text.partition("pandas_categorical")[0]
    assert ts.load(without_line.encode()).inputs.codes_unconfirmed == named
    from_data_file = without_line.replace("[data: ]", "[data: train.csv]")
    assert not ts.load(from_data_file.encode()).inputs.codes_unconfirmed
