"""Less common column types of Polars and Arrow."""

import random
from datetime import timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from tests.support.converters import (
    AGE,
    CITY,
    COLOUR,
    NAN,
    SIZE,
    ArrowStream,
    assert_converts,
    create_converter,
    hash_texts,
)
from treesmith.errors import DataError
from treesmith.model.signature import Feature


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["red", "blue"])])
@pytest.mark.parametrize("repeats", [1, 20])
def test_arrow_tables_exported_by_polars(dtype, repeats):
    table = pa.table(pl.DataFrame({"colour": ["blue", None, "red"] * repeats}, {"colour": dtype}))
    for x in pa.concat_tables([table, table]), pa.concat_tables([table, table]).combine_chunks():
        assert_converts(create_converter(COLOUR), x, [[2], [NAN], [0]] * 2 * repeats)
    assert_converts(create_converter(COLOUR), table[:1], [[2]])


@pytest.mark.parametrize("form", [pa.table, ArrowStream])
def test_run_end_encoding_and_decimal256(form):
    columns = {
        "size": pa.array([Decimal("0.1"), None, Decimal(7)], pa.decimal256(50, 20)),
        "age": pc.run_end_encode(pa.array([4, 4, None])),
        "colour": pc.run_end_encode(pa.array(["blue", "blue", "red"])),
    }
    expected = [[0.1, 4, 2], [NAN, 4, 2], [7, NAN, 0]]
    assert_converts(create_converter(SIZE, AGE, COLOUR), form(columns), expected)


@pytest.mark.parametrize("form", [pa.table, pl.DataFrame, pa.Table.to_pandas])
@pytest.mark.parametrize(
    ("digits", "scale"), [(9, 2), (15, 7), (18, 6), (30, 18), (12, 30), (25, 0)]
)
def test_decimals_become_the_nearest_float(form, digits, scale):
    generator = random.Random(0)
    values = [
        Decimal(f"{generator.randint(-(10**digits), 10**digits)}e-{scale}") for _ in range(99)
    ]
    x = form(pa.table({"size": pa.array([*values, None], pa.decimal128(38, scale))}))
    assert_converts(create_converter(SIZE), x, [*([float(value)] for value in values), [NAN]])


@pytest.mark.parametrize("scale", [7, 18, 22, 23])
@pytest.mark.parametrize(
    "text", ["-12345.678", "2251799813.685249", "-987654321098.76", "0.1234567", str(2**46)]
)
def test_decimals_with_unused_decimal_places(text, scale):
    x = pl.DataFrame({"size": ["0.1", None, text]}).cast(pl.Decimal(38, scale))
    assert_converts(create_converter(SIZE), x, [[0.1], [NAN], [float(text)]])


@pytest.mark.parametrize("form", [pa.table, pl.DataFrame, pa.Table.to_pandas])
def test_integral_decimals_are_hashed_as_integers(form):
    x = form(pa.table({"city": pa.array([7, 10**30 + 1], pa.decimal128(38, 0))}))
    assert_converts(create_converter(CITY), x, hash_texts("7", str(10**30 + 1))[:, None])


@pytest.mark.parametrize("feature", [AGE, COLOUR, CITY])
@pytest.mark.parametrize("cell", [np.timedelta64(1, "D"), timedelta(1), pd.Timedelta(days=1)])
def test_a_timedelta_cell_is_refused(feature, cell):
    row = {"size": 0.5, feature.name: cell}
    for x in row, [row, row], [[0.5, cell]], np.array([[0.5, cell]] * 2, object):
        with pytest.raises(DataError):
            create_converter(SIZE, feature)(x)


@pytest.mark.parametrize("policy", ["default", "error"])
def test_a_column_that_was_empty_in_training_takes_any_value(policy):
    convert = create_converter(SIZE, Feature("note", "number", ()), unseen_policy=policy)
    expected = [[1, NAN], [2, NAN]]
    assert_converts(convert, pl.DataFrame({"size": [1, 2], "note": ["late", None]}), expected)
    assert_converts(convert, [[1, "late"], [2, 5]], expected)
