import gc
import multiprocessing
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import treesmith as ts
from tests.support.random_models import generate_ensemble, with_statistics
from treesmith.api import open_model
from treesmith.model import reference
from treesmith.model.boundary_inputs import generate_boundary_inputs
from treesmith.model.ensemble import LabelRule
from treesmith.runtime.encoded_rows import EncodedRows

MODEL = generate_ensemble(trees=60, categories=6)
ROWS = generate_boundary_inputs(MODEL, 3000, "float32").astype(np.float32)
RAW = reference.predict_raw(MODEL, ROWS).ravel()
TILED_ROWS = np.tile(ROWS, (20, 1))


@pytest.fixture(scope="module")
def predictor():
    return ts.compile(MODEL)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [0, 1, 2, 100, 3000])
def test_every_layout_gives_the_same_scores(predictor, count, dtype):
    rows = ROWS[:count].astype(dtype)
    unaligned = np.frombuffer(b"x" + rows.tobytes(), dtype, offset=1).reshape(rows.shape)
    strided = np.repeat(rows, 2, axis=1)[:, ::2]
    for x in (
        rows,
        np.asfortranarray(rows),
        strided,
        unaligned,
        rows.astype(rows.dtype.newbyteorder()),
    ):
        assert_array_equal(predictor.predict_raw(x), RAW[:count], strict=True)
    assert_array_equal(predictor.predict_raw(rows[::-1]), RAW[:count][::-1])


def test_results_have_the_documented_shapes():
    label = LabelRule("argmax", "raw", classes=("a", "b", "c"))
    model = generate_ensemble(trees=6, outputs=3, label=label, link="softmax")
    predictor, rows = ts.compile(model), generate_boundary_inputs(model, 5)
    for x, count in ((rows, 5), (rows[:1], 1), (rows[0], 1), (rows[:0], 0)):
        assert predictor.predict(x).shape == predictor.predict_raw(x).shape == (count, 3)
        assert predictor.predict_leaves(x).shape == (count, 6)
        expected = reference.predict_class_index(model, rows[:count]).ravel()
        assert predictor.predict_label(x).tolist() == ["abc"[index] for index in expected]


@pytest.mark.parametrize("row_count", [0, 1, 50])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pl.DataFrame])
def test_every_method_accepts_encoded_rows(form, row_count, monkeypatch):
    monkeypatch.setattr("treesmith.runtime.inputs.converter.MAX_COPIED_ROWS", 0)
    monkeypatch.setattr("treesmith.runtime.inputs.converter.CHUNK_ROWS", 25)
    label = LabelRule("argmax", "raw", classes=("a", "b", "c"))
    model = generate_ensemble(trees=6, outputs=3, label=label, link="softmax")
    predictor, matrix = ts.compile(model, explain=True), generate_boundary_inputs(model, 50)
    names = [feature.name for feature in model.inputs.features]
    x = pl.DataFrame(matrix, names, orient="row") if form is pl.DataFrame else form(matrix)
    encoded = predictor.encode(x := x[:row_count])
    rebuilt = EncodedRows.from_columns(encoded.inputs, encoded.to_columns())
    for name in "predict", "predict_raw", "predict_label", "predict_leaves", "explain":
        method = getattr(predictor, name)
        assert_array_equal(method(encoded), method(x), strict=True)
        assert_array_equal(method(rebuilt), method(x), strict=True)


def test_encoded_rows_are_bound_to_the_model_inputs(predictor):
    encoded = predictor.encode(ROWS)
    assert_array_equal(ts.compile(MODEL).predict_raw(encoded), RAW)
    renamed = ts.compile(MODEL, feature_names=[f"x{index}" for index in range(ROWS.shape[1])])
    with pytest.raises(ts.TreesmithError, match="encoded for a model with other inputs"):
        renamed.predict(encoded)


def test_open_model_accepts_every_source(predictor, tmp_path):
    MODEL.save(model_path := tmp_path / "model.treesmith")
    (library_path := tmp_path / "model.so").write_bytes(predictor.library.content)
    for source in MODEL, model_path, str(library_path), predictor:
        assert_array_equal(open_model(source, rounds=None).predict_raw(ROWS), RAW)
    for source in library_path, predictor:
        with pytest.raises(ts.TreesmithError, match="already built: give rounds"):
            open_model(source, rounds=1)
        with pytest.raises(ts.TreesmithError, match="not built to explain"):
            open_model(source, explain=True)


