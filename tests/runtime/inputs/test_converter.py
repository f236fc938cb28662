import pickle
import subprocess
import sys
from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from tests.support.converters import (
    AGE,
    CITY,
    COLOUR,
    FLOOR,
    NAN,
    SIZE,
    ArrowStream,
    assert_converts,
    create_converter,
    hash_texts,
    to_matrix,
)
from treesmith.errors import DataError
from treesmith.model.signature import Feature, Inputs
from treesmith.runtime.inputs import CellError, Converter


def to_records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def to_chunked_dictionaries(columns):
    table = pa.table(columns)
    parts = table.slice(0, 1), table.slice(1)
    index = table.schema.get_field_index("colour")
    coded = [part.set_column(index, "colour", part["colour"].dictionary_encode()) for part in parts]
    return pa.concat_tables(coded)


REORDERED = ["unused", "violet", "blue", "red"]
NAMED_FORMS = {
    "lists": dict,
    "records": to_records,
    "arrays": lambda columns: {name: np.array(column) for name, column in columns.items()},
    "series": lambda columns: {name: pl.Series(column) for name, column in columns.items()},
    "pandas": pd.DataFrame,
    "pandas series": lambda columns: dict(pd.DataFrame(columns).items()),
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas categories": lambda columns: pd.DataFrame(columns).astype(
        {"colour": pd.CategoricalDtype(REORDERED), "city": "category", "floor": "category"}
    ),
    "structured": lambda columns: pd.DataFrame(columns).to_records(index=False),
    "polars": pl.DataFrame,
    "polars lazy": pl.LazyFrame,
    "polars categories": lambda columns: pl.DataFrame(columns).cast(
        {"colour": pl.Enum(REORDERED), "city": pl.Categorical}
    ),
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
    "arrow dictionaries": to_chunked_dictionaries,
    "arrow stream": ArrowStream,
}


@pytest.mark.parametrize("repeats", [1, 20])
@pytest.mark.parametrize("form", NAMED_FORMS)
def test_named_inputs_are_matched_by_name_and_encoded_by_value(form, repeats):
    columns = {
        "city": ["Oslo", "Łódź", "", "Oslo"],
        "extra": ["a", "b", "c", "d"],
        "colour": ["blue", None, "violet", "red"],
        "floor": [10, 30, 11, 10],
        "age": [1, 2, None, 4],
        "size": [0.1, None, -2.5, 3.0],
    }
    x = NAMED_FORMS[form]({name: column * repeats for name, column in columns.items()})
    expected = [
        [0.1, NAN, -2.5, 3],
        [1, 2, NAN, 4],
        [2, NAN, NAN, 0],
        [1, 0, NAN, 1],
        hash_texts(*columns["city"]),
    ]
    convert = create_converter(SIZE, AGE, COLOUR, FLOOR, CITY)
    assert_converts(convert, x, np.tile(expected, repeats).T)


@pytest.mark.parametrize("form", [dict, pd.Series, lambda row: [row]])
@pytest.mark.parametrize(("colour", "code"), [("blue", 2), ("violet", NAN), (None, NAN)])
def test_one_named_row(form, colour, code):
    row = {"city": "Oslo", "colour": colour, "size": 0.1}
    assert_converts(
        create_converter(SIZE, COLOUR, CITY), form(row), [[0.1, code, *hash_texts("Oslo")]]
    )
    assert_converts(create_converter(SIZE, COLOUR), form(row), [[0.1, code]])


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_float_columns_are_not_copied(form):
    x = form({"size": np.arange(1000.0), "age": np.arange(1000, dtype=np.float32)})
    (chunk,) = create_converter(SIZE, AGE)(x).chunks
    assert np.shares_memory(chunk[0], np.asarray(x["size"]))
    assert np.shares_memory(chunk[1], np.asarray(x["age"]))


NUMBER_TYPES = ["i1", "u1", "i2", "i4", "u4", "i8", "u8", "f4", "f8"]


