import json
import struct
import zlib
from dataclasses import fields, replace
from pathlib import Path

import msgspec
import numpy as np
import pytest

import treesmith as ts
from tests.support.random_models import generate_ensemble
from treesmith.errors import ModelError
from treesmith.model import ensemble as ensemble_module
from treesmith.model import expression, reference, signals, signature, transforms, trees
from treesmith.model.ensemble import Aggregation, Ensemble, LabelRule, Output
from treesmith.model.nodes import Nodes
from treesmith.model.schema import SCHEMA
from treesmith.model.serialization import MAGIC, serialize_record
from treesmith.model.signals import Category, KeyPart, KeyTable, Number, Statistic
from treesmith.model.signature import Feature, Inputs, Origin
from treesmith.model.trees import LinearLeaves

FORMAT_1 = Path(__file__).with_name("format-1.treesmith")
BODY = len(MAGIC) + 16


def build_ensemble_with_every_record():
    """The model in FORMAT_1. It has each kind of feature, signal and table."""
    features = (
        Feature("größe"),
        Feature("kind", "category", ("a", 2, 2.5, True)),
        Feature("town", "hashed", hashes=(-7, 9)),
    )
    parts = KeyPart(2), KeyPart(0, "above", -np.inf, True)
    nodes = Nodes(
        tree_sizes=np.array([7]),
        tree_output=np.array([0]),
        left=np.array([1, 3, 5, -1, -1, -1, -1]),
        right=np.array([2, 4, 6, -1, -1, -1, -1]),
        signal=np.array([0, 1, 2, 0, 0, 0, 0]),
        threshold=np.array([0.1, 0, 0.5, 0, 0, 0, 0]),
        missing_left=np.arange(7) == 0,
        value=np.array([0, 0, 0, 1, -0.0, 1 / 3, 300]),
        set_start=np.array([0, 0, 2, 2, 2, 2, 2, 2]),
        set_values=np.array([0.0, 3.0]),
        cover=np.arange(7.0),
        gain=np.arange(7) / 4,
        linear=LinearLeaves(
            np.arange(7.0), np.array([0] * 7 + [1]), np.array([0]), np.array([2.0])
        ),
    )
    return Ensemble(
        Inputs(
            features, True, "float64", 1e-35, False, "missing", "error", True, True, (("x", 1),)
        ),
        (Number(0, np.inf), Category(1, "down", -1.0, (0.0, 1.0, 3.0)), Statistic(0, [0, 0.25, 1])),
        nodes.to_trees(),
        Aggregation("float64", [0.5], "sum", [2.0], 2.0, "none", 4.0, [1.0], "replaces_start"),
        Output("identity", 2.0, 4.0, 1.0),
        LabelRule("above", "raw", 9.0, ("no", "yes")),
        Origin("tests", "1.0", "all", 1, 2, "classifier"),
        (KeyTable(parts, np.array([5, 2**64 - 1], np.uint64)),),
    )


def test_a_file_of_format_1_always_opens():
    ensemble = ts.load(FORMAT_1)
    assert ensemble.compute_digest() == build_ensemble_with_every_record().compute_digest()
    rows = np.array([[0, 3, 0], [0, 1, 0], [5, 0, 0]])
    assert reference.predict(ensemble, rows).ravel().tolist() == [17, 21, 69]


def test_the_current_format_holds_all_that_format_1_did():
    assert (
        ts.load(serialize_record(ts.load(FORMAT_1))).compute_digest()
        == build_ensemble_with_every_record().compute_digest()
    )


@pytest.mark.parametrize(
    "kind",
    [
        {"leaves": 1},
        {"categories": 300, "precision": "float64"},
        {"linear": True},
        {"method": "median"},
        {"outputs": 3, "vector": True, "link": "softmax", "label": LabelRule("argmax", "raw")},
        {"trees": 30, "leaves": 2048, "oblivious": True},
    ],
)
def test_every_field_comes_back(tmp_path, kind):
    ensemble = generate_ensemble(**kind)
    ensemble.save(tmp_path / "model")
    assert ts.load(tmp_path / "model").compute_digest() == ensemble.compute_digest()


def test_any_changed_missing_or_added_byte_is_refused():
    content = FORMAT_1.read_bytes()
    for index in range(len(content)):
        for damaged in (
            content[:index],
            content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :],
        ):
            with pytest.raises(ModelError):
                ts.load(damaged)
    with pytest.raises(ModelError, match="checksum"):
        ts.load(content + b"\n")


def test_a_newer_format_is_refused():
    content = FORMAT_1.read_bytes().replace(MAGIC + b"\1", MAGIC + b"\3")
    with pytest.raises(ModelError, match=r"version 3.*upgrade"):
        ts.load(content)


@pytest.mark.parametrize(
    ("part", "name", "value"),
    [
        ("aggregation", "method", "mode"),
        ("aggregation", "type", "Popen"),
        ("aggregation", "start", {"dtype": "O", "shape": [1], "data": bytes(8)}),
        ("aggregation", "start", {"dtype": "<f8", "shape": [2**40], "data": bytes(8)}),
        ("trees", "root", {"dtype": "|u1", "shape": [1], "data": b"\x09"}),
        ("inputs", "named", "yes"),
        ("output", "new_field", 1),
    ],
)
def test_a_right_checksum_does_not_excuse_wrong_content(part, name, value):
    document = msgspec.msgpack.decode(FORMAT_1.read_bytes()[BODY:])
    document[part][name] = value
    body = msgspec.msgpack.encode(document)
    with pytest.raises(ModelError, match="damaged"):
        ts.load(MAGIC + struct.pack("<IQI", 1, len(body), zlib.crc32(body)) + body)


def test_a_failed_save_keeps_the_old_file(tmp_path):
    (tmp_path / "model").write_bytes(b"old")
    with pytest.raises(ModelError, match="cannot be saved"):
        replace(build_ensemble_with_every_record(), origin=Origin("\ud800")).save(
            tmp_path / "model"
        )
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_the_schema_lists_every_field_and_the_docs_list_the_schema():
    modules = ensemble_module, expression, signals, signature, transforms, trees
    records = {name: value for module in modules for name, value in vars(module).items()}
    page = (Path(__file__).parents[2] / "docs" / "formats.md").read_text().replace("*", "")
    for name, stored_fields in SCHEMA.items():
        assert stored_fields == tuple(field.name for field in fields(records[name]) if field.init)
        assert f"| {name} | {', '.join(stored_fields)} |" in page


def test_a_signature_ignores_unknown_keys_and_defaults_absent_ones():
    expected = build_ensemble_with_every_record().signature
    stored = json.loads(json.dumps(expected.to_dict())) | {"comment": "from a later release"}
    del stored["inputs"]["unseen_policy"]
    assert signature.Signature.from_dict(stored) == expected
