"""Frames, dicts of columns and shared jobs give the results and errors of the general path."""

import gc
import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import treesmith as ts
from tests.runtime.test_fast_path import (
    CELLS,
    MODELS,
    compile_model,
    get_outcome,
    remove_fast_paths,
)
from treesmith.runtime import threading
from treesmith.runtime.abi import Result

COLUMN_MODELS = [name for name in MODELS if name not in ("wide", "calibrated")]
NUMBERS = [12, 36, 60, 0, 1, 100]
TEXTS = ["own", "web", "rent", "", "a category longer than a view", "é"]
NUMPY_TYPES = ["f2", "f4", "f8", ">f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?", "O"]


def create_columns(name, row_count):
    """Return a dict of NumPy arrays without missing categories."""
    predictor, records = compile_model(name)
    frame = pd.DataFrame(records).bfill().ffill()
    indices = np.random.default_rng(0).integers(len(frame), size=row_count)
    return predictor, {key: frame[key].to_numpy()[indices] for key in frame}


def create_frames(columns):
    frame = pd.DataFrame(columns)
    categorical = frame.astype({key: "category" for key in frame if frame[key].dtype == "str"})
    tables = [pa.table(frame), pa.table(categorical)]
    return [frame, categorical, *tables, *tables[0].to_batches(), *map(pl.from_arrow, tables)]


def generate_arrow_arrays(row_count):
    """Each array is a slice, so that its validity bitmap starts inside a byte."""

    def create_array(values, dtype=None):
        return pa.array((values * (row_count + 3))[: row_count + 3], dtype)[3:]

    for nulls in [], [None]:
        for dtype in "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8":
            yield create_array(NUMBERS[:3] + nulls + NUMBERS, pa.from_numpy_dtype(np.dtype(dtype)))
        for dtype in pa.string(), pa.large_string(), pa.string_view(), pa.binary():
            yield create_array(TEXTS[:3] + nulls + TEXTS, dtype)
        yield create_array([True, False, False, *nulls, True])
        for values in NUMBERS, TEXTS, ["own", "rent"]:
            yield create_array(values[:3] + nulls + values).dictionary_encode()
    for values in [1.5, np.nan], [np.inf], [2**24 + 1], [2**53 + 1], [2.0**60], ["Own"], [" own"]:
        yield create_array(values)
    yield create_array([f"unseen {index}" for index in range(99)])
    yield create_array(list(range(1000, 1099)))
    yield create_array([None], pa.null())
    yield create_array([12], pa.timestamp("s"))
    yield create_array([12], pa.int8()).view(pa.bool8())
    yield pa.chunked_array([create_array(NUMBERS)[:1], create_array(NUMBERS)[1:]])


def assert_same_outcome(predictor, general, x):
    assert get_outcome(predictor.predict, x) == get_outcome(general.predict, x), x


def forbid_general_path(predictor):
    fast = ts.Predictor.from_library(predictor.library)
    fast._converter.read = fast._converter.read_frame = None
    return fast


@pytest.mark.parametrize("row_count", [1, 7, 700])
@pytest.mark.parametrize("name", COLUMN_MODELS)
def test_ordinary_columns_take_the_fast_path(name, row_count):
    predictor, columns = create_columns(name, row_count)
    fast, expected = forbid_general_path(predictor), remove_fast_paths(predictor).predict(columns)
    lists = {key: column.tolist() for key, column in columns.items()}
    for x in columns, lists, *create_frames(columns):
        assert_array_equal(fast.predict(x), expected, strict=True)


@pytest.mark.parametrize("name", COLUMN_MODELS)
def test_a_scalar_scores_as_its_repetition_in_every_method(name):
    predictor, columns = create_columns(name, 600)
    general = remove_fast_paths(predictor)
    methods = ["predict", "predict_raw", "predict_leaves", *["explain"] * predictor.explains]
    for keys in [*columns][::2], [*columns][1:]:
        x = columns | {key: columns[key].item(0) for key in keys}
        repeated = columns | {key: np.repeat(columns[key][:1], 600) for key in keys}
        for method in methods:
            expected = getattr(general, method)(repeated)
            assert_array_equal(getattr(general, method)(x), expected, strict=True)
            assert_array_equal(getattr(forbid_general_path(predictor), method)(x), expected)


@pytest.mark.parametrize("name", COLUMN_MODELS)
def test_any_dict_gives_the_result_or_error_of_the_general_path(name):
    predictor, columns = create_columns(name, 60)
    general, numbers = remove_fast_paths(predictor), np.resize(NUMBERS, 60)
    values = [*CELLS, np.array(12.0), *([cell] * 60 for cell in CELLS), numbers[1:], numbers[:0]]
    values += [numbers.astype(dtype)[::-1] for dtype in NUMPY_TYPES] + [numbers[None], numbers / 7]
    for key in columns:
        assert_same_outcome(predictor, general, {k: columns[k] for k in columns if k != key})
        for value in values:
            assert_same_outcome(predictor, general, columns | {key: value})


@pytest.mark.parametrize("row_count", [1, 60])
@pytest.mark.parametrize("name", ["ignore", "vectorizer", "stored", "hashed", "hashed, strict"])
def test_any_frame_gives_the_result_or_error_of_the_general_path(name, row_count):
    predictor, columns = create_columns(name, row_count)
    general, table = remove_fast_paths(predictor), pa.table(columns)
    arrays, pandas_frame = list(generate_arrow_arrays(row_count)), table.to_pandas()
    for key in "rate", "home", "term":
        for array in arrays:
            x = table.set_column(table.schema.names.index(key), key, array)
            assert_same_outcome(predictor, general, x)
            if array.type != pa.bool8():
                assert_same_outcome(predictor, general, pl.from_arrow(x))
                column = pa.table({key: array}).to_pandas()[key]
                assert_same_outcome(predictor, general, pandas_frame.assign(**{key: column}))