def test_each_call_returns_a_new_array(predictor):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(predictor.predict_raw, ROWS))
    assert_array_equal(np.concatenate(results), RAW, strict=True)
    assert len({array.ctypes.data for array in results}) == len(ROWS)


@pytest.mark.parametrize("count", [1, 700])
def test_out_is_filled_and_returned(predictor, count):
    for out in np.empty((2, count), np.float32):
        for start in (0, 1):
            assert predictor.predict_raw(ROWS[start : start + count], out=out) is out
            assert_array_equal(out, RAW[start : start + count])


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda n: {"out": np.empty(n + 1, np.float32)}, "out must be"),
        (lambda n: {"out": np.empty(n, np.float64)}, "out must be"),
        (lambda n: {"out": np.frombuffer(bytes(4 * n), np.float32)}, "out must be"),
        (lambda n: {"out": [0.0] * n}, "out must be"),
        (lambda n: {"threads": 0}, "threads is 0"),
        (lambda n: {"threads": 1.0}, "threads is 1.0"),
        (lambda n: {"threads": True}, "threads is True"),
        (lambda n: {"threads": np.ones(n)}, "threads is a ndarray.*no targets"),
        (lambda n: {"threads": "two"}, "threads is 'two'"),
        (lambda n: {"offset": np.zeros(n + 1)}, "offset has shape"),
        (lambda n: {"offset": np.full(n, np.nan)}, "offset has a missing value"),
        (lambda n: {"offset": ["x"] * n}, "offset must hold numbers"),
    ],
)
def test_invalid_arguments_report_the_parameter(predictor, count, arguments, message):
    with pytest.raises(ts.TreesmithError, match=message):
        predictor.predict(ROWS[:count], **arguments(count))


@pytest.mark.parametrize(
    "rows",
    [ROWS[:, :-1], ROWS[0, :-1], ROWS[None], ROWS[:1, None], ROWS[:1].T, np.float32(1), None],
)
def test_rows_of_a_wrong_shape_never_reach_c(predictor, rows):
    with pytest.raises(ts.TreesmithError):
        predictor.predict(rows)


@pytest.mark.parametrize("row", [ROWS[0], ROWS[:1], ROWS[0].tolist()])
def test_out_is_validated_at_each_call(predictor, row):
    out = predictor.predict_raw(row, out=np.zeros(1, np.float32))
    out.resize(100_000, refcheck=False)
    with pytest.raises(ts.TreesmithError, match="out must be"):
        predictor.predict_raw(row, out=out)
    out.resize(1, refcheck=False)
    out[0] = 0
    assert_array_equal(predictor.predict_raw(row, out=out), RAW[:1])
    out.flags.writeable = False
    with pytest.raises(ts.TreesmithError, match="out must be"):
        predictor.predict_raw(row, out=out)


def test_out_may_not_overlap_the_rows(predictor):
    rows = ROWS[:100].copy()
    with pytest.raises(ts.TreesmithError, match="overlaps"):
        predictor.predict(rows, out=rows.ravel()[:100])


@pytest.mark.parametrize("rows", [ROWS, ROWS[:2], ROWS[0], ROWS[:0], ROWS[0].tolist()])
def test_unsupported_results_raise(predictor, rows):
    for method in predictor.predict_label, predictor.predict_class_index:
        with pytest.raises(ts.TreesmithError, match="not a classifier"):
            method(rows)
    with pytest.raises(ts.TreesmithError, match="explain=True"):
        predictor.explain(ROWS)


@pytest.mark.parametrize("count", [1, 30, 60_000])
def test_a_rejected_value_is_located(count):
    predictor = ts.compile(replace(MODEL, inputs=replace(MODEL.inputs, accepts_missing=False)))
    rows = np.ones((count, ROWS.shape[1]), np.float32)
    rows[-1, 3] = np.nan
    with pytest.raises(ts.TreesmithError, match=f"row {count - 1} .*'f3'.*missing"):
        predictor.predict(rows, threads=2)


@pytest.mark.parametrize("count", [1, 30, 60_000])
def test_a_fraction_in_an_integer_feature_is_refused(count):
    features = list(MODEL.inputs.features)
    features[3] = replace(features[3], integers_only=True)
    predictor = ts.compile(replace(MODEL, inputs=replace(MODEL.inputs, features=tuple(features))))
    rows = np.ones((count, ROWS.shape[1]))
    rows[-1, 3] = -3.5
    for x in rows, {feature.name: column for feature, column in zip(features, rows.T, strict=True)}:
        with pytest.raises(ts.TreesmithError, match=f"row {count - 1} .*'f3'.*-3.5 is a fraction"):
            predictor.predict(x)


