import csv

import numpy as np
import polars as pl
import pytest

from tests.support.tables import read_table
from treesmith.errors import DataError
from treesmith.io import write_table


@pytest.mark.parametrize("ending", ["csv", "TSV", "jsonl", "parquet", "csv.gz", "txt"])
def test_numbers_and_text_read_back_unchanged(ending, tmp_path):
    random = np.random.default_rng(0)
    numbers = random.normal(size=500) * 10.0 ** random.integers(-30, 30, 500)
    note = 'a,"b"\t\n;c'
    frame = pl.DataFrame({"double": numbers, "single": numbers.astype(np.float32), note: note})
    write_table(path := tmp_path / f"out.{ending}", [frame[:200], frame[200:]])
    table = read_table(path)
    assert table["double"].to_numpy().tobytes() == numbers.tobytes()
    assert (table["single"].to_numpy().astype(np.float32) == numbers.astype(np.float32)).all()
    assert table[note].to_list() == [note] * 500


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_failure_leaves_the_old_file(ending, tmp_path):
    def generate_frames():
        yield pl.DataFrame({"a": [1]})
        raise DataError("a bad row")

    (path := tmp_path / f"out.{ending}").write_text("old")
    with pytest.raises(DataError, match="a bad row"):
        write_table(path, generate_frames())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_standard_output_is_csv(capfd):
    write_table(None, [pl.DataFrame({"a": [1]}), pl.DataFrame({"a": [2]})])
    assert capfd.readouterr().out == "a\n1\n2\n"


@pytest.mark.parametrize(
    ("name", "cells", "message"), [("out.xlsx", [1], "choose csv"), ("out.csv", [[1]], "Parquet")]
)
def test_what_cannot_be_written_is_refused(name, cells, message, tmp_path):
    with pytest.raises(DataError, match=message):
        write_table(tmp_path / name, [pl.DataFrame({"a": cells})])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("ending", "separator"), [("csv", ","), ("tsv", "\t")])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum])
def test_formulas_are_escaped_in_cells_and_header(ending, separator, dtype, tmp_path):
    formulas = ["=1+1", "+A1", "-1+2", "@SUM(A1)", "\t=1", "\r=1", "-", "-5\n=1"]
    others = ["-5", "+1.5e-3", "-1,5", "a=b", "'=1"]
    texts = pl.Series(
        [*formulas, *others], dtype=dtype(formulas + others) if dtype is pl.Enum else dtype
    )
    frame = pl.DataFrame({"=name": texts, "'=name": -1.5, "^-.*$": "x"})
    for escape_formulas, prefix in (True, "'"), (False, ""):
        path = tmp_path / f"out.{ending}"
        write_table(path, [frame[:3], frame[3:]], escape_formulas=escape_formulas)
        with path.open(newline="") as file:
            header, *rows = csv.reader(file, delimiter=separator)
        assert header == [f"{prefix}=name", "'=name", "^-.*$"]
        expected = [prefix + text for text in formulas] + others
        assert rows == [[text, "-1.5", "x"] for text in expected]


@pytest.mark.parametrize("ending", ["jsonl", "parquet"])
def test_typed_formats_are_not_escaped(ending, tmp_path):
    write_table(path := tmp_path / f"out.{ending}", [pl.DataFrame({"=a": ["=1"]})])
    assert read_table(path).to_dicts() == [{"=a": "=1"}]
