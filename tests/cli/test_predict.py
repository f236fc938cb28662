import os
import pty
import subprocess
import sys
import time
from functools import partial
from types import SimpleNamespace

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest

import treesmith as ts
from tests.support.loan_pipelines import LOANS, fit_pipeline

COMMAND = [sys.executable, "-m", "treesmith", "predict"]


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    directory = tmp_path_factory.mktemp("predict")
    random = np.random.default_rng(0)
    zones = pd.Categorical(random.choice(["007", "7", "NA"], 200))
    x = pd.DataFrame({"floor area": random.normal(size=200), "zone": zones})
    y = (zones.codes + (x["floor area"] > 0)) % 3
    settings = {"objective": "multiclass", "num_class": 3, "verbose": -1}
    model = lightgbm.train(settings, lightgbm.Dataset(x, y), 4)
    model.save_model(directory / "model.txt")
    table = x.assign(id=[f"{row:04}" for row in range(200)], a=0.5, b=-1.0, c=x["floor area"])
    table.to_csv(directory / "rows.csv", index=False)
    return SimpleNamespace(
        x=x, table=table, model=model, files=[directory / "model.txt", directory / "rows.csv"]
    )


@pytest.fixture
def predict(run_cli):
    return partial(run_cli, "predict")


def parse_output(text):
    return pl.read_csv(text.encode(), schema_overrides={"id": pl.String}).to_pandas()


def test_predictions_match_the_source_library(case, predict):
    code, out, err = predict(*case.files)
    assert (code, err) == (0, "")
    assert list(parse_output(out)) == ["prediction_0", "prediction_1", "prediction_2"]
    np.testing.assert_array_equal(parse_output(out), case.model.predict(case.x))


@pytest.mark.parametrize("kind", ["float32", "float64"])
@pytest.mark.parametrize("write", ["write_csv", "write_ndjson", "write_parquet"])
def test_fractional_categories_survive_a_file(write, kind, predict, tmp_path):
    doses = np.resize(np.array([0.1, 0.2, 0.7, np.nan], kind), 400)
    x = pd.DataFrame({"dose": pd.Categorical(doses), "age": np.arange(400.0) % 7})
    model = lightgbm.train({"verbose": -1}, lightgbm.Dataset(x, np.arange(400) % 4), 4)
    model.save_model(tmp_path / "model.txt")
    getattr(pl.from_pandas(x.assign(dose=doses)), write)(tmp_path / "rows")
    _, out, _ = predict(tmp_path / "model.txt", tmp_path / "rows")
    np.testing.assert_array_equal(parse_output(out)["prediction"], model.predict(x))


def test_kept_columns_labels_and_leaves(case, predict, monkeypatch):
    monkeypatch.setattr("treesmith.io.results.MAX_BATCH_RESULT_CELLS", 500)
    table = parse_output(predict(*case.files, "--raw", "--labels", "--leaves", "--keep", "id,a")[1])
    raw = case.model.predict(case.x, raw_score=True)
    assert list(table)[:7] == ["id", "a", "raw_0", "raw_1", "raw_2", "class_index", "leaf_0"]
    assert table["id"].tolist() == case.table["id"].tolist()
    np.testing.assert_array_equal(table.filter(like="raw"), raw)
    np.testing.assert_array_equal(table["class_index"], raw.argmax(1))
    np.testing.assert_array_equal(
        table.filter(like="leaf"), case.model.predict(case.x, pred_leaf=True)
    )


def test_classes_name_the_columns(case, predict):
    table = parse_output(predict(*case.files, "--labels", "--classes", 'x,"y,1",z')[1])
    assert list(table) == ["prediction_x", "prediction_y,1", "prediction_z", "label"]
    expected = np.array(["x", "y,1", "z"])[case.model.predict(case.x).argmax(1)]
    assert table["label"].tolist() == expected.tolist()


def test_offsets_and_a_built_library(case, predict, tmp_path):
    ts.compile(case.files[0], library := tmp_path / "model.so")
    out = tmp_path / "out.parquet"
    assert predict(library, case.files[1], "--raw", "--offset", "a,b,c", "-o", out) == (0, "", "")
    expected = case.model.predict(case.x, raw_score=True) + case.table[["a", "b", "c"]]
    np.testing.assert_array_equal(pd.read_parquet(out), expected)


