"""A pipeline's rules for each feature, on every entry point of the C interface."""

import subprocess
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from tests.compiler.native.test_kernels import build_forced
from tests.compiler.native.test_records import Caller
from tests.support.random_composites import RAW_FEATURES, add_expression, add_transforms
from tests.support.random_models import generate_ensemble, with_statistics
from treesmith.compiler.native.build import build_library, write_library
from treesmith.model import reference
from treesmith.model.boundary_inputs import generate_boundary_inputs
from treesmith.runtime.abi import FLOAT_TYPES, NULL, Result, Status, from_buffer
from treesmith.runtime.fast_path import create_fast_paths
from treesmith.runtime.library import RejectedValueError

PIPELINE = add_transforms(generate_ensemble(features=40, thresholds=2))
VALID_ROW = [0.5, 1.0, 0.0, 0.5, 2.0, 1.0, 1.0]
OK, MISSING = Status.OK, Status.MISSING_VALUE
BAD_NUMBER, BAD_CATEGORY = Status.BAD_NUMBER, Status.BAD_CATEGORY
STATUSES = {
    "free": {np.nan: OK, np.inf: OK, -np.inf: OK},
    "bounded": {np.nan: MISSING, -1.0: OK, 2.25: OK, -1.125: BAD_NUMBER, np.inf: BAD_NUMBER},
    "dropped": {np.nan: OK, np.inf: OK, -0.5: OK},
    "listed": {np.nan: OK, -1: OK, 300: OK, -2: BAD_NUMBER, 1: BAD_NUMBER, np.inf: BAD_NUMBER},
    "grade": {np.nan: MISSING, -1: OK, -0.0: OK, 3: OK, 1: BAD_NUMBER, 2.5: BAD_NUMBER},
    "open": {np.nan: OK, 7: OK, 8: OK, 9: BAD_CATEGORY, -1: BAD_CATEGORY, 1e30: BAD_CATEGORY},
    "closed": {2: OK, 4: OK, 3: BAD_CATEGORY, 5: BAD_CATEGORY, 0.5: BAD_CATEGORY},
}
LAYOUTS = (
    np.asfortranarray,
    lambda rows: list(rows.T),
    lambda rows: np.pad(rows, ((0, 0), (1, 2)), constant_values=-9)[:, 1:-2],
)


@pytest.fixture(scope="module")
def library():
    return build_library(PIPELINE, explain=True)


def is_accepted(library, chunk, row_count, result=Result.RAW):
    width, dtype = library.layouts[result]
    try:
        library.score(chunk, result, np.empty((row_count, width), dtype))
    except RejectedValueError:
        return False
    return True


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("feature", range(len(RAW_FEATURES)))
def test_each_value_gets_its_status_in_any_row(library, feature, dtype):
    predict_matrix, type_code = (
        library.load_function("predict_matrix"),
        FLOAT_TYPES[np.dtype(dtype)],
    )
    predict_array = create_fast_paths(library)[Result.RAW]
    out, workspace = from_buffer(np.empty(600)), from_buffer(library.acquire_workspace())
    positions = [(1, 0), (3, 1), (40, 0), (40, 36), (40, 39), (600, 511), (600, 599)]
    for _ in library.iter_variants():
        statuses = STATUSES[RAW_FEATURES[feature].name].items()
        for (value, status), (count, index) in product(statuses, positions):
            rows = np.tile(np.array(VALID_ROW, dtype), (count, 1))
            rows[index, feature] = value
            matrix = (from_buffer(rows), type_code, *rows.strides, count)
            assert (
                predict_matrix(*matrix, NULL, Result.RAW, out, workspace, len(workspace)) == status
            )
            assert (predict_array(rows[index]) is not None) == (status == OK)
            for arrange in LAYOUTS:
                assert is_accepted(library, arrange(rows), count) == (status == OK)
            if count < 100:
                assert is_accepted(library, rows, count, Result.CONTRIBUTIONS) == (status == OK)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rules_are_checked_on_a_block_s_transposed_columns(dtype):
    """Without a set of allowed values, a block is checked while it is quantized."""
    unread = replace(RAW_FEATURES[1], name="unread")
    features = (*RAW_FEATURES[:3], *RAW_FEATURES[4:])
    ensemble = add_transforms(generate_ensemble(features=40, thresholds=2), features=features)
    ensemble = replace(ensemble, inputs=replace(ensemble.inputs, features=(*features, unread)))
    library = build_forced(ensemble, "bit-sliced")
    valid_row = np.array([*VALID_ROW[:3], *VALID_ROW[4:], 1.0], dtype)
    statuses = [*(STATUSES[feature.name] for feature in features), STATUSES["bounded"]]
    for _ in library.iter_variants():
        for feature, (count, index) in product(range(7), [(100, 0), (100, 99), (600, 511)]):
            for value, status in statuses[feature].items():
                rows = np.tile(valid_row, (count, 1))
                rows[index, feature] = value
                assert is_accepted(library, rows, count) == (status == OK), (feature, value)


