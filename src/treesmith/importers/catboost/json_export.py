"""Parses CatBoost's JSON export."""

from itertools import chain
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw, Struct

from treesmith.errors import ModelError
from treesmith.importers.catboost import stored
from treesmith.importers.catboost.decimals import parse_decimals
from treesmith.importers.parsing import Int32, Int64
from treesmith.importers.validation import convert_field, reject_unknown_fields
from treesmith.model.arrays import Array, check_model


class Split(Struct, gc=False):
    split_index: Int32


class SymmetricTree(Struct, forbid_unknown_fields=True, gc=False):
    leaf_values: Raw
    splits: list[Split] | None
    leaf_weights: list[float] | None = None


class Node(Struct, forbid_unknown_fields=True, gc=False):
    split: Split | None = None
    left: Node | None = None
    right: Node | None = None
    value: Raw = Raw()
    weight: float | None = None


class CategoricalColumn(stored.Column, kw_only=True):
    values: list[Int64] | None = None


class FeaturesInfo(Struct):
    float_features: list[stored.FloatColumn] = []
    categorical_features: list[CategoricalColumn] = []
    ctrs: list[stored.Ctr] = []
    text_features: list[stored.Column] = []
    embedding_features: list[stored.Column] = []


class HashMap(Struct, forbid_unknown_fields=True):
    hash_map: list[str | int | float]
    hash_stride: int
    counter_denominator: Int32


class Document(Struct, forbid_unknown_fields=True):
    features_info: dict[str, Raw]
    model_info: dict[str, Any] | None = None
    oblivious_trees: list[SymmetricTree] | None = None
    trees: list[Node] | None = None
    ctr_data: dict[str, HashMap] | None = None
    scale_and_bias: tuple[Raw, Raw] = (Raw(b"1"), Raw(b"0"))


def read_json(content: bytes) -> stored.StoredModel:
    document = msgspec.json.decode(content, type=Document)
    known = (*FeaturesInfo.__struct_fields__, "cat_features_hash")
    reject_unknown_fields(document.features_info, known, "features_info")
    info = msgspec.json.decode(msgspec.json.encode(document.features_info), type=FeaturesInfo)
    stored.reject_unsupported(text=info.text_features, embedding=info.embedding_features)
    if document.oblivious_trees:
        trees = _read_symmetric_trees(document.oblivious_trees)
    else:
        trees = _read_non_symmetric_trees(document.trees or [])
    scale, bias = (parse_decimals([part]) for part in document.scale_and_bias)
    check_model(scale.size == 1, "its scale is not one number")
    check_model(all(isinstance(ctr.identifier, str) for ctr in info.ctrs), "a CTR has no name")
    tables = document.ctr_data or {}
    ctr_types = {ctr.identifier: ctr.ctr_type for ctr in info.ctrs}
    counts = {
        key: _read_counts(table, ctr_types[key])
        for key, table in tables.items()
        if key in ctr_types
    }
    categoricals = info.categorical_features
    return stored.StoredModel(
        floats=info.float_features,
        categoricals=list(categoricals),
        one_hots=[(item.feature_index, item.values) for item in categoricals if item.values],
        ctrs=info.ctrs,
        counts=counts,
        trees=trees,
        scale=scale.item(),
        bias=bias if bias.any() else np.zeros(trees.values.shape[1]),
        info=document.model_info or {},
    )


def _read_symmetric_trees(trees: list[SymmetricTree]) -> stored.StoredTrees:
    depths = [len(tree.splits or ()) for tree in trees]
    texts = [bytes(tree.leaf_values) for tree in trees]
    output_count = (texts[0].count(b",") + 1) >> depths[0]
    sizes = [text.count(b",") + 1 for text in texts]
    expected = [output_count << depth for depth in depths]
    check_model(output_count > 0 and sizes == expected, "its leaf counts do not match its depths")
    splits = [split.split_index for tree in trees for split in tree.splits or ()]
    return stored.StoredTrees(
        sizes=np.array(depths),
        conditions=np.array(splits, int),
        values=_read_leaf_values(texts).reshape(-1, output_count),
        weights=np.fromiter(chain.from_iterable(tree.leaf_weights or () for tree in trees), float),
        steps=None,
    )


def _read_non_symmetric_trees(roots: list[Node]) -> stored.StoredTrees:
    """Flatten the trees in preorder, with each false child before the true child."""
    check_model(roots, "it has no trees")
    conditions: list[int] = []
    true_offsets: list[int] = []
    sizes, leaves = [], []
    for root in roots:
        first = len(conditions)
        stack: list[tuple[Node | None, int]] = [(root, -1)]
        while stack:
            node, parent = stack.pop()
            if parent >= 0:
                true_offsets[parent] = len(conditions) - parent
            while node and node.split:
                stack.append((node.right, len(conditions)))
                conditions.append(node.split.split_index)
                true_offsets.append(0)
                node = node.left
            leaves.append(node)
            conditions.append(0)
            true_offsets.append(0)
        sizes.append(len(conditions) - first)
    texts = [bytes(leaf.value) for leaf in leaves if leaf and leaf.value]
    check_model(len(texts) == len(leaves), "a leaf has no value")
    check_model(len({text.count(b",") for text in texts}) == 1, "its leaves differ in size")
    is_split = np.array(true_offsets) > 0
    return stored.StoredTrees(
        sizes=np.array(sizes),
        conditions=np.array(conditions, int),
        values=_read_leaf_values(texts).reshape(len(leaves), -1),
        weights=np.array([leaf.weight for leaf in leaves if leaf and leaf.weight is not None]),
        steps=stored.Steps(np.column_stack([is_split, true_offsets]), np.cumsum(~is_split) - 1),
    )


def _read_leaf_values(texts: list[bytes]) -> Array:
    values = parse_decimals(texts)
    check_model(len(values) == sum(text.count(b",") + 1 for text in texts), "a leaf has no value")
    return values


def _read_counts(table: HashMap, ctr_type: stored.CtrType) -> stored.Counts:
    items, stride = table.hash_map, table.hash_stride
    is_complete = 1 < stride <= len(items) and len(items) % stride == 0
    check_model(is_complete, f"a CTR has {len(items)} items for a hash_stride of {stride}")
    key_list = convert_field(items[::stride], list[int], "CTR table")
    check_model(min(key_list) >= 0 and max(key_list) < 2**64, "a CTR's key is not a uint64")
    keys = np.array(key_list, np.uint64)
    columns = [items[column::stride] for column in range(1, stride)]
    rows: Array = np.array(convert_field(columns, list[list[float]], "CTR table")).T
    used = keys != stored.EMPTY_KEY
    if ctr_type in stored.MEAN_TYPES and (rows[used] % 1).any():
        raise ModelError(
            f"CatBoost itself misreads the {ctr_type} CTRs of a JSON export, so the file is "
            "ambiguous; save the model as .cbm"
        )
    return stored.Counts(keys[used], rows[used].astype(np.int32), table.counter_denominator)
