"""The library's builtin functions agree with the general path, and leak nothing."""

import gc
import inspect
import sys
import threading
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal
from functools import cache

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import treesmith as ts
from tests.support.loan_pipelines import LOANS, RECORDS, RISK, compile_pipeline
from tests.support.random_models import generate_ensemble
from treesmith.runtime.abi import Result
from treesmith.runtime.fast_path import NO_FAST_PATHS

CELLS = [
    *(0, -1, 12, 36.0, 1.5, 1e300, True, None, np.nan, float("nan"), np.inf, 2**53 + 1, 10**400),
    *(np.float32(0.1), np.float64("nan"), np.int64(60), np.int64(2**62 + 1), np.uint8(12)),
    *("own", "web", "Own", " own", "new", "12", "", "é", "\ud800", np.str_("own"), b"own"),
    *(Decimal(12), np.timedelta64(1, "ns"), 1j, [1.0], {}),
]
LOAN = {"income": 4.5, "rate": 1.2, "note": "a", "home": "own", "channel": "web", "term": 36}
HASHED_MODELS = ["hashed", "hashed, any text", "hashed, strict"]
MODELS = ["ignore", "error", "calibrated", "vectorizer", "numeric", "wide", "stored"]
MODELS += HASHED_MODELS


def name_features(ensemble):
    return replace(ensemble, inputs=replace(ensemble.inputs, named=True))


@cache
def compile_model(name):
    """Return a Predictor, and records that its fast path accepts."""
    if name == "vectorizer":
        return compile_pipeline(name), RECORDS[:5]
    if name in ("ignore", "error", "calibrated"):
        return compile_pipeline(name), [LOAN, *LOANS[:4].to_dict("records")]
    if name == "stored":
        return compile_stored_model()
    if name in HASHED_MODELS:
        return compile_hashed_model(name)
    model = name_features(generate_ensemble(features=600 if name == "wide" else 6))
    names = [feature.name for feature in model.inputs.features]
    rows = np.random.default_rng(0).normal(size=(5, len(names))).tolist()
    return ts.compile(model, explain=True), [dict(zip(names, row, strict=True)) for row in rows]


def compile_stored_model():
    from lightgbm import LGBMRegressor

    frame = LOANS[["rate", "home", "term"]].astype({"home": "category", "term": "category"})
    options = {"verbose": -1, "n_jobs": 1, "min_data_per_group": 1}
    model = LGBMRegressor(n_estimators=10, **options).fit(frame, RISK)
    return ts.compile(model), frame[:5].to_dict("records")


def compile_hashed_model(name):
    from catboost import CatBoostRegressor

    frame = LOANS[["rate", "home", "term"]].fillna("other")
    options = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    model = CatBoostRegressor(iterations=20, cat_features=["home", "term"], **options)
    model.fit(frame, frame["rate"] + frame["home"].str.len() + frame["term"] / 12)
    policy = dict(zip(HASHED_MODELS, [None, "library", "error"], strict=True))[name]
    return ts.compile(model, unseen_category=policy), frame[:5].to_dict("records")


def remove_fast_paths(predictor):
    general = ts.Predictor.from_library(predictor.library)
    general._array_paths = general._record_paths = NO_FAST_PATHS
    return general


def get_outcome(method, x):
    try:
        output = method(x)
    except ts.TreesmithError as error:
        return str(error)
    return output.shape, output.dtype, output.tobytes()


def generate_variations(record):
    yield from (record, dict(reversed(record.items())), OrderedDict(record), {})
    yield {"".join(list(key)): cell for key, cell in record.items()}
    yield {key.upper(): cell for key, cell in record.items()}
    yield from ({"id": [7]} | record, record | {3: 4}, record | {"home=own": 1})
    for key in [*record][:6]:
        yield {other: cell for other, cell in record.items() if other != key}
        yield from (record | {key: cell} for cell in CELLS)


@pytest.mark.parametrize("name", MODELS)
def test_ordinary_records_take_the_fast_path(name):
    predictor, records = compile_model(name)
    general = remove_fast_paths(predictor)
    methods = {Result.PREDICTION: general.predict, Result.LEAVES: general.predict_leaves}
    if predictor.explains:
        methods[Result.CONTRIBUTIONS] = general.explain
    for result, method in methods.items():
        batches = [] if result == Result.CONTRIBUTIONS else [records]
        for x in (*records, dict(reversed(records[0].items())), records[:1], *batches):
            assert_array_equal(predictor._record_paths[result](x), method(x), strict=True)


@pytest.mark.parametrize("name", MODELS)
def test_any_record_gives_the_result_or_error_of_the_general_path(name):
    predictor, records = compile_model(name)
    general = remove_fast_paths(predictor)
    for record in generate_variations(records[0]):
        for x in record, [records[1], record]:
            assert get_outcome(predictor.predict, x) == get_outcome(general.predict, x), x


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f4", "f2", "g", "i4", "c8", "M8[s]", "O"])
def test_only_aligned_native_floats_take_the_fast_path(dtype):
    predictor, _ = compile_model("numeric")
    predict_array, general = predictor._array_paths[Result.RAW], remove_fast_paths(predictor)
    rows = (np.arange(48).reshape(8, 6) % 5 - 2).astype(dtype)
    columns = np.asfortranarray(rows)
    for x in rows, rows[0], rows[:1], rows[::-2, ::-1], columns, columns[3], columns[3:4]:
        if dtype in ("f4", "f8"):
            assert_array_equal(predict_array(x), general.predict_raw(x), strict=True)
        else:
            assert predict_array(x) is None
    unaligned = np.zeros(8, [("flag", "u1"), ("row", dtype, 6)])["row"]
    for x in unaligned, np.ma.asarray(rows), rows[:0], rows[None], rows.T, rows[0, 0, ...]:
        assert predict_array(x) is None


