"""Built libraries, as a C or C++ program uses them."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import lightgbm
import numpy as np
import pytest

import treesmith as ts
from tests.support.random_models import generate_ensemble
from treesmith.model import reference
from treesmith.model.boundary_inputs import generate_boundary_inputs
from treesmith.model.signature import Feature

EXAMPLE = Path(__file__).parents[3] / "examples" / "diabetes" / "model.txt"
CALLER = Path(__file__).with_name("caller.c")
AWKWARD_NAMES = ["*/ #error x /*", "back\\", "new\nline", "??/", "größe %s"]


def generate_second_model():
    model = generate_ensemble(categories=4)
    kind = Feature("kind", "category", ("abc", "Zürich", "ab", ""))
    features = (*map(Feature, AWKWARD_NAMES), kind, model.inputs.features[-1])
    return replace(model, inputs=replace(model.inputs, features=features))


def call_from_c(directory, first, rows, *command):
    ts.compile(first, directory / "first.so")
    ts.compile(generate_second_model(), directory / "second.so")
    libraries = ["-x", "none", directory / "first.so", directory / "second.so"]
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    subprocess.run(
        [*command, *strict, f"-I{directory}", CALLER, *libraries, "-o", directory / "caller"],
        check=True,
    )
    process = subprocess.run(
        directory / "caller", input=rows.astype(np.float32).tobytes(), capture_output=True
    )
    assert process.returncode == 0, process.stderr.decode()
    return process.stdout


@pytest.mark.parametrize("command", [("cc", "-std=c99"), ("c++", "-x", "c++")])
def test_a_program_gets_lightgbms_numbers(tmp_path, command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    rows = generate_boundary_inputs(ts.load(EXAMPLE), 600, "float32")
    expected = lightgbm.Booster(model_file=EXAMPLE).predict(rows, raw_score=True)
    assert call_from_c(tmp_path, EXAMPLE, rows, *command) == expected.tobytes() * 3


def test_a_program_that_flushes_tiny_numbers_to_zero_gets_the_same(tmp_path):
    model = generate_ensemble(features=1, thresholds=1)
    rows = np.array([[0.0], [1e-45], [-1e-45]])
    expected = reference.predict_raw(model, rows)
    assert expected[0] != expected[1]
    assert call_from_c(tmp_path, model, rows, "cc", "-ffast-math") == expected.tobytes() * 3