@pytest.mark.parametrize("row_count", [1, 3, 40])
def test_frames_of_floats_match_their_own_column_order(row_count):
    predictor, columns = create_columns("numeric", row_count)
    first, second, *_ = columns
    columns[first], columns[second][0] = columns[first].astype(np.float32), np.nan
    expected = remove_fast_paths(predictor).predict(columns)
    for ordered in columns, dict(reversed(columns.items())), {"extra": columns[first]} | columns:
        for x in create_frames(ordered):
            assert_array_equal(forbid_general_path(predictor).predict(x), expected)


def test_an_extra_polars_column_need_not_convert_to_python():
    predictor, columns = create_columns("numeric", 1)
    frame = pl.DataFrame(columns).with_columns(expiry=pl.Series([2**62]).cast(pl.Duration("ms")))
    assert_array_equal(predictor.predict(frame), predictor.predict(columns))


def test_a_numpy_scalar_keeps_its_dtype_in_a_pipeline():
    predictor, columns = create_columns("ignore", 60)
    columns["income"] = columns["income"].astype(np.float32)
    for rate in np.arange(1, 30, dtype=np.float32) / 10:
        expected = predictor.predict(columns | {"rate": np.full(60, rate)})
        assert_array_equal(predictor.predict(columns | {"rate": rate}), expected)


def test_an_unused_array_sets_the_row_count():
    predictor, records = compile_model("ignore")
    x = records[0] | {"note": np.array(["a", "b", "c"], object)}
    assert_array_equal(predictor.predict(x), np.repeat(predictor.predict(records[0]), 3))


def test_columns_of_different_lengths_are_refused():
    predictor, columns = create_columns("ignore", 5)
    with pytest.raises(ts.TreesmithError, match="'rate' has 1 values but 'income' has 5"):
        predictor.predict(columns | {"rate": [1.5]})


@pytest.mark.parametrize("name", ["ignore", "hashed"])
def test_an_unseen_category_takes_the_fast_path(name):
    predictor, records = compile_model(name)
    record = records[0] | {"home": "boat", "term": 7}
    expected = remove_fast_paths(predictor).predict(record)
    assert_array_equal(forbid_general_path(predictor).predict(record), expected)


def test_columns_leak_no_references_or_arrow_memory():
    predictor, columns = create_columns("hashed", 2000)
    functions = [predictor._record_paths[result] for result in (Result.RAW, Result.CLASS_INDEX)]
    dicts = [columns, columns | {"term": 7}, columns | {"term": [None] * 2000}]
    frames = create_frames(columns)

    def measure_usage(repeat_count):
        for _ in range(repeat_count):
            for x in *frames, pa.table(columns), pa.table(columns | {"term": columns["rate"]}):
                get_outcome(partial(predictor.predict, threads=2), x)
            for function in functions:
                for x in dicts:
                    function(x, 2)
        del x
        gc.collect()
        objects = [*columns.values(), *dicts[2].values(), columns["home"][0]]
        return [*map(sys.getrefcount, objects), pa.total_allocated_bytes()]

    assert measure_usage(2) == measure_usage(20)


@pytest.fixture
def sharing_predictor(monkeypatch):
    """A predictor that shares even a cheap model's batches, from 768 rows."""
    monkeypatch.setattr("treesmith.runtime.fast_path.MIN_SHARE_NANOSECONDS", 0)
    return ts.Predictor.from_library(compile_model("numeric")[0].library)


def test_concurrent_callers_share_workers(sharing_predictor):
    names = [feature.name for feature in sharing_predictor.signature.inputs.features]
    rows = np.random.default_rng(0).normal(size=(2500, len(names)))
    expected = sharing_predictor.predict_leaves(rows, threads=1)

    def matches_one_thread(row_count):
        x = dict(zip(names, rows[:row_count].T, strict=True)) if row_count % 2 else rows[:row_count]
        return np.array_equal(sharing_predictor.predict_leaves(x, threads=3), expected[:row_count])

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(matches_one_thread, range(760, 2500, 11)))
    assert threading._get_worker_pool().worker_count >= 2


def test_a_row_that_any_thread_rejects_is_located(monkeypatch):
    monkeypatch.setattr("treesmith.runtime.fast_path.MIN_SHARE_NANOSECONDS", 0)
    predictor, columns = create_columns("ignore", 2000)
    predictor = ts.Predictor.from_library(predictor.library)
    for row in 0, 600, 1999:
        income = np.where(np.arange(2000) == row, np.inf, 1.0)
        with pytest.raises(ts.TreesmithError, match=f"row {row} "):
            predictor.predict(columns | {"income": income}, threads=2)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform has no fork")
def test_a_forked_child_starts_its_own_workers(sharing_predictor):
    rows = np.random.default_rng(0).normal(size=(2000, 6))
    expected = sharing_predictor.predict(rows, threads=2)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        process_id = os.fork()
    if process_id == 0:
        is_correct = False
        try:
            is_correct = np.array_equal(sharing_predictor.predict(rows, threads=2), expected)
            is_correct &= threading._get_worker_pool().worker_count == 1
        finally:
            os._exit(not is_correct)
    assert os.waitpid(process_id, 0)[1] == 0