def test_an_array_is_validated_after_the_fast_path():
    predictor, _ = compile_model("hashed, strict")
    with pytest.raises(ts.TreesmithError, match="no split or statistic"):
        predictor.predict(np.array([1.0, 5.0, 36.0]))


@pytest.mark.parametrize("count", [1, 5])
def test_records_fill_out(count):
    predictor, records = compile_model("numeric")
    expected = predictor.predict(records[:count])
    out = np.zeros_like(expected)
    assert predictor.predict(records[:count], out=out) is out
    assert_array_equal(out, expected)
    with pytest.raises(ts.TreesmithError, match="out must be"):
        predictor.predict(records[:count], out=np.zeros(count + 1, out.dtype))


@pytest.mark.parametrize("name", ["ignore", "wide", "hashed"])
def test_calls_leak_no_references_or_memory(name):
    predictor, records = compile_model(name)
    record, (key, cell) = records[0], next(iter(records[0].items()))
    rows = np.ones((3, len(predictor.signature.inputs.features)))
    row, rejected, unhashable = rows[0], np.full_like(rows, np.inf), [1.0]
    arrays = [rows, row, rejected, rows[:, 1:], rows.astype("M8[s]")]
    dicts = [record, records, {}, record | {key: 10**400}, [record, record | {key: unhashable}]]
    dicts += [record | {"home": "new"}, record | {"home": "\ud800"}]
    # The model has no labels, so C rejects CLASS_INDEX after the output is allocated.
    calls = [
        (paths[result], x)
        for paths, inputs in ((predictor._array_paths, arrays), (predictor._record_paths, dicts))
        for result in (Result.RAW, Result.CLASS_INDEX)
        for x in inputs
    ]

    def measure_usage(repeat_count):
        for _ in range(repeat_count):
            for function, x in calls:
                function(x)
        gc.collect()
        objects = [*arrays, *dicts, key, cell, unhashable, *predictor.library.workspace_pool]
        counts = [sys.getrefcount(item) for item in objects]
        return counts, sys.getallocatedblocks(), psutil.Process().memory_info().rss

    counts, block_count, resident_bytes = measure_usage(100)
    new_counts, new_block_count, new_resident_bytes = measure_usage(2000)
    assert new_counts == counts
    assert new_block_count - block_count < 500
    assert new_resident_bytes - resident_bytes < 2**20


def test_a_function_keeps_its_library_loaded_and_is_collected_with_it():
    predictor = ts.compile(generate_ensemble(features=6))
    function, expected = predictor._array_paths[Result.RAW], predictor.predict_raw(np.ones(6))
    predictor.library.cycle = predictor
    del predictor
    gc.collect()
    assert_array_equal(function(np.ones(6)), expected)
    del function
    assert gc.collect()


def test_an_interrupt_during_a_lookup_propagates():
    class InterruptingKey:
        def __hash__(self):
            return hash("income")

        def __eq__(self, other):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compile_model("ignore")[0]._record_paths[Result.RAW]({InterruptingKey(): 1})


@pytest.mark.parametrize("name", ["wide", "hashed"])
def test_threads_with_small_stacks_share_a_predictor(name):
    predictor, records = compile_model(name)
    expected = predictor.predict(records)

    def matches_batch(index):
        x = records * 8 if index % 2 else records[0]
        return np.array_equal(predictor.predict(x), np.tile(expected, 8)[: 40 if index % 2 else 1])

    previous = threading.stack_size(256 * 1024)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(matches_batch, range(400)))
    finally:
        threading.stack_size(previous)


def test_a_row_that_exceeds_the_stack_limit_uses_a_workspace(monkeypatch):
    predictor, records = compile_model("numeric")
    monkeypatch.setattr("treesmith.runtime.fast_path.MAX_ROW_STACK_BYTES", 0)
    predictor.library.workspace_pool.clear()
    limited = ts.Predictor.from_library(predictor.library)
    assert_array_equal(limited.predict(records[0]), predictor.predict(records[0]))
    assert len(predictor.library.workspace_pool) == 1


def test_a_subclass_overrides_a_documented_method():
    class NegatingPredictor(ts.Predictor):
        def predict(self, x):
            return -super().predict(x)

    predictor, records = compile_model("numeric")
    negating = NegatingPredictor.from_library(predictor.library)
    assert_array_equal(negating.predict(records[0]), -predictor.predict(records[0]))
    assert [*inspect.signature(predictor.predict).parameters] == ["x", "threads", "offset", "out"]
    assert "probabilities" in predictor.predict.__doc__
