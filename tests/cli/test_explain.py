import sys
from types import SimpleNamespace

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest

import treesmith as ts
from treesmith.cli import main


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    directory = tmp_path_factory.mktemp("explain")
    random = np.random.default_rng(0)
    zones = pd.Categorical(random.choice(["007", "7", "far"], 200))
    x = pd.DataFrame({"area": random.normal(size=200).round(2), "zone": zones})
    x.loc[0, "area"] = np.nan
    y = (zones.codes + (x["area"] > 0)) % 3
    models = {}
    for name, settings in ("single", {}), ("three", {"objective": "multiclass", "num_class": 3}):
        models[name] = lightgbm.train({"verbose": -1, **settings}, lightgbm.Dataset(x, y), 4)
        models[name].save_model(directory / f"{name}.txt")
    x.assign(id=[f"{row:04}" for row in range(200)], total=1).to_csv(
        directory / "x.csv", index=False
    )
    files = {name: [directory / f"{name}.txt", directory / "x.csv"] for name in models}
    return SimpleNamespace(x=x, models=models, **files)


@pytest.fixture
def explain(monkeypatch, capfd, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("treesmith.cli.explain.MAX_BATCH_RESULT_CELLS", 150)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["treesmith", "explain", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, errors = capfd.readouterr()
        texts = dict.fromkeys(["id", "reason_1_value", "reason_2_value"], pl.String)
        return (
            errors if stop.value.code else out and pl.read_csv(out.encode(), schema_overrides=texts)
        )

    return run


def test_values_match_the_source_library(case, explain):
    table, model = explain(*case.single, "--keep", "id"), case.models["single"]
    assert table.columns == ["id", "shap_area", "shap_zone", "expected_value", "total"]
    assert table["id"][199] == "0199"
    np.testing.assert_allclose(table[:, 1:4], model.predict(case.x, pred_contrib=True), atol=1e-14)
    np.testing.assert_allclose(table["total"], model.predict(case.x))


def test_several_classes_take_a_row_each_unless_one_is_chosen(case, explain):
    expected = case.models["three"].predict(case.x, pred_contrib=True).reshape(-1, 3)
    table = explain(*case.three, "--keep", "id", "--classes", "a,b,c")
    assert table[-2:, :3].rows() == [("0199", 200, "b"), ("0199", 200, "c")]
    np.testing.assert_allclose(table[:, 3:6], expected, atol=1e-14)
    np.testing.assert_allclose(explain(*case.three, "--for", 1)[:, :3], expected[1::3], atol=1e-14)


def test_reasons_are_for_each_rows_own_class(case, explain):
    table, model = explain(*case.three, "--top", 5), case.models["three"]
    classes = model.predict(case.x).argmax(axis=1)
    values = model.predict(case.x, pred_contrib=True).reshape(-1, 3, 3)[range(200), classes, :2]
    first = np.abs(values).argmax(axis=1)
    assert table.columns[-1] == "reason_2_shap" and table["class"].to_list() == classes.tolist()
    assert table["reason_1"].to_list() == case.x.columns[first].tolist()
    np.testing.assert_allclose(table["reason_1_shap"], values[range(200), first])
    zones = table.select(
        zone=pl.when(reason_1="zone").then("reason_1_value").otherwise("reason_2_value")
    )
    assert zones["zone"].to_list() == case.x["zone"].tolist()


def test_a_direction_leaves_other_reasons_empty(case, explain):
    table = explain(*case.single, "--top", 2, "--direction", "down")
    lowering = (case.models["single"].predict(case.x, pred_contrib=True)[:, :2] < 0).sum(axis=1)
    for rank in 1, 2:
        for column in f"reason_{rank}", f"reason_{rank}_shap":
            assert table[column].is_not_null().to_list() == (lowering >= rank).tolist()


def test_plots_from_a_built_library(case, explain, tmp_path):
    ts.compile(case.single[0], "model.so", explain=True)
    plots = "--beeswarm", "all.PNG", "--waterfall", "one.svg", "--row", 190
    assert explain("model.so", case.single[1], *plots) == ""
    assert (tmp_path / "all.PNG").read_bytes().startswith(b"\x89PNG")
    assert f"area = {case.x['area'][189]:g}" in (tmp_path / "one.svg").read_text()


@pytest.mark.parametrize("options", [(), ("--top", 1)])
def test_a_file_of_no_rows_gives_a_header(case, explain, tmp_path, options):
    (tmp_path / "empty.csv").write_text("area,zone,id\n")
    table = explain(case.three[0], "empty.csv", "--keep", "id", *options)
    assert table.height == 0 and "expected_value" in table.columns


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--waterfall", "w.png", "--row", 201], "has 200 rows"),
        (["--beeswarm", "plot.bmp"], ".png, .svg or .pdf"),
        (["--beeswarm", "a.png", "--waterfall", "./a.png"], "one file"),
        (["--direction", "up"], "--top"),
        (["--top", 1, "--direction", "left"], "any, up or down"),
        (["--row", 2], "--waterfall"),
        (["--for", "cat"], "choose an output"),
        (["--keep", "total"], "would replace 'total'"),
    ],
)
def test_an_error_names_its_cause_and_writes_nothing(case, explain, tmp_path, options, cause):
    assert cause in explain(*case.three, "-o", "out.csv", *options)
    assert not list(tmp_path.iterdir())


def test_an_invalid_cell_is_located_and_the_data_is_never_replaced(case, explain, tmp_path):
    (tmp_path / "bad.csv").write_text("area,zone\n1,far\nwide,far\n")
    assert "'area'" in explain(case.single[0], "bad.csv", "--beeswarm", "all.png")
    assert "would replace" in explain(case.single[0], "bad.csv", "-o", "bad.csv")


def test_reasons_name_and_follow_the_positive_class(case, explain):
    is_far = case.x["zone"] == "far"
    model = lightgbm.train(
        {"verbose": -1, "objective": "binary"}, lightgbm.Dataset(case.x, is_far), 3
    )
    model.save_model("binary.txt")
    arguments = "binary.txt", case.single[1], "--classes", "bad,good", "--top", 1, "--direction"
    good, bad = explain(*arguments, "down"), explain(*arguments, "up", "--positive-class", "bad")
    assert (set(good["positive_class"]), set(bad["positive_class"])) == ({"good"}, {"bad"})
    assert bad["reason_1"].equals(good["reason_1"])
    np.testing.assert_allclose(bad["total"], -model.predict(case.x, raw_score=True))
    assert "needs two classes" in explain(*case.three, "--positive-class", 1)


def test_formulas_are_escaped(case, explain, tmp_path):
    (tmp_path / "rows.csv").write_text("area,zone,id\n-1.5,far,=1+1\n")
    arguments = case.single[0], "rows.csv", "--keep", "id", "--top", 2
    table = explain(*arguments)
    assert table["id"][0] == "'=1+1" and "-1.5" in table.row(0)
    assert explain(*arguments, "--no-escape-formulas")["id"][0] == "=1+1"


def test_no_output_is_written_unless_every_plot_is(case, explain, tmp_path):
    (tmp_path / "directory.png").mkdir()
    plots = "--beeswarm", "all.png", "--waterfall", "directory.png"
    assert "directory.png" in explain(*case.single, "-o", "out.csv", *plots)
    assert [path.name for path in tmp_path.iterdir()] == ["directory.png"]


def test_a_numeric_missing_marker_is_missing(case, explain, tmp_path):
    (tmp_path / "rows.csv").write_text("area,zone\n-999,far\n,far\n")
    table = explain(case.single[0], "rows.csv", "--na=-999", "--top", 2)
    assert table.row(0) == table.row(1)
