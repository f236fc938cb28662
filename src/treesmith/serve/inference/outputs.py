"""Computes the outputs that Triton's FIL backend, MLServer's runtimes and MLflow return."""

import math
from collections.abc import Callable

import numpy as np

from treesmith.errors import DataError, TreesmithError
from treesmith.model.arrays import Array
from treesmith.model.signature import Origin
from treesmith.runtime.predictor import Predictor
from treesmith.serve.inference.mlserver_settings import MLServerSettings
from treesmith.serve.inference.triton_config import (
    PRIMARY_OUTPUT,
    SHAP_OUTPUT,
    TensorConfig,
    TritonConfig,
)

MLFLOW_OUTPUT = "predictions"

_BOOSTER_RUNTIMES = ("mlserver_xgboost", "mlserver_lightgbm")
_SOFTMAX = "multi:softmax"
_ONE_VS_ALL = "multiclassova"

ServerConfig = TritonConfig | MLServerSettings | None
"""The settings of the server that a model's repository was written for."""

Compute = Callable[..., Array]
"""Has the signature of Predictor's methods: `(x, threads)`, and optionally `offset=`."""


def get_server_rounds(origin: Origin, config: ServerConfig) -> int | None:
    """FIL uses every round. MLServer stops at the best round, if the model records one."""
    best_rounds = origin.best_rounds if isinstance(config, MLServerSettings) else None
    return best_rounds or origin.stored_rounds


def get_server_output_names(config: ServerConfig) -> list[str]:
    """Return the outputs that the original server sends when a request names none."""
    if isinstance(config, TritonConfig):
        return [PRIMARY_OUTPUT, *([SHAP_OUTPUT] if config.get_output(SHAP_OUTPUT) else [])]
    return [config.default_output] if isinstance(config, MLServerSettings) else []


def build_mlserver_outputs(predictor: Predictor, config: ServerConfig) -> dict[str, Compute]:
    """MLServer calls `predict` on the object that its runtime loads: a Booster or an estimator."""
    signature, origin = predictor.signature, predictor.signature.origin
    runtime = config.runtime if isinstance(config, MLServerSettings) else ""
    # Without a configured runtime, emulate the one that reads the model's original file.
    loads_booster = (runtime or f"mlserver_{origin.library.lower()}").startswith(_BOOSTER_RUNTIMES)
    is_classifier, is_softmax = origin.estimator == "classifier", origin.objective == _SOFTMAX
    returns_labels = is_classifier or is_softmax or (signature.labels > 0 and not loads_booster)
    index_dtype: type[np.number] = np.int64
    if is_softmax:
        index_dtype = np.int32 if is_classifier else np.float32
    elif is_classifier and signature.labels > 1:
        index_dtype = np.float64

    def predict(x: object, threads: int, **offset: Array) -> Array:
        method = predictor.predict_label if returns_labels else predictor.predict
        result: Array = method(x, threads, **offset)
        if returns_labels and result.dtype.kind in "iu":
            result = result.astype(index_dtype)
        return result[:, None] if result.ndim == 1 else result

    def predict_proba(x: object, threads: int, **offset: Array) -> Array:
        return _expand_binary(predictor.predict(x, threads, **offset))

    return {"predict": predict} | ({"predict_proba": predict_proba} if signature.labels else {})


def build_mlflow_outputs(predictor: Predictor) -> dict[str, Compute]:
    """MLflow calls `predict`, or the `predict_proba` that the model was logged with."""
    signature, origin = predictor.signature, predictor.signature.origin
    is_booster = origin.library in ("XGBoost", "LightGBM") and origin.estimator != "classifier"
    if origin.mlflow_method:
        is_booster = origin.mlflow_method == "booster"
    else:  # Only an estimator stores its classes.
        is_booster &= signature.classes is None
    returns_labels = signature.labels > 0 and (not is_booster or origin.objective == _SOFTMAX)
    is_multiclass = signature.labels == 1 and signature.outputs > 1

    def predict(x: object, threads: int, **offset: Array) -> Array:
        if origin.mlflow_method == "predict_proba":
            return _expand_binary(predictor.predict(x, threads, **offset))
        if not returns_labels:
            return predictor.predict(x, threads, **offset)
        labels = predictor.predict_label(x, threads, **offset)
        return labels[:, None] if is_multiclass and origin.library == "CatBoost" else labels

    return {MLFLOW_OUTPUT: predict}


def build_triton_outputs(predictor: Predictor, config: TritonConfig) -> dict[str, Compute]:
    signature = predictor.signature
    feature_count = len(signature.inputs.features)
    if config.input and config.input.row_shape not in ((feature_count,), (-1,), ()):
        raise _make_dims_error(config.input, feature_count)
    primary = config.get_output(PRIMARY_OUTPUT) or TensorConfig(PRIMARY_OUTPUT, "FP32", ())
    is_multiclass = signature.labels == 1 and signature.outputs > 1

    def compute_primary(x: object, threads: int, **offset: Array) -> Array:
        scores: Array
        if config.predict_proba and is_multiclass and signature.origin.objective == _ONE_VS_ALL:
            # FIL replaces the model's own postprocessor with softmax.
            margins = predictor.predict_raw(x, threads, **offset)
            scores = np.exp(margins - margins.max(axis=1, keepdims=True))
            return _convert_output(scores / scores.sum(axis=1, keepdims=True), primary)
        scores = predictor.predict(x, threads, **offset)
        if config.predict_proba and primary.row_shape == (2,):
            scores = _expand_binary(scores.astype(np.float32))
        elif config.is_classifier and not config.predict_proba:
            if signature.outputs > 1 and signature.labels <= 1:
                scores = scores.argmax(axis=1)
            else:
                scores = scores.astype(np.float32) > np.float32(config.threshold)
        return _convert_output(scores, primary)

    outputs: dict[str, Compute] = {PRIMARY_OUTPUT: compute_primary}
    if shap := config.get_output(SHAP_OUTPUT):

        def compute_shap(x: object, threads: int, offset: Array | None = None) -> Array:
            if offset is not None:
                raise DataError(f"offset does not apply to {SHAP_OUTPUT}; omit the offset")
            return _convert_output(predictor.explain(x, threads), shap)

        outputs[SHAP_OUTPUT] = compute_shap
    return outputs


def _expand_binary(scores: Array) -> Array:
    return np.column_stack([1 - scores, scores]) if scores.ndim == 1 else scores


def _convert_output(result: Array, tensor: TensorConfig) -> Array:
    """Convert `result` to the configured type and shape. FIL drops dimensions of size 1."""
    row_size = math.prod(result.shape[1:])
    row_shape = tensor.row_shape if min(tensor.row_shape, default=-1) > 0 else (row_size,)
    if math.prod(row_shape) != row_size:
        raise _make_dims_error(tensor, row_size)
    result = result.reshape(len(result), *(size for size in row_shape if size != 1))
    return result.astype(np.float64 if tensor.datatype == "FP64" else np.float32)


def _make_dims_error(tensor: TensorConfig, row_size: int) -> TreesmithError:
    return TreesmithError(
        f"config.pbtxt gives {tensor.name!r} the dims {list(tensor.row_shape)}, but the model has "
        f"{row_size} values per row; correct the dims or the parameters"
    )
