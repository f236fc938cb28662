import html
import io
import json
import sys

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from treesmith.cli import main
from treesmith.evaluate import importance, paired_bootstrap

TRAINED = "compare old.txt new.txt held.csv --target repaid --classes bad,good"
FOLDS = "held.csv --target repaid --folds 2 --threads 1"


@pytest.fixture(scope="module")
def directory(loans, tmp_path_factory):
    directory = tmp_path_factory.mktemp("commands")
    x, y = loans.training
    old = lightgbm.LGBMClassifier(n_estimators=3, verbose=-1).fit(x[["home", "noise"]], y)
    old.booster_.save_model(directory / "old.txt")
    loans.model.booster_.save_model(directory / "new.txt")
    rows = np.arange(len(loans.y))
    table = loans.x.assign(repaid=loans.y, branch=rows % 50, share=rows % 3 + 1)
    table = table.assign(day=np.datetime64("2024-01-01") + rows // 10)
    table.to_csv(directory / "held.csv", index=False)
    table.assign(home=table["home"].mask(rows % 9 == 0)).to_csv(directory / "gaps.csv", index=False)
    return directory


@pytest.fixture
def treesmith(directory, monkeypatch, capfd):
    def run(command):
        monkeypatch.chdir(directory)
        monkeypatch.setattr(sys, "argv", ["treesmith", *command.split()])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capfd.readouterr()

    return run


def test_trained_models_with_different_features(treesmith, directory):
    code, out, _ = treesmith(f"{TRAINED} --group branch --weight share --html a.html --json a.json")
    assert code == 0 and out.endswith("Replace old.txt with new.txt.\n")
    table = pd.read_csv(directory / "held.csv")
    options = {"groups": table["branch"], "sample_weight": table["share"], "costs": False}
    y = table["repaid"] == "good"
    expected = paired_bootstrap(["old.txt", "new.txt"], table, y, **options).models[1]
    stored = json.loads((directory / "a.json").read_text())["models"][1]
    assert stored["gain"]["interval"] == pytest.approx(expected.gain.interval)
    assert "<h1>Replace old.txt with new.txt.</h1>" in (directory / "a.html").read_text()


def test_check_fails_unless_a_challenger_wins(treesmith):
    code, out, _ = treesmith(f"{TRAINED} --check --max-flash 1KiB --json -")
    assert code == 3 and json.loads(out)["models"][1]["verdict"] == "over budget"


def test_estimators_of_every_library(treesmith):
    kinds = (
        "constant linear:fit_intercept=true/false x=xgboost:n_estimators=5 lightgbm:n_estimators=5"
    )
    kinds += " catboost:iterations=5 boosting:n_estimators=5 forest:n_estimators=5,max_depth=3"
    data = FOLDS.replace("held", "gaps")
    code, out, err = treesmith(f"compare {kinds} {data} --time day --drop flat,branch --json -")
    assert code == 0 and "5 features; categorical: 'home'" in err
    result = json.loads(out)
    constant, linear, xgboost, *_ = result["models"]
    assert result["method"].startswith("2 time-ordered folds") and xgboost["name"] == "x"
    assert len(linear["tuned"]) == 2 and constant["metrics"]["roc_auc"] == 0.5
    assert all(entry["metrics"]["roc_auc"] > 0.65 for entry in result["models"][1:])


def test_importance(treesmith, loans):
    command = "importance new.txt held.csv --target repaid --classes bad,good"
    code, out, _ = treesmith(f"{command} --together income,twin -o -")
    expected = importance(loans.model, loans.x, loans.y, groups=[["income", "twin"]])
    table = pd.read_csv(io.StringIO(out))
    assert code == 0 and list(table.itertuples(index=False)) == [
        pytest.approx(row) for row in expected.ranked()
    ]
    assert treesmith(f"{command} --correlated 0.9")[1] == f"{expected}\n"
    assert treesmith("importance new.txt --method splits")[1].startswith("Number of splits")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("compare old.txt new.txt held.csv --target repaid", "held.csv: row 1, column 'repaid'"),
        ("compare old.txt new.txt held.csv --target income", "one of the model's features"),
        ("compare old.txt held.csv --target repaid", "two or more"),
        (f"{TRAINED} --folds 3", "--folds does not apply"),
        (f"{TRAINED} --json held.csv", "would replace held.csv"),
        (f"{TRAINED} --html b.html --metric rmse", "does not measure"),
        (f"compare old.txt nwe.txt {FOLDS}", "neither a file nor an estimator"),
        (f"compare old.txt linear {FOLDS}", "not one with the other"),
        (f"compare linear lightgbm:num_leafs=3 {FOLDS}", "closest are num_leaves"),
        (f"compare linear linear:tol {FOLDS}", "tol=VALUE"),
        (f"compare linear:tol=-1 linear {FOLDS}", "'linear:tol=-1' failed"),
        (f"compare constant linear {FOLDS} --time home", "cannot be put in order"),
        (f"compare constant linear {FOLDS} --rounds 3", "--rounds does not apply"),
        (f"{TRAINED} --html b.html --json new.txt", "would replace new.txt"),
        (f"{TRAINED} --positive-class late", "choose 'bad' or 'good'"),
        ("importance new.txt --method gain -o new.txt", "would replace new.txt"),
        ("importance new.txt held.csv --target repaid -o held.csv", "would replace held.csv"),
        ("importance new.txt", "needs rows"),
        ("importance new.txt held.csv", "--target"),
        ("importance new.txt --method gain --repeats 3", "need --method permutation"),
    ],
)
def test_invalid_commands_report_the_cause_and_write_no_file(
    treesmith, directory, command, message
):
    before = set(directory.iterdir())
    code, out, err = treesmith(command)
    assert (code, out) == (1, "") and message in err
    assert set(directory.iterdir()) == before


