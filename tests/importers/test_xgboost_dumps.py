import json

import numpy as np
import pandas as pd
import pytest
import xgboost

import treesmith as ts
from tests.support.boosters import (
    assert_matches_xgboost,
    make_target,
    make_training_frame,
    make_training_rows,
    train_xgboost,
)
from treesmith.errors import DataError, ModelError
from treesmith.model import reference

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, SCORE = make_training_rows(np.nan)
SETTINGS = {"objective": "reg:squarederror", "base_score": 0.25, "booster": "gbtree"}
STATED = SETTINGS | {"tree_count": 3}


@pytest.fixture(params=["text", "json"])
def dump(request, tmp_path):
    def write(booster):
        booster.dump_model(tmp_path / "dump", dump_format=request.param)
        return tmp_path / "dump"

    return write


@pytest.mark.parametrize("settings", [{}, {"tree_method": "exact", "gamma": 8}, {"gamma": 1e9}])
def test_a_dump_matches_with_stated_options(dump, settings):
    booster = train_xgboost(X, SCORE, **SETTINGS, **settings)
    ensemble = ts.load(dump(booster), **STATED, feature_names=list("abcd"), rounds=2)
    assert_matches_xgboost(ensemble, booster, rounds=2)
    assert ensemble.trees.cover is None


@pytest.mark.parametrize("absent", STATED)
def test_every_omitted_option_is_required(dump, absent):
    with pytest.raises(DataError, match=f"config.*also state {absent};"):
        ts.load(dump(train_xgboost(X, SCORE)), **STATED | {absent: None})


@pytest.mark.parametrize("kind", ["classes", "several"])
def test_a_forest_with_several_outputs_needs_its_config(dump, kind):
    settings = {"objective": "multi:softprob", "num_class": 3} if kind == "classes" else {}
    booster = train_xgboost(
        X, make_target(kind, SCORE), 2, num_parallel_tree=4, subsample=0.8, **settings
    )
    assert_matches_xgboost(ts.load(dump(booster), config=booster.save_config()), booster)
    stated = STATED | {"tree_count": 24, "base_score": [0.5] * 3}
    with pytest.raises(DataError, match=r"num_parallel_tree.*config"):
        ts.load(dump(booster), **stated)


@pytest.mark.parametrize("settings", [{"rate_drop": 0.3}, {"booster": "dart", "one_drop": True}])
def test_dart_is_rejected(dump, settings):
    booster = train_xgboost(X, SCORE, **settings)
    for options in ({"config": booster.save_config()}, STATED | {"booster": "dart"}):
        with pytest.raises(ModelError, match=r"'dart'.*save_model"):
            ts.load(dump(booster), **options)


def test_the_config_of_a_reloaded_booster_needs_the_booster_option(dump):
    dart, gbtree = (
        xgboost.Booster(model_file=train_xgboost(X, SCORE, one_drop=one_drop).save_raw())
        for one_drop in (True, False)
    )
    with pytest.raises(DataError, match=r"dropout.*booster='gbtree'"):
        ts.load(dump(dart), config=dart.save_config())
    ensemble = ts.load(dump(gbtree), config=gbtree.save_config(), booster="gbtree")
    assert_matches_xgboost(ensemble, gbtree)


def test_a_dump_truncated_between_trees_is_rejected(dump):
    booster = train_xgboost(X, SCORE)
    for options in ({"config": booster.save_config()}, STATED):
        with pytest.raises(ModelError, match=r"has 2 trees.*states 3"):
            ts.load(dump(booster[:2]), **options)


def test_a_config_must_fit_the_dump_and_the_options(dump):
    booster = train_xgboost(X, SCORE, **SETTINGS)
    path, config = dump(booster), booster.save_config()
    assert len(ts.load(path, config=config, **STATED).inputs.features) == 4
    for name, value in {"objective": "reg:gamma", "base_score": 1, "tree_count": 2}.items():
        with pytest.raises(DataError, match=f"{name} contradicts config"):
            ts.load(path, config=config, **{name: value})
    with pytest.raises(DataError, match="has only 1 features"):
        ts.load(path, config=train_xgboost(X[:, :1], SCORE).save_config())
    for other in ("{", {"learner": {}}, booster.save_raw("json").decode()):
        with pytest.raises(DataError, match="not an XGBoost configuration"):
            ts.load(path, config=other)


@pytest.mark.parametrize("threshold", [-(2**31), 2**31 - 1])
def test_overflowed_integer_thresholds_are_rejected(threshold):
    text = f"0:[time<{threshold}] yes=1,no=2,missing=2\n1:leaf=1\n2:leaf=2\n"
    with pytest.raises(ModelError, match="'time' overflowed"):
        ts.load(text.encode(), **STATED | {"tree_count": 1}, feature_names=["time"])


