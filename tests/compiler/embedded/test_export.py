"""What an export writes, prints and refuses."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import treesmith as ts
from tests.support.cortex_m import run_command
from tests.support.firmware_models import MODELS, replace_stages
from treesmith.compiler.embedded import leaf_tables, self_check
from treesmith.exporters.edge import export, flash_bytes, parse_size
from treesmith.model.ensemble import LabelRule, Output

MODEL = Path(__file__).parents[3] / "examples" / "diabetes" / "model.txt"
BY_STEP = replace(MODELS["softmax"], output=Output("step"), label=LabelRule("argmax", "prediction"))
ENDLESS = replace_stages(MODELS["numbers"], aggregation={"start": [np.inf]})


def run_export(*arguments):
    line = [sys.executable, "-m", "treesmith", "export", MODEL, *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True)


def test_the_command_prints_its_costs_and_repeats_the_function_byte_for_byte(tmp_path):
    process = run_export(
        "--to", "c", "-o", tmp_path / "a", "--name", "risk", "--integer", "--rounds", 9
    )
    report = ts.export_c(MODEL, tmp_path / "b", name="risk", integer=True, rounds=9)
    assert sorted(path.name for path in (tmp_path / "a").iterdir()) == ["risk.c", "risk.h"]
    for path in report.files:
        assert path.read_bytes() == (tmp_path / "a" / path.name).read_bytes()
    for figure in (f"{report.flash:,} bytes", f"{report.stack} bytes", report.accuracy):
        assert figure in process.stdout
    header = (tmp_path / "a" / "risk.h").read_text()
    assert report.accuracy in header
    assert f"#define RISK_STACK_BYTES {report.stack}\n" in header
    assert "#define RISK_FEATURE_BMI 2 " in header


def test_the_command_refuses_options_for_c_with_onnx(tmp_path):
    process = run_export("--to", "onnx", "-o", tmp_path / "model.onnx", "--max-flash", "1K")
    assert (process.returncode, process.stderr) == (1, "error: --max-flash needs --to c\n")


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("linear", {"integer": True}, "linear leaves"),
        ("median", {"integer": True}, "their median"),
        ("isolation forest", {"integer": True}, "add --label-only"),
        (BY_STEP, {"integer": True}, "the step link"),
        (ENDLESS, {"integer": True}, "not finite"),
        ("numbers", {"label_only": True}, "not a classifier"),
        ("softmax", {"vote": True}, "only a forest"),
        ("numbers", {"constant_time": True}, "needs an integer build"),
        ("hashed", {"constant_time": True, "integer": True}, "hashed categories"),
        ("numbers", {"constant_time": True, "integer": True, "unroll": True}, "unrolled"),
        ("numbers", {"leaf_bits": 8}, "need an integer build"),
        ("numbers", {"input_type": "int7"}, "use one of"),
        ("numbers", {"name": "../model"}, "cannot begin a C symbol"),
        ("numbers", {"max_flash": "1KiB"}, "1,024 are allowed; try --integer"),
        ("numbers", {"max_flash": "lots"}, "not a size"),
    ],
)
def test_refusals_name_their_cause_and_write_nothing(model, options, message, tmp_path):
    with pytest.raises(ts.TreesmithError, match=message):
        export(MODELS.get(model, model), tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_an_isolation_forest_gives_labels_in_integers(tmp_path, needs):
    needs("gcc")
    report = export(MODELS["isolation forest"], tmp_path, integer=True, label_only=True)
    assert report.checked_rows > 100
    assert "exponent is within" in report.accuracy


def test_wrong_code_is_never_put_in_place(tmp_path, monkeypatch, needs):
    needs("gcc")
    export(MODELS["numbers"], tmp_path)
    before = (tmp_path / "model.c").read_bytes()
    monkeypatch.setattr(
        leaf_tables,
        "pack_leaves",
        lambda values: leaf_tables.LeafTables({"values": -values.ravel()}),
    )
    with pytest.raises(ts.TreesmithError, match="wrong answers"):
        export(MODELS["numbers"], tmp_path)
    assert (tmp_path / "model.c").read_bytes() == before


def test_exporting_needs_no_compiler(tmp_path, monkeypatch):
    monkeypatch.setattr(self_check, "find_installed_toolchain", lambda: None)
    assert export(MODELS["numbers"], tmp_path).checked_rows == 0
    assert (tmp_path / "model.c").is_file()


def test_packaging(tmp_path, needs):
    export(MODELS["sets"], tmp_path, name="door", cmake=True, arduino=True, self_test=True)
    assert json.loads((tmp_path / "library.json").read_text())["headers"] == "door.h"
    assert "\nincludes=door.h\n" in (tmp_path / "library.properties").read_text()
    needs("cmake", "make", "gcc")
    run_command(tmp_path, "cmake", "-B", "build")
    run_command(tmp_path, "cmake", "--build", "build")
    assert "door_self_test" in run_command(tmp_path, "nm", "build/libdoor.a")


def test_a_firmware_s_own_cmake_file_is_kept(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("project(firmware)\n")
    with pytest.raises(ts.TreesmithError, match="not written by treesmith"):
        export(MODELS["numbers"], tmp_path, cmake=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["project(firmware)\n"]


def test_narrower_leaves_take_less_flash():
    sizes = [flash_bytes(MODELS["numbers"], integer=True, leaf_bits=bits) for bits in (8, 16, 32)]
    assert sizes[0] < sizes[1] < sizes[2]


@pytest.mark.parametrize(
    ("text", "size"),
    [(900, 900), ("32KiB", 32768), (" 32 k", 32768), ("32kB", 32000), ("1.5MiB", 1572864)],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "0", "-1", "KiB", "3 GiB!", True, "1e3"])
def test_what_is_not_a_size(text):
    with pytest.raises(ts.TreesmithError, match="not a size"):
        parse_size(text)
