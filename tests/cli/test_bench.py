import re
from pathlib import Path

import catboost
import pandas as pd
import pytest

import treesmith as ts

EXAMPLE = Path(__file__).parents[2] / "examples" / "diabetes"


@pytest.fixture
def bench(run_cli):
    return lambda *arguments: "".join(run_cli("bench", *arguments, "--seconds", 0.001)[1:])


def test_a_model_is_timed_beside_its_library(bench):
    report = bench(EXAMPLE / "model.txt")
    for rows in ("1", "100", "10,000"):
        assert re.search(rf"^ {rows} +treesmith +[\d.,]+ +[\d.,]+ +[\d.,]+ +[\d,]+ ", report, re.M)
        assert re.search(rf"^ {rows} +LightGBM .* 1\.0×", report, re.M)


def test_string_categories_reach_both_scorers(bench, tmp_path):
    table = pd.DataFrame({"city": ["a", "b", "c", "d"] * 10, "size": range(40)})
    model = catboost.CatBoostRegressor(3, verbose=False, allow_writing_files=False, thread_count=1)
    model.fit(table, [1, 5, 2, 9] * 10, cat_features=["city"]).save_model(tmp_path / "model.cbm")
    table.to_csv(tmp_path / "rows.csv", index=False)
    assert re.search(r"^ 100 +CatBoost", bench(tmp_path / "model.cbm", tmp_path / "rows.csv"), re.M)


def test_a_library_needs_rows(bench, tmp_path):
    ts.compile(EXAMPLE / "model.txt", tmp_path / "model.so")
    assert "give DATA" in bench(tmp_path / "model.so")
    assert re.search(
        r"^ 10,000 +treesmith", bench(tmp_path / "model.so", EXAMPLE / "patients.csv"), re.M
    )
