"""Windows as a target and as a host, under Wine. scripts/create-wine-python.sh sets it up."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import lightgbm
import numpy as np
import pytest
import xgboost
from numpy.testing import assert_array_equal

import treesmith as ts
from treesmith.compiler.c_source import CODEGEN
from treesmith.compiler.toolchain.discovery import find_zig
from treesmith.compiler.toolchain.targets import select_host_variants

HERE = Path(__file__).parent
DIABETES = HERE.parents[2] / "examples" / "diabetes"
ROWS = np.loadtxt(DIABETES / "patients.csv", delimiter=",", skiprows=1)
EXPECTED = lightgbm.Booster(model_file=DIABETES / "model.txt").predict(ROWS).tolist()
WINE_ROOT = os.environ.get("TREESMITH_TEST_WINE_PYTHON")

pytestmark = pytest.mark.skipif(
    not WINE_ROOT, reason="TREESMITH_TEST_WINE_PYTHON names no directory of create-wine-python.sh"
)


class WindowsHost:
    """Runs Windows programs in a directory that holds the package and the example model."""

    def __init__(self, directory):
        self.directory = directory
        ignored = shutil.ignore_patterns("__pycache__")
        package = shutil.copytree(Path(ts.__file__).parent, directory / "treesmith", ignore=ignored)
        shutil.copytree(CODEGEN, package / "codegen", ignore=ignored, dirs_exist_ok=True)
        shutil.copytree(DIABETES, directory, dirs_exist_ok=True)

    def run(self, *command, **variables):
        environment = {
            "PATH": os.environ["PATH"],
            "LC_ALL": "C.UTF-8",
            "TREESMITH_CACHE": f"Z:{self.directory / 'cache'}",
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml=",
            "WINEPREFIX": f"{WINE_ROOT}/prefix",
        }
        options = {"cwd": self.directory, "env": environment | variables, "timeout": 1200}
        return subprocess.run(
            ["wine", *command], input="", capture_output=True, text=True, **options
        )

    def run_python(self, *arguments, **variables):
        return self.run(f"{WINE_ROOT}/python/python.exe", *arguments, **variables)

    def get_output(self, *arguments, **variables):
        process = self.run_python(*arguments, **variables)
        assert process.returncode == 0, process.stderr
        return process.stdout

    def evaluate(self, code, **variables):
        """Run `code`, and return the value that it assigns to `result`."""
        imports = "import json, pickle, numpy as np, treesmith as ts"
        program = f"{imports}\nrows = np.array({ROWS.tolist()})\n{code}\nprint(json.dumps(result))"
        return json.loads(self.get_output("-c", program, **variables))


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    return WindowsHost(tmp_path_factory.mktemp("windows host"))


@pytest.fixture(scope="module")
def cross_built(windows):
    path = windows.directory / "cross.dll"
    ts.compile(DIABETES / "model.txt", path, name="model", target="x86_64-windows")
    return path


def test_a_cross_built_dll_passes_its_self_test_from_c(windows, cross_built):
    shutil.copy(cross_built.with_suffix(".h"), windows.directory / "model.h")
    source = shutil.copy(HERE / "windows_driver.c", windows.directory)
    command = [find_zig(), "cc", "-target", "x86_64-windows-gnu", "-O1", "-s", "-nostdlib"]
    arguments = [
        "-rtlib=none",
        "-Wl,--entry=mainCRTStartup",
        source,
        "cross.lib",
        "-o",
        "driver.exe",
    ]
    subprocess.run([*command, *arguments], cwd=windows.directory, check=True)
    assert windows.run("driver.exe").returncode == 42


def test_python_scores_every_kind_of_input_with_a_cross_built_dll(windows, cross_built):
    code = """
from treesmith.runtime.abi import Result
from treesmith.runtime.fast_path import create_fast_paths
predictor = pickle.loads(pickle.dumps(ts.Predictor("cross.dll")))
names = [feature.name for feature in predictor.signature.inputs.features]
records = [dict(zip(names, row)) for row in rows.tolist()]
result = [predictor.variant] + [scores.tolist() for scores in (
    create_fast_paths(predictor.library)[Result.PREDICTION](rows),
    np.concatenate([predictor.predict(row) for row in rows]),
    np.concatenate([predictor.predict(record) for record in records]),
    predictor.predict(records),
    predictor.predict(np.tile(rows, (20_000, 1)), threads=2)[-len(rows):],
)]"""
    assert windows.evaluate(code) == [select_host_variants()[0].name, *[EXPECTED] * 5]
    assert windows.evaluate(code, TREESMITH_VARIANT="portable") == ["portable", *[EXPECTED] * 5]


def test_the_commands_compile_predict_and_export(windows):
    command = ("-m", "treesmith")
    assert "Self-check passed" in windows.get_output(*command, "compile", "model.txt")
    for model in "model.dll", "model.txt":
        lines = windows.get_output(*command, "predict", model, "patients.csv").split()
        assert list(map(float, lines[1:])) == EXPECTED
    report = windows.get_output(*command, "export", "model.txt", "--to", "c", "-o", "firmware")
    assert "checked" in report and "not checked" not in report
    assert (windows.directory / "firmware" / "model.c").exists()


def test_an_xgboost_classifier_loads_with_its_base_margin(windows):
    labels = ROWS[:, 2] > np.quantile(ROWS[:, 2], 0.7)
    model = xgboost.XGBClassifier(n_estimators=3, min_child_weight=0).fit(ROWS, labels)
    model.save_model(windows.directory / "model.json")
    code = """
from treesmith.model.reference import predict_raw
result = predict_raw(ts.load("model.json"), rows).ravel().tolist()"""
    assert_array_equal(windows.evaluate(code), model.predict(ROWS, output_margin=True))


def test_cc_may_be_a_path_with_backslashes(windows):
    code = """
import os, sys
from treesmith.compiler.toolchain.discovery import find_toolchain
result = []
for command in sys.executable, f'"{sys.executable}" -m "zig lang" -IC:\\\\include':
    os.environ["CC"] = command
    program, *arguments = find_toolchain().command
    result.append([os.path.samefile(program, sys.executable), *arguments])"""
    assert windows.evaluate(code) == [[True], [True, "-m", "zig lang", "-IC:\\include"]]


def test_serve_is_refused(windows):
    process = windows.run_python("-m", "treesmith", "serve", "model.txt", "--host", "127.0.0.1")
    assert process.returncode == 1
    assert process.stderr.startswith("error: serve does not run on Windows")


@pytest.mark.skipif(
    not os.environ.get("TREESMITH_TEST_WINE_TRAINER"),
    reason="TREESMITH_TEST_WINE_TRAINER is not set; Numba compiles for over a minute under Wine",
)
def test_the_trainer_runs_on_two_threads(windows):
    code = """
from treesmith.train import GradientBoostingRegressor
x = np.random.default_rng(0).random((20_000, 4))
model = GradientBoostingRegressor(n_estimators=30, learning_rate=0.3, n_jobs=2).fit(x, x[:, 0])
result = model.score(x, x[:, 0])"""
    assert windows.evaluate(code) > 0.99
