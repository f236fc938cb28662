import sys
from pathlib import Path

import catboost
import numpy as np
import pandas as pd
import pytest
import xgboost

import treesmith as ts
from treesmith.evaluate.samples import read_samples
from treesmith.io import ReadOptions

EXAMPLE = Path(__file__).parents[2] / "examples" / "diabetes"
MODEL, PATIENTS = EXAMPLE / "model.txt", EXAMPLE / "patients.csv"


@pytest.fixture
def verify(run_cli):
    def run_verify(*arguments):
        status, stdout, stderr = run_cli("verify", *arguments)
        return status, stdout + stderr

    return run_verify


def test_boundary_inputs_on_every_variant(verify):
    status, report = verify(MODEL, "--rounds", 7)
    assert status == 0
    for variant in ts.compile(MODEL, all_variants=True).library.iter_variants():
        assert f"{variant} against LightGBM" in report
        assert f"{variant} against the reference evaluator: 2,000 rows identical" in report


@pytest.mark.parametrize("rows", [1, 2, 10])
def test_short_files_are_read_as_predict_reads_them(rows, tmp_path):
    patients, predictor = pd.read_csv(PATIENTS)[:rows], ts.compile(MODEL)
    patients.to_csv(path := tmp_path / "rows.csv", index=False)
    ((read, _, _),) = read_samples(predictor, str(path), ReadOptions(), {})
    np.testing.assert_array_equal(read, patients.to_numpy())


def test_a_stale_library_fails_and_names_a_row(verify, tmp_path):
    ts.compile(MODEL, library := tmp_path / "model.so", rounds=39)
    status, report = verify(MODEL, PATIENTS, "--library", library)
    assert status == 1
    assert "10 of 10 rows DIFFER" in report
    assert "patients.csv: " in report
    assert verify(MODEL, PATIENTS, "--library", library, "--rounds", 39)[0] == 0

    status, report = verify(MODEL, "--library", library, "--feature-names", ",".join("abcdefghij"))
    assert (status, "differ in their inputs" in report) == (1, True)
    status, report = verify(library)
    assert (status, "known rows: identical" in report) == (0, True)
    status, report = verify(library, PATIENTS)
    assert (status, "--library" in report) == (1, True)


def test_a_missing_source_library_is_reported(verify, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    status, report = verify(MODEL, PATIENTS)
    assert (status, "lightgbm is not installed" in report) == (0, True)
    ts.load(MODEL).save(tmp_path / "saved")
    assert "no other library reads a treesmith model" in verify(tmp_path / "saved", PATIENTS)[1]


def test_no_rows_is_not_a_pass(verify, tmp_path):
    (tmp_path / "rows.csv").write_text(PATIENTS.read_text().splitlines()[0] + "\n")
    status, report = verify(MODEL, tmp_path / "rows.csv")
    assert (status, "no rows to compare" in report) == (1, True)


def generate_towns():
    random = np.random.default_rng(0)
    town = random.integers(8, size=200)
    x = pd.DataFrame({"size": random.normal(size=200), "town": [f"00{code}" for code in town]})
    x.loc[::7, "size"] = -9.0
    return x, town % 3 + x["size"].to_numpy()


def test_catboost_is_given_the_files_own_text(verify, tmp_path):
    x, y = generate_towns()
    model = catboost.CatBoostRegressor(5, verbose=False, allow_writing_files=False, thread_count=1)
    model.fit(x, y, ["town"]).save_model(str(tmp_path / "model.cbm"))
    x.to_csv(tmp_path / "rows.csv", index=False)
    status, report = verify(tmp_path / "model.cbm", tmp_path / "rows.csv")
    assert (status, f"CatBoost {catboost.__version__}: 200 rows identical" in report) == (0, True)


@pytest.mark.parametrize("booster", ["gbtree", "dart", "gblinear"])
def test_xgboost_boosters(booster, verify, tmp_path):
    x, y = generate_towns()
    x = x.astype({"town": float if booster == "gblinear" else "category"})
    dropping = {"rate_drop": 0.5} if booster == "dart" else {}
    model = xgboost.XGBRegressor(
        n_estimators=4, booster=booster, enable_categorical=True, **dropping
    )
    model.fit(x, y).save_model(path := tmp_path / "model.json")
    x.to_csv(tmp_path / "rows.csv", index=False)
    for data in ([], [tmp_path / "rows.csv"]):
        status, report = verify(path, *data, "--missing", -9)
        assert (status, "against XGBoost" in report) == (0, True), report
