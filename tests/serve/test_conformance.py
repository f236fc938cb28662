"""The protocol over gRPC. Every test runs against both engines."""

import queue

import grpc
import numpy as np
import pytest
import tritonclient.grpc as tritongrpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.grpc import service_pb2

import treesmith as ts
from tests.serve.support import (
    DIABETES,
    INFER,
    MESSAGE_LIMIT,
    PATIENTS,
    assert_same,
    bind_infer,
    bind_stream_infer,
    build_request,
    get_rpc_error,
    get_tensor,
)


def test_health_and_metadata(triton):
    assert triton.is_server_live()
    assert triton.is_server_ready()
    assert triton.get_server_metadata().name == "treesmith"
    assert triton.is_model_ready("diabetes", "2")
    assert not any(triton.is_model_ready(*key) for key in [("diabetes", "3"), ("broken",), ("x",)])
    assert triton.get_model_metadata("species", as_json=True) == {
        "name": "species",
        "versions": ["1"],
        "platform": "treesmith",
        "inputs": [{"name": "input", "datatype": "FP64", "shape": ["-1", "4"]}],
        "outputs": [
            {"name": "prediction", "datatype": "FP64", "shape": ["-1", "3"]},
            {"name": "label", "datatype": "BYTES", "shape": ["-1"]},
        ],
    }


def test_config_and_repository_index(triton, sample_models):
    config = triton.get_model_config("species", as_json=True)["config"]
    assert config["input"] == [{"name": "input", "data_type": "TYPE_FP64", "dims": ["4"]}]
    assert config["output"][1] == {"name": "label", "data_type": "TYPE_STRING", "dims": ["1"]}
    index = {
        (entry.name, entry.version): entry for entry in triton.get_model_repository_index().models
    }
    assert index["diabetes", "2"].state == index["diabetes", "10"].state == "READY"
    assert index["broken", "1"].state == "UNAVAILABLE"
    assert str(sample_models.directory) not in index["broken", "1"].reason
    assert len(index) == 8


def test_standard_health(channel):
    health = health_pb2_grpc.HealthStub(channel)
    serving = health_pb2.HealthCheckResponse.SERVING
    assert health.Check(health_pb2.HealthCheckRequest()).status == serving
    assert get_rpc_error(health.Check, health_pb2.HealthCheckRequest(service="x"))[0] == "NOT_FOUND"
    watch = health.Watch(health_pb2.HealthCheckRequest())
    assert next(watch).status == serving
    assert watch.cancel()


