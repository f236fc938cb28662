"""Triton's config.pbtxt, as its FIL backend reads it.

Each field is applied, is known not to affect results, or is rejected by name.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from google.protobuf import text_format

FILENAME = "config.pbtxt"
PRIMARY_OUTPUT = "output__0"
SHAP_OUTPUT = "treeshap_output"

_MODEL_TYPE_FILENAMES = {
    "xgboost": "xgboost.model",
    "xgboost_json": "xgboost.json",
    "xgboost_ubj": "xgboost.ubj",
    "lightgbm": "model.txt",
    "treelite_checkpoint": "checkpoint.tl",
}

# These affect only scheduling, device placement, caching, metrics or memory layout.
_IGNORED_FIELDS = {"dynamic_batching", "instance_group", "optimization", "model_warmup"}
_IGNORED_FIELDS |= {"response_cache", "metric_tags", "model_metrics"}
_IGNORED_PARAMETERS = {"algo", "layout", "storage_type", "blocks_per_sm", "threads_per_tree"}
_IGNORED_PARAMETERS |= {"chunk_size", "transfer_threshold", "cpu_nthread"}
_IGNORED_PARAMETERS |= {"use_experimental_optimizations", "xgboost_allow_unknown_field"}
# Only the `classification` request parameter, which is rejected, would read `label_filename`.
_IGNORED_TENSOR_FIELDS = {"format", "optional", "allow_ragged_batch", "label_filename"}


@dataclass(frozen=True)
class TensorConfig:
    name: str
    datatype: str
    row_shape: tuple[int, ...]
    """Without the batch dimension."""


@dataclass(frozen=True)
class TritonConfig:
    name: str
    backend: str
    max_batch_size: int
    input: TensorConfig | None
    outputs: tuple[TensorConfig, ...]
    default_model_filename: str
    model_type_filename: str
    """The file that FIL reads if `default_model_filename` is empty."""
    latest_version_count: int | None
    specific_versions: tuple[int, ...] | None
    is_classifier: bool
    predict_proba: bool
    threshold: float

    def get_output(self, name: str) -> TensorConfig | None:
        return next((output for output in self.outputs if output.name == name), None)

    def select_versions(self, versions: Iterable[int]) -> list[int]:
        """Apply `version_policy`. A specific version is selected even if it does not exist."""
        if self.specific_versions is not None:
            return list(self.specific_versions)
        return sorted(versions, reverse=True)[: self.latest_version_count]


class _Message:
    """A protobuf text message without a schema. Reading a field removes it."""

    def __init__(self) -> None:
        self.fields: dict[str, list[str | _Message]] = {}

    def pop_values[T](self, name: str, kind: type[T]) -> list[T]:
        values = self.fields.pop(name, [])
        matches: list[T] = [value for value in values if isinstance(value, kind)]
        if len(matches) < len(values):
            raise ValueError(f"{name} must be a {'scalar' if kind is str else 'message'}")
        return matches

    def pop[T](self, name: str, default: T) -> T:
        values = self.pop_values(name, type(default))
        if len(values) > 1:
            raise ValueError(f"{name} is given {len(values)} times")
        return values[0] if values else default

    def reject_remaining(self, description: str, ignored: Collection[str] = ()) -> None:
        for name, values in self.fields.items():
            if values and name not in ignored:
                raise ValueError(f"the {description} {name!r} is not supported")


def parse_triton_config(text: str) -> TritonConfig:
    """Raises ValueError for a syntax error or an unsupported field."""
    try:
        config = _parse_message(text_format.Tokenizer(text.splitlines()), None)
    except (text_format.ParseError, RecursionError) as error:
        raise ValueError(str(error)) from error
    backend, platform = config.pop("backend", ""), config.pop("platform", "")
    for field, value in (("backend", backend), ("platform", platform)):
        if value not in ("", "fil", "treesmith"):
            raise ValueError(f"{field} {value!r} is not supported, only 'fil'")
    if config.pop("model_transaction_policy", _Message()).pop("decoupled", "false") != "false":
        raise ValueError("model_transaction_policy.decoupled is not supported")

    max_batch_size = int(config.pop("max_batch_size", "0"))
    if not 0 <= max_batch_size < 2**31:
        raise ValueError(f"max_batch_size {max_batch_size} is outside the range 0..2147483647")
    inputs, outputs = (
        tuple(_read_tensor(tensor, max_batch_size) for tensor in config.pop_values(field, _Message))
        for field in ("input", "output")
    )
    if len(inputs) > 1:
        raise ValueError(f"input lists {len(inputs)} tensors, but FIL takes one matrix")
    for output in outputs:
        if output.name not in (PRIMARY_OUTPUT, SHAP_OUTPUT):
            raise ValueError(f"output {output.name!r} is not {PRIMARY_OUTPUT} or {SHAP_OUTPUT}")

    parameters = _Message()
    for entry in config.pop_values("parameters", _Message):
        value = entry.pop("value", _Message()).pop("string_value", "")
        parameters.fields[entry.pop("key", "")] = [value]
    model_type = parameters.pop("model_type", "xgboost")
    if model_type not in _MODEL_TYPE_FILENAMES:
        raise ValueError(f"model_type {model_type!r} is not one of {list(_MODEL_TYPE_FILENAMES)}")
    latest_version_count, specific_versions = _read_policy(config.pop("version_policy", _Message()))
    result = TritonConfig(
        name=config.pop("name", ""),
        backend=backend or platform,
        max_batch_size=max_batch_size,
        input=inputs[0] if inputs else None,
        outputs=outputs,
        default_model_filename=config.pop("default_model_filename", ""),
        model_type_filename=_MODEL_TYPE_FILENAMES[model_type],
        latest_version_count=latest_version_count,
        specific_versions=specific_versions,
        # The deprecated name takes precedence in FIL.
        is_classifier=_pop_flag(parameters, "output_class", _pop_flag(parameters, "is_classifier")),
        predict_proba=_pop_flag(parameters, "predict_proba"),
        threshold=float(parameters.pop("threshold", "0.5")),
    )
    config.reject_remaining("field", _IGNORED_FIELDS)
    parameters.reject_remaining("parameter", _IGNORED_PARAMETERS)
    return result


def _read_tensor(tensor: _Message, max_batch_size: int) -> TensorConfig:
    name, data_type = tensor.pop("name", ""), tensor.pop("data_type", "TYPE_FP32")
    if data_type not in ("TYPE_FP32", "TYPE_FP64"):
        raise ValueError(f"data_type {data_type} of {name!r} is not TYPE_FP32 or TYPE_FP64")
    dims = tuple(map(int, tensor.pop_values("dims", str)))
    tensor.reject_remaining("tensor field", _IGNORED_TENSOR_FIELDS)
    has_batch_dimension = max_batch_size == 0 and (len(dims) > 1 or dims == (-1,))
    return TensorConfig(name, data_type.removeprefix("TYPE_"), dims[has_batch_dimension:])


def _read_policy(policy: _Message) -> tuple[int | None, tuple[int, ...] | None]:
    """Returns `latest.num_versions` and `specific.versions`, each None if absent."""
    if len(policy.fields) > 1:
        raise ValueError(f"version_policy has more than one of {list(policy.fields)}")
    policy.reject_remaining("version_policy", ("all", "latest", "specific"))
    if "latest" in policy.fields:
        if (count := int(policy.pop("latest", _Message()).pop("num_versions", "0"))) < 1:
            raise ValueError("version_policy.latest.num_versions must be 1 or more")
        return count, None
    if "specific" in policy.fields:
        if not (versions := policy.pop("specific", _Message()).pop_values("versions", str)):
            raise ValueError("version_policy.specific.versions is empty")
        return None, tuple(sorted(set(map(int, versions))))
    return None, None


def _pop_flag(parameters: _Message, name: str, default: bool = False) -> bool:
    value = parameters.pop(name, str(default))
    if value.lower() not in ("true", "false"):
        raise ValueError(f"the parameter {name} must be 'true' or 'false', not {value!r}")
    return value.lower() == "true"


def _parse_message(tokenizer: text_format.Tokenizer, terminator: str | None) -> _Message:
    """Parse without a schema: protobuf's parser needs all of Triton's, or skips fields silently."""
    message = _Message()
    while not (tokenizer.TryConsume(terminator) if terminator else tokenizer.AtEnd()):
        values = message.fields.setdefault(tokenizer.ConsumeIdentifier(), [])
        tokenizer.TryConsume(":")
        if tokenizer.TryConsume("["):
            while not tokenizer.TryConsume("]"):
                values.append(_parse_value(tokenizer))
                tokenizer.TryConsume(",")
        else:
            values.append(_parse_value(tokenizer))
        if not tokenizer.TryConsume(","):
            tokenizer.TryConsume(";")
    return message


def _parse_value(tokenizer: text_format.Tokenizer) -> str | _Message:
    for opener, terminator in ("{}", "<>"):
        if tokenizer.TryConsume(opener):
            return _parse_message(tokenizer, terminator)
    token: str = tokenizer.token
    if token.startswith(("'", '"')):
        return str(tokenizer.ConsumeString())
    if not token.lstrip("+-.")[:1].isalnum():
        raise tokenizer.ParseError("Expected a value.")
    tokenizer.NextToken()
    return token
