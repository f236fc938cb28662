"""The C calls for a batch of records, across the blocks that they work in."""

import ctypes

import numpy as np
import pytest

import treesmith as ts
from tests.compiler.native.test_records import Value, to_value
from tests.support.package_models import create_library_cases
from treesmith.runtime.abi import Result, Status

SIZE = ctypes.c_size_t


def to_values(records):
    values = [to_value(value) for record in records for value in record.values()]
    return (Value * len(values))(*values)


@pytest.mark.parametrize("name", ["lightgbm", "catboost"])
def test_a_batch_of_records_equals_predictor(name, tmp_path):
    case = create_library_cases()[name]
    predictor = ts.compile(case.source, tmp_path / "model.so", explain=True)
    library = ctypes.CDLL(str(tmp_path / "model.so"))
    row_count = SIZE(len(case.records))
    size = library.model_records_workspace_size(row_count)
    # A workspace needs no alignment.
    workspace = np.empty(size + 1, np.uint8)[1:].ctypes

    def predict_records(records, result, out, offset=None, size=size):
        arguments = (row_count, offset, result, out.ctypes, workspace, SIZE(size))
        return library.model_predict_records(to_values(records), *arguments)

    for result, score in {
        Result.PREDICTION: predictor.predict,
        Result.CLASS_INDEX: predictor.predict_class_index,
        Result.LEAVES: predictor.predict_leaves,
        Result.CONTRIBUTIONS: predictor.explain,
    }.items():
        expected = score(case.records)
        out = np.zeros_like(expected)
        assert predict_records(case.records, result, out) == Status.OK
        np.testing.assert_array_equal(out, expected)

    out = predictor.predict_raw(case.records)
    offset = np.random.default_rng(0).normal(size=out.shape)
    assert predict_records(case.records, Result.RAW, out, offset.ctypes) == Status.OK
    np.testing.assert_array_equal(out, predictor.predict_raw(case.records, offset=offset))
    assert predict_records(case.records, Result.RAW, out, size=size - 1) == Status.SMALL_WORKSPACE

    feature, value, status = case.refused
    refused = [*case.records[:-1], case.records[-1] | {feature: value}]
    assert predict_records(refused, Result.RAW, out) == status
    arguments = (row_count, ctypes.byref(index := SIZE()), workspace, SIZE(size))
    assert library.model_find_refused(to_values(case.records), *arguments) == Status.OK
    assert library.model_find_refused(to_values(refused), *arguments) == status
    features = list(refused[0])
    assert divmod(index.value, len(features)) == (len(refused) - 1, features.index(feature))
