"""Requests are built with tritonclient's messages, so that ours are checked against them."""

import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import grpc
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.grpc import InferResult, service_pb2
from tritonclient.utils import np_to_triton_dtype, serialize_byte_tensor

ENGINES = ["grpcio", "lean"]
MESSAGE_LIMIT = 8 << 20
DIABETES = Path(__file__).parents[2] / "examples" / "diabetes" / "model.txt"
PATIENTS = np.genfromtxt(DIABETES.with_name("patients.csv"), delimiter=",", names=True)
PATIENTS = np.column_stack([PATIENTS[name] for name in PATIENTS.dtype.names[:10]])
INFER = "/inference.GRPCInferenceService/ModelInfer"
STREAM = "/inference.GRPCInferenceService/ModelStreamInfer"


def build_request(model, inputs, outputs=(), **fields):
    request = service_pb2.ModelInferRequest(model_name=model, **fields)
    for name, array in (inputs if isinstance(inputs, dict) else {"input": inputs}).items():
        request.inputs.add(name=name, datatype=np_to_triton_dtype(array.dtype), shape=array.shape)
        text = array.dtype == object
        request.raw_input_contents.append(
            serialize_byte_tensor(array).item() if text else array.tobytes()
        )
    for name in outputs:
        request.outputs.add(name=name)
    return request


def _serialize_request(request):
    return request if isinstance(request, bytes) else request.SerializeToString()


def bind_infer(channel):
    return channel.unary_unary(INFER, _serialize_request, service_pb2.ModelInferResponse.FromString)


def bind_stream_infer(channel):
    return channel.stream_stream(
        STREAM, _serialize_request, service_pb2.ModelStreamInferResponse.FromString
    )


def get_tensor(response, name="prediction"):
    return InferResult(response).as_numpy(name)


def get_rpc_error(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return caught.value.code().name, caught.value.details()


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def read_metric(server, name, **labels):
    families = text_string_to_metric_families(
        urlopen(f"http://{server.http}/metrics").read().decode()
    )
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"treesmith_{name}" and labels.items() <= sample.labels.items()
    )


def get_startup_error(*arguments, **options):
    """Return the standard error of a server that fails to start."""
    command = [sys.executable, "-m", "treesmith", "serve", "--port", "0", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr
