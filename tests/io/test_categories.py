import catboost
import numpy as np
import pandas as pd
import pytest

import treesmith as ts
from treesmith.errors import DataError
from treesmith.importers.catboost.category_hashes import find_training_hashes
from treesmith.io import read_rows
from treesmith.model.signature import Feature, Inputs

QUIET = {"verbose": False, "allow_writing_files": False, "thread_count": 1}


def hash_texts(texts):
    return np.array([hash(text) % 2**31 for text in texts], np.int32)


@pytest.fixture
def read(tmp_path):
    def read_cells(feature, cells):
        (path := tmp_path / "rows.csv").write_text(
            "".join(f'"{cell}",1\n' for cell in ["c", *cells])
        )
        batch = read_rows(path, Inputs((feature,), True, "float32"), hash_texts=hash_texts)
        return batch.features["c"].to_list()

    return read_cells


def create_feature(kind, texts):
    if kind == "hashed":
        return Feature("c", kind, hashes=tuple(hash_texts(texts).tolist()))
    return Feature("c", kind, tuple(texts))


@pytest.mark.parametrize("kind", ["hashed", "category"])
@pytest.mark.parametrize(
    ("known", "cells", "expected"),
    [
        (["1"], ["True", "TRUE", "1"], ["1", "1", "1"]),
        (["True", "False"], ["TRUE", "0"], ["True", "False"]),
        (["3", "-4"], ["3.0", "-4,00", "003", "3.5"], ["3", "-4", "3", "3.5"]),
        (["3.0", "2.5"], ["3", "2,5"], ["3.0", "2.5"]),
        (["07030", "10001"], ["7030", "10001"], ["07030", "10001"]),
        (["007", "12"], ["007", "7", "012"], ["007", "7", "012"]),
        (["a", " NA"], [" a ", "NA", "A"], [" a ", "NA", "A"]),
        (["", "NA"], ["NA", "", "new"], ["NA", "", "new"]),
    ],
)
def test_cells_are_restored_to_known_categories(read, kind, known, cells, expected):
    assert read(create_feature(kind, known), cells) == expected


@pytest.mark.parametrize("kind", ["hashed", "category"])
def test_an_ambiguous_cell_is_rejected(read, kind):
    with pytest.raises(DataError, match=r"line 3\), column 'c': '7.0' may be a category"):
        read(create_feature(kind, ["7", "007"]), ["new", "7.0"])


def test_numbers_among_mixed_categories_are_not_reported_as_unseen(read, caplog):
    feature = Feature("c", "category", (0, 1, 2, "3+"))
    read(feature, ["0", "2", "3+", " 3+"])
    assert not caplog.text
    read(feature, ["0", "9"])
    assert caplog.text.rstrip().endswith("taken as missing: '9'")


def test_mixed_restored_and_verbatim_cells_are_rejected(read, monkeypatch):
    monkeypatch.setattr("treesmith.io.text.HEAD_SIZE", 8)
    monkeypatch.setattr("treesmith.io.text.HEAD_LINES", 0)
    monkeypatch.setattr("treesmith.io.text.BLOCK_SIZE", 8)
    with pytest.raises(DataError, match="'007' is written as in training, but '7' above"):
        read(create_feature("category", ["007"]), ["7"] * 9 + ["007"])


@pytest.mark.parametrize("cell", ["", "NA"])
def test_a_hashed_category_cannot_be_missing_unless_unused(read, cell):
    with pytest.raises(DataError, match="means missing"):
        read(create_feature("hashed", ["a"]), [cell])
    assert read(create_feature("hashed", []), [cell]) == [cell]
    assert read(create_feature("category", ["a"]), [cell]) == [None]


def test_only_canonical_cells_pass_without_known_hashes(read):
    assert read(Feature("c", "hashed"), ["Oslo", "7", "2.5"]) == ["Oslo", "7", "2.5"]
    for cell in "True", "3.0", "007", "Oslo ", "":
        with pytest.raises(DataError, match="Parquet or JSON Lines"):
            read(Feature("c", "hashed"), [cell])


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("one_hot_max_size", [1, 2, 99])
def test_catboost_reads_a_csv_as_it_was_trained(as_text, one_hot_max_size, tmp_path):
    random = np.random.default_rng(0)
    x = pd.DataFrame({"owner": random.random(600) < 0.5, "floor": random.integers(1, 6, 600)})
    written = x.assign(
        floor=x["floor"].astype(float), zip=random.choice(["007", "012", "345"], 600)
    )
    x = written.astype(str) if as_text else x.assign(zip=written["zip"].astype(int))
    y = sum(random.normal(size=9)[pd.factorize(x[name])[0]] for name in x)
    model = catboost.CatBoostRegressor(
        20, cat_features=list(x), one_hot_max_size=one_hot_max_size, **QUIET
    ).fit(x, y)
    written.to_csv(path := tmp_path / "rows.csv", index=False)
    ts.load(model).save(tmp_path / "saved")
    predictor = ts.compile(tmp_path / "saved")
    batch = read_rows(path, predictor.signature.inputs, hash_texts=predictor.library.hash_texts)
    np.testing.assert_array_equal(predictor.predict(batch.features), model.predict(x))


def test_hashes_are_recovered_for_features_that_appear_only_in_combinations():
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.integers(0, 4, (600, 4))).astype(str).assign(size=random.random(600))
    y = (x[0] == "1") + (x[0] == x[1]) + (x[2] == "1") * (x["size"] > 0.5)
    model = catboost.CatBoostRegressor(30, cat_features=[0, 1, 2, 3], max_ctr_complexity=4, **QUIET)
    ensemble = ts.load(model.fit(x, y))
    every = tuple(sorted(ts.compile(ensemble).library.hash_texts("0123").tolist()))
    tables = [
        table
        for table in ensemble.key_tables
        if len(table.parts) > 1 or table.parts[0].feature == 0
    ]
    assert find_training_hashes([0, 1, 9], {}, tables) == {0: every, 1: every, 9: ()}
    pairs = [table for table in tables if [part.feature for part in table.parts] == [0, 1]]
    assert find_training_hashes([0, 1], {}, pairs) == {0: None, 1: None}
