"""Every transport and tensor encoding gives Predictor's result, or Predictor's error."""

import base64
import json
import struct
from typing import NamedTuple

import grpc
import httpx
import numpy as np
import pytest
from tritonclient.grpc import service_pb2
from tritonclient.utils import np_to_triton_dtype

from tests.serve.support import bind_infer
from treesmith.errors import TreesmithError
from treesmith.serve import Client, ServiceError

TYPED_FIELDS = {"FP32": "fp32", "FP64": "fp64", "INT16": "int", "INT64": "int64", "BYTES": "bytes"}
ELEMENT_ENCODERS = {
    "str": lambda text: text,
    "pd_json": json.dumps,
    "base64": lambda text: text and base64.b64encode(text.encode()).decode(),
}
CITIES = ["Oslo", "Köln", "", "007"]
UNUSUAL_CITIES = [None, "OSLO", "Oslo ", "Bergen", '"Oslo"', "7"]


class Input(NamedTuple):
    name: str
    values: np.ndarray
    parameters: dict | None = None
    infers_row_count: bool = False

    def get_header(self):
        shape = list(self.values.shape)
        if self.infers_row_count:
            shape[0] = -1
        datatype = np_to_triton_dtype(self.values.dtype)
        return {"name": self.name, "datatype": datatype, "shape": shape}

    def get_typed_values(self):
        values = self.values.ravel().tolist()
        if self.values.dtype != object:
            return values
        return [b"\xff" if text is None else text.encode() for text in values]

    def get_raw_bytes(self):
        if self.values.dtype != object:
            return self.values.tobytes()
        return b"".join(struct.pack("<I", len(text)) + text for text in self.get_typed_values())


def build_parameters(parameters):
    return {name: {"string_param": value} for name, value in (parameters or {}).items()}


@pytest.fixture
def infer_everywhere(server, channel):
    """Returns a function that gives each transport's predictions as a list, or its error text."""

    def infer_grpc(is_raw, model_name, inputs, parameters, output_parameters):
        request = service_pb2.ModelInferRequest(
            model_name=model_name, parameters=build_parameters(parameters)
        )
        request.outputs.add(name="prediction", parameters=build_parameters(output_parameters))
        for sent in inputs:
            header = sent.get_header()
            tensor = request.inputs.add(**header, parameters=build_parameters(sent.parameters))
            if is_raw:
                request.raw_input_contents.append(sent.get_raw_bytes())
            else:
                field = f"{TYPED_FIELDS[tensor.datatype]}_contents"
                getattr(tensor.contents, field).extend(sent.get_typed_values())
        try:
            response = bind_infer(channel)(request)
        except grpc.RpcError as error:
            code, details = error.code(), error.details()
        else:
            (tensor,) = response.outputs
            if is_raw:
                dtype = {"FP32": "<f4", "FP64": "<f8"}[tensor.datatype]
                return np.frombuffer(response.raw_output_contents[0], dtype).tolist()
            return [*tensor.contents.fp32_contents, *tensor.contents.fp64_contents]
        assert code.name == "INVALID_ARGUMENT", details
        return details

    def infer_rest(layout, model_name, inputs, parameters, output_parameters):
        tensors, binary = [], b""
        for sent in inputs:
            tensor = sent.get_header() | {"parameters": dict(sent.parameters or {})}
            if layout == "binary":
                tensor["parameters"]["binary_data_size"] = len(sent.get_raw_bytes())
                binary += sent.get_raw_bytes()
            else:
                is_nested = layout == "padded" and sent.values.ndim
                tensor["data"] = (sent.values if is_nested else sent.values.ravel()).tolist()
            tensors.append(tensor)
        outputs = [{"name": "prediction", "parameters": output_parameters}]
        text = json.dumps({"inputs": tensors, "outputs": outputs, "parameters": parameters})
        text += " " * 70_000 * (layout == "padded")  # A large body has its own parser.
        reply = http.post(
            f"/v2/models/{model_name}/infer",
            content=text.encode() + binary,
            headers={"Inference-Header-Content-Length": str(len(text))} if binary else {},
        )
        assert reply.status_code in (200, 400), reply.text
        return reply.json().get("error") or reply.json()["outputs"][0]["data"]

    def infer(model_name, inputs, parameters=None, output_parameters=None):
        request = model_name, inputs, parameters, output_parameters
        results = {f"gRPC raw={is_raw}": infer_grpc(is_raw, *request) for is_raw in (True, False)}
        return results | {
            f"REST {layout}": infer_rest(layout, *request)
            for layout in ("flat", "padded", "binary")
        }

    with httpx.Client(base_url=f"http://{server.http}", trust_env=False) as http:
        yield infer


def predict_or_describe_error(predictor, x, offset):
    try:
        return predictor.predict(x, offset=offset).ravel().tolist()
    except TreesmithError as error:
        return error.message if isinstance(error, ServiceError) else str(error)


def generate_numbers(random, shape):
    dtype = random.choice(["f4", "f8", "i2", "i8"])
    values = (random.normal(size=shape) * 3).astype(dtype)
    if dtype[0] == "f" and random.random() < 0.5:
        values[random.random(shape) < 0.2] = random.choice([np.nan, np.nan, np.inf, -0.0])
    return values


def generate_request(random, predictor):
    """Predictor's `x` and `offset`, and the tensors that carry them."""
    row_count = int(random.choice([1, 2, 17, 70]))
    names = [feature.name for feature in predictor.signature.inputs.features]
    infers = bool(random.random() < 0.3)
    if random.random() < 0.3:
        x = generate_numbers(random, (row_count, len(names)))
        inputs = [Input("input", x, {"content_type": "np"}, infers)]
    else:
        x, inputs = {}, []
        for name in random.permutation(names).tolist() if random.random() < 0.5 else names:
            values = encoded = generate_numbers(random, row_count)
            parameters = None
            if name == "city":
                cities = CITIES + UNUSUAL_CITIES * (random.random() < 0.4)
                values = random.choice(np.array(cities, object), row_count)
                parameters = {"content_type": str(random.choice(list(ELEMENT_ENCODERS)))}
                encode = ELEMENT_ENCODERS[parameters["content_type"]]
                encoded = np.array(list(map(encode, values)), object)
            label = name.upper() if name in ("city", "size") and random.random() < 0.3 else name
            x[label] = values
            shape = (row_count, 1) if random.random() < 0.5 else (row_count,)
            inputs.append(Input(label, encoded.reshape(shape), parameters, infers))
    offset = None
    if random.random() < 0.4:
        shapes = [(), (row_count,), (row_count, predictor.signature.outputs)]
        offset = np.asarray(random.normal(size=shapes[random.integers(3)]))
        inputs.append(Input("offset__0", offset))
    return x, offset, inputs


@pytest.mark.parametrize("model_name", ["churn", "species", "rent", "hashed"])
def test_random_requests(server, infer_everywhere, sample_models, model_name):
    random, predictor = np.random.default_rng(0), getattr(sample_models, model_name)
    outcomes = set()
    with Client(server.grpc, model_name) as client:
        for case in range(40):
            x, offset, inputs = generate_request(random, predictor)
            expected = predict_or_describe_error(predictor, x, offset)
            results = infer_everywhere(model_name, inputs)
            results["Client"] = predict_or_describe_error(client, x, offset)
            assert results == dict.fromkeys(results, expected), case
            outcomes.add(type(expected))
    assert outcomes == {list, str}


def build_rent_inputs(city="Oslo", city_parameters=None, size_parameters=None):
    return [
        Input("city", np.array([city], object), city_parameters),
        Input("size", np.ones(1), size_parameters),
        Input("offset", np.ones(1)),
    ]


def test_parameters_that_would_change_the_meaning_are_refused(infer_everywhere):
    inputs = build_rent_inputs()
    cases = {
        "content_type 'datetime'": [build_rent_inputs("2020-01-01", {"content_type": "datetime"})],
        "content_type 'custom'": [build_rent_inputs("Oslo", {"content_type": "custom"})],
        "'Oslo' cannot be decoded": [build_rent_inputs("Oslo", {"content_type": "pd_json"})],
        "'[1]' cannot be decoded": [build_rent_inputs("[1]", {"content_type": "pd_json"})],
        "'Os lo' cannot be decoded": [build_rent_inputs("Os lo", {"content_type": "base64"})],
        "'/w==' cannot be decoded": [build_rent_inputs("/w==", {"content_type": "base64"})],
        "FP64 tensor 'size'": [build_rent_inputs(size_parameters={"content_type": "base64"})],
        "the request has the content_type": [inputs, {"content_type": "base64"}],
        "send it as an input tensor": [inputs, {"offset": "1"}],
        "tensor 'prediction' has the content_type": [inputs, None, {"content_type": "str"}],
    }
    for cause, arguments in cases.items():
        (message,) = set(infer_everywhere("rent", *arguments).values())
        assert cause in message


def test_parameters_that_change_nothing_are_accepted(infer_everywhere):
    parameters = {"content_type": "pd", "trace": "abc"}
    results = infer_everywhere("rent", build_rent_inputs(), parameters, {"content_type": "np"})
    assert results == infer_everywhere("rent", build_rent_inputs())


@pytest.mark.parametrize("names", [("f0", "f1", "f2", "ofset"), ("a", "b", "c", "Offset"), "3210"])
def test_a_model_without_names_refuses_labels_that_contradict_position(infer_everywhere, names):
    inputs = [Input(name, np.ones(2)) for name in names]
    (message,) = set(infer_everywhere("churn", inputs).values())
    assert repr(names[-1]) in message
