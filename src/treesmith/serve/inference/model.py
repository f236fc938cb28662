"""One served model version: its outputs, metadata and configuration."""

import hashlib
import json
import time
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from treesmith.errors import TreesmithError
from treesmith.model.arrays import Array
from treesmith.model.feature_rules import find_accepted_value
from treesmith.model.signature import Inputs
from treesmith.runtime.predictor import Predictor
from treesmith.serve.inference.metadata import describe_column_tensors, serialize_input_rules
from treesmith.serve.inference.mlserver_settings import MLServerSettings
from treesmith.serve.inference.model_key import ModelKey
from treesmith.serve.inference.outputs import (
    Compute,
    ServerConfig,
    build_mlflow_outputs,
    build_mlserver_outputs,
    build_triton_outputs,
    get_server_output_names,
)
from treesmith.serve.inference.triton_config import PRIMARY_OUTPUT, SHAP_OUTPUT, TritonConfig
from treesmith.serve.protocol.errors import InvalidRequestError
from treesmith.serve.protocol.messages import INPUT_DIGEST
from treesmith.serve.protocol.tensors import get_datatype, to_raw

PLATFORM = "treesmith"
UNLIMITED_BATCH_SIZE = 2**31 - 1
"""The largest `max_batch_size` of a config. Only the message size limits a batch."""

WARMUP_ROW_COUNT = 128
BYTES_ELEMENT_SECONDS = 1e-6
"""The approximate time to encode or decode one BYTES element."""


class Output(NamedTuple):
    compute: Compute
    datatype: str
    row_shape: tuple[int, ...]
    row_bytes: int
    row_seconds: float

    @classmethod
    def from_trial_run(cls, compute: Compute, inputs: Inputs, row_count: int) -> Output:
        """Run `compute` to measure its datatype, shape and time per row. This also warms it up."""
        accepted_row = np.array(list(map(find_accepted_value, inputs.features)), inputs.precision)
        x = np.tile(accepted_row, (row_count, 1))
        row = compute(x[:1], 1)
        start_time = time.thread_time()
        compute(x, 1)
        seconds = (time.thread_time() - start_time) / row_count
        if get_datatype(row) == "BYTES":
            seconds += BYTES_ELEMENT_SECONDS
        return cls(compute, get_datatype(row), row.shape[1:], len(to_raw(row)), seconds)


