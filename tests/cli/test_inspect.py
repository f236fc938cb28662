import json
import sys
from pathlib import Path

import pytest

import treesmith as ts
from tests.model.test_serialization import FORMAT_1
from treesmith.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "diabetes" / "model.txt"


@pytest.fixture
def inspect(monkeypatch, capsys):
    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["treesmith", "inspect", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        assert stop.value.code == status
        return "".join(capsys.readouterr())

    return run


def test_a_model_file(inspect):
    report = inspect(EXAMPLE, "--rounds", 5)
    for expected in ("LightGBM v4", "regression", "5 of 40 used", "bmi (number)", "portable: "):
        assert expected in report


def test_json_agrees_between_a_model_and_its_library(inspect, tmp_path):
    ts.compile(EXAMPLE, tmp_path / "risk.so")
    model, library = (
        json.loads(inspect(path, "--json")) for path in (EXAMPLE, tmp_path / "risk.so")
    )
    assert model.pop("shape")["leaves"]["greatest"] == ts.load(EXAMPLE).trees.leaf_counts.max()
    assert library.pop("build")["prefix"] == "risk"
    assert library | {"kernels": None} == model | {"kernels": None}
    assert "symbols risk_*" in inspect(tmp_path / "risk.so")
    assert "built library" in inspect(tmp_path / "risk.so", "--tree", 0, status=1)


def test_a_tree_is_drawn(inspect):
    assert inspect(FORMAT_1, "--tree", 0).splitlines() == [
        "größe <= 0.1",
        "|- yes or missing: kind in {a, True}",
        "|  |- yes: leaf 3 = 3.0",
        "|  `- no or missing: leaf 4 = 4.0",
        "`- no: statistic(town, größe) <= 0.5",
        "   |- yes: leaf 5 = 5.0",
        "   `- no or missing: leaf 6 = 6.0 + 2.0 * größe, or 300.0 if one is missing",
    ]
    assert "from 0 to 0" in inspect(FORMAT_1, "--tree", 1, status=1)


def test_control_characters_in_names_are_escaped(inspect):
    for view in ((), ("--tree", 0), ("--json",)):
        assert "\x1b" not in inspect(FORMAT_1, "--feature-names", "\x1b[2J,b,c", *view)


def test_a_deep_tree_is_drawn_in_linear_space(inspect, tmp_path):
    depth = 2000
    lines = [
        f"{node}:[f0<{node}.5] yes={node + 1},no={node + 2},missing={node + 1}\n{node + 1}:leaf=1\n"
        for node in range(0, 2 * depth, 2)
    ]
    (path := tmp_path / "dump.txt").write_text("".join(lines) + f"{2 * depth}:leaf=2\n")
    options = ["--objective", "reg:squarederror", "--base-score", 0, "--booster", "gbtree"]
    drawing = inspect(path, "--tree", 0, *options, "--tree-count", 1)
    assert (drawing.count("<="), drawing.count("leaf")) == (depth, depth + 1)
    assert drawing.count("see subtree") == drawing.count("\nsubtree") > 0
    assert max(map(len, drawing.splitlines())) < 150
