"""The OpenAPI 3.1 document of the record calls, with the schema of each served model."""

from collections.abc import Iterable
from urllib.parse import quote

from treesmith.model.reasons import DIRECTIONS
from treesmith.model.signature import Feature, Inputs
from treesmith.serve.inference.metadata import get_feature_datatypes
from treesmith.serve.inference.model import Output, ServedModel
from treesmith.serve.inference.registry import ModelRegistry
from treesmith.serve.protocol.tensors import INFINITIES
from treesmith.version import __version__

Schema = dict[str, object]

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}
_FEATURE_TYPES = {"BYTES": "string", "INT64": "integer", "BOOL": "boolean", "FP64": "number"}
_STRING: Schema = {"type": "string"}
_RESULT_NUMBER: Schema = {"anyOf": [{"type": ["number", "null"]}, {"enum": [*INFINITIES.values()]}]}


def build_document(registry: ModelRegistry, names: Iterable[str], requires_token: bool) -> Schema:
    """Describe the default version and each numbered version of the models called `names`."""
    paths: Schema = {}
    for name in names:
        prefix = f"/v2/models/{quote(name, safe='')}"
        if default := registry.defaults.get(name):
            paths[f"{prefix}/records"] = _describe_path(default, f"Score records with {name}")
        for version in registry.get_versions(name):
            path = f"{prefix}/versions/{quote(version, safe='')}/records"
            summary = f"Score records with version {version} of {name}"
            paths[path] = _describe_path(registry.get_model(name, version), summary)
    document: Schema = {
        "openapi": "3.1.0",
        "info": {"title": "treesmith", "version": __version__},
        "paths": paths,
    }
    if requires_token:
        document["components"] = {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}
        }
        document["security"] = [{"token": []}]
    return document


def _describe_path(model: ServedModel, summary: str) -> Schema:
    def describe_content(schema: Schema) -> Schema:
        return {"content": {"application/json": {"schema": schema}}}

    error = _describe_object({"error": _STRING}, ["error"])
    operation = {
        "summary": summary,
        "requestBody": {"required": True} | describe_content(_describe_request(model)),
        "responses": {
            "200": {"description": "One result per record, in order."}
            | describe_content(_describe_response(model)),
            "default": {"description": "The request failed."} | describe_content(error),
        },
    }
    return {"post": operation}


def _describe_request(model: ServedModel) -> Schema:
    inputs = model.signature.inputs
    features = {
        feature.name: _describe_feature(feature, datatype, inputs)
        for feature, datatype in zip(inputs.features, get_feature_datatypes(inputs), strict=True)
        if feature.is_used
    }
    record = _describe_object(features, features if inputs.absent_keys == "error" else ())
    properties: dict[str, Schema] = {
        "records": _describe_array(record),
        "id": _STRING,
        "outputs": _describe_array({"enum": list(_select_outputs(model))}),
    }
    if model.predictor.explains:
        properties["reasons"] = {"type": "integer", "minimum": 0}
        properties["direction"] = {"enum": list(DIRECTIONS)}
    if model.signature.raw_description is None:
        properties["offset"] = {"type": ["number", "array"]}
    return _describe_object(properties, ["records"]) | {"additionalProperties": False}


def _describe_feature(feature: Feature, datatype: str, inputs: Inputs) -> Schema:
    categories = list(feature.categories or ())
    types = sorted({_JSON_TYPES[type(value)] for value in categories}) or [_FEATURE_TYPES[datatype]]
    if feature.kind == "hashed":
        types = ["string", "integer"]
    elif inputs.unplaced_categories:
        types = ["number", "string"]
    is_nullable = inputs.accepts_missing and feature.accepts_missing
    is_nullable &= feature.kind != "hashed" or feature.missing_text is not None
    schema: Schema = {"type": [*types, "null"] if is_nullable else types}
    if values := [value for value in categories if value not in INFINITIES]:
        policy = inputs.unseen_category if feature.unseen == "inherit" else feature.unseen
        if policy == "error":
            schema["enum"] = [*values, None] if is_nullable else values
        else:
            schema["examples"] = values
    return schema


def _describe_response(model: ServedModel) -> Schema:
    properties = {name: _describe_output(output) for name, output in _select_outputs(model).items()}
    if model.predictor.explains:
        reason = {"feature": _STRING, "value": {}, "shap": _RESULT_NUMBER}
        properties["reasons"] = _describe_array(_describe_object(reason, reason))
    records = _describe_array(_describe_object(properties, ()))
    required = {"model_name": _STRING, "model_version": _STRING, "records": records}
    return _describe_object(required | {"id": _STRING}, required)


def _select_outputs(model: ServedModel) -> dict[str, Output]:
    """Omit the outputs that only emulate other servers."""
    names = "prediction", "label", "raw", "leaves", "contributions"
    return {name: model.outputs[name] for name in names if name in model.outputs}


def _describe_output(output: Output) -> Schema:
    schema = _RESULT_NUMBER
    if not output.datatype.startswith("FP"):
        types = {"BYTES": ["string", "number", "boolean"], "BOOL": "boolean"}
        schema = {"type": types.get(output.datatype, "integer")}
    for size in reversed(output.row_shape):
        schema = _describe_array(schema) | {"minItems": size, "maxItems": size}
    return schema


def _describe_array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _describe_object(properties: dict[str, Schema], required: Iterable[str]) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required)}