@pytest.fixture(scope="module")
def held_out_table(directory):
    return pd.read_csv(directory / "held.csv")


@pytest.mark.parametrize("marker", ["", "NA", " null ", "#N/A", "-999"])
@pytest.mark.parametrize(
    "command",
    [
        "compare old.txt new.txt {data} --classes bad,good --group branch",
        "compare old.txt new.txt {data} --classes bad,good --weight branch",
        "compare constant linear {data} --group branch",
        "compare constant linear {data} --time branch",
        "compare constant linear {data} --weight branch",
        "importance new.txt {data} --classes bad,good --weight branch",
    ],
)
def test_missing_group_time_or_weight_is_refused(
    treesmith, held_out_table, tmp_path, command, marker
):
    table = held_out_table.astype({"branch": str})
    table.loc[6, "branch"] = marker
    table.to_csv(data := tmp_path / "data.csv", index=False)
    code, out, err = treesmith(f"{command.format(data=data)} --target repaid --na=-999")
    assert (code, out) == (1, "") and "'branch'" in err and "row 7" in err


@pytest.mark.parametrize(
    "command",
    [
        "compare old.txt new.txt {data} --classes bad,good --group branch --json -",
        "compare constant linear {data} --group branch --folds 2 --json -",
        "importance new.txt {data} --classes bad,good --weight share",
    ],
)
def test_rows_without_a_target_are_skipped_and_counted(
    treesmith, held_out_table, tmp_path, command
):
    table = held_out_table.astype({"branch": str})
    table.drop([0, 5, 9]).to_csv(tmp_path / "clean.csv", index=False)
    table.loc[[0, 5, 9], "repaid"] = ["", "NA", "N/A"]
    table.loc[5, "branch"] = ""
    table.to_csv(tmp_path / "gaps.csv", index=False)
    (_, expected, _), (code, actual, err) = (
        treesmith(f"{command.format(data=tmp_path / name)} --target repaid")
        for name in ("clean.csv", "gaps.csv")
    )
    assert code == 0
    if command.startswith("importance"):
        assert actual == expected and "Skipped 3 rows" in err
    else:
        actual, expected = json.loads(actual), json.loads(expected)
        assert (actual["skipped_row_count"], expected["skipped_row_count"]) == (3, 0)
        assert actual["models"][1]["gain"] == expected["models"][1]["gain"]


def test_errors_give_file_row_numbers_after_skipped_rows(treesmith, held_out_table, tmp_path):
    table = held_out_table.copy()
    table.loc[[0, 1, 6], "repaid"] = ["", "", "late"]
    table.to_csv(data := tmp_path / "data.csv", index=False)
    assert "row 7" in treesmith(f"importance new.txt {data} --target repaid --classes bad,good")[2]


def test_a_known_class_is_not_a_missing_marker(treesmith, held_out_table, tmp_path):
    held_out_table.replace({"bad": "NA"}).to_csv(data := tmp_path / "data.csv", index=False)
    code, out, _ = treesmith(f"importance new.txt {data} --target repaid --classes NA,good")
    assert code == 0 and "1,000 rows" in out


