"""Pickles load only with `trust_pickle`."""

import gzip
import pickle

import cloudpickle
import joblib
import numpy as np
import pytest

import treesmith as ts
from tests.importers.archives.estimators import FRAME, assert_same_model, fit_estimator
from treesmith.errors import ModelError

WRITERS = {
    "protocol_0": lambda model, path: path.write_bytes(pickle.dumps(model, 0)),
    "pickle": lambda model, path: path.write_bytes(pickle.dumps(model)),
    "cloudpickle": lambda model, path: path.write_bytes(cloudpickle.dumps(model)),
    **{
        f"joblib_{method}": lambda model, path, method=method: joblib.dump(model, path, method)
        for method in (0, 3, "gzip", "bz2", "xz", "lzma")
    },
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_trusted_pickle_equals_its_estimator(tmp_path, writer):
    estimator, path = fit_estimator("lightgbm"), tmp_path / "model"
    WRITERS[writer](estimator, path)
    for options in ({}, {"trust_pickle": False}):
        with pytest.raises(ModelError, match="trust_pickle"):
            ts.load(path, **options)
    assert_same_model(ts.load(path, trust_pickle=True, rounds=2), ts.load(estimator, rounds=2))


def test_a_cached_build_still_needs_trust(tmp_path):
    estimator, path = fit_estimator("boosting"), tmp_path / "model.joblib"
    joblib.dump(estimator, path)
    predictor = ts.compile(path, trust_pickle=True)
    np.testing.assert_array_equal(predictor.predict(FRAME), estimator.predict(FRAME))
    with pytest.raises(ModelError, match="trust_pickle"):
        ts.compile(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps({"model": 1})[:-3], "cannot unpickle"),
        (b"cabsent_package\nModel\n.", "absent_package"),
        (gzip.compress(b"tree\n", mtime=0), "unpack it"),
        (pickle.dumps("model.json"), "holds a str"),
        (pickle.dumps({}), "type dict"),
    ],
    ids=["truncated", "unknown_module", "compressed_text", "string", "dictionary"],
)
def test_other_contents_are_refused(content, message):
    with pytest.raises(ModelError, match=message):
        ts.load(content, trust_pickle=True)


def test_command_line_flag(tmp_path, run_command):
    joblib.dump(fit_estimator("forest"), tmp_path / "model.joblib")
    status, output = run_command("verify", tmp_path / "model.joblib")
    assert status != 0 and "--trust-pickle" in output
    status, output = run_command("verify", tmp_path / "model.joblib", "--trust-pickle")
    assert status == 0 and "against scikit-learn" in output
