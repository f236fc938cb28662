"""The schema of XGBoost's model document, which JSON and UBJSON files both encode.

It lists every field that XGBoost 1.0 to 3.5 writes, so that an unknown field is rejected.
"""

import re
from typing import Any

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from treesmith.errors import ModelError
from treesmith.formatting import format_value
from treesmith.importers.parsing import Int32, decode_json, decode_python_json, parse_lists
from treesmith.importers.tree_lists import join_lists
from treesmith.importers.validation import build_unsupported_error, convert_field
from treesmith.importers.xgboost.ubjson import decode_ubjson
from treesmith.model.arrays import Array
from treesmith.model.signature import Value


class StrictStruct(msgspec.Struct, forbid_unknown_fields=True):
    pass


class TreeCounts(StrictStruct):
    num_trees: Int32
    num_parallel_tree: Int32 | None = None
    size_leaf_vector: int = 0


class Categories(StrictStruct):
    enc: list[dict[str, Any]]
    feature_segments: Any = None
    sorted_idx: Any = None


class Model[List, Forest](StrictStruct):
    """`List` is the type of a long list of numbers, which is parsed only when needed."""

    trees: Forest = None  # type: ignore[assignment]
    tree_info: list[Int32] = []
    gbtree_model_param: TreeCounts | None = None
    iteration_indptr: list[Int32] | None = None
    cats: Categories | None = None
    weight_drop: List = None  # type: ignore[assignment]
    weights: List = None  # type: ignore[assignment]
    boosted_rounds: Int32 | None = None


class Booster[List, Forest](StrictStruct):
    name: str
    model: Model[List, Forest] | None = None
    gbtree: Booster[List, Forest] | None = None
    weight_drop: List = None  # type: ignore[assignment]


class LearnerParameters(StrictStruct):
    base_score: str
    num_feature: int
    num_class: int
    num_target: int = 1
    boost_from_average: Any = None


class Learner[List, Forest](StrictStruct):
    gradient_booster: Booster[List, Forest]
    learner_model_param: LearnerParameters
    objective: dict[str, Any]
    attributes: dict[str, str] = {}
    feature_names: list[str] = []
    feature_types: list[str] = []


class Document[List, Forest](StrictStruct):
    learner: Learner[List, Forest]
    version: tuple[Int32, Int32, Int32]


class Snapshot[List, Forest](StrictStruct):
    """The content of checkpoints and pickles. `config` affects only training."""

    model: Document[List, Forest] = msgspec.field(name="Model")
    config: object = msgspec.field(name="Config")


class WrapperState(msgspec.Struct):
    """A scikit-learn wrapper's attributes. Recent versions save only the estimator type."""

    estimator_type: str = msgspec.field(name="_estimator_type", default="")
    class_name: str = msgspec.field(name="type", default="")
    missing: float | None = None
    classes: list[Value] = msgspec.field(name="classes_", default_factory=list)
    num_parallel_tree: Int32 | None = None

    @property
    def kind(self) -> str:
        description = (self.estimator_type or self.class_name).lower()
        return next((kind for kind in ("classifier", "ranker") if kind in description), "regressor")


class Attributes(msgspec.Struct):
    """The booster attributes that affect prediction."""

    best_iteration: Int32 | None = None
    best_ntree_limit: Int32 | None = None
    scikit_learn: str | None = None

    @property
    def wrapper(self) -> WrapperState | None:
        if self.scikit_learn is None:
            return None
        return decode_python_json(self.scikit_learn, WrapperState, "scikit_learn attribute")


def read_attributes(document: Document) -> Attributes:
    return convert_field(document.learner.attributes, Attributes, "list of attributes")


def read_document(content: bytes) -> Document:
    is_snapshot = re.match(rb'(\s*\{\s*"|\{.{2,9})(Config|Model)', content, re.DOTALL)
    root: Any = Snapshot if is_snapshot else Document
    try:
        if re.match(rb'\s*\{\s*"', content):
            decoded = decode_json(content, root[msgspec.Raw, list[dict[str, msgspec.Raw]]])
        else:
            decoded = msgspec.convert(decode_ubjson(content), root[Any, Any], strict=False)
    except msgspec.ValidationError as error:
        if not is_snapshot and b'"learner_train_param"' in content:
            raise ModelError(
                "this is XGBoost's configuration, not its model; call save_model, or pass it as "
                "the option config with a dump"
            ) from error
        if field := re.search(r"unknown field `(.*?)`", str(error)):
            raise build_unsupported_error(f"XGBoost's field {format_value(field[1])}") from error
        raise
    return decoded.model if is_snapshot else decoded


def join_document_lists(lists: list[Any], dtype: DTypeLike) -> tuple[Array, Array]:
    """Like `join_lists`, but also parse a JSON document's lists, which are still text."""
    if not all(values is None or isinstance(values, msgspec.Raw) for values in lists):
        return join_lists(lists, dtype)
    texts = [b"" if raw is None else bytes(raw)[1:-1].strip() for raw in lists]
    if dtype == np.bool_:
        texts = [text.replace(b"true", b"1").replace(b"false", b"0") for text in texts]
    return parse_lists(texts, b",", dtype)