def test_row_ids_and_dates_are_not_features(treesmith, held_out_table, tmp_path):
    """The rows are sorted by target, so either column would predict it perfectly."""
    table = held_out_table.sort_values("repaid")[["noise", "repaid"]]
    row_ids = np.arange(len(table))
    table = table.assign(id=row_ids, day=np.datetime64("2024-01-01") + row_ids // 50)
    table.to_csv(data := tmp_path / "data.csv", index=False)
    _, out, err = treesmith(f"compare constant linear {data} --target repaid --folds 2 --json -")
    assert "'id'" in err and "'day'" in err
    assert json.loads(out)["models"][1]["metrics"]["roc_auc"] < 0.6


def test_boosters_share_one_training_budget(treesmith, tmp_path):
    options = f"--repeats 1 --json {tmp_path}/a.json --html {tmp_path}/a.html"
    code, out, err = treesmith(f"compare boosting lightgbm xgboost catboost {FOLDS} {options}")
    assert code == 0, err
    baseline, *challengers = json.loads((tmp_path / "a.json").read_text())["models"]
    names = "n_estimators", "learning_rate", "early_stopping_rounds", "validation_fraction"
    for entry in challengers:
        assert all(entry["settings"][name] == baseline["settings"][name] for name in names)
        assert max(entry["round_counts"]) < 200
    assert challengers[0]["verdict"] == "undecided"
    for report in out, (tmp_path / "a.html").read_text():
        assert "early stopping rounds" in report and "validation fraction" in report


def test_explicit_parameters_override_the_shared_budget(treesmith):
    specifications = [
        "xgboost:n_estimators=4,early_stopping_rounds=none",
        "lightgbm:n_estimators=4,early_stopping_rounds=0,num_leaves=3/5",
        "catboost:iterations=4,eta=0.2,random_seed=1,early_stopping_rounds=none",
    ]
    code, out, err = treesmith(f"compare {' '.join(specifications)} {FOLDS} --repeats 1 --json -")
    assert code == 0, err
    entries = json.loads(out)["models"]
    for entry in entries:
        assert entry["round_counts"] == [4, 4] and entry["settings"]["n_estimators"] == 4
        assert entry["settings"]["validation_fraction"] is None
    assert entries[1]["settings"]["num_leaves"] == [3, 5]


@pytest.mark.parametrize(("option", "label"), [("", "good"), ("--positive-class bad", "bad")])
def test_every_report_names_the_positive_class(treesmith, loans, tmp_path, option, label):
    sentence = f"The positive class is {label!r}."
    options = f"{option} --metric average_precision"
    for command in f"compare constant linear {FOLDS}", TRAINED:
        out = treesmith(f"{command} {options} --json {tmp_path}/a.json --html {tmp_path}/a.html")[1]
        stored = json.loads((tmp_path / "a.json").read_text())
        assert sentence in " ".join(out.split()) and stored["positive_class"] == label
        assert sentence in html.unescape((tmp_path / "a.html").read_text())
    scores = loans.model.predict_proba(loans.x)[:, int(label == "good")]
    expected = average_precision_score(loans.y == label, scores)
    assert stored["models"][1]["score"] == pytest.approx(expected)
    command = f"importance new.txt held.csv --target repaid --classes bad,good {options}"
    out = treesmith(command)[1]
    assert sentence in out and f"{expected:.4g}" in out
    assert sentence in treesmith(f"{command} -o -")[2]


def test_importance_escapes_formulas(treesmith):
    command = "importance old.txt --method splits --feature-names =cmd,@sum -o -"
    for option, prefix in ("", "'"), ("--no-escape-formulas", ""):
        table = pd.read_csv(io.StringIO(treesmith(f"{command} {option}")[1]))
        assert set(table["feature"]) == {f"{prefix}=cmd", f"{prefix}@sum"}


def test_small_table_with_a_category_in_one_fold(treesmith, held_out_table, tmp_path):
    table = held_out_table[["income", "home", "repaid"]][:60].copy()
    table.loc[7, "home"] = "OWN"
    table.to_csv(data := tmp_path / "data.csv", index=False)
    code, out, err = treesmith(
        f"compare boosting lightgbm {data} --target repaid --folds 2 --json -"
    )
    assert code == 0, err
    boosting, other = json.loads(out)["models"]
    assert boosting["settings"] == other["settings"]
    assert boosting["settings"]["min_child_samples"] == 3
