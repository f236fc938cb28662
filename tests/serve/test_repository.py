"""Repository layouts, settings files and model reloads."""

import pickle
import resource
import shutil

import httpx
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

import treesmith as ts
from tests.serve.repository_support import (
    MODEL,
    get_output,
    get_registry,
    load_repository,
    poll_twice,
    write_files,
)
from tests.serve.support import DIABETES, PATIENTS, assert_same, read_metric
from tests.support.server import RunningServer, wait_until
from treesmith.errors import TreesmithError
from treesmith.serve import Client
from treesmith.serve.inference.model_key import ModelKey, sort_keys
from treesmith.serve.repository.scanner import RepositoryScanner
from treesmith.serve.telemetry.prometheus import render_metrics


def scan_paths(*roots):
    return {
        key: artifact.error or artifact.path
        for key, artifact in RepositoryScanner(list(roots)).scan_artifacts().items()
    }


def test_layouts(tmp_path):
    models = {
        ("flat", "1"): "flat.JSON",
        ("a", "1"): "a/1/model.txt",
        ("a", "2"): "a/02/model.bin",
        ("a", "3"): "a/3/model",
        ("bare", "1"): "bare/model.ubj",
    }
    copies = ["flat.json.tmp", ".flat.json", "a/1/model.txt.bak", "a/4/model.txt.part"]
    write_files(tmp_path, dict.fromkeys([*models.values(), *copies, "bare/2/.keep"], MODEL))
    (tmp_path / "a" / "1" / "cycle").symlink_to(tmp_path / "a")
    assert scan_paths(tmp_path) == {key: tmp_path / name for key, name in models.items()}
    assert set(scan_paths(tmp_path / "a")) == {("a", "1"), ("a", "2"), ("a", "3")}


@pytest.mark.parametrize(
    "versions", [["2", "10"], ["1.10", "1.9", "2"], ["v0.1.0", "v0.2.0"], ["1", "7", ""]]
)
def test_the_default_version_sorts_last(versions):
    keys = [ModelKey("m", version) for version in versions]
    assert sort_keys(reversed(keys)) == keys


@pytest.mark.parametrize("directory", ["", "m/", "m/2/"])
def test_sidecar_files_are_not_models(tmp_path, sample_models, directory):
    sidecars = {
        "metrics.json": '{"auc": NaN, "model_info": {"trees": 100}}',
        "input_example.json": '{"columns": ["a"], "data": [[1]]}',
        "history.json": '{"step": 1}\n{"step": 2}\n',
        "config.json": sample_models.classifier.get_booster().save_config(),
        "features.txt": "age\nsex\n",
        "requirements.txt": "",
        "pyproject.toml": '[project]\nname = "m"',
        "m.pkl": pickle.dumps({}),
        "m.txt": MODEL,
    }
    write_files(tmp_path / directory, sidecars)
    assert list(scan_paths(tmp_path).values()) == [tmp_path / directory / "m.txt"]