def test_no_rows_give_a_header(case, predict, tmp_path):
    (path := tmp_path / "none.csv").write_text("zone,floor area\n")
    assert predict(case.files[0], path, "--raw", "--labels")[1] == "raw_0,raw_1,raw_2,class_index\n"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("7,1,0\n7,big,0\n", [], "row 2 (line 3), column 'floor_area': 'big' is not a number"),
        ("7,1,\n", ["--offset", "raw_0,zone,floor area"], "column 'raw_0': the offset is missing"),
        ("7,1,0\n", ["--offset", "raw_0"], "each of the model's 3 outputs"),
        ("7,1,0\n", ["--keep", "id"], "no column 'id'"),
        ("7,1,0\n", ["--keep", "raw_0", "--raw"], "would replace 'raw_0'"),
        ("7,1,0\n", ["--separator", "::"], "cannot be a separator"),
        ("7,1,0\n", ["--encoding", "morse"], "is not an encoding"),
        ("7,1,0\n", ["--format", "xml"], "cannot write xml"),
    ],
)
def test_an_error_names_its_cause_and_writes_nothing(
    case, predict, tmp_path, content, options, message
):
    (path := tmp_path / "rows.csv").write_text("zone,floor area,raw_0\n" + content)
    code, _, err = predict(case.files[0], path, "-o", tmp_path / "out.csv", *options)
    assert code == 1 and message in err
    assert list(tmp_path.iterdir()) == [path]


def test_the_output_never_replaces_an_input(case, predict):
    for path in case.files:
        before = path.read_bytes()
        assert "would replace" in predict(*case.files, "-o", path)[2]
        assert path.read_bytes() == before


def test_a_pipe_with_progress_on_a_terminal(case):
    terminal, stderr = pty.openpty()
    done = subprocess.run(
        [*COMMAND, case.files[0], "-"],
        input=case.files[1].read_bytes(),
        stdout=subprocess.PIPE,
        stderr=stderr,
        env=os.environ | {"TERM": "xterm"},
        check=True,
    )
    os.close(stderr)
    assert b"200 rows" in os.read(terminal, 1 << 16)
    os.close(terminal)
    np.testing.assert_array_equal(parse_output(done.stdout.decode()), case.model.predict(case.x))


def test_the_output_never_replaces_standard_input_or_a_part(case, predict, tmp_path):
    case.table.to_parquet(part := tmp_path / "part-0.parquet")
    before = part.read_bytes()
    assert "would replace" in predict(case.files[0], tmp_path, "-o", part)[2]
    with part.open("rb") as file:
        command = [*COMMAND, case.files[0], "-", "-o", part]
        assert b"would replace" in subprocess.run(command, stdin=file, capture_output=True).stderr
    assert part.read_bytes() == before


def test_formulas_are_escaped_by_default(case, predict, tmp_path):
    (path := tmp_path / "rows.csv").write_text("@id,zone,floor area\n=1+1,7,1\n")
    for options, expected in ([], ["'@id", "'=1+1"]), (["--no-escape-formulas"], ["@id", "=1+1"]):
        out = predict(case.files[0], path, "--keep", "@id", *options)[1]
        assert [line.split(",")[0] for line in out.splitlines()] == expected


def test_sigterm_removes_the_partial_output(case, tmp_path):
    command = [*COMMAND, case.files[0], "-", "-o", tmp_path / "out.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        while process.poll() is None and not list(tmp_path.iterdir()):
            time.sleep(0.02)
        process.terminate()
        assert process.wait(60) == 143
    assert not list(tmp_path.iterdir())


def test_help_shows_no_type_beside_flags(predict):
    out = predict("--help")[1]
    assert "--raw" in out and "<bool>" not in out


def test_a_pipeline_scores_raw_columns(predict, tmp_path):
    pipeline, loans = fit_pipeline("calibrated"), LOANS.assign(channel="web")
    ts.load(pipeline).save(model := tmp_path / "loans.tsm")
    loans.drop(columns="note").to_csv(data := tmp_path / "loans.csv", index=False)
    predict(model, data, "-o", output := tmp_path / "scores.parquet")
    expected = pipeline.predict_proba(loans)[:, 1]
    np.testing.assert_array_equal(pl.read_parquet(output)["prediction"], expected)
