"""The operators of the domain `ai.onnx.ml`, other than trees, on symbolic tensors."""

import numpy as np
from onnx import TensorProto

from treesmith.importers.onnx.graph import UnsupportedNodeError
from treesmith.importers.onnx.kernels import TEXT
from treesmith.importers.onnx.operators import Attributes, as_array
from treesmith.importers.onnx.standard_operators import Handler
from treesmith.importers.onnx.tensors import (
    Tensor,
    apply_elementwise,
    apply_softmax,
    cast_tensor,
    check_element_count,
    concatenate_tensors,
    find_first_maximum,
    gather_elements,
    get_dtype,
    look_up_keys,
    reduce_axis,
    require_condition,
    to_constant,
)
from treesmith.model.arrays import Array

FLOAT32, INT64 = np.dtype(np.float32), np.dtype(np.int64)
_DEFAULTS = {
    "T": ("default_string", "_Unused"),
    "i": ("default_int64", -1),
    "f": ("default_float", -0.0),
}
"""By the kind of a lookup's values: the attribute for a key that is not listed, and its default."""


def _read_texts(attributes: Attributes, name: str) -> Array:
    return np.array([text.decode() for text in attributes.read_strings(name)], TEXT)


def _read_tensor(attributes: Attributes, name: str) -> Array:
    tensor = attributes.get(name, TensorProto()) if name in attributes else None
    return np.empty(0) if tensor is None else to_constant(as_array(tensor)).ravel()


def _read_list(attributes: Attributes, prefix: str) -> Array:
    """Read the one attribute, of those that differ only in their type suffix, that has values."""
    candidates = (
        _read_texts(attributes, f"{prefix}_strings"),
        attributes.read_integers(f"{prefix}_int64s"),
        attributes.read_integers(f"{prefix}_ints"),
        attributes.read_floats(f"{prefix}_floats").astype(FLOAT32),
        _read_tensor(attributes, f"{prefix}_tensor"),
    )
    if len(lists := [values for values in candidates if values.size]) != 1:
        raise ValueError(f"it has {len(lists)} lists of {prefix}")
    return lists[0]


def _broadcast_to_features(values: Array, source: Tensor) -> Array:
    """`values` has one entry for each feature, or one for all."""
    if values.size not in (1, source.shape[min(source.ndim - 1, 1)]):
        raise ValueError(f"it has {values.size} values for the shape {source.shape}")
    return np.resize(values, source.shape)


def _evaluate_scaler(attributes: Attributes, source: Tensor) -> Tensor:
    dtype = get_dtype(source) if get_dtype(source).kind == "f" else FLOAT32
    result = cast_tensor(source, dtype)
    for operator, name in ("Sub", "offset"), ("Mul", "scale"):
        values = _broadcast_to_features(attributes.read_floats(name).astype(dtype), source)
        result = apply_elementwise(operator, result, values)
    return cast_tensor(result, FLOAT32)


def _evaluate_imputer(attributes: Attributes, source: Tensor) -> Tensor:
    values = _read_list(attributes, "imputed_value")
    if values.dtype != get_dtype(source):
        raise ValueError(f"it imputes {values.dtype} in {get_dtype(source)}")
    markers = attributes.get("replaced_value_float", 0.0), attributes.get("replaced_value_int64", 0)
    marker = np.array(markers[values.dtype == INT64], values.dtype)
    if np.isnan(marker):
        is_missing = apply_elementwise("IsNaN", source)
    else:
        is_missing = apply_elementwise("Equal", source, marker)
    return apply_elementwise("Where", is_missing, _broadcast_to_features(values, source), source)


def _evaluate_binarizer(attributes: Attributes, source: Tensor) -> Tensor:
    require_condition(apply_elementwise("Not", apply_elementwise("IsNaN", source)))
    threshold = np.array(attributes.get("threshold", 0.0), FLOAT32)
    return cast_tensor(apply_elementwise("Greater", source, threshold), get_dtype(source))


def _evaluate_one_hot_encoder(attributes: Attributes, source: Tensor) -> Tensor:
    categories = _read_list(attributes, "cats")
    positions = np.arange(len(categories))
    keys = source if get_dtype(source) == TEXT else cast_tensor(source, INT64)
    indices = look_up_keys(keys, categories, positions, np.array(-1))
    if not attributes.get("zeros", 1):
        require_condition(apply_elementwise("GreaterOrEqual", indices, np.array(0)))
    return cast_tensor(apply_elementwise("Equal", indices[..., None], positions), FLOAT32)


def _evaluate_label_encoder(attributes: Attributes, source: Tensor) -> Tensor:
    if "classes_strings" in attributes:
        texts = _read_texts(attributes, "classes_strings")
        return _map_texts_and_integers(attributes, source, texts, np.arange(len(texts)))
    keys, values = _read_list(attributes, "keys"), _read_list(attributes, "values")
    return _look_up_with_default(attributes, source, keys, values)


