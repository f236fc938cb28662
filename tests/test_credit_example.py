import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io

import treesmith as ts
from treesmith.evaluate import explain

SCRIPT = Path(__file__).parents[1] / "examples" / "credit" / "run.py"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """Run the example, and return its directory and its standard output."""
    directory = tmp_path_factory.mktemp("credit")
    process = subprocess.run(
        [sys.executable, SCRIPT, directory], capture_output=True, text=True, timeout=600
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return directory, process.stdout


def test_the_served_decisions_are_the_pipelines_own(example):
    directory, output = example
    decisions = re.findall(r"^applicant \d: (\w+), risk (\d+%)(.*)$", output, re.MULTILINE)
    labels, risks, reasons = zip(*decisions, strict=True)
    assert set(labels) == {"approve", "refuse"}

    path = directory / "model" / "model.skops"
    model = skops.io.load(path, trusted=skops.io.get_untrusted_types(file=path))
    rows = pd.read_csv(directory / "held_out.csv", nrows=len(decisions))
    np.testing.assert_array_equal(labels, np.where(model.predict(rows), "refuse", "approve"))
    assert list(risks) == [f"{risk:.0%}" for risk in model.predict_proba(rows)[:, 1]]
    expected_reasons = explain(ts.Predictor(directory / "credit.so"), rows).reasons(3, "up")
    for label, text, expected in zip(labels, reasons, expected_reasons, strict=True):
        if label == "refuse":
            assert re.findall(r"(\w+) is ", text) == [reason.feature for reason in expected]


def test_scoring_imports_no_training_library(example):
    code = """
import sys, polars, treesmith
from treesmith.serve import Client
application = polars.read_csv("held_out.csv").row(0, named=True)
print(*treesmith.Predictor("credit.so").predict_label(application))
print({"sklearn", "xgboost", "skops", "mlflow", "pandas"} & set(sys.modules))
"""
    directory, output = example
    lines = subprocess.check_output([sys.executable, "-c", code], cwd=directory, text=True).split()
    assert f"applicant 1: {lines[0]}" in output
    assert lines[1] == "set()"
