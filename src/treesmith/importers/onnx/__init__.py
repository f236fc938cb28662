"""ONNX models and pipelines around tree operators, with the semantics of ONNX Runtime."""

from typing import Any

from treesmith import extras
from treesmith.errors import ModelError
from treesmith.model.ensemble import Ensemble
from treesmith.options import LoadOptions


def from_bytes(content: bytes, options: LoadOptions) -> Ensemble:
    extras.require_extra("onnx", "onnx")
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_model_from_string(content)
    except DecodeError as error:
        raise ModelError("the ONNX file is damaged or cut short; save it again") from error
    return from_object(model, options)


def from_object(model: Any, options: LoadOptions) -> Ensemble:
    from treesmith.importers.onnx.translate import translate_model

    if not hasattr(model, "opset_import") or not hasattr(model, "graph"):
        raise ModelError(f"a {type(model).__name__} is not a whole ONNX model; pass the ModelProto")
    return translate_model(model).ensemble