@pytest.mark.parametrize("form", [pa.Table.to_pandas, pl.DataFrame, pa.table, pa.record_batch])
@pytest.mark.parametrize("row_count", [1, 3])
def test_short_frame_fast_path_matches_the_column_path(form, row_count, monkeypatch):
    def create_column(kind, extreme):
        if kind[0] == "f":
            return pa.array([7, 0.1, None, -np.inf if extreme else 2], np.dtype(kind).name)
        max_value = np.iinfo(kind).max - 2 if extreme else 100
        return pa.array([7, max_value, 0 if extreme else None, 3], np.dtype(kind).name)

    for *kinds, extreme in product(NUMBER_TYPES, NUMBER_TYPES, [False, True]):
        age, size = (create_column(kind, extreme) for kind in kinds)
        for columns in ({"size": size, "age": age}, {"age": age, "id": list("abcd"), "size": size}):
            x = form(columns if form is pa.record_batch else pa.table(columns))[1 : 1 + row_count]
            with monkeypatch.context() as patch:
                patch.setattr("treesmith.runtime.inputs.converter.MAX_COPIED_ROWS", 0)
                expected = to_matrix(create_converter(SIZE, AGE)(x))
            assert_converts(create_converter(SIZE, AGE), x, expected)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("row_count", [1, 3, 1000])
def test_a_long_integer_is_rounded_once(form, row_count):
    x = form({"size": [2**60 + 2**36 + 1] * row_count, "age": [0.5] * row_count})
    rows = to_matrix(create_converter(SIZE, AGE, precision="float32")(x))
    assert (rows.astype(np.float32) == [2.0**60 + 2.0**37, 0.5]).all()


def test_polars_text_that_first_appears_late():
    x = pl.DataFrame({"colour": ["green"] * 10_000 + [None, "blue", "green", "red"]})
    assert_converts(create_converter(COLOUR), x, [[1]] * 10_000 + [[NAN], [2], [1], [0]])


def test_strided_matrices_are_not_copied():
    x = np.asfortranarray(np.ones((9, 4)))[::-2, ::2]
    (chunk,) = create_converter(SIZE, AGE)(x).chunks
    assert np.shares_memory(chunk, x)


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", ">i4", "f2", ">f8", "g", object, "U3", "S3"])
def test_arrays_of_any_type(dtype):
    x = np.array([[1, 0], [0, 1], [1, 1]]).astype(dtype)
    assert_converts(create_converter(SIZE, AGE), x, [[1, 0], [0, 1], [1, 1]])


def test_unaligned_masked_and_matrix_arrays():
    convert = create_converter(SIZE, AGE)
    unaligned = np.frombuffer(b"\0" + np.array([1.0, 2.0]).tobytes(), offset=1)
    assert_converts(convert, unaligned, [[1, 2]])
    assert_converts(convert, sparse.csr_matrix([[1.0, 2.0]]).todense(), [[1, 2]])
    for dtype in int, float:
        masked = np.ma.masked_equal(np.array([[1, 9], [9, 2]], dtype), 9)
        assert_converts(convert, masked, [[1, NAN], [NAN, 2]])
        assert_converts(convert, {"size": masked[0], "age": masked[1]}, [[1, NAN], [NAN, 2]])


def test_matrix_numbers_are_codes_and_strings_are_values():
    convert = create_converter(SIZE, COLOUR)
    assert_converts(convert, [[0.1, 2], [None, 0]], [[0.1, 2], [NAN, 0]])
    assert_converts(convert, [[0.1, "blue"], [None, None]], [[0.1, 2], [NAN, NAN]])
    assert_converts(convert, (np.float32(0.1), "red"), [[np.float32(0.1), 0]])
    with pytest.raises(DataError, match="'floor' could be a category's value or its code"):
        create_converter(COLOUR, FLOOR)([["red", 10]])


def test_only_arrays_of_integers_are_narrowed():
    convert = create_converter(SIZE, narrows_integer_arrays=True)
    assert_converts(convert, np.array([[2**24 + 1]]), [[2**24]])
    assert_converts(convert, pd.DataFrame({"size": [2**24 + 1]}), [[2**24 + 1]])


@pytest.mark.parametrize("form", [dict, pl.DataFrame, pa.table])
def test_long_integer_categories_are_not_rounded(form):
    x = form({"floor": [2**60 + 1, 2**60, None], "city": [2**60 + 1, -5, 7]})
    expected = [[2, NAN, NAN], hash_texts(str(2**60 + 1), "-5", "7")]
    assert_converts(create_converter(FLOOR, CITY), x, np.transpose(expected))


def test_integers_of_a_hashed_feature_skip_float32():
    convert = create_converter(SIZE, CITY, precision="float32")
    assert_converts(convert, np.array([[1, 2**24 + 1]]), [[1, 2**24 + 1]])


@pytest.mark.parametrize("rows", [1, 3])
def test_a_matrix_of_objects_for_a_hashed_feature(rows):
    convert = create_converter(SIZE, AGE, CITY)
    for city, encoded in ("a", *hash_texts("a")), (7, 7), (2**60 + 1, *hash_texts(str(2**60 + 1))):
        for size in 0.1, "0.1":
            x = np.array([[size, None, city]] * rows, object)
            assert_converts(convert, x, [[0.1, NAN, encoded]] * rows)
    with pytest.raises(CellError, match="cannot be missing"):
        convert(np.array([[1, 2, None]] * rows, object))


