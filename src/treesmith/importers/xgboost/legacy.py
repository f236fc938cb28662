"""XGBoost's legacy binary format: little-endian C structs, written by versions up to 3.0.

A file holds the learner's parameters, the objective's and the booster's names, the booster, and
optional attributes. A string or vector starts with its length, as a uint64.
"""

import re
import struct
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from treesmith.errors import ModelError
from treesmith.importers.tree_lists import TreeLists
from treesmith.importers.xgboost import from_document
from treesmith.importers.xgboost.document import (
    Booster,
    Document,
    Learner,
    LearnerParameters,
    Model,
    TreeCounts,
)
from treesmith.importers.xgboost.objectives import Version
from treesmith.model.arrays import Array, check_model
from treesmith.model.ensemble import Ensemble
from treesmith.options import LoadOptions

# base_score, num_feature, num_class, contain_extra_attrs, major and minor version, num_target
_LEARNER_PARAMETERS = struct.Struct("<fIii4xIII104x")
# num_trees, and num_parallel_tree (num_roots before version 1.6)
_FOREST_PARAMETERS = struct.Struct("<ii152x")
# num_roots, num_nodes, size_leaf_vector
_TREE_PARAMETERS = struct.Struct("<iI12xi124x")
_LINEAR_PARAMETERS = struct.Struct("136x")
_LENGTH = struct.Struct("<Q")
_JAVA_STRING_LENGTH = struct.Struct(">H")

# The highest bit of `split` is default_left. `value` is a threshold or a leaf's value.
_NODE = np.dtype(
    [("parent", "<i4"), ("left", "<i4"), ("right", "<i4"), ("split", "<u4"), ("value", "<f4")]
)
_NODE_STATISTICS = np.dtype(
    [("gain", "<f4"), ("sum_hessian", "<f4"), ("base_weight", "<f4"), ("leaf_children", "<i4")]
)

_SNAPSHOT_MAGIC = b"CONFIG-offset:"
_SPARK_CLASSIFIER_MAGIC, _SPARK_REGRESSOR_MAGIC = b"\0\5_cls_", b"\0\5_reg_"
_LEARNER_HEADER = re.compile(rb"binf|.{137}\0{7}[a-z]+:", re.DOTALL)


class _Reader:
    """Reads consecutive values, and checks each length before allocating for it."""

    def __init__(self, content: bytes) -> None:
        self._content, self._offset = content, 0

    def matches(self, pattern: re.Pattern[bytes]) -> bool:
        return pattern.match(self._content, self._offset) is not None

    def skip_prefix(self, prefix: bytes) -> bool:
        is_present = self._content.startswith(prefix, self._offset)
        self._offset += len(prefix) * is_present
        return is_present

    def read_bytes(self, size: int) -> bytes:
        check_model(0 <= size <= len(self._content) - self._offset, "the file is truncated")
        self._offset += size
        return self._content[self._offset - size : self._offset]

    def read_struct(self, layout: struct.Struct) -> tuple[int, ...]:
        return layout.unpack(self.read_bytes(layout.size))

    def read_length(self, layout: struct.Struct = _LENGTH) -> int:
        return self.read_struct(layout)[0]

    def read_array(self, dtype: DTypeLike, count: int) -> Array:
        return np.frombuffer(self.read_bytes(count * np.dtype(dtype).itemsize), dtype)

    def read_float_vector(self) -> Array:
        return self.read_array("<f4", self.read_length())

    def read_string(self) -> str:
        return self.read_bytes(self.read_length()).decode(errors="replace")


