"""Rollout settings, on a repository in the test's own process."""

import shutil
from collections import Counter

import pytest

import treesmith as ts
from tests.serve.repository_support import get_registry, load_repository, poll_twice, write_files
from tests.serve.support import DIABETES
from treesmith.errors import TreesmithError
from treesmith.serve.inference.routing import TrafficSplitter
from treesmith.serve.protocol.errors import NotFoundError
from treesmith.serve.repository.rollout import parse_rollout
from treesmith.serve.telemetry.prometheus import render_metrics

CANARY = 'traffic = {"1" = 0.75, "2" = 0.25}'
REQUEST_IDS = [f"user-{number}" for number in range(4000)]


@pytest.fixture(scope="module")
def library():
    return bytes(ts.compile(DIABETES, rounds=10).library.content)


@pytest.fixture
def start_repository(tmp_path, library):
    def load_with_settings(settings, files=None):
        versions = {"m/1/model.so": library, "m/2/model.so": library}
        write_files(tmp_path, versions | {"m/settings.toml": settings} | (files or {}))
        return load_repository(tmp_path)

    return load_with_settings


def change_settings(repository, directory, settings):
    write_files(directory, {"m/settings.toml": settings})
    poll_twice(repository)


def list_versions(repository):
    registry = get_registry(repository)
    return [registry.select_model("m", "", request_id).version for request_id in REQUEST_IDS]


def list_problems(caplog):
    return [r.error for r in caplog.records if r.message == "rollout settings not applied"]


@pytest.mark.parametrize(
    ("settings", "default", "shadow"),
    [
        ("", "2", None),
        ("default_version = 1", "1", None),
        ('default_version = "1"\nshadow_version = 2', "1", "2"),
        ("shadow_version = 2", "1", "2"),
        ('traffic = {"1" = 1, "2" = 0}', "1", None),
    ],
)
def test_settings_select_the_default_and_the_shadow(start_repository, settings, default, shadow):
    repository = start_repository(settings)
    registry = get_registry(repository)
    assert set(list_versions(repository)) == {default} == {registry.get_model("m", "").version}
    assert getattr(registry.shadows.get("m"), "version", None) == shadow
    assert [registry.select_model("m", version, "id").version for version in "12"] == ["1", "2"]


def test_traffic_is_weighted_and_a_growing_canary_keeps_its_ids(start_repository, tmp_path):
    repository = start_repository(CANARY)
    before, registry = list_versions(repository), get_registry(repository)
    assert before.count("2") == pytest.approx(1000, abs=110)
    anonymous = Counter(registry.select_model("m", "", "").version for _ in range(10_000))
    assert anonymous["2"] == pytest.approx(2500, abs=300)
    change_settings(repository, tmp_path, 'traffic = {"2" = 50, "1" = 50}')
    assert set(zip(before, list_versions(repository), strict=True)) == {
        ("1", "1"),
        ("1", "2"),
        ("2", "2"),
    }


def test_an_id_selects_the_same_version_in_every_release():
    splitter = TrafficSplitter("m", [("1", 0.5), ("2", 0.5)])
    assert "".join(map(splitter.select_target, REQUEST_IDS[:16])) == "2212121212111122"


def test_a_rollback_takes_no_rebuild_and_precedes_other_builds(start_repository, tmp_path, library):
    repository = start_repository(CANARY)
    builds = dict(repository.builds)
    write_files(tmp_path, {"other/1/model.so": library})
    change_settings(repository, tmp_path, "default_version = 1")
    assert set(list_versions(repository)) == {"1"}
    assert repository.builds == builds
    poll_twice(repository)
    assert repository.builds.pop(("other", "1")) and repository.builds == builds


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("default_version = 7", "default_version names version 7, but the repository has no"),
        ("default_version = 3", "default_version names version 3, but it failed to load"),
        ('traffic = {"1" = 0.5, "3" = 0.5}', "traffic names version 3, but it failed to load"),
        ("default_version = 1\nshadow_version = 7", "shadow_version names version 7"),
    ],
)
def test_an_unusable_version_gets_no_traffic(start_repository, tmp_path, caplog, settings, cause):
    repository = start_repository("default_version = 1", {"m/3/model.json": '{"learner": '})
    change_settings(repository, tmp_path, settings)
    poll_twice(repository)
    assert set(list_versions(repository)) == {"1"}
    (problem,) = list_problems(caplog)
    assert cause in problem
    metrics = render_metrics(repository.metrics, get_registry(repository), False)
    assert b'treesmith_rollout_problems{model="m"} 1.0' in metrics
    assert b'treesmith_traffic_share{model="m",version="1"} 1.0' in metrics


