"""XGBoost's legacy binary format, against margins that the releases that wrote it predicted."""

import json
import random
import struct
from pathlib import Path

import numpy as np
import pytest

import treesmith as ts
from treesmith.errors import ModelError
from treesmith.model import reference
from treesmith.model.serialization import serialize_record

FIXTURES = Path(__file__).with_name("legacy_xgboost")
RELEASES = [json.loads(path.read_text()) for path in sorted(FIXTURES.glob("*.json"))]
ROWS = np.array(RELEASES[0]["rows"], np.float32)
MARGINS = {name: margins for release in RELEASES for name, margins in release["margins"].items()}


def read_fixture(name):
    return (FIXTURES / name).read_bytes()


def encode_java_strings(*texts):
    return b"".join(struct.pack(">H", len(text)) + text for text in texts)


@pytest.mark.parametrize("name", MARGINS)
def test_margins_equal_those_of_the_writing_release(name):
    actual = reference.predict_raw(ts.load(FIXTURES / name), ROWS)
    expected = np.array(MARGINS[name], np.float32).reshape(actual.shape)
    # Older releases add the base margin after the trees, and treesmith follows the current order.
    tolerance = 0 if name.startswith("1.7") else 2 * np.finfo(np.float32).eps
    np.testing.assert_allclose(actual, expected, tolerance, tolerance)


def test_an_early_stopped_classifier_compiles():
    name = "1.7.6-stopped.model"
    predictor = ts.compile(FIXTURES / name)
    origin = predictor.signature.origin
    assert (origin.version, origin.estimator) == ("1.7", "classifier")
    assert origin.rounds == origin.stored_rounds - 2
    np.testing.assert_array_equal(predictor.predict_raw(ROWS), np.float32(MARGINS[name]))
    np.testing.assert_array_equal(predictor.predict_label(ROWS), np.array(MARGINS[name]) > 0)


@pytest.mark.parametrize("name", ["1.7.6-forest.model", "1.2.1-forest.snapshot"])
def test_rounds_count_parallel_trees(name):
    ensemble = ts.load(FIXTURES / name, rounds=2)
    assert (len(ensemble.trees), ensemble.origin.stored_rounds) == (4, 3)


SPARK_COLUMNS = b"features", b"label", b"prediction"
SPARK_CLASSIFIER = encode_java_strings(b"_cls_", *SPARK_COLUMNS, b"probabilities")


@pytest.mark.parametrize("name", ["0.90-softprob.model", "1.7.6-softprob.model"])
@pytest.mark.parametrize(
    "header",
    [
        struct.pack(">i", 3),
        encode_java_strings(b"_reg_", *SPARK_COLUMNS),
        SPARK_CLASSIFIER + struct.pack(">ii", 3, -1),
    ],
    ids=["class_count", "regressor", "classifier"],
)
def test_spark_headers_are_skipped(header, name):
    content = read_fixture(name)
    assert serialize_record(ts.load(header + content)) == serialize_record(ts.load(content))


def test_spark_thresholds_are_refused():
    header = SPARK_CLASSIFIER + struct.pack(">iidd", 2, 2, 0.3, 0.7)
    with pytest.raises(ModelError, match="has thresholds"):
        ts.load(header + read_fixture("0.90-logistic.model"))


def test_logitraw_of_version_1_3_is_refused():
    content = bytearray(read_fixture("1.7.6-logitraw.model"))
    struct.pack_into("<I", content, len(b"binf") + 24, 3)
    with pytest.raises(ModelError, match="base score of binary:logitraw"):
        ts.load(content)


@pytest.mark.parametrize(
    ("name", "objective", "tree_count"),
    [("mushroom", "binary:logistic", 2), ("spark_iris", "multi:softmax", 6)],
)
def test_public_files(public_models, name, objective, tree_count):
    ensemble = ts.load(public_models / f"legacy_xgb_{name}.model")
    assert (ensemble.origin.objective, len(ensemble.trees)) == (objective, tree_count)


def test_every_truncation_is_refused():
    content = read_fixture("1.7.6-dart.model")
    for size in range(len(content)):
        with pytest.raises(ModelError):
            ts.load(content[:size])


def test_damaged_files_raise_only_model_error():
    generator, error_count = random.Random(0), 0
    for name in sorted(MARGINS) * 25:
        content = bytearray(read_fixture(name))
        offsets = [offset for offset, byte in enumerate(content) if byte]
        for offset in generator.sample(offsets, 2):
            value = generator.choice([-1, 0, 1, 2, 7, 2**31 - 1, -(2**31), 0x7F80_0000])
            content[offset : offset + 4] = struct.pack("<i", value)
        try:
            ensemble = ts.load(content)
        except ModelError:
            error_count += 1
        else:
            assert len(ensemble.trees)
    assert error_count > 100
