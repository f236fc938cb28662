"""Objective x booster x missing values x categories x file form, against XGBoost itself."""

import json

import numpy as np
import pytest
import xgboost

import treesmith as ts
from tests.support.boosters import (
    assert_matches_xgboost,
    make_target,
    make_training_rows,
    mark_compiled_cases,
    train_xgboost,
)
from treesmith.importers.xgboost.objectives import LINKS
from treesmith.model.serialization import serialize_record

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# Maps a name, whose first word is the objective, to a target kind and training parameters.
TASKS = {
    "reg:squarederror": ("real", {}),
    "reg:squarederror of three targets": ("several", {}),
    "reg:linear": ("real", {}),
    "reg:squaredlogerror": ("positive", {}),
    "reg:pseudohubererror": ("real", {}),
    "reg:absoluteerror": ("real", {}),
    "reg:quantileerror": ("real", {"quantile_alpha": [0.45, 0.5, 0.55]}),
    "reg:expectileerror": ("real", {"expectile_alpha": [0.2, 0.5, 0.9]}),
    "reg:normal": ("real", {}),
    "reg:logistic": ("share", {}),
    "reg:gamma": ("positive", {}),
    "reg:tweedie": ("positive", {}),
    "count:poisson": ("positive", {}),
    "survival:cox": ("positive", {}),
    "survival:aft": ("positive", {}),
    "binary:logistic": ("binary", {}),
    "binary:logistic of two labels": ("labels", {}),
    "binary:logitraw": ("binary", {}),
    "binary:hinge": ("binary", {}),
    "multi:softprob": ("classes", {"num_class": 3}),
    "multi:softmax": ("classes", {"num_class": 3}),
    "rank:pairwise": ("classes", {}),
    "rank:ndcg": ("classes", {}),
    "rank:map": ("binary", {}),
}
BOOSTERS = {
    "gbtree": {},
    "dart": {"booster": "dart", "rate_drop": 0.5, "one_drop": True},
    "forest": {"num_parallel_tree": 2, "subsample": 0.7},
    "vector": {"multi_strategy": "multi_output_tree"},
    "gblinear": {"booster": "gblinear"},
}
SEVERAL_OUTPUTS = [name for name in TASKS if " of " in name or name.startswith("multi")]
MISSING = {"complete": None, "nan": np.nan, "sentinel": -999.0}


def generate_cases():
    for task in TASKS:
        for booster in BOOSTERS:
            if booster == "vector" and task not in SEVERAL_OUTPUTS:
                continue
            if booster == "gblinear" and task in ("reg:absoluteerror", "reg:quantileerror"):
                continue  # XGBoost cannot train these.
            numeric = booster == "gblinear"
            for missing in MISSING:
                for categories in [False] if numeric else [False, True]:
                    yield task, booster, missing, categories


def test_the_matrix_has_every_objective():
    assert {name.split()[0] for name in TASKS} == set(LINKS)


@pytest.mark.parametrize(
    ("task", "kind", "missing", "categories", "build"), mark_compiled_cases(generate_cases())
)
def test_every_form_matches(task, kind, missing, categories, build):
    x, score = make_training_rows(MISSING[missing], categories)
    objective, (target_kind, settings) = task.split()[0], TASKS[task]
    missing = -999.0 if missing == "sentinel" else np.nan
    booster = train_xgboost(
        x,
        make_target(target_kind, score),
        missing=missing,
        categories=categories,
        **{"objective": objective, "max_depth": 3, "max_bin": 32, **settings, **BOOSTERS[kind]},
    )
    ensemble = ts.load(booster, missing=missing)
    in_place = kind not in ("dart", "gblinear")
    assert_matches_xgboost(ensemble, booster, missing, in_place=in_place, build=build)

    saved = serialize_record(ensemble)
    assert serialize_record(ts.load(saved)) == saved
    for form in ("json", "ubj"):
        assert serialize_record(ts.load(booster.save_raw(form), missing=missing)) == saved

    if kind in ("gbtree", "forest"):
        told = {"config": booster.save_config(), "missing": missing}
        booster.feature_types = booster.feature_types or ["q"] * 4
        for form in ("text", "json"):
            dump = json.dumps(booster.get_dump(with_stats=True, dump_format=form))
            assert_same_trees(ts.load(dump.encode(), **told), ensemble)


def assert_same_trees(actual, expected):
    assert actual.signals == expected.signals
    np.testing.assert_array_equal(actual.aggregation.start, expected.aggregation.start)
    tables = "left right signal threshold missing_left set_start set_values value leaf_id output"
    for name in [*tables.split(), "cover", "gain"]:
        np.testing.assert_array_equal(getattr(actual.trees, name), getattr(expected.trees, name))


@pytest.mark.parametrize(
    "name",
    [
        "xgb_1.1_mushroom_binary.json",
        "xgb_2.0_iris_softmax.ubj",
        "xgb_3.1_regression.json",
        "xgb_3.2_categorical_binary.json",
    ],
)
def test_public_models(public_models, name):
    path = public_models / name
    assert_matches_xgboost(ts.load(path), xgboost.Booster(model_file=path))
