"""Folds the nodes before the trees into step functions of the graph's raw inputs."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from treesmith.errors import ModelError
from treesmith.importers.onnx.columns import Column, RawFeature, compute_last_keys
from treesmith.importers.onnx.evaluation import evaluate_nodes
from treesmith.importers.onnx.graph import Graph, build_node_error
from treesmith.importers.onnx.kernels import DTYPES, TEXT
from treesmith.importers.onnx.splits import Rows
from treesmith.importers.onnx.tensors import (
    MAX_ELEMENTS,
    Tensor,
    cast_tensor,
    create_tensor,
    get_dtype,
    list_elements,
)
from treesmith.importers.pipelines.edges import find_edges
from treesmith.model.arrays import Array, check_model
from treesmith.model.ensemble import Ensemble
from treesmith.model.signals import Statistic
from treesmith.model.signature import Feature, Inputs, Precision
from treesmith.model.sortable_keys import SortableKeys
from treesmith.model.transforms import StepFunction, Transform

MAX_INTEGER = 2**53 - 1
"""A greater int64 could be confused with its neighbour in float64."""
MISSING_TEXTS = ("", "nan", "None")
"""ONNX has no missing text. Converters write these instead, in order of preference."""


@dataclass(frozen=True)
class Preprocessing:
    inputs: Inputs
    columns: list[list[Column | Array]]
    """What each tree operator reads: for each of its features, a column or a constant."""

    def list_rows(self) -> list[Rows]:
        precisions: list[Precision] = [
            "float32" if columns[0].dtype == np.float32 else "float64" for columns in self.columns
        ]
        return [
            Rows(len(columns), precision, precision)
            for columns, precision in zip(self.columns, precisions, strict=True)
        ]

    def rebase_members(self, members: Sequence[Ensemble]) -> list[Ensemble]:
        """Return each tree operator's ensemble as a model of the raw features."""
        edges: dict[int, list[Array]] = {}
        columns_by_id = {id(column): column for columns in self.columns for column in columns}
        for member, columns in zip(members, self.columns, strict=True):
            for index, member_edges in find_edges(member).items():
                edges.setdefault(id(columns[index]), []).append(member_edges)
        readers = {
            key: self._fold_column(columns_by_id[key], np.unique(np.concatenate(arrays)))
            for key, arrays in edges.items()
        }
        unread = self._fold_column(np.zeros(1), np.empty(0))
        rebased = []
        for member, columns in zip(members, self.columns, strict=True):
            signals = []
            for signal in member.signals:
                assert not isinstance(signal, Statistic)
                feature, transform = readers.get(id(columns[signal.feature]), unread)
                signals.append(replace(signal, feature=feature, transform=transform))
            rebased.append(replace(member, inputs=self.inputs, signals=tuple(signals)))
        return rebased

    def _fold_column(self, column: Column | Array, edges: Array) -> tuple[int, Transform]:
        """Return the index of the raw feature, and the steps that `edges` tell apart."""
        if not isinstance(column, Column):
            index = next(index for index, item in enumerate(self.inputs.features) if item.is_used)
            return index, Transform(StepFunction(np.empty(0), column, float(column[0])))
        raw = column.feature
        if raw.dtype == TEXT:
            keys, missing_key = _list_accepted_codes(raw), _find_missing_code(raw.categories)
            firsts = np.arange(len(keys))
        else:
            keys, missing_key = column.split_at_edges(edges).starts, raw.last_key
            keys = keys[keys != missing_key] if raw.dtype.kind == "f" else keys
            firsts = raw.keys.to_values(keys)
        values = column.evaluate(np.append(keys, missing_key)).astype(np.float64)
        bins = np.where(np.isnan(values), -1, np.searchsorted(edges, values, "right"))
        steps = np.flatnonzero(np.diff(bins[:-1], prepend=-2))
        function = StepFunction(firsts[steps[1:]], values[steps], float(values[-1]))
        return raw.index, Transform(function)


def trace_preprocessing(graph: Graph) -> Preprocessing:
    dtypes = [_get_input_dtype(value) for value in graph.inputs]
    shapes = [get_row_shape(value) for value in graph.inputs]
    if (count := sum(map(math.prod, shapes))) > MAX_ELEMENTS:
        raise ModelError(
            f"the ONNX pipeline has {count:,} input columns, and the limit is {MAX_ELEMENTS:,}; "
            "convert the tree model alone"
        )
    is_narrow = all(dtype == TEXT or dtype == np.float32 for dtype in dtypes)
    precision: Precision = "float32" if is_narrow else "float64"
    is_named = len(shapes) > 1 or count == 1
    features: list[RawFeature] = []
    sources = {}
    for value, dtype, shape in zip(graph.inputs, dtypes, shapes, strict=True):
        check_model(isinstance(value.name, str), "an input's name is not UTF-8")
        size, first = math.prod(shape), len(features)
        prefix = f"{value.name}_" if is_named else "x"
        for index in range(size):
            name = value.name if size == 1 else f"{prefix}{index}"
            features.append(_create_raw_feature(first + index, name, dtype, precision))
        sources[value.name] = create_tensor(map(RawFeature.create_column, features[first:]), shape)
    for name, name_count in Counter(feature.name for feature in features).most_common(1):
        if name_count > 1:
            raise ModelError(f"two ONNX input columns are named {name!r}; rename an input")

    tensors = evaluate_nodes(graph.preprocessing, graph.constants, sources)
    columns = [_list_tree_columns(node, tensors.get(node.input[0])) for node in graph.trees]
    used = {item.feature for items in columns for item in items if isinstance(item, Column)}
    check_model(used, "its trees read no input")
    described = tuple(
        _describe_feature(raw) if raw in used or raw.checks else Feature(raw.name, is_used=False)
        for raw in features
    )
    return Preprocessing(Inputs(described, is_named, precision), columns)