@pytest.mark.parametrize(
    ("path", "content", "key", "cause"),
    [
        ("m/2/model.joblib", pickle.dumps({}), ("m", "2"), "pickle"),
        ("m/2/model.skops", b"PK\3\4", ("m", "2"), "model.skops"),
        ("m/2/checkpoint.tl", b"\4\0\0\0", ("m", "2"), "checkpoint.tl"),
        ("m/2/model.pt", b"\1\2", ("m", "2"), "holds no model"),
        ("m/2/nested/model.txt", MODEL, ("m", "2"), "holds no model"),
        ("m/v2/model.txt", MODEL, ("m", "v2"), "is not a version"),
        ("m/model.txt", MODEL, ("m", "model.txt"), "is not a version"),
        ("n.joblib", pickle.dumps({}), ("n", "1"), "pickle"),
        ("group/n/1/model.txt", MODEL, ("group", "n"), "is not a version"),
        ("typo.toml", "rounds = 3", ("typo", "typo.toml"), "belongs to no model"),
        ("m/setting.toml", "rounds = 3", ("m", "1"), "rename it"),
        ("m/1/config.pbtxt", "", ("m", "1"), "misplaced"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_is_a_failed_load(tmp_path, caplog, path, content, key, cause):
    write_files(tmp_path, {"m/1/model.txt": MODEL})
    repository = load_repository(tmp_path)
    write_files(tmp_path, {path: content})
    poll_twice(repository)
    assert cause in repository.failures[key]
    assert list(repository.builds) == [("m", "1")]
    assert caplog.messages.count("model failed to load") == 1
    registry = get_registry(repository)
    assert [(e["name"], e["version"]) for e in registry.get_index(False) if "reason" in e] == [key]
    text = render_metrics(repository.metrics, registry, has_prediction_log=False)
    assert b'treesmith_events_total{event="load_failed"} 1.0' in text


@pytest.mark.parametrize("path", ["m.toml", "m/settings.toml", "m/1/model.toml"])
def test_settings_are_found_beside_a_model_or_its_directory(tmp_path, path):
    write_files(tmp_path, {"m/1/model.txt": MODEL, path: "rounds = 10"})
    expected = ts.compile(DIABETES, rounds=10).predict(PATIENTS)
    assert_same(get_output(load_repository(tmp_path), "m"), expected)


def test_a_settings_file_takes_load_options_and_relative_paths(tmp_path, sample_models):
    booster = sample_models.classifier.get_booster()
    settings = 'config = "config.json"\nunseen_category = "error"\ncategory_columns = []'
    write_files(tmp_path, {"m/config.json": booster.save_config(), "m/settings.toml": settings})
    booster.dump_model(tmp_path / "m" / "dump.json", dump_format="json")
    actual = get_output(load_repository(tmp_path), "m", x=sample_models.x)
    assert_same(actual, booster.predict(xgboost.DMatrix(sample_models.x)))


def train_model(columns="abc", cities=None):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(200, len(columns))), columns=list(columns))
    target = frame["a"]
    if cities:
        frame["c"] = pd.Categorical.from_codes((target > 0).astype(int), cities)
    parameters = {"verbose": -1, "num_threads": 1, "min_data_per_group": 5}
    return lightgbm.train(parameters, lightgbm.Dataset(frame, target), 2).model_to_string()


@pytest.mark.parametrize(
    ("version", "old", "new", "cause"),
    [
        ("1", {}, {"columns": "cba"}, "feature 0 is 'c', not 'a'"),
        ("2", {}, {"columns": "abcd"}, "4 features, not 3"),
        ("2", {}, {"cities": ["x", "y"]}, "of kind category"),
        ("1", {"cities": ["x", "y"]}, {"cities": ["w", "x", "y"]}, "category codes"),
    ],
)
def test_changed_inputs_stay_offline_until_accepted(tmp_path, version, old, new, cause):
    write_files(tmp_path, {"m/1/model.txt": train_model(**old)})
    repository = load_repository(tmp_path)
    builds = dict(repository.builds)
    write_files(tmp_path, {f"m/{version}/model.txt": train_model(**new)})
    poll_twice(repository)
    assert repository.builds == builds
    message = repository.failures["m", version]
    assert cause in message
    setting = message.partition("add ")[2].removesuffix(" to its settings file")
    write_files(tmp_path, {f"m/{version}/settings.toml": setting})
    poll_twice(repository)
    assert not repository.failures
    assert repository.builds["m", version] is not builds["m", "1"]


def test_a_restart_keeps_a_reordered_version_offline(tmp_path):
    write_files(tmp_path, {"m/1/model.txt": train_model(), "m/2/model.txt": train_model("cba")})
    write_files(tmp_path, {"m/3/model.txt": train_model("cba")})
    repository = load_repository(tmp_path)
    assert list(repository.builds) == [("m", "1")]
    write_files(tmp_path, {"m/2/settings.toml": 'feature_names = ["c", "b", "a"]'})
    poll_twice(repository)
    poll_twice(repository)
    assert get_registry(repository).get_versions("m") == ["1", "2", "3"]


def test_a_category_added_at_the_end_goes_live(tmp_path):
    write_files(tmp_path, {"m.txt": train_model(cities=["x", "y"])})
    repository = load_repository(tmp_path)
    write_files(tmp_path, {"m.txt": train_model(cities=["x", "y", "z"])})
    assert poll_twice(repository) == [False, True]
    assert not repository.failures


def test_readiness_and_a_swap_without_file_descriptors(tmp_path):
    with (
        RunningServer(tmp_path, "--poll-seconds", 0.05) as server,
        httpx.Client(base_url=f"http://{server.http}", trust_env=False) as http,
    ):
        assert http.get("/v2/health/ready").status_code == 503
        write_files(tmp_path, {"m/1/model.txt": MODEL})
        wait_until(lambda: http.get("/v2/health/ready").is_success)

        (worker,) = server.get_workers()
        limits = worker.rlimit(resource.RLIMIT_NOFILE)
        worker.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        write_files(tmp_path, {"m/settings.toml": "rounds = 10"})
        wait_until(lambda: server.find_events("worker could not load a model"))
        worker.rlimit(resource.RLIMIT_NOFILE, limits)
        wait_until(lambda: server.find_events("worker loaded a model on retry"))
        assert read_metric(server, "events_total", event="load_failed") >= 1
        expected = ts.compile(DIABETES, rounds=10).predict(PATIENTS)
        with Client(server.grpc, "m") as client:
            wait_until(lambda: np.array_equal(client.predict(PATIENTS), expected))


def test_a_models_settings_override_the_servers(tmp_path):
    write_files(tmp_path, {"a.txt": MODEL, "b.txt": MODEL, "b.toml": "\ufeffrounds = 10\r\n"})
    repository = load_repository(tmp_path, rounds=40)
    assert_same(get_output(repository, "a"), ts.compile(DIABETES, rounds=40).predict(PATIENTS))
    assert_same(get_output(repository, "b"), ts.compile(DIABETES, rounds=10).predict(PATIENTS))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.txt": MODEL, "a.toml": "round = 3"}, "no option 'round'"),
        ({"a.txt": MODEL, "a.toml": 'rounds = "3"'}, "rounds must be"),
        ({"a.txt": MODEL, "a.toml": "rounds: 3"}, r"a\.toml"),
        ({"a/1/a.txt": MODEL, "a/config.pbtxt": "output [ {"}, r"config\.pbtxt"),
        (
            {"a/1/a.txt": MODEL, "a/config.pbtxt": "version_policy { specific {} }"},
            "versions is empty",
        ),
        ({"a.txt": MODEL, "a.json": MODEL}, "remove or rename one"),
    ],
)
def test_a_directory_without_a_usable_model_is_an_error(tmp_path, files, cause):
    write_files(tmp_path, files)
    with pytest.raises(TreesmithError, match=cause):
        load_repository(tmp_path)


