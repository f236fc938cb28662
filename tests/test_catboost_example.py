import re
import subprocess
import sys
from pathlib import Path

import treesmith as ts

SCRIPT = Path(__file__).parents[1] / "examples" / "catboost_service" / "run.py"


def test_the_service_answers_as_catboost_does(tmp_path):
    run = subprocess.run(
        [sys.executable, SCRIPT, tmp_path], capture_output=True, text=True, timeout=600
    )
    assert run.returncode == 0, run.stderr
    assert re.search(r"against CatBoost.*: 2,000 rows identical", run.stdout)
    assert "2,000 have CatBoost's raw score, bit for bit\n2,000 have its label" in run.stdout
    assert float(run.stdout.split()[-1]) < 1e-15

    features = ts.Predictor(tmp_path / "loans.so").signature.inputs.features
    assert [feature.kind for feature in features].count("hashed") == 5
