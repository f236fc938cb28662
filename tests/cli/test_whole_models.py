"""Every command, on pipelines and composites that skops saved."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import treesmith as ts
from tests.importers.test_onnx_pipelines import BINARY, FRAME, convert_steps, make_tree
from tests.support.whole_models import DEFAULTED, FACTORIES, LOANS, fit_whole_model
from treesmith.cli.tree_drawing import draw_tree


@pytest.fixture(scope="module")
def save_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")

    def save(name):
        if not (path := directory / f"{name}.skops").exists():
            skops.io.dump(fit_whole_model(name), path)
        return path

    return save


@pytest.fixture
def loans(tmp_path):
    LOANS.assign(defaulted=DEFAULTED).to_csv(path := tmp_path / "loans.csv", index=False)
    return path


def read_output(text):
    return pd.read_csv(io.StringIO(text), float_precision="round_trip")


@pytest.mark.parametrize("name", FACTORIES)
def test_verify_compares_with_the_fitted_object(name, save_model, run_cli):
    status, report, errors = run_cli("verify", save_model(name))
    assert status == 0, report + errors
    title = f"the fitted {type(fit_whole_model(name)).__name__}"
    assert (f"the labels of {title}: 2,000 rows identical" in report) == (name != "log_target")
    assert (f"against {title}: 2,000 rows" in report) == (name != "hard_voting")
    if name in ("xgboost", "sparse", "lightgbm", "forest", "isotonic"):
        assert "within" not in report


def test_verify_detects_a_library_with_another_threshold(save_model, loans, run_cli, tmp_path):
    model, library = save_model("xgboost"), tmp_path / "model.so"
    assert run_cli("verify", model, loans)[1].count("300 rows identical") >= 3
    assert run_cli("compile", model, "--threshold", 0.2, "-o", library)[0] == 0
    assert run_cli("verify", model, loans, "--library", library, "--threshold", 0.2)[0] == 0
    assert run_cli("verify", model, loans, "--library", library)[0] == 1
    assert run_cli("verify", model, loans, "--library", library, "--threshold", 0.7)[0] == 1


def test_compile_averages_several_files(save_model, loans, run_cli, tmp_path):
    names, library = ("xgboost", "lightgbm"), tmp_path / "blend.so"
    options = "--weights", "1,3", "--threshold", 0.3, "-o", library
    status, _, errors = run_cli("compile", *map(save_model, names), *options)
    assert status == 0, errors
    members = [fit_whole_model(name).predict_proba(LOANS)[:, 1] for name in names]
    expected = np.average(members, axis=0, weights=[1, 3])
    results = read_output(run_cli("predict", library, loans, "--labels")[1])
    np.testing.assert_array_equal(results.iloc[:, 0], expected)
    np.testing.assert_array_equal(results["label"], expected >= 0.3)
    status, _, errors = run_cli("compile", *map(save_model, names), "-o", save_model("lightgbm"))
    assert (status, "would replace" in errors) == (1, True)


def test_inspect_lists_rules_and_members(save_model, run_cli):
    report = run_cli("inspect", save_model("calibrated"))[1]
    assert "note (unused)" in report and "home (category: other, own, rent" in report
    assert re.search(r"^Raw score +the mean", report, re.MULTILINE)
    assert len(json.loads(run_cli("inspect", save_model("stacking"), "--json")[1])["members"]) == 2


def follow_drawing(lines, row):
    """Return the leaf that a reader of the drawn tree reaches for `row`."""
    condition = lines[0].rpartition(": ")[2]
    if leaf := re.match(r"leaf (\d+)", condition):
        return int(leaf[1])
    name = re.search("income|age|home", condition)[0]
    indent = len(re.match(r"[| ]*(?=\|- )", lines[1])[0])
    second = next(
        index for index, line in enumerate(lines) if line[indent:].startswith("`- ") and index
    )
    if condition.endswith("missing"):
        is_left = pd.isna(row[name]) == condition.endswith("is missing")
    elif pd.isna(row[name]):
        is_left = "yes or missing" in lines[1]
    elif members := re.search(r"\{(.*)\}", condition):
        is_left = (row[name] in members[1].split(", ")) != (" not in " in condition)
    else:
        is_left = eval(condition, dict(row))
    return follow_drawing(lines[1:second] if is_left else lines[second:], row)


@pytest.mark.parametrize("name", ["xgboost", "sparse"])
def test_drawn_trees_hold_for_raw_values(name):
    model = fit_whole_model(name)
    ensemble, expected = ts.load(model), model[-1].apply(model[:-1].transform(LOANS))
    for tree in range(len(ensemble.trees)):
        lines = list(draw_tree(ensemble, tree))
        leaves = [follow_drawing(lines, row) for row in LOANS.to_dict("records")]
        np.testing.assert_array_equal(leaves, expected[:, tree])


def test_bench_times_the_fitted_object(save_model, loans, run_cli):
    status, report, errors = run_cli("bench", save_model("xgboost"), loans, "--seconds", 0.001)
    assert status == 0, errors
    assert report.count("treesmith, same input") == 3 and "the fitted Pipeline" in report


def test_reports_name_the_explained_score(save_model, loans, run_cli):
    model = save_model("calibrated")
    description = ts.load(model).signature.raw_description
    status, table, notes = run_cli("explain", model, loans, "--top", 1)
    assert (status, description in notes) == (0, True), notes
    reasons = read_output(table)
    is_home = reasons["reason_1"] == "home"
    assert is_home.any()
    assert (
        reasons["reason_1_value"][is_home].fillna("").tolist()
        == LOANS["home"][is_home].fillna("").tolist()
    )
    assert description in run_cli("importance", model, loans, "--method", "shap")[1]
    assert description in run_cli("importance", model, loans, "--method", "shap", "-o", "-")[2]


def test_compare_takes_pipelines(save_model, loans, run_cli):
    models = save_model("xgboost"), save_model("calibrated")
    status, report, errors = run_cli("compare", *models, loans, "--target", "defaulted")
    assert (status, "calibrated.skops" in report) == (0, True), errors


def test_training_does_not_continue_a_pipeline(save_model, loans, run_cli, tmp_path):
    options = "--target", "defaulted", "--continue", save_model("lightgbm"), "-o", tmp_path / "out"
    status, _, errors = run_cli("train", loans, *options)
    assert (status, "pipeline or a composite" in errors) == (1, True), errors


def test_verify_compares_an_onnx_pipeline_with_onnx_runtime(run_cli, tmp_path):
    steps = (StandardScaler(), ["age"]), (OneHotEncoder(handle_unknown="ignore"), ["home", "rooms"])
    model = convert_steps(*steps, estimator=make_tree(), y=BINARY)
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    FRAME.to_parquet(rows := tmp_path / "rows.parquet")
    for data in [], [rows]:
        status, report, errors = run_cli("verify", path, *data)
        assert (status, "against ONNX Runtime" in report) == (0, True), report + errors