def test_a_huge_feature_index_does_not_decide_the_number_of_features():
    text = b"0:[f4000000<0.5] yes=1,no=2,missing=2\n1:leaf=1\n2:leaf=2\n"
    with pytest.raises(DataError, match="at most 65,536 features"):
        ts.load(text, **STATED | {"tree_count": 1})


def test_a_feature_with_rounded_thresholds_takes_only_integers(dump):
    frame = pd.DataFrame({"age": (SCORE * 3).astype("int64"), "income": X[:, 0]})
    booster = xgboost.train({"tree_method": "exact"}, xgboost.DMatrix(frame, SCORE), 3)
    predictor = ts.compile(dump(booster), config=booster.save_config(), feature_names=list(frame))
    assert [feature.integers_only for feature in predictor.signature.inputs.features] == [
        True,
        False,
    ]
    np.testing.assert_array_equal(predictor.predict(frame), booster.inplace_predict(frame))
    with pytest.raises(DataError, match="age"):
        predictor.predict(frame.assign(age=frame.age + 0.75))


def test_classes_must_be_counted(dump):
    stated = {"objective": "multi:softprob", "base_score": 0.5}
    booster = train_xgboost(X, make_target("classes", SCORE), num_class=3, **stated)
    stated |= {"booster": "gbtree", "tree_count": 9}
    assert_matches_xgboost(ts.load(dump(booster), **stated, classes=[0, 1, 2]), booster)
    with pytest.raises(DataError, match="number of classes"):
        ts.load(dump(booster), **stated)
    with pytest.raises(DataError, match="not whole rounds"):
        ts.load(dump(booster), **stated, classes=["a", "b"])


def test_vector_leaves(dump):
    booster = train_xgboost(
        X, make_target("several", SCORE), multi_strategy="multi_output_tree", **SETTINGS
    )
    assert_matches_xgboost(ts.load(dump(booster), **STATED), booster)


def test_named_features_need_their_order(dump):
    frame, y = make_training_frame()
    frame.columns = names = ["weight, kg", "colour: {hue}", "1"]
    booster = xgboost.train(SETTINGS, xgboost.DMatrix(frame, y, enable_categorical=True), 3)
    assert_matches_xgboost(ts.load(dump(booster), **STATED, feature_names=names), booster)
    with pytest.raises(DataError, match="omits their order"):
        ts.load(dump(booster), **STATED)
    with pytest.raises(DataError, match="'weight, kg'; add it"):
        ts.load(dump(booster), **STATED, feature_names=names[1:])


def test_lossy_dumps_are_rejected(dump):
    indicators = xgboost.DMatrix(X > 0, SCORE, feature_types=["i"] * 4)
    with pytest.raises(ModelError, match="indicator feature"):
        ts.load(dump(xgboost.train(SETTINGS, indicators, 3)), **STATED)
    with pytest.raises(ModelError, match="gblinear"):
        ts.load(dump(train_xgboost(X, SCORE, booster="gblinear")), **STATED)


def test_only_a_json_dump_holds_long_vector_leaves():
    booster = train_xgboost(X, np.outer(SCORE, range(5)), multi_strategy="multi_output_tree")
    text, nested = (json.dumps(booster.get_dump(dump_format=form)) for form in ("text", "json"))
    assert_matches_xgboost(ts.load(nested.encode(), config=booster.save_config()), booster)
    with pytest.raises(ModelError, match="abbreviates"):
        ts.load(text.encode(), config=booster.save_config())


def test_a_base_score_must_suit_the_objective(dump):
    with pytest.raises(ModelError, match="outside the range of binary:logistic"):
        ts.load(
            dump(train_xgboost(X, SCORE)),
            **STATED | {"objective": "binary:logistic", "base_score": -1.5},
        )


def test_a_text_dump_truncated_inside_its_last_number():
    with pytest.raises(ModelError, match="cut short"):
        ts.load(b"booster[0]:\n0:leaf=0.12", **STATED)


def test_a_json_dump_too_deep_for_recursion():
    levels = 6000
    opening = "".join(
        f'{{"nodeid": {node}, "split": "f0", "split_condition": {node}, "yes": {node + 1}, '
        f'"no": {node + 2}, "missing": {node + 1}, '
        f'"children": [{{"nodeid": {node + 1}, "leaf": {node + 1}}}, '
        for node in range(0, 2 * levels, 2)
    )
    text = f'[{opening}{{"nodeid": {2 * levels}, "leaf": -1}}{"]}" * levels}]'
    rows = np.array([[100.0], [1e9]])
    ensemble = ts.load(text.encode(), **STATED | {"tree_count": 1})
    assert reference.predict(ensemble, rows).tolist() == [[103.25], [-0.75]]
