"""Models are imported, saved and exported the same in any floating-point mode."""

import ctypes
import platform
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_array_equal

import treesmith as ts

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets the MXCSR register")

SOURCE = """#include <xmmintrin.h>
void set_mode(unsigned bits) { _mm_setcsr(0x1f80 | bits); }
unsigned get_mode(void) { return _mm_getcsr() & 0xe040; }
"""
MODES = {"flush to zero": 0x8000, "denormals are zero": 0x40, "both": 0x8040, "round up": 0x4000}
ROWS = np.random.default_rng(0).normal(size=(300, 3)).round().astype(np.float32)


@pytest.fixture(scope="module")
def use_mode(tmp_path_factory):
    path = tmp_path_factory.mktemp("mode") / "mode.so"
    subprocess.run(["cc", "-shared", "-o", path, "-xc", "-"], input=SOURCE.encode(), check=True)
    library = ctypes.CDLL(path)

    @contextmanager
    def use_mode(bits):
        library.set_mode(bits)
        try:
            yield
            assert library.get_mode() == bits
        finally:
            library.set_mode(0)

    return use_mode


@pytest.fixture(scope="module")
def booster():
    """Its threshold of 0, tested by `<`, is imported as the greatest negative subnormal."""
    return xgboost.train({}, xgboost.DMatrix(ROWS, (ROWS[:, 0] >= 0) * 10.0), 3)


def write_outputs(booster, directory):
    ts.load(booster).save(directory / "model.treesmith")
    ts.load(directory / "model.treesmith").save(directory / "again.treesmith")
    ts.export_c(booster, directory)
    ts.export_onnx(booster, directory / "model.onnx")
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("mode", MODES)
def test_outputs_and_predictions_do_not_depend_on_the_mode(use_mode, booster, mode, tmp_path):
    expected = write_outputs(booster, tmp_path / "default")
    with use_mode(MODES[mode]):
        outputs = write_outputs(booster, tmp_path / "changed")
        predictions = ts.compile(booster, cache=False).predict(ROWS)
    assert outputs == expected
    assert_array_equal(predictions, booster.inplace_predict(ROWS))