def test_a_hashed_feature_takes_whole_numbers_as_their_text():
    predictor = ts.compile(with_statistics(generate_ensemble()))
    numbers = [0.1, 0.2, 0.3, 0.4, 0.5]
    as_text = predictor.predict_raw([[*numbers, "12", "-7"]])
    assert_array_equal(predictor.predict_raw(np.array([*numbers, 12, -7], np.float32)), as_text)
    with pytest.raises(ts.TreesmithError, match=r"'shop'.*not a category"):
        predictor.predict_raw(np.array([*numbers, 12, 0.5], np.float32))


@pytest.mark.parametrize("threads", [1, 2, 7, None])
def test_any_thread_count_gives_the_same_bits(predictor, threads):
    offset = np.linspace(0, 1, len(ROWS))
    expected = np.tile(reference.predict_raw(MODEL, ROWS, offset).ravel(), 20)
    columns = {
        feature.name: array
        for feature, array in zip(MODEL.inputs.features, TILED_ROWS.T, strict=True)
    }
    for rows in (TILED_ROWS, columns):
        assert_array_equal(predictor.predict_raw(rows, threads, np.tile(offset, 20)), expected)


def test_many_threads_share_one_predictor(predictor):
    def matches_reference(start):
        rows = slice(start, start + [1, 3, 600][start % 3])
        return np.array_equal(predictor.predict_raw(ROWS[rows]), RAW[rows])

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(matches_reference, range(2000)))


def _score_in_child(predictor):
    sys.exit(0 if np.array_equal(predictor.predict_raw(TILED_ROWS, 2), np.tile(RAW, 20)) else 1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_work_after_a_fork(predictor):
    predictor.predict(TILED_ROWS, 2)
    child = multiprocessing.get_context("fork").Process(target=_score_in_child, args=[predictor])
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_a_pickle_loads_once_and_needs_only_numpy_and_cffi(predictor):
    program = """
import pickle, sys
stored, rows = pickle.load(sys.stdin.buffer)
predictor = pickle.loads(stored)
assert pickle.loads(stored) is predictor
scores = predictor.predict_raw(rows)
assert not {"treesmith.compiler", "jinja2", "polars", "msgspec", "pycparser"} & set(sys.modules)
sys.stdout.buffer.write(scores.tobytes())
"""
    payload = pickle.dumps((pickle.dumps(predictor), ROWS))
    environment = os.environ | {"PATH": ""}
    process = subprocess.run(
        [sys.executable, "-c", program], input=payload, capture_output=True, env=environment
    )
    assert process.stdout == RAW.tobytes(), process.stderr.decode()


def test_a_variant_can_be_forced(predictor, monkeypatch):
    monkeypatch.setenv("TREESMITH_VARIANT", "portable")
    assert ts.compile(MODEL).variant == "portable"
    monkeypatch.setenv("TREESMITH_VARIANT", "mmx")
    with pytest.raises(ts.TreesmithError, match=r"can run only .*portable"):
        ts.compile(MODEL)


@pytest.mark.skipif(sys.platform != "linux", reason="needs memfd_create")
def test_a_library_loads_without_a_temporary_directory(predictor, monkeypatch, tmp_path):
    (path := tmp_path / "model.so").write_bytes(predictor.library.content)
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    assert_array_equal(ts.Predictor(path).predict_raw(ROWS), RAW)
    monkeypatch.setattr("treesmith.runtime.loader._create_memory_file", lambda: None)
    with pytest.raises(ts.TreesmithError, match=r"TMPDIR.*noexec"):
        ts.Predictor(path)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_deleting_a_predictor_unloads_its_library(predictor):
    def count_resources():
        copies = re.findall(
            r"memfd:treesmith|/model\d+\.library", Path("/proc/self/maps").read_text()
        )
        return len(copies), len(list(Path("/proc/self/fd").iterdir()))

    gc.collect()
    before = count_resources()
    others = [ts.compile(MODEL) for _ in range(3)]
    others[0].predict(ROWS.tolist())
    assert count_resources()[0] > before[0]
    del others
    assert count_resources() == before
