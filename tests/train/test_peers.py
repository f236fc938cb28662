"""Held-out quality compared with LightGBM and CatBoost, on reduced benchmark tasks."""

import pytest

from tests.support import training_tasks as tasks
from tests.support.public_data import load_diamonds


@pytest.fixture(autouse=True)
def reduce_rounds(monkeypatch):
    monkeypatch.setattr(tasks, "ROUNDS", 50)


@pytest.mark.parametrize(("kind", "target"), [("Regressor", "price"), ("Classifier", "cut")])
@pytest.mark.parametrize(
    ("fit_model", "fit_peer"),
    [(tasks.fit_leafwise, tasks.fit_lightgbm), (tasks.fit_oblivious, tasks.fit_catboost)],
)
def test_diamonds_are_learned_as_well_as_by_the_peer(kind, target, fit_model, fit_peer):
    task = tasks.split_task(kind, *load_diamonds(target), row_count=30_000)
    assert task.score_model(fit_model(task))[1] < 1.01 * task.score_model(fit_peer(task))[1]


@pytest.mark.parametrize(("name", "margin"), [("sparse", 0.002), ("ranking", 0.005)])
def test_ratings_are_learned_as_well_as_by_lightgbm(name, margin):
    task = tasks.TASKS[name]()
    expected = task.score_model(tasks.fit_lightgbm(task))[1]
    assert task.score_model(tasks.fit_leafwise(task))[1] > expected - margin
