"""The wheel, built from the sdist and installed with the base dependencies alone."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from importlib.util import find_spec
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import lightgbm
import numpy as np
import pytest

import treesmith as ts
from treesmith.cli import COMMANDS

ROOT = Path(__file__).parents[1]
DIABETES = ROOT / "examples" / "diabetes"
ROWS = np.loadtxt(DIABETES / "patients.csv", delimiter=",", skiprows=1)
EXPECTED = lightgbm.Booster(model_file=DIABETES / "model.txt").predict(ROWS).tolist()
UV = shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")


def run_checked(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Copy the source, since a build writes into it and reuses any existing file list."""
    copy = tmp_path_factory.mktemp("source")
    for name in "src", "codegen":
        ignored = shutil.ignore_patterns("__pycache__", "*.egg-info", ".*")
        shutil.copytree(ROOT / name, copy / name, ignore=ignored)
    for name in "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE":
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    """Both tools build the sdist first, and then the wheel from it."""
    directory = tmp_path_factory.mktemp("dist")
    if UV:
        run_checked(UV, "build", "--python", sys.executable, "--out-dir", directory, source)
    else:
        venv.create(tools := directory / "tools", with_pip=True)
        run_checked(tools / "bin" / "pip", "install", "build")
        run_checked(tools / "bin" / "python", "-m", "build", "--outdir", directory, source)
    return next(directory.glob("*.whl"))


class Installation:
    """A virtual environment with only the wheel installed, and a working directory."""

    def __init__(self, directory):
        self.directory, self.bin = directory, directory / "env" / "bin"
        self.environment = {"PATH": os.environ["PATH"], "TREESMITH_CACHE": str(directory / "cache")}
        self.options = {"cwd": directory, "env": self.environment}

    def run(self, arguments, **variables):
        command = [self.bin / "treesmith", *arguments.split()]
        options = self.options | {"env": self.environment | variables}
        return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)

    def get_output(self, arguments, **variables):
        process = self.run(arguments, **variables)
        assert process.returncode == 0, process.stderr
        return process.stdout

    def get_scores(self, model, **variables):
        lines = self.get_output(f"predict {model} rows.csv", **variables).split()
        return list(map(float, lines[1:]))


@pytest.fixture(scope="module")
def installation(wheel, tmp_path_factory):
    installation = Installation(tmp_path_factory.mktemp("installation"))
    venv.create(installation.bin.parent, symlinks=True, with_pip=not UV)
    if UV:
        run_checked(UV, "pip", "install", "--python", installation.bin / "python", wheel)
    else:
        run_checked(installation.bin / "pip", "install", "--no-compile", wheel)

    shutil.copy(DIABETES / "model.txt", installation.directory)
    names = (DIABETES / "patients.csv").read_text().split()[0] + ",y"
    table = np.column_stack([ROWS, ROWS[:, 0]])
    np.savetxt(installation.directory / "rows.csv", table, delimiter=",", header=names, comments="")
    ts.export_onnx(DIABETES / "model.txt", installation.directory / "model.onnx")
    installation.get_output("compile model.txt -o model.so")
    return installation


@pytest.fixture(scope="module")
def scoring_installation(wheel, tmp_path_factory):
    """The install for scoring only that docs/cross-building.md gives."""
    installation = Installation(tmp_path_factory.mktemp("scoring"))
    venv.create(installation.bin.parent, symlinks=True, with_pip=not UV)
    python = installation.bin / "python"
    pip = [UV, "pip", "install", "--python", python] if UV else [python, "-m", "pip", "install"]
    run_checked(*pip, "numpy", "cffi")
    run_checked(*pip, "--no-deps", wheel)
    return installation


def test_an_install_for_scoring_runs_libraries_and_pickles(scoring_installation):
    directory = scoring_installation.directory
    ts.compile(DIABETES / "model.txt", directory / "model.so")
    (directory / "model.pickle").write_bytes(pickle.dumps(ts.compile(DIABETES / "model.txt")))
    code = f"""
import pickle, numpy as np, treesmith as ts
rows = np.array({ROWS.tolist()})
for predictor in ts.Predictor("model.so"), pickle.load(open("model.pickle", "rb")):
    names = [feature.name for feature in predictor.signature.inputs.features]
    records = [dict(zip(names, row)) for row in rows.tolist()]
    for x in rows, records, dict(zip(names, rows.T)), np.tile(rows, (9000, 1)):
        assert predictor.predict(x)[:len(rows)].tolist() == {EXPECTED}
print(predictor.signature.trees)
"""
    python = scoring_installation.bin / "python"
    assert int(run_checked(python, "-c", code, cwd=directory, env={"PATH": ""})) > 0


