"""XGBoost's edge cases."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost

import treesmith as ts
from tests.support.boosters import (
    assert_matches_xgboost,
    assert_same_bits,
    make_target,
    make_training_frame,
    make_training_rows,
    train_xgboost,
)
from treesmith.errors import DataError, ModelError
from treesmith.importers.xgboost import ubjson
from treesmith.model import reference
from treesmith.model.serialization import serialize_record

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, SCORE = make_training_rows(np.nan)
SMALL = {"n_estimators": 3, "max_depth": 3, "n_jobs": 1}


def get_document(booster=None):
    return json.loads((booster or train_xgboost(X, SCORE, max_depth=2)).save_raw("json"))


def get_model(document):
    booster = document["learner"]["gradient_booster"]
    return booster.get("gbtree", booster)["model"]


def as_bytes(document):
    return json.dumps(document, separators=",:").encode()


def assert_edited_matches(document, **arguments):
    content = as_bytes(document)
    assert_matches_xgboost(
        ts.load(content), xgboost.Booster(model_file=bytearray(content)), **arguments
    )


def test_nan_and_invalid_codes_at_a_categorical_split():
    x, score = make_training_rows(np.nan, categories=True)
    booster = train_xgboost(x, score, categories=True)
    ensemble = ts.load(booster)
    assert set(ensemble.trees.missing_left[ensemble.is_set_split]) == {True, False}
    for code in (np.nan, -0.5, -1, 1.9, 4, 1000, 2**24, 2**32, np.inf):
        x[:, 2:] = code
        assert_same_bits(ts.compile(ensemble).predict(x), booster.inplace_predict(x))


def test_estimated_and_bracketed_base_score():
    booster = train_xgboost(X, make_target("labels", SCORE), objective="binary:logistic")
    text = get_document(booster)["learner"]["learner_model_param"]["base_score"]
    assert len(set(json.loads(text)) - {0.5}) == 2
    assert_matches_xgboost(ts.load(booster), booster)


@pytest.mark.parametrize("objective", ["binary:logistic", "count:poisson"])
def test_base_margins_have_the_c_library_last_bit(objective):
    document = get_document(train_xgboost(X, make_target("share", SCORE), 1, objective=objective))
    for score in [1e-9, *np.random.default_rng(0).random(40).astype(np.float32)]:
        document["learner"]["learner_model_param"]["base_score"] = f"[{score:.8E}]"
        assert_edited_matches(document, build=False)


@pytest.mark.parametrize("threshold", [np.inf, -np.inf, np.nan, 0.0, 1e-45, -3.4028235e38])
def test_infinite_and_extreme_thresholds(threshold):
    document = get_document()
    document["learner"]["attributes"]["note"] = 'NaN, "-Infinity"'
    for tree in get_model(document)["trees"]:
        tree["split_conditions"][0] = threshold
    assert_edited_matches(document)


def test_decimals_are_rounded_to_float32_once():
    document = get_document()
    get_model(document)["trees"][0]["split_conditions"][-1] = 7.038531e-26
    value = ts.load(as_bytes(document)).trees.value[3, 0]
    assert np.float32(value).view(np.uint32) == 0x15AE43FD
    assert np.float32(7.038531e-26).view(np.uint32) == 0x15AE43FE


def test_early_stopping_applies_only_to_wrappers(tmp_path):
    y = make_target("binary", SCORE)
    model = xgboost.XGBClassifier(early_stopping_rounds=2, learning_rate=1, num_parallel_tree=2)
    model.fit(X[:200], y[:200], eval_set=[(X[200:], y[200:])], verbose=False)
    booster = model.get_booster()
    model.save_model(tmp_path / "wrapper.json")
    booster.save_model(tmp_path / "booster.json")
    for source in (model, tmp_path / "wrapper.json"):
        origin = ts.load(source).origin
        assert origin.rounds == model.best_iteration + 1 < origin.stored_rounds
        assert origin.estimator == "classifier"
        assert_same_bits(ts.compile(source).predict(X), model.predict_proba(X)[:, 1])
    for source in (booster, tmp_path / "booster.json"):
        assert_matches_xgboost(ts.load(source), booster)
        assert ts.load(source).origin.best_rounds == model.best_iteration + 1
    assert_matches_xgboost(ts.load(model, rounds=origin.stored_rounds), booster)


@pytest.mark.parametrize("kind", ["gbtree", "dart"])
def test_rounds(kind):
    settings = {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2}
    booster = train_xgboost(X, make_target("classes", SCORE), booster=kind, **settings)
    assert_matches_xgboost(ts.load(booster, rounds=2), booster, rounds=2, in_place=False)
    with pytest.raises(DataError, match="has only 3"):
        ts.load(booster, rounds=4)


@pytest.mark.parametrize("missing", [0, 0.1, -999.0])
def test_a_wrapper_missing_value(missing):
    x, score = make_training_rows(missing)
    model = xgboost.XGBRegressor(missing=missing, **SMALL).fit(x, score)
    assert_same_bits(ts.compile(model).predict(x), model.predict(x))


@pytest.mark.parametrize(
    ("kind", "objective"),
    [
        *[("binary", f"binary:{name}") for name in ("logistic", "logitraw", "hinge")],
        *[("classes", f"multi:{name}") for name in ("softprob", "softmax")],
        ("binary", "reg:logistic"),
        ("labels", "binary:logistic"),
    ],
)
def test_labels(kind, objective):
    model = xgboost.XGBClassifier(objective=objective, **SMALL).fit(X, make_target(kind, SCORE))
    np.testing.assert_array_equal(ts.compile(model).predict_label(X), model.predict(X))


def test_a_random_forest_and_its_direction_for_nan():
    model = xgboost.XGBRFRegressor(**SMALL).fit(X, SCORE)
    assert_same_bits(ts.compile(model).predict(X), model.predict(X))


def test_reordered_frame_categories():
    frame, y = make_training_frame()
    model = xgboost.XGBRegressor(enable_categorical=True, **SMALL).fit(frame, y)
    features = ts.load(model).inputs.features
    assert [feature.categories for feature in features] == [
        None,
        ("red", "green", "blue", "grey"),
        (30, 10, 20),
    ]
    reordered = frame.assign(colour=pd.Categorical(frame["colour"].astype(str)))
    assert_same_bits(ts.compile(model).predict(reordered.iloc[:, ::-1]), model.predict(frame))


@pytest.mark.parametrize("form", ["json", "ubj"])
def test_category_names_that_are_not_ascii_are_correct_or_unusable(form):
    colours = ("red", "grün", "青", "grey")
    frame, y = make_training_frame(colours)
    model = xgboost.XGBRegressor(enable_categorical=True, **SMALL).fit(frame, y)
    ensemble = ts.load(model.get_booster().save_raw(form))
    assert_matches_xgboost(ensemble, model.get_booster())
    assert ensemble.inputs.features[1].categories == colours
    written_by_3_2 = as_bytes(get_document(model.get_booster()) | {"version": [3, 2, 0]})
    with pytest.raises(DataError, match="colour"):
        ts.compile(written_by_3_2).predict(frame)


def test_unsigned_categories():
    frame, y = make_training_frame()
    frame["size"] = frame["size"].cat.rename_categories(np.array([1, 2, 60000], np.uint16))
    booster = xgboost.XGBRegressor(enable_categorical=True, **SMALL).fit(frame, y).get_booster()
    for form in ("json", "ubj"):
        assert ts.load(booster.save_raw(form)).inputs.features[2].categories == (1, 2, 60000)


def test_pruned_trees():
    booster = train_xgboost(X, SCORE, tree_method="exact", gamma=8)
    assert 2**31 - 1 in get_model(get_document(booster))["trees"][0]["split_indices"]
    assert_matches_xgboost(ts.load(booster), booster)


def test_trees_of_one_leaf():
    booster = train_xgboost(X, SCORE, gamma=1e9)
    assert_matches_xgboost(ts.load(booster), booster)


def test_cover_and_gain_match_xgboost():
    booster = train_xgboost(X, SCORE)
    trees, table = ts.load(booster).trees, booster.trees_to_dataframe()
    is_leaf = table["Feature"] == "Leaf"
    np.testing.assert_allclose(sorted(trees.cover), sorted(table["Cover"][is_leaf]))
    np.testing.assert_allclose(sorted(trees.gain), sorted(table["Gain"][~is_leaf]), rtol=1e-6)


def test_each_layout_of_dart():
    booster = train_xgboost(X, SCORE, booster="dart", rate_drop=0.5, one_drop=True)
    document = get_document(booster)
    model = get_model(document)
    weights = (
        model.pop("weight_drop", None) or document["learner"]["gradient_booster"]["weight_drop"]
    )
    assert set(weights) != {1}
    for layout in (
        {"name": "dart", "gbtree": {"name": "gbtree", "model": model}, "weight_drop": weights},
        {"name": "gbtree", "model": model, "weight_drop": weights},
        {"name": "gbtree", "model": model | {"weight_drop": weights}},
    ):
        document["learner"]["gradient_booster"] = layout
        assert serialize_record(ts.load(as_bytes(document))) == serialize_record(ts.load(booster))


def test_vector_leaves_as_version_2_kept_them():
    booster = train_xgboost(X, make_target("several", SCORE), multi_strategy="multi_output_tree")
    document = get_document(booster)
    for tree in get_model(document)["trees"]:
        leaves, right = np.array(tree["left_children"]) < 0, np.array(tree["right_children"])
        weights = np.zeros((len(leaves), 3))
        weights[leaves] = np.reshape(tree.pop("leaf_weights"), (-1, 3))[right[leaves]]
        tree["base_weights"] = weights.ravel().tolist()
        tree["right_children"] = np.where(leaves, -1, right).tolist()
    assert_matches_xgboost(ts.load(as_bytes(document)), booster)


def test_what_a_version_1_wrapper_saved():
    y = make_target("binary", SCORE)
    booster = train_xgboost(X, y, missing=0, objective="binary:logistic", num_parallel_tree=2)
    document = get_document(booster) | {"version": [1, 3, 3]}
    wrapper = {"type": "XGBClassifier", "missing": 0, "classes_": ["no", "yes"]}
    document["learner"]["attributes"] = {
        "best_iteration": "1",
        "scikit_learn": json.dumps(wrapper | {"num_parallel_tree": 2}),
    }
    model = get_model(document)
    del model["iteration_indptr"], model["gbtree_model_param"]["num_parallel_tree"]
    for tree in model["trees"]:
        tree["default_left"] = list(map(bool, tree["default_left"]))
    ensemble = ts.load(as_bytes(document))
    assert ensemble.label.classes == ("no", "yes")
    assert_matches_xgboost(ensemble, booster, missing=0, rounds=2)


def test_logitraw_base_score_was_once_a_probability():
    y = make_target("binary", SCORE)
    document = get_document(train_xgboost(X, y, objective="binary:logitraw", base_score=0.5))
    assert ts.load(as_bytes(document)).aggregation.start == [0.5]
    assert ts.load(as_bytes(document | {"version": [1, 2, 0]})).aggregation.start == [0]


def test_ubjson_is_the_same_read_a_tree_at_a_time(monkeypatch):
    x, score = make_training_rows(np.nan, categories=True)
    booster = train_xgboost(x, score, 200, categories=True, max_depth=2)
    content = bytes(booster.save_raw("ubj"))
    assert not isinstance(get_model(ubjson.decode_ubjson(content))["trees"], list)
    abreast = serialize_record(ts.load(content))
    monkeypatch.setattr(ubjson, "_index_trees", lambda content, at: None)
    assert serialize_record(ts.load(content)) == abreast


def test_a_tree_of_2000_levels():
    document, levels = get_document(train_xgboost(X, SCORE, 1)), 2000
    nodes = np.arange(2 * levels + 1)
    left = np.where((nodes % 2 == 0) & (nodes < 2 * levels), nodes + 1, -1)
    get_model(document)["trees"][0] = {
        "left_children": left.tolist(),
        "right_children": np.where(left < 0, -1, left + 1).tolist(),
        "split_conditions": (nodes * 1.0).tolist(),
        "split_indices": [0] * len(nodes),
        "default_left": [0] * len(nodes),
    }
    document["learner"]["learner_model_param"]["base_score"] = "0"
    rows = np.array([[-1, 0, 0, 0], [2500, 0, 0, 0], [1e9, 0, 0, 0]])
    assert reference.predict(ts.load(as_bytes(document)), rows).ravel().tolist() == [1, 2503, 4000]


def set_field(*path):
    def set_value(document):
        *parents, name, value = path
        part = get_model(document) if parents[:1] == ["model"] else document
        for step in parents[parents[:1] == ["model"] :]:
            part = part[step]
        part[name] = value

    return set_value


SIZES = ("learner", "learner_model_param")
TREE = ("model", "trees", 1)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (set_field("version", [4, 0, 0]), "does not know XGBoost 4.0.0"),
        (set_field("learner", "objective", "name", "reg:new"), "objective 'reg:new'"),
        (set_field("learner", "objective", "link", "probit"), "field 'link'"),
        (set_field("learner", "gradient_booster", "name", "gbnet"), "booster 'gbnet'"),
        (set_field(*SIZES, "output_scale", "2"), "field 'output_scale'"),
        (set_field("model", "tree_scale", [2]), "field 'tree_scale'"),
        (set_field(*TREE, "leaf_slopes", [2]), "field 'leaf_slopes'"),
        (set_field(*TREE, "split_type", [2] * 7), "split type"),
        (set_field(*SIZES, "num_feature", "2000000000"), "2,000,000,000 features.*limit"),
        (set_field(*SIZES, "num_class", "2000000000"), "2,000,000,000 outputs.*limit"),
        (set_field(*SIZES, "base_score", "[1,2]"), "base scores"),
        (set_field(*TREE, "left_children", [1, 0, 5, -1, -1, -1, -1]), "two parents"),
        (set_field(*TREE, "left_children", [1, 3, 7, -1, -1, -1, -1]), "outside its tree"),
        (set_field(*TREE, "split_indices", [4] * 7), r"feature \d+ is outside the range"),
        (set_field(*TREE, "split_type", [1] * 7), "set is missing"),
        (set_field(*TREE, "default_left", [0] * 6), "default_left has the wrong length"),
        (set_field("model", "tree_info", [0, 0, 1]), r"output \d+ is outside the range"),
        (set_field("model", "tree_info", [0, 0]), "trees are missing"),
        (set_field("model", "weight_drop", [1.0]), "dart weights"),
    ],
)
def test_what_cannot_be_predicted_is_rejected_by_name(edit, message):
    document = get_document()
    edit(document)
    with pytest.raises(ModelError, match=message):
        ts.load(as_bytes(document))


def test_objects_that_are_not_models():
    with pytest.raises(ModelError, match="configuration"):
        ts.load(train_xgboost(X, SCORE).save_config().encode())
    with pytest.raises(ModelError, match="no trees"):
        ts.load(train_xgboost(X, SCORE, 0))
    with pytest.raises(ModelError, match="pass a fitted model"):
        ts.load(xgboost.XGBRegressor())
    with pytest.raises(ModelError, match="pass a fitted model"):
        ts.load(xgboost.Booster())
    with pytest.raises(ModelError, match="DMatrix is not a model"):
        ts.load(xgboost.DMatrix(X))
    with pytest.raises(DataError, match="gblinear"):
        ts.load(train_xgboost(X, SCORE, booster="gblinear"), rounds=1)


def test_a_snapshot_is_read_as_its_model():
    booster = train_xgboost(X, SCORE)
    snapshot = {"Config": json.loads(booster.save_config()), "Model": get_document(booster)}
    for content in (bytes(booster.__getstate__()["handle"]), as_bytes(snapshot)):
        assert serialize_record(ts.load(content)) == serialize_record(ts.load(booster))


def test_codes_are_values_only_where_the_model_shows_it():
    x, score = make_training_rows(categories=True)
    booster = train_xgboost(x, score, categories=True)
    assert not ts.load(booster).inputs.codes_unconfirmed
    booster.feature_names = list("abcd")
    assert not ts.load(booster).inputs.codes_unconfirmed

    frame, y = make_training_frame()
    booster = xgboost.train({}, xgboost.DMatrix(frame, y, enable_categorical=True), 2)
    assert not ts.load(booster).inputs.codes_unconfirmed
    older = get_document(booster) | {"version": [2, 1, 0]}
    del get_model(older)["cats"]
    saved_again = xgboost.Booster(model_file=bytearray(as_bytes(older)))
    for source in (as_bytes(older), saved_again):
        assert ts.load(source).inputs.codes_unconfirmed
        assert not ts.load(source, category_codes=True).inputs.codes_unconfirmed


def test_what_version_3_5_changed():
    frame, y = make_training_frame(("red", "grün", "青", "grey"))
    data = xgboost.DMatrix(frame, np.exp(y), enable_categorical=True)
    document = get_document(xgboost.train({"objective": "count:poisson"}, data, 1))
    document["learner"]["learner_model_param"]["base_score"] = "[1E-9]"
    encoding = get_model(document)["cats"]["enc"][1]
    encoding["utf8_bytes"] = list("redgrün青grey".encode())
    encoding.pop("values", None)
    for minor, score in ((4, 1e-9), (5, 1e-6)):
        ensemble = ts.load(as_bytes(document | {"version": [3, minor, 1]}))
        assert ensemble.inputs.features[1].categories == ("red", "grün", "青", "grey")
        np.testing.assert_allclose(ensemble.aggregation.start, np.log(score), rtol=1e-6)