def test_a_file_named_on_the_command_line_must_load(tmp_path):
    write_files(tmp_path, {"cut.txt": MODEL[:-9000]})
    for path in ("cut.txt", "absent.txt"):
        with pytest.raises(TreesmithError, match=path):
            load_repository(DIABETES, tmp_path / path)


def test_only_a_stable_and_valid_file_replaces_a_model(tmp_path):
    write_files(tmp_path, {"a.txt": MODEL})
    repository = load_repository(tmp_path)
    first = repository.builds["a", "1"]
    assert poll_twice(repository) == [False, False]
    for cut in (0, 3, MODEL.index(b"Tree=20"), len(MODEL) // 2):
        write_files(tmp_path, {"a.txt": MODEL[:cut]})
        assert poll_twice(repository) == [False, True]
        assert repository.builds["a", "1"] is first
        assert poll_twice(repository) == [False, False]
    write_files(tmp_path, {"a.txt": MODEL, "a.toml": "rounds = 10"})
    poll_twice(repository)
    assert_same(get_output(repository, "a"), ts.compile(DIABETES, rounds=10).predict(PATIENTS))
    assert not repository.failures


def test_a_removed_version_serves_until_its_successor_works(tmp_path):
    write_files(tmp_path, {"a/1/model.txt": MODEL})
    repository = load_repository(tmp_path)
    shutil.rmtree(tmp_path / "a" / "1")
    write_files(tmp_path, {"a/2/model.txt": "broken"})
    poll_twice(repository)
    assert list(repository.builds) == [("a", "1")]
    write_files(tmp_path, {"a/2/model.txt": MODEL})
    poll_twice(repository)
    assert list(repository.builds) == [("a", "2")]
    shutil.rmtree(tmp_path / "a")
    assert poll_twice(repository) == [False, True]
    assert not repository.builds


def test_a_missing_root_keeps_its_models_and_does_not_block_others(tmp_path):
    write_files(tmp_path, {"lost/a.txt": MODEL, "kept/b.txt": MODEL})
    repository = load_repository(tmp_path / "lost", tmp_path / "kept")
    shutil.rmtree(tmp_path / "lost")
    write_files(tmp_path, {"kept/c.txt": MODEL})
    poll_twice(repository)
    assert sorted(key.name for key in repository.builds) == ["a", "b", "c"]
