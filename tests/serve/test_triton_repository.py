"""Repositories written for Triton's FIL backend."""

import lightgbm
import numpy as np
import pytest
import xgboost
from tritonclient.grpc import model_config_pb2

from tests.serve.repository_support import (
    MODEL,
    get_output,
    get_registry,
    load_repository,
    write_files,
)
from tests.serve.support import assert_same
from treesmith.errors import TreesmithError
from treesmith.serve.inference.triton_config import parse_triton_config
from treesmith.serve.repository.scanner import RepositoryScanner

CONFIG = """
backend: "fil"  # A comment.
max_batch_size: 32768
input [{ name: "input__0" data_type: TYPE_FP32 dims: [ 4 ] }]
output [{ name: "output__0" data_type: TYPE_FP32 dims: [ %d ] }]
instance_group [{ kind: KIND_AUTO, gpus: [0, 1] }]
parameters [
  { key: "output_class" value: { string_value: "true" } },
  { key: "predict_proba" value: { string_value: "%s" } },
  { key: "storage_type" value: { string_value: "AUTO" } },
  { key: "threshold" value: { string_value: "0.9" } }
]
dynamic_batching < max_queue_delay_microseconds: 100 >
"""


def test_the_config_defines_output__0(tmp_path, sample_models):
    configs = {"classes": (1, "false"), "second": (1, "true"), "both": (2, "true")}
    for name, values in configs.items():
        files = {"1/xgboost.json": (sample_models.directory / "churn.json").read_bytes()}
        write_files(tmp_path / name, files | {"config.pbtxt": CONFIG % values})
    repository, both = (
        load_repository(tmp_path),
        sample_models.classifier.predict_proba(sample_models.x),
    )
    assert_same(get_output(repository, "both", "output__0", sample_models.x), both)
    assert_same(get_output(repository, "second", "output__0", sample_models.x), both[:, 1])
    classes = (both[:, 1] > 0.9).astype(np.float32)
    assert_same(get_output(repository, "classes", "output__0", sample_models.x), classes)

    model = get_registry(repository).get_model("second", "")
    metadata, config = model.get_metadata(), model_config_pb2.ModelConfig(**model.get_config())
    assert metadata["inputs"] == [{"name": "input__0", "datatype": "FP32", "shape": [-1, 4]}]
    assert metadata["outputs"][0] == {"name": "output__0", "datatype": "FP32", "shape": [-1, 1]}
    assert (config.max_batch_size, config.input[0].dims, config.output[0].dims) == (32768, [4], [1])


def test_every_round_of_an_early_stopped_wrapper_is_used(tmp_path, sample_models):
    noise = np.random.default_rng(0).normal(size=len(sample_models.x))
    regressor = xgboost.XGBRegressor(n_estimators=20, early_stopping_rounds=3, n_jobs=1)
    regressor.fit(
        sample_models.x[:200],
        noise[:200],
        eval_set=[(sample_models.x[200:], noise[200:])],
        verbose=False,
    )
    write_files(tmp_path, {"m/config.pbtxt": 'backend: "fil"', "m/1/.keep": ""})
    regressor.save_model(tmp_path / "m" / "1" / "xgboost.json")
    expected = regressor.get_booster().inplace_predict(sample_models.x)
    assert not np.array_equal(expected, regressor.predict(sample_models.x))
    assert_same(get_output(load_repository(tmp_path), "m", "output__0", sample_models.x), expected)


def test_multiclass_probabilities_are_a_softmax_and_treeshap_is_flat(tmp_path, sample_models):
    parameters = {"objective": "multiclassova", "num_class": 3, "verbose": -1, "num_threads": 1}
    booster = lightgbm.train(
        parameters, lightgbm.Dataset(sample_models.x, np.arange(len(sample_models.x)) % 3), 2
    )
    shap = 'output { name: "treeshap_output" data_type: TYPE_FP32 dims: 15 }'
    files = {"config.pbtxt": CONFIG % (3, "true") + shap, "1/model.txt": booster.model_to_string()}
    write_files(tmp_path / "m", files)
    repository = load_repository(tmp_path)
    weights = np.exp(booster.predict(sample_models.x, raw_score=True))
    for name, expected in {
        "output__0": weights / weights.sum(axis=1, keepdims=True),
        "treeshap_output": booster.predict(sample_models.x, pred_contrib=True),
    }.items():
        actual = get_output(repository, "m", name, sample_models.x)
        np.testing.assert_allclose(actual, expected.astype(np.float32), atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("", ["1", "2", "10"]),
        ("version_policy: { all {} }", ["1", "2", "10"]),
        ("version_policy: { latest: { num_versions: 2 } }", ["2", "10"]),
        ("version_policy { specific { versions: [1, 2] } }", ["1", "2"]),
    ],
)
def test_version_policy_and_leading_zeros(tmp_path, policy, expected):
    files = {f"{version}/model.txt": MODEL for version in ("1", "2", "10", "030")}
    write_files(tmp_path / "m", files | {"config.pbtxt": policy})
    repository = load_repository(tmp_path)
    assert get_registry(repository).get_versions("m") == expected
    assert not repository.failures


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ('default_model_filename: "b.weights"', "b.weights"),
        ('parameters { key: "model_type" value { string_value: "lightgbm" } }', "model.txt"),
    ],
)
def test_the_config_selects_the_file(tmp_path, config, expected):
    files = dict.fromkeys(["1/a.txt", "1/b.weights", "1/model.txt"], MODEL)
    write_files(tmp_path / "m", files | {"config.pbtxt": config})
    assert RepositoryScanner([tmp_path]).scan_artifacts()["m", "1"].path.name == expected


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('backend: "python"', "backend 'python'"),
        ('platform: "ensemble"', "platform 'ensemble'"),
        ("", "model.py"),
        ('backend: "fil" name: "other"', "name 'other'"),
        ('backend: "fil" default_model_filename: "../../outside.txt"', "default_model_filename"),
        ('backend: "fil" version_policy { specific { versions: 7 } }', "version_policy names"),
        ('backend: "fil" input { name: "input__0" dims: 3 }', r"dims \[3\]"),
        ('backend: "fil" output { name: "output__0" dims: 3 }', r"dims \[3\]"),
        ('output { name: "probabilities" }', "'probabilities'"),
        ('output { name: "output__0" data_type: TYPE_INT32 }', "TYPE_INT32"),
        ('parameters { key: "treshold" value { string_value: "1" } }', "'treshold'"),
        ('parameters { key: "predict_proba" value { string_value: "yes" } }', "'yes'"),
        ("model_transaction_policy { decoupled: true }", "decoupled"),
        ("input [", "config.pbtxt"),
        ("a {" * 5000, "config.pbtxt"),
    ],
    ids=lambda value: value[:40],
)
def test_an_unsupported_config_is_rejected_by_name(tmp_path, config, cause):
    write_files(tmp_path, {"m/1/model.txt": MODEL, "m/1/model.py": "", "m/config.pbtxt": config})
    with pytest.raises(TreesmithError, match=cause):
        load_repository(tmp_path)


@pytest.mark.parametrize(
    "field",
    [
        "sequence_batching",
        "ensemble_scheduling",
        "batch_input",
        "batch_output",
        "cc_model_filenames",
        "model_operations",
        "model_repository_agents",
    ],
)
def test_fields_that_change_results_are_rejected(field):
    assert field in model_config_pb2.ModelConfig.DESCRIPTOR.fields_by_name
    with pytest.raises(ValueError, match=field):
        parse_triton_config(f"{field} {{}}")