def test_polars_dictionary_larger_than_int16():
    texts = list(map(str, range(40_000)))
    assert_converts(
        create_converter(CITY), pl.DataFrame({"city": texts}), hash_texts(*texts)[:, None]
    )


def test_strings_and_numbers_are_coerced_only_if_unambiguous():
    assert_converts(create_converter(FLOOR), {"floor": ["10", "030", "11"]}, [[1], [0], [NAN]])
    zone = create_converter(Feature("zone", "category", ("007", "12")))
    assert_converts(zone, {"zone": [12]}, [[1]])
    with pytest.raises(DataError, match="7 is not text"):
        zone({"zone": [12, 7]})
    with pytest.raises(DataError, match="values, not their codes"):
        create_converter(COLOUR)(pd.DataFrame({"colour": [0, 1]}))


@pytest.mark.parametrize("form", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_booleans_and_decimals_are_numbers(form):
    x = form({"size": [True, None, False], "age": [Decimal("0.1"), None, Decimal("2.0")]})
    assert_converts(create_converter(SIZE, AGE), x, [[1, 0.1], [NAN, NAN], [0, 2]])


def test_an_unseen_category_is_refused_only_if_a_row_holds_it():
    convert = create_converter(COLOUR, unseen_category="error")
    x = pd.DataFrame({"colour": pd.Categorical(["red", None, "violet"])})
    assert_converts(convert, x[:2], [[0], [NAN]])
    with pytest.raises(CellError, match=r"row 2 .*'colour'.*'violet'") as caught:
        convert(x)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_unplaced_categories_go_to_the_categorical_columns_in_order():
    convert = create_converter(SIZE, AGE, Feature("kind"), unplaced_categories=((5, 3), ("b", "a")))
    x = pd.DataFrame({"kind": ["a", "c"], "age": [1, 2], "size": pd.Categorical([3, 5])})
    assert_converts(convert, x, [[1, 1, 1], [0, 2, NAN]])
    with pytest.raises(DataError, match="trained on 2 categorical columns"):
        convert(x.astype({"size": int}))


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize(("absent", "fill_value"), [("missing", NAN), ("zero", 0)])
def test_sparse_rows_come_in_bounded_chunks(form, absent, fill_value, monkeypatch):
    monkeypatch.setattr("treesmith.runtime.inputs.sparse.CHUNK_CELLS", 4)
    x = form(([1, 2, 0, 4], ([0, 0, 1, 4], [1, 1, 0, 1])), shape=(5, 2))
    convert = create_converter(SIZE, AGE, absent=absent)
    assert [len(chunk) for chunk in convert(x).chunks] == [2, 2, 1]
    assert_converts(
        convert,
        x,
        [
            [fill_value, 3],
            [0, fill_value],
            [fill_value, fill_value],
            [fill_value, fill_value],
            [fill_value, 4],
        ],
    )


@pytest.mark.parametrize("form", ["dok", "lil", "dia", "bsr"])
def test_other_sparse_formats(form):
    assert_converts(create_converter(SIZE, AGE), sparse.eye_array(2, format=form), np.eye(2))


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["a_b", "c"], ["c", "a b"]),
        (["7", "3"], [3, 7]),
        (["a x", "a y"], [("a", "y"), ("a", "x")]),
        (["Size", "body mass"], [" BODY_MASS", "size "]),
        (["a", "A"], ["A", "a"]),
        (["^a$", "*"], ["*", "^a$"]),
    ],
)
def test_columns_are_found_under_other_spellings(names, labels):
    x = pd.DataFrame([[2.0, 1.0]], columns=labels)
    assert_converts(create_converter(*map(Feature, names)), x, [[1, 2]])


def test_unnamed_features_are_matched_by_position():
    convert = create_converter(Feature("f0"), Feature("f1"), named=False)
    assert_converts(convert, pd.DataFrame({"b": [1], "a": [2]}), [[1, 2]])
    assert_converts(convert, {"f0": 1, "id": 9, "f1": 2}, [[1, 2]])
    with pytest.raises(DataError, match="exactly 2 columns in order"):
        convert({"a": 1, "b": 2, "c": 3})


def test_every_record_takes_its_positions_from_the_first():
    convert = create_converter(Feature("f0"), Feature("f1"), named=False)
    assert_converts(convert, [{"a": 1, "b": 2}, {"b": 4, "a": 3}], [[1, 2], [3, 4]])
    with pytest.raises(DataError, match="row 1 has other keys"):
        convert([{"a": 1, "b": 2}, {"b": 4, "c": 3}])