class ServedModel:
    def __init__(
        self, key: ModelKey, predictor: Predictor, config: ServerConfig, metrics_slot: int
    ) -> None:
        self.name, self.version = key
        self._server_config = config
        self.metrics_slot = metrics_slot
        self.memory_bytes = 2 * len(predictor.library.content)  # The bytes and their mapping.
        self.predictor, self.signature = predictor, predictor.signature
        self.features = dict.fromkeys(feature.name for feature in self.signature.inputs.features)
        self.feature_count = len(self.signature.inputs.features)
        self.outputs: dict[str, Output] = {}
        for name, compute in _build_outputs(predictor, config).items():
            try:
                row_count = 2 if name in ("contributions", SHAP_OUTPUT) else WARMUP_ROW_COUNT
                self.outputs[name] = Output.from_trial_run(
                    compute, self.signature.inputs, row_count
                )
            except TreesmithError:
                if name != "leaves":  # A model without leaf indices omits this output.
                    raise
        self.default_outputs = get_server_output_names(config)
        if missing := [name for name in self.default_outputs if name not in self.outputs]:
            raise TreesmithError(f"its settings ask for {missing[0]}, but it is not a classifier")
        self.record_outputs = [name for name in ("prediction", "label") if name in self.outputs]
        self.default_outputs += self.record_outputs
        self._input_rules = serialize_input_rules(self.signature.inputs)
        self.input_digest = hashlib.sha256(json.dumps(self._input_rules).encode()).hexdigest()[:16]

    @cached_property
    def build_id(self) -> str:
        """Tells the builds of one version apart, in the log and in the prediction log."""
        return hashlib.sha256(self.predictor.library.content).hexdigest()[:12]

    def get_metadata(self) -> dict[str, Any]:
        inputs, outputs = self._describe_tensors()
        if isinstance(config := self._server_config, MLServerSettings) and config.inputs:
            inputs = [
                {"name": tensor.name, "datatype": tensor.datatype, "shape": list(tensor.shape)}
                for tensor in config.inputs
            ]
        return {"name": self.name, "platform": PLATFORM, "inputs": inputs, "outputs": outputs}

    def _describe_tensors(self) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """Describe the inputs and the default outputs. A config.pbtxt takes precedence."""
        name, datatype = "input", "FP32" if self.signature.inputs.precision == "float32" else "FP64"
        row_shapes = {name: self.outputs[name].row_shape for name in self.default_outputs}
        if isinstance(config := self._server_config, TritonConfig):
            name, datatype = "input__0", "FP32"
            if config.input:
                name, datatype = config.input.name, config.input.datatype
            row_shapes |= {
                output.name: output.row_shape for output in config.outputs if output.row_shape
            }
        inputs: list[dict[str, object]] = [
            {"name": name, "datatype": datatype, "shape": [-1, self.feature_count]}
        ]
        if not isinstance(self._server_config, TritonConfig):
            inputs = describe_column_tensors(self.signature.inputs) or inputs
        return inputs, [
            {"name": name, "datatype": self.outputs[name].datatype, "shape": [-1, *row_shape]}
            for name, row_shape in row_shapes.items()
        ]

    def get_config(self) -> dict[str, Any]:
        """Return Triton's ModelConfig. Its parameters hold what ModelMetadata has no field for."""
        max_batch_size = UNLIMITED_BATCH_SIZE
        if isinstance(self._server_config, TritonConfig):
            max_batch_size = self._server_config.max_batch_size

        def build_tensor_config(name: str, datatype: str, shape: list[int]) -> dict[str, Any]:
            data_type = f"TYPE_{datatype.replace('BYTES', 'STRING')}"
            dims = (shape[1:] or [1]) if max_batch_size else shape
            return {"name": name, "data_type": data_type, "dims": dims}

        input_tensors, output_tensors = self._describe_tensors()
        parameters = self._input_rules | {
            INPUT_DIGEST: json.dumps(self.input_digest),
            "classes": json.dumps(self.signature.classes),
            "outputs": json.dumps(list(self.outputs)),
        }
        return {
            "name": self.name,
            "platform": PLATFORM,
            "backend": PLATFORM,
            "max_batch_size": max_batch_size,
            "input": [build_tensor_config(**tensor) for tensor in input_tensors],
            "output": [build_tensor_config(**tensor) for tensor in output_tensors],
            "parameters": {name: {"string_value": value} for name, value in parameters.items()},
        }

    def get_output(self, name: str) -> Output:
        if name == "contributions" and name not in self.outputs:
            raise InvalidRequestError(
                f"model {self.name!r} was not built to explain; serve it with --explain, "
                "or with `explain = true` in its settings"
            )
        if name not in self.outputs:
            raise InvalidRequestError(
                f"model {self.name!r} has no output {name[:200]!r}; "
                f"it has {', '.join(self.outputs)}"
            )
        return self.outputs[name]


def _build_outputs(predictor: Predictor, config: ServerConfig) -> dict[str, Compute]:
    def predict_leaves(x: object, threads: int, offset: Array | None = None) -> Array:
        return predictor.predict_leaves(x, threads)  # Leaf indices do not depend on the offset.

    outputs: dict[str, Compute] = {"prediction": predictor.predict}
    if predictor.signature.labels:
        outputs["label"] = predictor.predict_label
    outputs |= {"raw": predictor.predict_raw, "leaves": predict_leaves}
    if predictor.explains:
        outputs["contributions"] = predictor.explain
    if isinstance(config, TritonConfig):
        outputs |= build_triton_outputs(predictor, config)
    else:
        outputs[PRIMARY_OUTPUT] = predictor.predict
    return outputs | build_mlserver_outputs(predictor, config) | build_mlflow_outputs(predictor)
