"""Random option combinations on small tables with ties, missing values and extreme values."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse

import treesmith as ts
from tests.support.server import RunningServer
from tests.train.samples import predict_reference
from treesmith import train
from treesmith.model.links import LINKS
from treesmith.serve import Client
from treesmith.train.boosting import booster
from treesmith.train.tree import grower


def make_edge_case_table(rng):
    rows, width = rng.choice([2, 3, 9, 60, 400]), rng.choice([1, 2, 5, 40])
    values = [0.0, 1, 2, 3, 7, 300, np.nan, np.inf, -np.inf, -1e300, 1e-310]
    x = rng.choice(values[: rng.integers(2, 12)], (rows, width))
    x[:, 1::3] += rng.normal(size=(rows, 1))
    x[:, 0] = rng.choice([*range(-1, rng.choice([1, 5, 400])), np.nan], rows)
    x[rng.random(x.shape) < rng.choice([0, 0.7, 0.97])] = 0
    weight = rng.choice([None, 1, 2])
    weight = weight and np.append([1, 1], rng.exponential(size=rows - 2) ** (8 * weight - 7))
    return sparse.csr_array(x) if rng.random() < 0.5 else x, np.arange(rows) % 3, weight


def sample_parameters(rng, **choices):
    return {name: options[rng.integers(len(options))] for name, options in choices.items()}


@pytest.mark.parametrize("seed", range(10))
def test_boosting_yields_the_model_that_it_trained(seed, monkeypatch):
    monkeypatch.setattr(grower, "_MIN_WORK_PER_THREAD", 10)
    # Large steps on samples of a few rows of noise can more than double the training loss.
    monkeypatch.setattr(booster, "SAMPLED_LOSS_TOLERANCE", 1e9)
    rng = np.random.default_rng(seed)
    for _ in range(15):
        x, y, weight = make_edge_case_table(rng)
        settings = sample_parameters(
            rng,
            growth=["leafwise", "depthwise", "oblivious"],
            boosting_type=["gbdt", "gbdt", "goss", "ordered"],
            num_leaves=[None, 2, 5],
            min_child_samples=[0, 1, 20],
            min_child_weight=[0, 1e-3],
            colsample_bytree=[1, 0.3],
            max_bin=[2, 255],
            categorical_feature=[None, [0]],
            reg_alpha=[0, 0.1],
            n_jobs=[1, 2],
        )
        if settings["boosting_type"] == "ordered":
            settings["growth"] = "oblivious"
        if settings["boosting_type"] == "gbdt":
            settings |= sample_parameters(
                rng, subsample=[1, 0.2], categorical_encoding=["native", "target"]
            )
        kind = rng.choice([train.GradientBoostingRegressor, train.GradientBoostingClassifier])
        seen = []
        model = kind(n_estimators=4, learning_rate=0.5, **settings)
        model.set_params(
            eval_metric=lambda y, prediction, seen=seen: seen.append(prediction.copy()) or 0
        )
        model.fit(x, y, weight, eval_set=(x, y))
        linked = LINKS[model.ensemble_.output.link](predict_reference(model, x).reshape(len(y), -1))
        assert np.isfinite(linked).all() and (linked.squeeze() == seen[-1]).all(), settings


@pytest.mark.parametrize("seed", range(5))
def test_a_trees_leaves_hold_the_rows_that_it_sends_there(seed):
    rng = np.random.default_rng(seed)
    for _ in range(15):
        x, y, weight = make_edge_case_table(rng)
        settings = sample_parameters(
            rng,
            criterion=["gini", "entropy"],
            num_leaves=[None, 4],
            max_features=[None, 1, "log2"],
            min_child_samples=[1, 3],
            ccp_alpha=[0, 0.01],
            max_bin=[2, 255],
            categorical_feature=[None, [0]],
        )
        tree = train.DecisionTreeClassifier(**settings).fit(x, y, weight)
        leaves, trees = tree.apply(x).ravel(), tree.ensemble_.trees
        reached = np.bincount(leaves, weight, trees.leaf_id.max() + 1)
        np.testing.assert_allclose(trees.cover, reached[trees.leaf_id], err_msg=str(settings))
        np.testing.assert_allclose(trees.value.sum(axis=1), 1)


@pytest.mark.parametrize("empty", [None, np.nan])
def test_a_column_that_was_empty_in_training_may_later_hold_text(empty, tmp_path):
    frame = pd.DataFrame({"note": empty, "size": np.arange(50.0)})
    model = train.GradientBoostingRegressor(n_estimators=3).fit(frame, frame["size"])
    expected = model.predict(frame).tolist()
    assert model.predict(frame.assign(note="late")).tolist() == expected
    assert model.predict(frame.assign(note=1.5).to_numpy()).tolist() == expected
    model.ensemble_.save(tmp_path / "model")
    assert ts.load(tmp_path / "model").inputs == model.ensemble_.inputs
    ts.export_c(model, tmp_path / "firmware")


def test_a_model_with_an_empty_column_exports_to_onnx_and_serves(tmp_path):
    onnxruntime.disable_telemetry_events()
    frame = pd.DataFrame({"note": None, "size": np.arange(50.0)})
    model = train.GradientBoostingRegressor(n_estimators=3).fit(frame, frame["size"])
    expected = model.predict(frame).tolist()
    ts.export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    model.ensemble_.save(tmp_path / "model.treesmith")
    for note in np.nan, 1.5:
        (actual,) = session.run(["prediction"], {"input": frame.assign(note=note).to_numpy()})
        assert actual.ravel().tolist() == expected
    assert ts.compile(tmp_path / "model.onnx").predict(frame).tolist() == expected
    with RunningServer(tmp_path / "model.treesmith") as server, Client(server.grpc) as client:
        for note in None, 1.5, "text":
            assert client.predict(frame.assign(note=note)).tolist() == expected