@pytest.mark.parametrize("rows", [0, 1, 400, 100_000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_matrix_is_bit_identical_to_predictor(triton, sample_models, rows, dtype):
    x = np.resize(sample_models.x, (rows, 4)).astype(dtype)
    tensor = tritongrpc.InferInput("any name", x.shape, f"FP{x.itemsize * 8}")
    result = triton.infer("churn", [tensor.set_data_from_numpy(x)], request_id="ß1")
    assert_same(result.as_numpy("prediction"), sample_models.churn.predict(x))
    assert_same(result.as_numpy("label"), sample_models.churn.predict_label(x))
    response = result.get_response()
    assert (response.id, response.model_name, response.model_version) == ("ß1", "churn", "1")


@pytest.mark.parametrize("dtype", ["f2", "i1", "u2", "i4", "i8", "u8", "?"])
def test_other_datatypes(channel, sample_models, dtype):
    x = np.arange(40).reshape(10, 4).astype(dtype)
    assert_same(
        get_tensor(bind_infer(channel)(build_request("churn", x))), sample_models.churn.predict(x)
    )


def test_typed_requests_get_typed_replies(channel, sample_models):
    request = build_request("species", sample_models.x, id="typed")
    request.ClearField("raw_input_contents")
    request.inputs[0].contents.fp32_contents.extend(sample_models.x.ravel().tolist())
    response = bind_infer(channel)(request)
    prediction, label = response.outputs
    assert (response.id, list(response.raw_output_contents)) == ("typed", [])
    assert_same(
        np.reshape(prediction.contents.fp64_contents, prediction.shape),
        sample_models.species.predict(sample_models.x),
    )
    labels = [value.decode() for value in label.contents.bytes_contents]
    assert labels == sample_models.species.predict_label(sample_models.x).tolist()


@pytest.mark.parametrize("name", ["rent", "hashed"])
def test_one_tensor_per_feature(channel, sample_models, name):
    columns = {
        "offset": sample_models.frame["offset"].to_numpy(),
        "size": sample_models.frame[["size"]].to_numpy(),
        "city": sample_models.frame["city"].to_numpy(object),
    }
    expected = getattr(sample_models, name).predict(sample_models.frame)
    assert_same(get_tensor(bind_infer(channel)(build_request(name, columns))), expected)

    with_typed_contents = build_request(name, columns)
    with_typed_contents.ClearField("raw_input_contents")
    with_typed_contents.inputs[0].contents.int64_contents.extend(columns["offset"].tolist())
    with_typed_contents.inputs[1].contents.fp64_contents.extend(sample_models.frame["size"])
    with_typed_contents.inputs[2].contents.bytes_contents.extend(map(str.encode, columns["city"]))
    assert (
        bind_infer(channel)(with_typed_contents).outputs[0].contents.fp64_contents
        == expected.tolist()
    )


def test_chosen_outputs_with_an_offset(channel, sample_models):
    x, offset = sample_models.x, np.linspace(-2, 2, 1200).reshape(400, 3)
    output_names = ["leaves", "raw", "prediction"]
    response = bind_infer(channel)(
        build_request("species", {"offset": offset, "x": x}, output_names)
    )
    assert [tensor.name for tensor in response.outputs] == output_names
    assert_same(get_tensor(response, "leaves"), sample_models.species.predict_leaves(x))
    assert_same(get_tensor(response, "raw"), sample_models.species.predict_raw(x, offset=offset))
    assert_same(get_tensor(response), sample_models.species.predict(x, offset=offset))


def test_contributions(channel, sample_models):
    response = bind_infer(channel)(build_request("species", sample_models.x, ["contributions"]))
    assert_same(
        get_tensor(response, "contributions"), sample_models.species.explain(sample_models.x)
    )


def test_unknown_fields_are_ignored(channel, sample_models):
    newer = (
        build_request("churn", sample_models.x, id="1").SerializeToString()
        + b"\x78\x01\x82\x01\x01x"
    )
    assert bind_infer(channel)(newer) == bind_infer(channel)(
        build_request("churn", sample_models.x, id="1")
    )


def test_mlservers_outputs_are_those_of_the_object_that_it_loads(channel, sample_models):
    x = sample_models.x
    response = bind_infer(channel)(
        build_request("churn", x, ["predict", "predict_proba", "output__0"])
    )
    np.testing.assert_array_equal(
        get_tensor(response, "predict"), sample_models.classifier.predict(x)[:, None]
    )
    assert_same(get_tensor(response, "predict_proba"), sample_models.classifier.predict_proba(x))
    assert_same(get_tensor(response, "output__0"), sample_models.churn.predict(x))
    response = bind_infer(channel)(build_request("species", x, ["predict"]))
    assert_same(get_tensor(response, "predict"), sample_models.booster.predict(x))


@pytest.mark.parametrize(
    ("requested_version", "version", "rounds"), [("", "10", 40), ("2", "2", 10)]
)
def test_versions(channel, requested_version, version, rounds):
    response = bind_infer(channel)(
        build_request("diabetes", PATIENTS, model_version=requested_version)
    )
    assert response.model_version == version
    assert_same(get_tensor(response), ts.compile(DIABETES, rounds=rounds).predict(PATIENTS))


def test_requests_with_a_cached_header_get_separate_results(channel, sample_models):
    calls = [
        bind_infer(channel).future(build_request("churn", row[None], id=str(index) * (index % 2)))
        for index, row in enumerate(np.tile(sample_models.x, (4, 1)))
    ]
    replies = [call.result() for call in calls]
    assert [reply.id for reply in replies] == [str(n) * (n % 2) for n in range(1600)]
    assert_same(
        np.concatenate(list(map(get_tensor, replies))),
        np.tile(sample_models.churn.predict(sample_models.x), 4),
    )


def test_a_stream_keeps_order_and_survives_a_bad_request(triton, sample_models):
    batches = [
        sample_models.x[:1],
        np.resize(sample_models.x, (200_000, 4)),
        sample_models.x[:2, :3].copy(),
        sample_models.x[5:9],
    ]
    replies = queue.Queue()
    triton.start_stream(lambda result, error: replies.put(result or error))
    for index, x in enumerate(batches):
        tensor = tritongrpc.InferInput("input", x.shape, "FP32").set_data_from_numpy(x)
        triton.async_stream_infer("churn", [tensor], request_id=str(index))
    triton.stop_stream()
    for index, x in enumerate(batches):
        reply = replies.get_nowait()
        if index == 2:
            assert "INVALID_ARGUMENT: tensor 'input' has the shape [2, 3]" in str(reply)
        else:
            assert reply.get_response().id == str(index)
            assert_same(reply.as_numpy("prediction"), sample_models.churn.predict(x))
    assert replies.empty()


def test_a_streams_errors_carry_their_id(channel, sample_models):
    first, second = bind_stream_infer(channel)(
        iter([build_request("nope", sample_models.x, id="7"), b"\xff"])
    )
    assert (first.infer_response.id, first.error_message[:9]) == ("7", "NOT_FOUND")
    assert "not a valid ModelInferRequest" in second.error_message
    assert list(bind_stream_infer(channel)(iter([]))) == []


def with_mutation(mutate_request):
    def build_bad_request(x):
        request = build_request("churn", x)
        mutate_request(request)
        return request

    return build_bad_request


def with_shape(*shape):
    return with_mutation(lambda request: request.inputs[0].shape.__setitem__(slice(None), shape))


def with_typed_contents(datatype, field, values):
    def mutate_request(request):
        request.ClearField("raw_input_contents")
        request.inputs[0].datatype = datatype
        getattr(request.inputs[0].contents, field).extend(values)

    return with_mutation(mutate_request)


def with_rent_columns(**columns):
    tensors = {"city": np.array(["Oslo"], object), "size": np.ones(1), "offset": np.ones(1)}
    tensors = {name: column for name, column in (tensors | columns).items() if column is not None}
    return lambda x: build_request("rent", tensors)


def with_raw_city(raw):
    def build_bad_request(x):
        request = with_rent_columns()(x)
        request.raw_input_contents[0] = raw
        return request

    return build_bad_request


BAD_REQUESTS = {
    "takes [rows, 4]": lambda x: build_request("churn", x[:, :3]),
    "has the shape [8]": with_shape(8),
    "has the shape [-1, -1]": with_shape(-1, -1),
    "has the shape [-2, 4]": with_shape(-2, 4),
    "do not fill its shape [-1, 3]": with_shape(-1, 3),
    "do not fill its shape [-1, 0]": with_shape(-1, 0),
    "has the shape []": with_shape(),
    "has 32 bytes, but FP32 of shape [3, 4] takes 48": with_shape(3, 4),
    f"of shape [{2**62}, 4]": with_shape(2**62, 4),
    "has the datatype 'FLOAT'": with_mutation(
        lambda request: setattr(request.inputs[0], "datatype", "FLOAT")
    ),
    "matrix of BYTES": lambda x: build_request("churn", np.full((1, 4), "1", object)),
    "no inputs": lambda x: build_request("churn", {}),
    "2 raw contents": with_mutation(lambda request: request.raw_input_contents.append(b"")),
    "use one kind": with_mutation(
        lambda request: request.inputs[0].contents.fp32_contents.append(1)
    ),
    "sent twice": with_mutation(lambda request: request.inputs.append(request.inputs[0])),
    "has 0 values in fp32_contents": with_typed_contents("FP32", "fp64_contents", [1] * 8),
    "INT8 cannot hold": with_typed_contents("INT8", "int_contents", [300] * 8),
    "only be sent as raw": with_typed_contents("FP16", "fp32_contents", [1] * 8),
    "no output 'probability'": lambda x: build_request("churn", x, ["probability"]),
    "no output 'label'": lambda x: build_request("diabetes", PATIENTS, ["label"]),
    "--explain": lambda x: build_request("churn", x, ["contributions"]),
    "'classification'": with_mutation(
        lambda request: request.outputs.add(
            name="label", parameters={"classification": {"int64_param": 1}}
        )
    ),
    "offset has shape (3,)": lambda x: build_request("churn", {"x": x, "offset": np.ones(3)}),
    "may accompany a matrix": lambda x: build_request("rent", {"x": x, "weight": np.ones(2)}),
    "'ofset' is neither": with_rent_columns(ofset=np.ones(1)),
    "no column 'size'": with_rent_columns(size=None),
    "must be [2] or [2, 1]": with_rent_columns(size=np.ones(2), offset=np.ones(3)),
    "'big' is not a number": with_rent_columns(size=np.array(["big"], object)),
    "does not hold 1 BYTES": with_raw_city(b"\x09\0\0\0Oslo"),
    "not UTF-8": with_raw_city(b"\2\0\0\0\xc3\x28"),
    "100,000 fields": lambda x: b"\x2a\x00" * 200_000,
    "not a valid ModelInferRequest": lambda x: b"\x0a\x7f",
}


def test_bad_requests_report_their_cause(channel, sample_models):
    for cause, build_bad_request in BAD_REQUESTS.items():
        code, message = get_rpc_error(bind_infer(channel), build_bad_request(sample_models.x[:2]))
        assert (code, cause in message) == ("INVALID_ARGUMENT", True), (cause, message)


@pytest.mark.parametrize(
    ("name", "version", "cause"),
    [
        ("chürn 100%\n", "", r"no model 'chürn 100%\n'"),
        ("é" * 50_000, "", "no model 'éé"),
        ("broken", "", "could not be loaded"),
        ("diabetes", "3", "served: ['2', '10']"),
        (str(DIABETES), "", "no model"),
    ],
    ids=["odd", "long", "broken", "version", "path"],
)
def test_unknown_models(channel, sample_models, name, version, cause):
    code, message = get_rpc_error(
        bind_infer(channel), build_request(name, sample_models.x, model_version=version)
    )
    assert (code, cause in message) == ("NOT_FOUND", True)


def test_no_request_loads_a_model(triton):
    with pytest.raises(tritongrpc.InferenceServerException, match="UNIMPLEMENTED"):
        triton.load_model(str(DIABETES))


def test_a_call_without_a_message(channel):
    assert get_rpc_error(channel.stream_unary(INFER), iter([]))[0] == "UNIMPLEMENTED"


@settings(max_examples=150)
@given(data=st.data())
def test_corrupt_requests_never_cause_an_internal_error(channel, sample_models, data):
    original = data.draw(
        st.sampled_from(
            [build_request("churn", sample_models.x[:1], ["raw"]), with_rent_columns()(None)]
        )
    )
    message = bytearray(original.SerializeToString())
    for _ in range(data.draw(st.integers(1, 3))):
        message[data.draw(st.integers(0, len(message) - 1))] = data.draw(st.integers(0, 255))
    code = bind_infer(channel).future(bytes(message)).code()
    assert code.name in ("OK", "INVALID_ARGUMENT", "NOT_FOUND")


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
@pytest.mark.parametrize("rows", [1000, 100_000])
def test_compressed_requests(channel, sample_models, compression, rows):
    x = np.resize(sample_models.x[:10], (rows, 4))
    request = build_request("churn", x)
    assert_same(
        get_tensor(bind_infer(channel)(request, compression=compression)),
        sample_models.churn.predict(x),
    )
    replies = list(bind_stream_infer(channel)(iter([request] * 2), compression=compression))
    assert_same(get_tensor(replies[1].infer_response), sample_models.churn.predict(x))


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_the_message_limit(channel, sample_models, compression):
    fits = np.zeros((MESSAGE_LIMIT // 32 - 2, 4))
    too_large = build_request("churn", np.zeros((MESSAGE_LIMIT // 32, 4)))
    assert (
        get_rpc_error(bind_infer(channel), too_large, compression=compression)[0]
        == "RESOURCE_EXHAUSTED"
    )
    replies = bind_stream_infer(channel)(iter([too_large]), compression=compression)
    assert get_rpc_error(list, replies)[0] == "RESOURCE_EXHAUSTED"
    response = bind_infer(channel)(build_request("churn", fits), compression=compression)
    assert_same(get_tensor(response), sample_models.churn.predict(fits))


def test_a_reply_past_the_limit_is_not_computed(channel):
    request = build_request("churn", np.zeros((200_000, 4), np.float32), ["leaves"])
    code, message = get_rpc_error(bind_infer(channel), request)
    assert (code, message[:19]) == ("RESOURCE_EXHAUSTED", "the reply is larger")


def test_backpressure_blocks_only_the_unread_stream(channel, sample_models):
    x = np.resize(sample_models.x, (20_000, 4))
    request = build_request("churn", x, ["leaves"]).SerializeToString()
    total, sent = 120, []
    replies = bind_stream_infer(channel)(sent.append(None) or request for _ in range(total))
    before = -1
    while before != len(sent):
        before = len(sent)
        for _ in range(150):
            bind_infer(channel)(build_request("churn", sample_models.x))
    assert len(sent) < total
    expected = sample_models.churn.predict_leaves(x).tobytes()
    same = [reply.infer_response.raw_output_contents[0] == expected for reply in replies]
    assert same == [True] * total


def test_idle_streams_do_not_block_other_calls(channel, sample_models):
    request_queues = [queue.Queue() for _ in range(50)]
    calls = [
        bind_stream_infer(channel)(iter(request_queue.get, None))
        for request_queue in request_queues
    ]
    request = build_request("churn", sample_models.x)
    expected = bind_infer(channel)(request, timeout=30)
    for request_queue, call in zip(request_queues, calls, strict=True):
        request_queue.put(request)
        request_queue.put(None)
        assert list(call) == [service_pb2.ModelStreamInferResponse(infer_response=expected)]
