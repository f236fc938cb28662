"""Objective x booster x missing values x categories x file form, against LightGBM itself."""

import itertools
import json

import lightgbm
import numpy as np
import pytest

import treesmith as ts
from tests.support.boosters import (
    assert_matches_lightgbm,
    make_target,
    make_training_rows,
    mark_compiled_cases,
    train_lightgbm,
)
from treesmith.importers.lightgbm.translate import LINKS
from treesmith.model.serialization import serialize_record


def compute_squared_error(scores, data):
    return scores - data.get_label(), np.ones(len(scores))


# Maps a name, whose first word is the objective, to a target kind and training parameters.
TASKS = {
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair"), ("real", {})),
    **dict.fromkeys(("quantile", "mape"), ("real", {})),
    **dict.fromkeys(("regression sqrt", "quantile sqrt"), ("real", {"reg_sqrt": True})),
    **dict.fromkeys(("huber sqrt", "poisson sqrt"), ("positive", {"reg_sqrt": True})),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), ("positive", {})),
    **dict.fromkeys(("cross_entropy", "cross_entropy_lambda"), ("share", {})),
    **dict.fromkeys(("lambdarank", "rank_xendcg"), ("classes", {})),
    "binary": ("binary", {"sigmoid": 0.7}),
    "multiclass": ("classes", {"num_class": 3}),
    "multiclassova": ("classes", {"num_class": 3, "sigmoid": 1.3}),
    "custom": ("real", {"objective": compute_squared_error}),
}
BOOSTERS = {
    "gbdt": {},
    "dart": {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0},
    "forest": {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.7},
    "linear": {"linear_tree": True},
}
MISSING = {"complete": (None, {}), "nan": (np.nan, {}), "zero": (0.0, {"zero_as_missing": True})}
UNTRAINABLE = [{"custom", "forest"}, {"regression_l1", "linear"}, {"linear", "zero"}]
CASES = [
    case
    for case in itertools.product(TASKS, BOOSTERS, MISSING, (False, True))
    if not any(pair.issubset(case) for pair in UNTRAINABLE)
]


def test_the_matrix_has_every_objective():
    version_2_names = {"xentropy", "xentlambda"}
    assert {name.split()[0] for name in TASKS} == set(LINKS) - version_2_names


@pytest.mark.parametrize(
    ("task", "kind", "missing", "categories", "build"), mark_compiled_cases(CASES)
)
def test_every_form_matches(task, kind, missing, categories, build):
    gap, missing_settings = MISSING[missing]
    x, score = make_training_rows(gap, categories)
    target_kind, settings = TASKS[task]
    settings = {"objective": task.split()[0], **settings, **BOOSTERS[kind], **missing_settings}
    booster = train_lightgbm(x, make_target(target_kind, score), categories=categories, **settings)
    ensemble = ts.load(booster)
    assert_matches_lightgbm(ensemble, booster, build=build)

    saved = serialize_record(ensemble)
    assert serialize_record(ts.load(saved)) == saved
    assert serialize_record(ts.load(booster.model_to_string().encode())) == saved
    dumped = ts.load(json.dumps(booster.dump_model()).encode())
    np.testing.assert_allclose(dumped.trees.gain, ensemble.trees.gain, rtol=1e-5)
    object.__setattr__(dumped.trees, "gain", ensemble.trees.gain)  # The text form rounds gains.
    assert serialize_record(dumped) == saved


@pytest.mark.parametrize(
    "name",
    [
        "lgb_v2_iris_random_forest.txt",
        "lgb_v3_airline_binary_categorical.txt",
        "lgb_v3_insurance_pandas_categorical.txt",
    ],
)
def test_public_models(public_models, name):
    path = public_models / name
    assert_matches_lightgbm(ts.load(path), lightgbm.Booster(model_file=path))