def test_bounds_and_allowed_values_compare_the_widened_value(library):
    for feature, value in [(1, -1.1), (3, 0.1)]:
        row = np.array([VALID_ROW])
        row[0, feature] = value
        assert is_accepted(library, row, 1)
        assert not is_accepted(library, row.astype(np.float32), 1)


@pytest.mark.parametrize("count", [1, 100])
def test_encoded_columns_are_checked(library, count):
    for code, expected in {-1: True, 2: True, 3: False, 4: True, 2**31 - 1: False}.items():
        columns = [np.full(count, value) for value in VALID_ROW[:-1]]
        assert is_accepted(library, [*columns, np.full(count, code, np.int32)], count) == expected


def test_records_encode_unseen_and_missing_categories(tmp_path):
    caller = Caller(PIPELINE, tmp_path)
    for values, codes in [
        (("b", "z"), (1, 2)),
        (("new", None), (7, np.nan)),
        ((None, "x"), (8, 0)),
    ]:
        expected = reference.predict_raw(PIPELINE, np.array([[*VALID_ROW[:5], *codes]]))
        assert caller.predict_record(0.5, 1, "any text", 0.5, 2, *values) == expected.item()
    assert caller.predict_record(0.5, 1, None, 0.5, 2, "a", "new") is BAD_CATEGORY
    assert caller.predict_record(0.5, 1, None, 0.5, 2, "a", " x") is BAD_CATEGORY
    assert caller.predict_record(0.5, None, 0, 0.5, 2, "a", "x") is MISSING
    assert caller.predict_record(0.5, 9, 0, 0.5, 2, "a", "x") is BAD_NUMBER


def test_a_record_hashes_the_imputed_text_for_a_missing_category(tmp_path):
    ensemble = with_statistics(generate_ensemble(features=5))
    *features, shop = ensemble.inputs.features
    inputs = replace(ensemble.inputs, features=(*features, replace(shop, missing_text="none")))
    caller = Caller(replace(ensemble, inputs=inputs), tmp_path)
    numbers = [0.5] * 5
    expected = caller.predict_record(*numbers, "a", "none")
    assert not isinstance(expected, Status)
    assert caller.predict_record(*numbers, "a", None) == expected
    assert caller.predict_record(*numbers, None, "none") is MISSING


def test_a_c_program_calls_a_composite_pipeline(tmp_path):
    pipeline = add_expression(PIPELINE)
    pipeline = replace(pipeline, inputs=replace(pipeline.inputs, type_groups=((0, 1, 2),)))
    write_library(pipeline, tmp_path / "model.so")
    source, program = Path(__file__).with_name("pipeline_caller.c"), tmp_path / "caller"
    flags = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{tmp_path}"]
    subprocess.run(["cc", *flags, source, tmp_path / "model.so", "-o", program], check=True)
    rows = generate_boundary_inputs(pipeline, 20, "float32")
    process = subprocess.run(program, input=rows.tobytes(), capture_output=True)
    assert process.returncode == 0, process.stderr.decode()
    expected = [reference.predict(m, rows) for m in (pipeline.for_float32_input(), pipeline)]
    np.testing.assert_array_equal(np.frombuffer(process.stdout), np.hstack(expected).ravel())
    header = (tmp_path / "model.h").read_text()
    for note in ("Range: -1.1 to 2.3.", "Code 7 is any other category.", "Code 2: z", "0, 1, 2\n"):
        assert note in header
