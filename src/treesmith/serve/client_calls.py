"""The logic of the clients' calls, without I/O, so that `Client` and `AsyncClient` share it.

A call is a generator. It yields a method's name and request, receives the response, and returns
the result.
"""

import json
from collections.abc import Generator, Sequence
from typing import NamedTuple

from google.protobuf.message import Message

from treesmith.errors import DataError, TreesmithError
from treesmith.model.arrays import Array
from treesmith.model.reasons import Direction, Reason
from treesmith.model.signature import Feature, Inputs, IntegerRule, Value
from treesmith.serve.client_inputs import (
    InputTensor,
    TensorBuilder,
    build_offset_tensor,
    try_numeric_matrix,
)
from treesmith.serve.protocol import messages
from treesmith.serve.protocol.tensors import (
    OFFSET_NAMES,
    REASON_OUTPUTS,
    Tensor,
    get_datatype,
    to_raw,
)

METHODS = ("ModelInfer", "ModelConfig", "ModelMetadata", "RepositoryIndex")
MAX_ATTEMPTS = 4
"""An attempt is repeated only if the model's inputs changed since the client read them."""


class _InputRules(NamedTuple):
    builder: TensorBuilder
    digest: str


class ClientCalls:
    def __init__(self, model: str | None, version: str) -> None:
        self._model, self._version = model, version
        self._rules: _InputRules | None = None

    def infer(
        self, x: object, outputs: Sequence[str], offset: object, **parameters: dict[str, Value]
    ) -> Generator[tuple[str, Message], Message, dict[str, Array]]:
        """Takes one round trip, once the model's input rules are cached."""
        name, version = (yield from self.resolve_model()), self._version
        matrix, rules = try_numeric_matrix(x), self._rules
        for _ in range(MAX_ATTEMPTS):
            if matrix is not None:
                inputs = {"input": matrix}
            else:
                is_cached = rules is not None
                rules = rules or (yield from self._fetch_rules(version))
                try:
                    inputs = rules.builder.read(x)
                except DataError:
                    if not is_cached:
                        raise
                    rules = None  # The model may have been replaced with one that accepts `x`.
                    continue
                if rules.digest:
                    parameters[messages.INPUT_DIGEST] = {"string_param": rules.digest}
            if offset is not None:
                inputs[OFFSET_NAMES[-1]] = build_offset_tensor(offset)
            request = messages.InferRequest(
                model_name=name, model_version=version, parameters=parameters
            )
            response = yield "ModelInfer", _fill_request(request, inputs, outputs)
            if response.outputs:
                return _decode_outputs(response)
            # Keep the version that the server selected, so that the traffic shares hold.
            version, rules = response.model_version, None
        raise TreesmithError(f"the inputs of model {name!r} keep changing; retry the call")

    def list_reasons(
        self, x: object, top: int, direction: Direction
    ) -> Generator[tuple[str, Message], Message, list[list[Reason]]]:
        if top < 1:
            raise DataError(f"top is {top}; it must be an integer from 1")
        parameters: dict[str, dict[str, Value]] = {
            "reasons": {"int64_param": top},
            "direction": {"string_param": direction},
        }
        outputs = yield from self.infer(x, REASON_OUTPUTS, None, **parameters)
        rows = zip(*(outputs[name].tolist() for name in REASON_OUTPUTS), strict=True)
        return [
            [
                Reason(feature, json.loads(value), shap)
                for feature, value, shap in zip(*row, strict=True)
                if feature is not None
            ]
            for row in rows
        ]

    def list_models(self) -> Generator[tuple[str, Message], Message, dict[str, list[str]]]:
        response = yield _build_call("RepositoryIndex", ready=True)
        versions: dict[str, list[str]] = {}
        for entry in response.models:
            versions.setdefault(entry.name, []).append(entry.version)
        return versions

    def list_features(self) -> Generator[tuple[str, Message], Message, list[str]]:
        return list((yield from self._fetch_rules(self._version)).builder.feature_names)

    def list_categories(self) -> Generator[tuple[str, Message], Message, dict[str, list[Value]]]:
        name = yield from self.resolve_model()
        response = yield _build_call(
            "ModelMetadata", name=name, version=self._version, categories=True
        )
        return {
            feature.name: [value for item in feature.categories for _, value in item.ListFields()]
            for feature in response.features
            if feature.categories
        }

    def resolve_model(self) -> Generator[tuple[str, Message], Message, str]:
        if self._model is None:
            if len(names := list((yield from self.list_models()))) != 1:
                raise TreesmithError(f"the server has the models {names}; name one with model=")
            self._model = names[0]
        return self._model

    def _fetch_rules(self, version: str) -> Generator[tuple[str, Message], Message, _InputRules]:
        name = yield from self.resolve_model()
        response = yield _build_call("ModelConfig", name=name, version=version)
        parameters = {
            key: json.loads(value.string_value) for key, value in response.config.parameters.items()
        }
        unused, none_rules = set(parameters.get("unused", ())), parameters.get("none", {})
        features = tuple(
            Feature(
                name,
                kind="category" if name in none_rules else "number",
                categories=() if name in none_rules else None,
                is_used=name not in unused,
                none=none_rules.get(name, "missing"),
            )
            for name in parameters["features"]
        )
        inputs = Inputs(
            features,
            parameters["named"],
            "float64",
            absent=parameters["absent"],
            type_groups=tuple(map(tuple, parameters.get("type_groups", ()))),
            polars_float32=parameters.get("polars_float32", "float64"),
            absent_keys=parameters.get("absent_keys", "error"),
            key_separator=parameters.get("key_separator"),
            integer_rules=tuple(
                IntegerRule(tuple(indices), tuple(types), narrowing)
                for indices, types, narrowing in parameters.get("integer_rules", ())
            ),
            narrows_integer_arrays=parameters.get("narrows_integer_arrays", False),
        )
        builder = TensorBuilder(inputs, set(parameters["categorical"]))
        rules = _InputRules(builder, parameters.get(messages.INPUT_DIGEST, ""))
        # Without a digest, the server could not report that the rules are outdated.
        self._rules = rules if rules.digest else None
        return rules


def _build_call(method: str, **fields: object) -> tuple[str, Message]:
    return method, messages.get_message_class(f"{method}Request")(**fields)


def _fill_request(
    request: Message, inputs: dict[str, InputTensor], outputs: Sequence[str]
) -> Message:
    for name, (array, content_type) in inputs.items():
        tensor = request.inputs.add(name=name, datatype=get_datatype(array), shape=array.shape)
        if content_type:
            tensor.parameters["content_type"].string_param = content_type
        request.raw_input_contents.append(to_raw(array))
    for name in outputs:
        request.outputs.add(name=name)
    return request


def _decode_outputs(response: Message) -> dict[str, Array]:
    return {
        output.name: Tensor(output.name, output.datatype, output.shape).from_raw(raw).copy()
        for output, raw in zip(response.outputs, response.raw_output_contents, strict=True)
    }