def from_bytes(content: bytes, options: LoadOptions) -> Ensemble:
    reader = _Reader(content)
    config = _skip_container_header(reader, content)
    reader.skip_prefix(b"binf")
    base_score, feature_count, class_count, has_attributes, major, minor, target_count = (
        reader.read_struct(_LEARNER_PARAMETERS)
    )
    version = (major, minor)
    check_model(version <= (3, 0), f"no XGBoost {major}.{minor} writes the legacy binary format")
    objective = reader.read_string()
    if version == (1, 3) and objective == "binary:logitraw":
        raise ModelError(
            "XGBoost 1.3.1 changed the base score of binary:logitraw, and this file records only "
            "version 1.3; call save_model('model.json') in the release that trained it"
        )
    booster = _read_booster(reader, version, config)
    attribute_count = reader.read_length() if has_attributes else 0
    attributes = {reader.read_string(): reader.read_string() for _ in range(attribute_count)}

    # Before version 1.0 there is no version field, and base_score is stored as a margin.
    is_margin = major == 0
    check_model(np.isfinite(base_score), f"its base_score is {base_score}")
    parameters = LearnerParameters(
        "0.5" if is_margin else repr(base_score), feature_count, class_count, target_count or 1
    )
    learner: Learner = Learner(booster, parameters, {"name": objective}, attributes)
    ensemble = from_document(Document(learner, version), options)  # type: ignore[arg-type]
    if not is_margin:
        return ensemble
    start = np.full_like(ensemble.aggregation.start, base_score)
    return replace(
        ensemble,
        aggregation=replace(ensemble.aggregation, start=start),
        origin=replace(ensemble.origin, version="0.x"),
    )


def _skip_container_header(reader: _Reader, content: bytes) -> bytes:
    """Skip the header of a memory snapshot or of XGBoost4J-Spark. Return a snapshot's config."""
    if reader.skip_prefix(_SNAPSHOT_MAGIC):
        return content[len(_SNAPSHOT_MAGIC) + _LENGTH.size + reader.read_length() :]
    if reader.skip_prefix(_SPARK_REGRESSOR_MAGIC):
        _skip_column_names(reader, 3)
    elif reader.skip_prefix(_SPARK_CLASSIFIER_MAGIC):
        _skip_column_names(reader, 4)
        reader.read_bytes(4)  # numClasses
        if reader.read_bytes(4) != b"\xff" * 4:  # The number of thresholds, or -1.
            raise ModelError(
                "this XGBoost4J-Spark classifier has thresholds, which change its labels; save "
                "model.booster with saveModel, and apply the thresholds to its probabilities"
            )
    elif not reader.matches(_LEARNER_HEADER):
        reader.read_bytes(4)  # From version 0.80, a Spark classifier writes only numClasses.
    return b""


def _skip_column_names(reader: _Reader, count: int) -> None:
    for _ in range(count):
        reader.read_bytes(reader.read_length(_JAVA_STRING_LENGTH))


def _read_booster(reader: _Reader, version: Version, config: bytes) -> Booster:
    name = reader.read_string()
    if name == "gblinear":
        reader.read_struct(_LINEAR_PARAMETERS)
        return Booster(name, Model(weights=reader.read_float_vector()))
    check_model(name in ("gbtree", "dart"), f"its booster is {name!r:.60}")
    tree_count, stored_parallel_count = reader.read_struct(_FOREST_PARAMETERS)
    parallel_count = stored_parallel_count if version >= (1, 6) else None
    if match := re.search(rb'"num_parallel_tree":\s*"(\d{1,9})"', config):
        parallel_count = int(match[1])
    trees = [_read_tree(reader, version) for _ in range(tree_count)]
    model: Model = Model(
        trees=TreeLists(trees),
        tree_info=reader.read_array("<i4", tree_count).tolist(),
        gbtree_model_param=TreeCounts(tree_count, parallel_count),
    )
    weights = reader.read_float_vector() if name == "dart" and trees else None
    return Booster(name, model, weight_drop=weights)


def _read_tree(reader: _Reader, version: Version) -> dict[str, object]:
    root_count, node_count, leaf_vector_size = reader.read_struct(_TREE_PARAMETERS)
    if root_count != 1:
        raise ModelError(
            f"a tree has num_roots={root_count}, so each row needs a root_index; the file is "
            "damaged, or the model must be trained again with one root"
        )
    nodes = reader.read_array(_NODE, node_count)
    statistics = reader.read_array(_NODE_STATISTICS, node_count)
    if leaf_vector_size and version < (1, 0):
        reader.read_float_vector()  # Prediction never reads it.
    return {
        "tree_param": {},
        "left_children": nodes["left"],
        "right_children": nodes["right"],
        "split_indices": nodes["split"] & 0x7FFF_FFFF,
        "default_left": nodes["split"] >> 31,
        "split_conditions": nodes["value"],
        "loss_changes": statistics["gain"],
        "sum_hessian": statistics["sum_hessian"],
    }
