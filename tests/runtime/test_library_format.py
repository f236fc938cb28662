"""A library that the first release built, from tests/model/format-1.treesmith, always loads."""

import lzma
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treesmith as ts
from treesmith.runtime.abi import Result
from treesmith.runtime.library_format import get_host_platform

pytestmark = pytest.mark.skipif(get_host_platform() != "x86_64-linux", reason="it is native code")

ROWS = np.array([[0, 3, 0], [0, 1, 0], [5, 0, 0]])
PREDICTIONS = np.array([17.0, 21.0, 69.0])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("format") / "first.so"
    path.write_bytes(lzma.decompress(Path(__file__).with_name("format-1.so.xz").read_bytes()))
    return path


def test_signature_matches_the_saved_model(path):
    saved = ts.load(Path(__file__).parents[1] / "model" / "format-1.treesmith")
    assert ts.Predictor(path).signature == saved.signature


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [1, 3, 90_000])
def test_every_method_and_layout(path, count, dtype):
    predictor = pickle.loads(pickle.dumps(ts.Predictor(path)))
    rows, expected = np.resize(ROWS, (count, 3)).astype(dtype), np.resize(PREDICTIONS, count)
    for x in (rows, np.asfortranarray(rows)):
        assert_array_equal(predictor.predict(x), expected)
        assert_array_equal(predictor.predict(x, out=np.empty(count)), expected)
        assert_array_equal(predictor.predict_raw(x), (expected - 1) / 2)
        assert_array_equal(predictor.predict_label(x), np.where(expected > 19, "yes", "no"))
        assert predictor.predict_leaves(x).shape == (count, 1)


def test_column_input_and_hashing(path):
    library = ts.Predictor(path).library
    scores = library.score(list(ROWS.T.astype(float)), Result.PREDICTION, np.empty(3))
    assert_array_equal(scores, PREDICTIONS)
    assert library.hash_texts(["Oslo"]).tolist() == [-34516710]


@pytest.mark.parametrize(
    ("command", "expected"), [("inspect", "for one row"), ("verify", "identical")]
)
def test_commands_load_the_library(path, command, expected):
    process = subprocess.run(
        [sys.executable, "-m", "treesmith", command, path], capture_output=True
    )
    assert (process.returncode, expected in process.stdout.decode()) == (0, True)
