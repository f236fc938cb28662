"""Column types without a model, and the columns that cannot be features."""

import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from tests.support.tables import read_table
from treesmith.errors import DataError
from treesmith.io.columns import find_excluded_columns

RANDOM = np.random.default_rng(0)
PRICES = [str(price) for price in RANDOM.integers(1000, 9999, 100)]
TIMES = [datetime(2020, 1, 1) + timedelta(hours=611 * (index % 50)) for index in range(100)]


@pytest.fixture(params=["csv", "jsonl"])
def read_column(request, tmp_path):
    def read(values):
        lines = ["a,b", *(f'1,"{value}"' for value in values)]
        if request.param == "jsonl":
            lines = [json.dumps({"a": 1, "b": value}) for value in values]
        (path := tmp_path / "data").write_text("\n".join(lines))
        return read_table(path, needed=["b"])["b"]

    return read


@pytest.mark.parametrize(
    ("values", "expected"), [([], []), (["0950"], [950]), (["N/A"] * 300, [None] * 300)]
)
def test_quoted_numbers_are_numbers(read_column, values, expected):
    assert read_column(PRICES + values).to_list() == [*map(int, PRICES), *expected]


@pytest.mark.parametrize("count", [1, 33, 400])
def test_a_marker_among_numbers_does_not_make_categories(read_column, count):
    with pytest.raises(DataError, match="--na 'refused'"):
        read_column(PRICES + ["refused"] * count)


@pytest.mark.parametrize(
    "values", [["0"] * 9 + ["1", "3+"], ["007", "012"], ["a", "b", "1"], ["4"] * 9 + ["rotary"]]
)
def test_a_few_codes_stay_text(read_column, values):
    assert read_column(values * 10).to_list() == values * 10


@pytest.mark.parametrize(
    "pattern",
    [
        *("%Y-%m-%d", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y", "%b-%y", "%Y-%m", "%H:%M"),
        *("%Y-%m-%dT%H:%M:%S.%fZ", "%m/%d/%Y %I:%M %p", "%Y%m%dT%H%M%S", "%a %b %d %H:%M:%S %Y"),
    ],
)
def test_dates_are_excluded(pattern):
    frame = pl.DataFrame({"text": [time.strftime(pattern) for time in TIMES], "typed": TIMES})
    assert find_excluded_columns(frame) == {"dates and times are not features": ["text", "typed"]}


def test_identifiers_are_excluded_and_measurements_are_not():
    identifiers = {
        "a": np.arange(100),
        "b": RANDOM.permutation(300)[:100] + 5000.0,
        "CustomerId": RANDOM.integers(10**12, size=100),
    }
    measurements = {
        "paid": RANDOM.integers(10**7, size=100),
        "store_id": np.arange(100) % 7,
        "range": ["10-14", "15-19"] * 50,
        "month": ["May", "June"] * 50,
    }
    excluded = find_excluded_columns(pl.DataFrame(identifiers | measurements))
    assert excluded == {"the values identify rows": list(identifiers)}
