import os
import pty
import signal
import subprocess
import sys

import numpy as np
import pytest

import treesmith as ts
from tests.train.samples import make_mixed_frame
from treesmith import cli
from treesmith.exporters.edge import flash_bytes

FRAME, Y = make_mixed_frame(600)
TARGETS = {
    "number": Y,
    "word": np.where(Y > 0, "high", "low"),
    "grade": np.digitize(Y, [-1, 1]),
}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run `treesmith train` in a directory with one file per target, and return its output."""
    monkeypatch.chdir(tmp_path)
    for name, target in TARGETS.items():
        FRAME.assign(y=target).to_csv(f"{name}.csv", index=False)

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", f"treesmith train --target y -o model {line}".split())
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        output = "".join(capsys.readouterr())
        assert exit_info.value.code == status, output
        return output

    return run


@pytest.mark.parametrize(
    ("name", "task", "classes"),
    [
        ("number", "regression", None),
        ("word", "classification", ("high", "low")),
        ("grade", "classification", (0, 1, 2)),
    ],
)
def test_the_task_is_inferred_and_reported(command, name, task, classes):
    output = command(f"{name}.csv")
    assert f"task: {task}" in output and "categorical: 'town'" in output and "validation" in output
    predictor = ts.compile("model", cache=False)
    assert predictor.signature.classes == classes
    if classes:
        assert np.mean(predictor.predict_label(FRAME) == TARGETS[name]) > 0.8
    else:
        assert np.corrcoef(predictor.predict(FRAME), Y)[0, 1] > 0.85


@pytest.mark.parametrize(
    ("line", "objective"),
    [
        ("word.csv --method forest --rounds 20 --tune 2", "gini"),
        ("number.csv --method tree --set max_depth=3", "squared_error"),
        ("word.csv --method adaboost", "adaboost"),
        ("grade.csv --task regression --set objective=poisson --offset red", "poisson"),
        ("grade.csv --group blue --validation grade.csv --rounds 5", "lambdarank"),
        ("word.csv --validation word.csv --weight red --categorical blue --rounds 5", "logistic"),
    ],
)
def test_methods_and_roles(command, line, objective):
    command(line)
    assert ts.load("model").origin.objective == objective


def test_identifiers_and_dropped_columns_stay_out_of_the_model(command):
    FRAME.assign(y=Y, mail=[f"{row}@example.org" for row in range(600)]).to_csv("people.csv")
    assert "every value differs: 'mail'" in command("people.csv --drop a,B --rounds 1")
    names = [feature.name for feature in ts.load("model").inputs.features]
    assert names == ["c", "d", "e", "town", "red", "blue"]


def test_columns_and_rows_that_are_left_out_are_reported(command):
    days = [f"2024-03-{row % 28 + 1:02}" for row in range(600)]
    target = np.where(np.arange(600) % 100, Y, np.nan)
    frame = FRAME.assign(y=target, serial=np.arange(600), day=days, note=None)
    frame.to_csv("training.csv")
    frame.assign(note="text", day="never").to_csv("later.csv")
    output = command("training.csv --validation later.csv --rounds 1")
    for note in "rows: 'serial'", "features: 'day'", "missing: 'note'", "no name: column 1":
        assert note in output
    assert output.count("target is empty: 6 of 600 rows") == 2
    assert [feature.name for feature in ts.load("model").inputs.features] == list(FRAME)
    assert "'serial'" not in command("training.csv --feature serial --rounds 1")
    command("training.csv --continue model -o next --rounds 1")
    assert ts.load("next").inputs.features[-1].name == "serial"


@pytest.mark.parametrize(
    "options", ["--validation word.csv --set class_weight={'high':2}", "--method tree"]
)
def test_the_positive_class_is_the_one_predicted(command, options):
    assert "positive class: 'low'" in command("word.csv --rounds 1")
    assert "positive class: 'high'" in command(f"word.csv --positive-class high {options}")
    predictor = ts.compile("model", cache=False)
    assert predictor.signature.classes == ("low", "high")
    probabilities = predictor.predict(FRAME).reshape(600, -1)[:, -1]
    assert np.mean((probabilities > 0.5) == (Y > 0)) > 0.8
    assert np.mean(predictor.predict_label(FRAME) == TARGETS["word"]) > 0.8


@pytest.mark.parametrize("style", ["Rs{:.0f}", "{:.1f} kg"])
def test_a_target_with_units_does_not_become_classes(command, style):
    FRAME.assign(y=[style.format(abs(value) * 10) for value in Y.round(1)]).to_csv("units.csv")
    assert "--task classification" in command("units.csv", status=1)


def test_currency_and_question_marks_are_numbers(command):
    prices = [f"${abs(value) * 1e4:,.2f}" if row % 4 else "?" for row, value in enumerate(Y)]
    FRAME.assign(y=Y, price=prices).to_csv("prices.csv", index=False)
    assert "9 features; categorical: 'town'\n" in command("prices.csv --rounds 1")


def test_a_tiny_table_trains_on_every_row(command):
    FRAME.assign(y=Y)[:20].to_csv("tiny.csv", index=False)
    assert "not validated" in command("tiny.csv")
    assert ts.load("model").origin.rounds == 100


@pytest.mark.parametrize("style", ["{:,.0f}", "{:.0f} €", "{:.1f}%"])
def test_formatted_numbers_are_not_taken_for_categories(command, style):
    formatted = [style.format(abs(value) * 1e4) for value in Y]
    FRAME.assign(y=Y, price=formatted).to_csv("feature.csv", index=False)
    FRAME.assign(y=formatted).to_csv("target.csv", index=False)
    assert "'price'" in command("feature.csv", status=1)
    assert "'y'" in command("target.csv", status=1)
    assert "'town', 'price'" in command("feature.csv --categorical price --rounds 1")


def test_tuning_improves_on_the_defaults_and_the_curve_is_drawn(command, tmp_path):
    def parse_loss(output):
        return float(output.split("squared loss: ")[1].split(",")[0])

    tuned = command("number.csv --rounds 30 --tune 8 --plot curve.svg")
    assert "tuned: --set" in tuned and parse_loss(tuned) < parse_loss(
        command("number.csv --rounds 30")
    )
    assert "validation" in (tmp_path / "curve.svg").read_text()


def test_max_flash_and_continuing(command):
    assert "flash: " in command("number.csv --max-flash 2KiB")
    first = ts.load("model")
    assert flash_bytes(first) <= 2048
    assert "would replace" in command("number.csv --continue model", status=1)
    command("number.csv --continue model -o next --rounds 3 --set early_stopping_rounds=none")
    assert len(ts.load("next").trees) == len(first.trees) + 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("word.csv --target z", "no column 'z'"),
        ("word.csv --weight a", "'a' is empty, NaN or infinite"),
        ("word.csv --positive-class medium", "choose 'high' or 'low'"),
        ("number.csv --positive-class 1", "needs two classes"),
        ("word.csv --set leaves=3", "did you mean num_leaves"),
        ("word.csv --set num_leaves", "NAME=VALUE"),
        ("word.csv --task regression", "must hold numbers"),
        ("number.csv --task classification", "too many for classes"),
        ("number.csv --task ranking", "needs --group"),
        ("number.csv --method adaboost", "cannot do regression"),
        ("number.csv --method forest --validation number.csv", "is for boosting"),
        ("number.csv --plot curve.doc", ".png"),
        ("number.csv -o number.csv", "would replace"),
    ],
)
def test_a_usage_error_is_reported_and_changes_no_file(command, tmp_path, line, message):
    (tmp_path / "model").write_text("earlier")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in command(line, status=1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_terminal_shows_progress_and_ctrl_c_keeps_the_rounds_so_far(command):
    line = "-m treesmith train number.csv --target y -o model --rounds 1000000"
    arguments = [sys.executable, *line.split(), "--set", "early_stopping_rounds=1000000"]
    controller, terminal = pty.openpty()
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=terminal) as process:
        os.close(terminal)
        try:
            output = b""
            while b"validation squared loss" not in output:
                output += os.read(controller, 1000)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
            os.close(controller)
    assert 0 < len(ts.load("model").trees) < 1000000