def get_row_shape(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    """Return an input's shape for a batch of one row. A vector of fixed length is one row."""
    sizes = [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]
    shape = (max(sizes[0], 1),) if len(sizes) == 1 else (1, *sizes[1:])
    if not sizes or min(shape) < 1:
        raise ModelError(
            f"the ONNX input {value.name!r} does not declare its number of columns; convert the "
            "model with a shape such as [None, 1]"
        )
    return shape


def find_missing_text(categories: Collection[object]) -> str | None:
    return next((text for text in MISSING_TEXTS if text in categories), None)


def _get_input_dtype(value: onnx.ValueInfoProto) -> np.dtype:
    if (dtype := DTYPES.get(value.type.tensor_type.elem_type)) is None:
        raise ModelError(
            f"the ONNX input {value.name!r} is not a tensor of float, double, integers or strings; "
            "convert the model with such an input for each column"
        )
    return dtype


def _create_raw_feature(index: int, name: str, dtype: np.dtype, precision: Precision) -> RawFeature:
    keys = SortableKeys(np.dtype(precision if dtype.kind == "f" else np.int64))
    if dtype.kind == "f":
        first, last = keys.lowest, keys.highest + 1
    elif dtype.kind in "iu":
        first, last = max(np.iinfo(dtype).min, -MAX_INTEGER), min(np.iinfo(dtype).max, MAX_INTEGER)
    else:
        first, last = 0, MAX_INTEGER if dtype == TEXT else 1
    return RawFeature(index, name, dtype, keys, first, last)


def _list_tree_columns(node: onnx.NodeProto, tensor: Tensor | None) -> list[Column | Array]:
    if tensor is None or not tensor.size or tensor.shape[-1:] != (tensor.size,):
        raise build_node_error(node, "it does not read one row of features")
    elements = list_elements(tensor)
    if len({element.dtype for element in elements}) > 1 or get_dtype(tensor) == TEXT:
        raise build_node_error(node, "its input is not float, double or integer")
    if get_dtype(tensor).kind != "f":
        elements = list_elements(cast_tensor(tensor, np.dtype(np.float32)))
    return [element for element in elements if isinstance(element, Column | np.ndarray)]


def _describe_feature(raw: RawFeature) -> Feature:
    if raw.dtype != TEXT:
        return _describe_number(raw)
    codes, texts = _list_accepted_codes(raw).tolist(), list(raw.categories)
    check_model(codes, f"it accepts no value of {raw.name!r}")
    return Feature(
        raw.name,
        "category",
        tuple(texts[code] for code in codes if code < len(texts)),
        accepts_missing=_find_missing_code(raw.categories) in codes,
        unseen="code" if len(texts) in codes else "error",
    )


def _describe_number(raw: RawFeature) -> Feature:
    starts = np.unique(np.concatenate([item.starts for item in (raw.create_column(), *raw.checks)]))
    is_accepted, lasts = _evaluate_checks(raw, starts), compute_last_keys(raw, starts)
    if raw.dtype.kind == "f":
        feature = Feature(raw.name, accepts_missing=bool(is_accepted[-1]))
        starts, lasts, is_accepted = starts[:-1], lasts[:-1], is_accepted[:-1]
    else:
        bounds = float(raw.first_key), float(raw.last_key)
        feature = Feature(raw.name, integers_only=True, accepts_missing=False, bounds=bounds)
    if is_accepted.all():
        return feature

    # OneHotEncoder truncates a float. Only the category itself is accepted, as in scikit-learn.
    lows, highs = (raw.keys.to_values(keys[is_accepted]).astype(float) for keys in (starts, lasts))
    firsts, lasts = np.where(lows == highs, [lows, highs], [np.ceil(lows), np.floor(highs)])
    if 0 < np.sum(counts := lasts - firsts + 1) <= MAX_ELEMENTS:
        ranges = [first + np.arange(count) for first, count in zip(firsts, counts, strict=True)]
        allowed = np.unique(np.concatenate(ranges))
        return replace(feature, bounds=None, allowed_values=tuple(allowed.tolist()))
    if not lows.size or (np.diff(np.flatnonzero(is_accepted)) > 1).any():
        raise ModelError(
            f"the values of {raw.name!r} that the ONNX graph accepts are neither a list nor one "
            "range; pass the model that it was converted from"
        )
    return replace(feature, bounds=(float(lows[0]), float(highs[-1])))


def _evaluate_checks(raw: RawFeature, keys: Array) -> Array:
    return np.all(
        [np.ones(len(keys), bool), *(check.evaluate(keys) for check in raw.checks)], axis=0
    )


def _list_accepted_codes(raw: RawFeature) -> Array:
    """The last possible code stands for every unseen text."""
    return np.flatnonzero(_evaluate_checks(raw, np.arange(len(raw.categories) + 1)))


def _find_missing_code(categories: dict[str, None]) -> int:
    text = find_missing_text(categories)
    return len(categories) if text is None else list(categories).index(text)