def _evaluate_category_mapper(attributes: Attributes, source: Tensor) -> Tensor:
    texts = _read_texts(attributes, "cats_strings")
    integers = attributes.read_integers("cats_int64s")
    return _map_texts_and_integers(attributes, source, texts, integers)


def _map_texts_and_integers(
    attributes: Attributes, source: Tensor, texts: Array, integers: Array
) -> Tensor:
    keys, values = (texts, integers) if get_dtype(source) == TEXT else (integers, texts)
    return _look_up_with_default(attributes, source, keys, values)


def _look_up_with_default(
    attributes: Attributes, source: Tensor, keys: Array, values: Array
) -> Tensor:
    defaults = {kind: attributes.get(*attribute) for kind, attribute in _DEFAULTS.items()}
    if not (default := _read_tensor(attributes, "default_tensor")).size:
        default = np.array(defaults.get(values.dtype.kind, 0), values.dtype)
    return look_up_keys(source, keys, values, default.reshape(()))


def _evaluate_array_feature_extractor(_: Attributes, source: Tensor, indices: Tensor) -> Tensor:
    return np.atleast_2d(gather_elements(source, indices.ravel(), -1))


def _evaluate_feature_vectorizer(attributes: Attributes, *sources: Tensor) -> Tensor:
    """Each input is truncated, or padded with zeros, to its declared size."""
    sizes = attributes.read_integers("inputdimensions").tolist()
    check_element_count([sum(map(abs, sizes))])
    parts = []
    for source, size in zip(sources, sizes, strict=True):
        values = cast_tensor(source, FLOAT32).reshape(1, -1)[:, :size]
        parts += [values, np.zeros((1, size - values.size), FLOAT32)]
    return concatenate_tensors(parts, 1)


def _evaluate_normalizer(attributes: Attributes, source: Tensor) -> Tensor:
    if (norm := attributes.get("norm", "MAX")) != "L1":
        raise UnsupportedNodeError(f"it mixes columns by the norm {norm!r:.20}")
    source = cast_tensor(source, FLOAT32)
    total = reduce_axis("Add", apply_elementwise("Abs", source), -1)
    is_zero = apply_elementwise("Equal", total, np.zeros((), FLOAT32))
    return apply_elementwise("Where", is_zero, source, apply_elementwise("Div", source, total))


def _compute_linear_scores(attributes: Attributes, source: Tensor) -> Tensor:
    coefficients = attributes.read_floats("coefficients").astype(FLOAT32).reshape(-1, source.size)
    products = apply_elementwise("Mul", cast_tensor(source, FLOAT32).ravel(), coefficients)
    scores = reduce_axis("Add", products, 1).T
    if (intercepts := attributes.read_floats("intercepts").astype(FLOAT32)).size:
        scores = apply_elementwise("Add", scores, intercepts)
    if attributes.get("targets", scores.size) != scores.size:
        raise ValueError(f"it has coefficients for {scores.size} targets")
    return scores


def _evaluate_linear_classifier(attributes: Attributes, source: Tensor) -> tuple[Tensor, Tensor]:
    classes = _read_list(attributes, "classlabels")
    scores = _compute_linear_scores(attributes, source)
    if scores.size != len(classes):
        raise UnsupportedNodeError(f"it has {scores.size} scores for {len(classes)} classes")
    labels = gather_elements(classes, find_first_maximum(scores, 1).ravel(), 0)
    match attributes.get("post_transform", "NONE"):
        case "NONE":
            return labels, scores
        case "LOGISTIC":
            return labels, apply_elementwise("Sigmoid", scores)
        case "SOFTMAX":
            return labels, apply_softmax(scores)
        case transform:
            raise UnsupportedNodeError(f"it has the transform {transform!r:.20}")


def _evaluate_zip_map(attributes: Attributes, source: Tensor) -> Tensor:
    _read_list(attributes, "classlabels")
    return source


def _evaluate_linear_regressor(attributes: Attributes, source: Tensor) -> Tensor:
    if (transform := attributes.get("post_transform", "NONE")) != "NONE":
        raise UnsupportedNodeError(f"it has the transform {transform!r:.20}")
    return _compute_linear_scores(attributes, source)


HANDLERS: dict[str, Handler] = {
    "Scaler": _evaluate_scaler,
    "Imputer": _evaluate_imputer,
    "Binarizer": _evaluate_binarizer,
    "OneHotEncoder": _evaluate_one_hot_encoder,
    "LabelEncoder": _evaluate_label_encoder,
    "CategoryMapper": _evaluate_category_mapper,
    "ArrayFeatureExtractor": _evaluate_array_feature_extractor,
    "FeatureVectorizer": _evaluate_feature_vectorizer,
    "Normalizer": _evaluate_normalizer,
    "LinearRegressor": _evaluate_linear_regressor,
    "LinearClassifier": _evaluate_linear_classifier,
    "ZipMap": _evaluate_zip_map,
}
