"""Every file format, at any batch boundary, gives the Predictor's result or its error."""

import inspect
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost

import treesmith as ts
from treesmith.cli import predict
from treesmith.errors import DataError
from treesmith.io import ReadOptions

ZONES = ["007", "a,b", 'say "x"', "two\nlines", "é"]
SIZES = [101, 205, 412]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": generator.normal(size=400),
            "count": generator.integers(-5, 5, 400),
            "zone": pd.Categorical(generator.choice(ZONES, 400)),
            "size": pd.Categorical(generator.choice(SIZES, 400)),
        }
    )
    model = xgboost.XGBRegressor(n_estimators=8, enable_categorical=True, n_jobs=1)
    model.fit(frame.mask(generator.random(frame.shape) < 0.1), generator.normal(size=400))
    ts.compile(model, path := tmp_path_factory.mktemp("formats") / "model.so")
    return path


def generate_records(generator, invalid_column):
    choices = {
        "x": [None, -999, 1, *generator.normal(size=5).tolist()],
        "count": [None, -999, 0, 3, -2],
        "zone": [None, *ZONES],
        "size": [None, -999, *SIZES],
    }
    records = [
        {"id": 2**62 + row}
        | {name: values[generator.integers(len(values))] for name, values in choices.items()}
        for row in range(20)
    ]
    records[-1] |= {"x": 0.5, "count": 1, "zone": "007", "size": 101}
    invalid_row = int(generator.integers(len(records)))
    if invalid_column:
        records[invalid_row][invalid_column] = {"zone": "new", "size": 999}[invalid_column]
    return records, invalid_row


def write_records(path, records):
    frame = pl.DataFrame(records, infer_schema_length=None)
    if path.suffix == ".jsonl":  # Every other record omits its missing values.
        lines = (
            {key: value for key, value in record.items() if value is not None or row % 2}
            for row, record in enumerate(records)
        )
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    elif path.suffix == ".parquet":
        frame.write_parquet(path)
    else:
        frame.write_csv(path, separator="," if path.suffix == ".csv" else "\t")


@pytest.mark.parametrize("ending", ["csv", "tsv", "jsonl", "parquet"])
@pytest.mark.parametrize("seed", range(9))
def test_formats_agree_with_the_predictor(library, ending, seed, tmp_path, monkeypatch):
    generator = np.random.default_rng(seed)
    invalid_column = {7: "zone", 8: "size"}.get(seed)
    records, invalid_row = generate_records(generator, invalid_column)
    write_records(path := tmp_path / f"rows.{ending}", records)
    monkeypatch.setattr("treesmith.io.text.HEAD_LINES", 1)
    monkeypatch.setattr("treesmith.io.text.HEAD_SIZE", int(generator.integers(1, 100)))
    monkeypatch.setattr("treesmith.io.text.BLOCK_SIZE", int(2 ** generator.uniform(0, 10)))
    monkeypatch.setattr("treesmith.io.parquet.reader.SLICE_ROWS", int(generator.integers(1, 25)))
    rows = [
        {key: None if value == -999 else value for key, value in record.items()}
        for record in records
    ]

    def predict_file():
        output = tmp_path / "out.parquet"
        read_options = ReadOptions(na=["-999"], empty_rows=True)
        inspect.unwrap(predict.run)(
            library, str(path), output, keep=["id"], read_options=read_options
        )
        return pl.read_parquet(output)

    if invalid_column:
        with pytest.raises(DataError, match=invalid_column):
            ts.Predictor(library).predict(rows)
        with pytest.raises(DataError, match=rf"row {invalid_row + 1}\b.*'{invalid_column}'"):
            predict_file()
    else:
        table = predict_file()
        np.testing.assert_array_equal(table["prediction"], ts.Predictor(library).predict(rows))
        assert table["id"].cast(pl.Int64).to_list() == [record["id"] for record in records]