def test_a_missing_default_at_startup_does_not_promote_the_canary(start_repository, tmp_path):
    repository = start_repository("default_version = 0")
    registry = get_registry(repository)
    with pytest.raises(NotFoundError, match="no default version"):
        registry.select_model("m", "", "id")
    assert registry.get_index(False)[-1].items() >= {"version": "0", "state": "UNAVAILABLE"}.items()
    shutil.copytree(tmp_path / "m/1", tmp_path / "m/0")
    poll_twice(repository)
    assert set(list_versions(repository)) == {"0"}


def test_deleting_versions_never_promotes_the_canary(start_repository, tmp_path, caplog):
    repository = start_repository(CANARY)
    expected = list_versions(repository)
    shutil.rmtree(tmp_path / "m/1")
    poll_twice(repository)
    assert list_versions(repository) == expected
    assert "traffic names version 1" in list_problems(caplog)[0]
    change_settings(repository, tmp_path, "default_version = 2")
    poll_twice(repository)
    assert list(repository.builds) == [("m", "2")]
    shutil.rmtree(tmp_path / "m")
    poll_twice(repository)
    assert not repository.builds and not repository.router.routes


def test_invalid_settings_keep_the_last_valid_ones(start_repository, tmp_path):
    repository = start_repository("default_version = 1")
    builds = dict(repository.builds)
    change_settings(repository, tmp_path, "default_version = ")
    assert set(list_versions(repository)) == {"1"} and len(repository.failures) == 2
    change_settings(repository, tmp_path, "")
    poll_twice(repository)
    assert set(list_versions(repository)) == {"2"}
    assert repository.builds == builds and not repository.failures


def test_traffic_moves_to_other_inputs_only_once_they_are_accepted(
    start_repository, tmp_path, caplog
):
    renamed = ts.compile(DIABETES, rounds=10, feature_names=list("abcdefghij"))
    repository = start_repository("default_version = 1")
    write_files(tmp_path, {"m/0/model.so": bytes(renamed.library.content)})
    change_settings(repository, tmp_path, "default_version = 0")
    assert set(list_versions(repository)) == {"1"}
    assert "accept_inputs" in list_problems(caplog)[0]
    change_settings(repository, tmp_path, 'default_version = 0\naccept_inputs = "any"')
    assert set(list_versions(repository)) == {"0"}


def test_one_version_cannot_hold_rollout_settings(start_repository):
    repository = start_repository("", {"m/2/settings.toml": "shadow_version = 2"})
    assert "move that setting to" in repository.failures["m", "2"]


def test_invalid_settings_at_startup_serve_no_version(start_repository):
    with pytest.raises(TreesmithError, match=r"sum to 0\.1"):
        start_repository('traffic = {"2" = 0.1}')


@pytest.mark.parametrize(
    "options",
    [
        {"default_version": True},
        {"default_version": 1.0},
        {"shadow_version": -1},
        {"traffic": [0.9, 0.1]},
        {"traffic": {"2": 10}},
        {"traffic": {"1": 0.9, "2": 0.2}},
        {"traffic": {"1": 0, "2": 0}},
        {"traffic": {"1": 2, "2": -1}},
        {"traffic": {"1": float("nan")}},
        {"traffic": {"2": 5, "3": 5}, "default_version": 1},
    ],
)
def test_ambiguous_values_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        parse_rollout(options)


@pytest.mark.parametrize("weights", [(0.75, 0.25), (75, 25), (3, 1)])
def test_weights_are_fractions_percentages_or_ratios(weights):
    traffic = dict(zip(["9", "10"], weights, strict=True))
    assert list(parse_rollout({"traffic": traffic}).traffic.items()) == [("9", 0.75), ("10", 0.25)]