def test_an_install_for_scoring_names_what_it_lacks(scoring_installation):
    remedy = r"needs the package \w+; .* `pip install \.` .*\n$"
    process = scoring_installation.run("--help")
    assert process.returncode == 1
    assert re.fullmatch(f"error: the treesmith command {remedy}", process.stderr)
    for name in "compile", "load", "export_c", "evaluate":
        command = [scoring_installation.bin / "python", "-c", f"from treesmith import {name}"]
        process = subprocess.run(command, capture_output=True, text=True)
        assert re.search(f"TreesmithError: treesmith.{name} {remedy}", process.stderr)


def test_the_wheel_holds_every_source_file(source, wheel):
    packages = {source / "src" / "treesmith": "treesmith", source / "codegen": "treesmith/codegen"}
    expected = {
        f"{package}/{path.relative_to(directory)}"
        for directory, package in packages.items()
        for path in directory.rglob("*")
        if path.is_file()
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_help_lists_every_command(installation):
    assert set(COMMANDS) <= set(installation.get_output("--help").split())


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ("export model.txt --to c -o firmware", r"checked +on \d+ rows"),
        ("inspect model.so", "bmi"),
        ("verify model.txt", "reference evaluator: 2,000 rows identical"),
        ("bench model.txt --seconds 0.001", "rows/s"),
        ("explain model.txt rows.csv --top 1", "bmi"),
        ("importance model.txt rows.csv --target y", "bmi"),
    ],
)
def test_commands_that_need_no_extra(installation, arguments, pattern):
    assert re.search(pattern, installation.get_output(arguments))


def test_rest_server_needs_no_extra(installation):
    command = [
        installation.bin / "treesmith",
        "serve",
        "model.so",
        "--port",
        "0",
        "--http-port",
        "0",
    ]
    tensor = {"name": "x", "datatype": "FP64", "shape": ROWS.shape, "data": ROWS.ravel().tolist()}
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, **installation.options
    ) as server:
        try:
            address = next(filter(None, map(re.compile(r'http="(.+?)"').search, server.stderr)))
            url = f"http://{address[1]}/v2/models/model/infer"
            body = json.dumps({"inputs": [tensor]}).encode()
            with build_opener(ProxyHandler({})).open(url, body, timeout=60) as reply:
                assert json.load(reply)["outputs"][0]["data"] == EXPECTED
        finally:
            server.terminate()


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        ("train rows.csv --target y -o new.treesmith", "train"),
        ("explain model.txt rows.csv --beeswarm plot.png", "train"),
        ("compare model.txt model.so rows.csv --target y", "train"),
        ("compare linear tree rows.csv --target y", "train"),
        ("importance model.txt rows.csv --target y --correlated 0.5", "train"),
        ("export model.txt --to onnx -o new.onnx", "onnx"),
        ("inspect model.onnx", "onnx"),
        ("serve model.so --engine lean --port 0", "lean"),
        ("compile model.txt --target aarch64-linux -o arm.so", "zig"),
    ],
)
def test_a_missing_extra_is_named(installation, arguments, extra):
    process = installation.run(arguments)
    assert process.returncode == 1
    assert re.fullmatch(rf"error: .*pip install .*\[{extra}\].*\n", process.stderr)


def test_spark_names_its_extra(installation):
    code = "import treesmith as ts; ts.spark.predict(None, 'model.so')"
    process = subprocess.run(
        [installation.bin / "python", "-c", code], capture_output=True, **installation.options
    )
    assert re.search(rb"TreesmithError: .*\[spark\]", process.stderr)


def test_with_no_compiler_a_library_runs_and_a_build_says_what_to_install(installation):
    assert installation.get_scores("model.so", PATH=str(installation.bin)) == EXPECTED
    process = installation.run("compile model.txt -o new.so", PATH=str(installation.bin))
    assert process.returncode == 1
    assert re.fullmatch(r"error: no C compiler .*\[zig\].*\n", process.stderr)


def test_the_zig_extra_replaces_a_compiler(installation, tmp_path):
    (tmp_path / "ziglang").symlink_to(Path(find_spec("ziglang").origin).parent)
    variables = {
        "PATH": str(installation.bin),
        "PYTHONPATH": str(tmp_path),
        "HOME": str(Path.home()),
    }
    assert installation.get_scores("model.txt", **variables) == EXPECTED