def test_strings_match_the_numbers_among_mixed_categories():
    convert = create_converter(Feature("kind", "category", (1, "x", 2)))
    assert_converts(convert, {"kind": ["2", "x", "y", 1]}, [[2], [1], [NAN], [0]])


@pytest.mark.parametrize("form", NAMED_FORMS)
def test_streamed_chunks_match_the_frame(form, monkeypatch):
    for module in "columns", "converter", "frames.polars":
        monkeypatch.setattr(f"treesmith.runtime.inputs.{module}.CHUNK_ROWS", 7)
    monkeypatch.setattr("treesmith.runtime.inputs.frames.polars._SAMPLE_ROWS", 2)
    columns = {
        "city": ["Oslo", "Rome", "Lima"],
        "colour": ["blue", None, "red"],
        "floor": [10, 30, 11],
        "age": [1, None, 2**60],
    }
    x = NAMED_FORMS[form]({name: column * 15 for name, column in columns.items()})
    inputs = Inputs((AGE, COLOUR, FLOOR, CITY), True, "float64")
    expected = [[1, NAN, 2**60], [2, NAN, 0], [1, 0, NAN], hash_texts(*columns["city"])]
    convert = Converter(inputs, lambda texts: hash_texts(*texts), streams=True).read
    assert_converts(convert, x, np.tile(expected, 15).T)


@pytest.mark.parametrize("x", [[], np.empty((0, 2)), pl.DataFrame({"size": [], "colour": []})])
def test_no_rows(x):
    assert create_converter(SIZE, COLOUR)(x).row_count == 0


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ({"size": 1, "aeg": 2}, "no column 'age'"),
        ([{"size": 1, "age": 2}, {"size": 1}], "row 1 .*no column 'age'"),
        ([{"size": 1, "age": 2}, [1, 2]], "row 1 is a list"),
        (pd.DataFrame([[1, 2, 3]], columns=["size", "age", "age"]), "2 columns for 'age'"),
        ({"size": 1, "Age": 2, "AGE": 3}, "2 columns for 'age'"),
        ({"size": [1], "age": [1, 2]}, "same length"),
        ({"size": [1], "age": {1}}, "holds a set for 'age'"),
        ({"size": [1], "age": {0: 1}}, "holds a dict for 'age'"),
        ({"size": [1], "age": [[1]]}, "not a single value"),
        ({"size": [1], "age": np.ones((1, 1))}, "one value a row"),
        ({"size": [1, 2], "age": [1, "old"]}, "row 1 .*'age': 'old' is not a number"),
        ({"size": 1, "age": 10**400}, "too large"),
        ({"size": 1, "age": 1j}, "not a number"),
        (pd.DataFrame({"size": [1], "age": pd.Categorical([1])}), "stores no category values"),
        (pd.DataFrame({"size": [1], "age": pd.to_datetime(["2020"])}), "'age' has the type"),
        (pl.DataFrame({"size": [1], "age": [[1]]}), "'age' has the type"),
        (pa.table({"size": [1], "age": pa.array([1], pa.date32())}), "'age' has the type"),
        (np.ones((2, 2), complex), "has the type complex"),
        (np.ones((2, 3)), r"shape \(2, 3\)"),
        (np.ones(4), r"shape \(4,\)"),
        (np.ones((1, 1, 2)), "shape"),
        (sparse.eye(3), "shape"),
        ([[1, 2], [3]], "differ in length"),
        (None, "cannot predict from a NoneType"),
        ("rows.csv", "cannot predict from a str"),
    ],
)
def test_invalid_input_reports_the_cause(x, message):
    with pytest.raises(DataError, match=message):
        create_converter(SIZE, AGE)(x)


@pytest.mark.parametrize("cells", [["Oslo", None], [1.0, NAN], [1.0, 1.5], ["Oslo", b"\xff"]])
def test_a_hashed_feature_needs_text_or_a_whole_number(cells):
    with pytest.raises(CellError, match=r"row 1 .*'city'"):
        create_converter(CITY)({"city": cells})


def test_numpy_input_imports_no_other_library():
    script = """
import sys, numpy
from treesmith.model.signature import Feature, Inputs
from treesmith.runtime.inputs import Converter
convert = Converter(Inputs((Feature("a"),), True, "float32"), None).read
convert(numpy.ones((2, 1), int)), convert([[1]]), convert({"a": [1]})
assert not {"pandas", "polars", "pyarrow", "scipy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
