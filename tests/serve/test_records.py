"""Records over REST, reasons on every transport, and the descriptions of a model's features."""

import json
import math

import httpx
import jsonschema
import numpy as np
import openapi_spec_validator
import pytest

from tests.serve.support import MESSAGE_LIMIT, assert_same, bind_infer, build_request, get_tensor
from treesmith.errors import DataError
from treesmith.evaluate import explain
from treesmith.serve import Client
from treesmith.serve.client_inputs import TensorBuilder
from treesmith.serve.protocol import messages

pytestmark = pytest.mark.parametrize("engine", ["grpcio"], indirect=True)

RECORD = {"city": "Köln", "size": 0.5, "offset": 3}
SPECIES_NAMES = [f"Column_{index}" for index in range(4)]


@pytest.fixture
def http(server):
    with httpx.Client(base_url=f"http://{server.http}/v2/models", timeout=60) as client:
        yield client


def post_records(http, model, records, **fields):
    return http.post(f"/{model}/records", content=json.dumps({"records": records, **fields}))


def list_species_records(x):
    return [dict(zip(SPECIES_NAMES, row, strict=True)) for row in x.tolist()]


@pytest.mark.parametrize("model", ["rent", "hashed"])
@pytest.mark.parametrize("row_count", [0, 1, 7, 3000])
def test_records_get_the_predictors_bits(http, sample_models, model, row_count):
    records = (sample_models.frame.to_dict("records") * 8)[:row_count]
    records[:2] = [{"note": [{"a": 1}], **record, "size": None} for record in records[:2]]
    records[3:4] = [record | {"city": "\ud800"} for record in records[3:4]]
    expected = getattr(sample_models, model).predict(records).tolist()
    assert post_records(http, model, records, id="7").json() == {
        "model_name": model,
        "model_version": "1",
        "id": "7",
        "records": [{"prediction": prediction} for prediction in expected],
    }


def test_outputs_offsets_and_versions(http, sample_models):
    x = sample_models.x[:3]
    (first, *_) = post_records(http, "species", list_species_records(x)).json()["records"]
    assert first == {
        "prediction": sample_models.species.predict(x)[0].tolist(),
        "label": sample_models.species.predict_label(x)[0],
    }
    reply = post_records(
        http, "rent/versions/1", [RECORD] * 2, outputs=["raw"], offset=[1, -math.inf]
    )
    raw = sample_models.rent.predict_raw(RECORD, offset=1).item()
    assert reply.json()["records"] == [{"raw": raw}, {"raw": "-Infinity"}]
    assert post_records(http, "rent/versions/2", [RECORD]).status_code == 404


@pytest.mark.parametrize("direction", ["any", "down"])
def test_reasons_are_those_of_explain(http, server, sample_models, direction):
    x = sample_models.x[:30].astype(float)
    records = list_species_records(x)
    expected = explain(sample_models.species, x).reasons(3, direction)
    reply = post_records(http, "species", records, reasons=3, direction=direction).json()
    assert [record["reasons"] for record in reply["records"]] == [
        [reason._asdict() for reason in reasons] for reasons in expected
    ]
    with Client(server.grpc, "species") as client:
        assert client.reasons(x, 3, direction) == expected
        assert client.reasons(records, 3, direction) == expected
        expected = explain(sample_models.species, x[:1]).reasons(3, direction)
        assert client.reasons(records[0], 3, direction) == expected


@pytest.mark.parametrize(
    "records",
    [
        [{"city": "Oslo"}],
        [RECORD, {"size": 1}],
        [RECORD | {"size": "big"}],
        [RECORD, RECORD | {"size": [1, 2]}],
        [RECORD | {"city": None}],
        [RECORD | {"size": 10**400}],
    ],
)
def test_errors_are_the_predictors(http, sample_models, records):
    with pytest.raises(DataError) as caught:
        sample_models.hashed.predict(records)
    reply = post_records(http, "hashed", records)
    assert (reply.status_code, reply.json()) == (400, {"error": str(caught.value)})


def test_bad_bodies_report_their_cause(http):
    rows = json.dumps([RECORD] * 3000)[1:-1]
    bodies = {
        "must be JSON like": "[]",
        "missing required field `records`": "{}",
        "unknown field `reason`": '{"records": [], "reason": 3}',
        "records[1] is not an object": '{"records": [{}, [1, 2, 3]]}',
        "`reasons` is True": '{"records": [], "reasons": true}',
        "add `reasons`": '{"records": [], "direction": "up"}',
        "--explain": '{"records": [], "reasons": 1}',
        "no output 'score'": '{"records": [], "outputs": ["score"]}',
        "offset has shape": f'{{"records": [{rows}], "offset": [1, 2]}}',
        "nesting depth": f'{{"records": [{rows}, {{"a": {"[" * 70}{"]" * 70}}}]}}',
        "trailing comma": f'{{"records": [{rows},]}}',
        "row 3000": f'{{"records": [{rows}, {{}}]}}',
    }
    for cause, body in bodies.items():
        reply = http.post("/rent/records", content=body)
        assert (reply.status_code, cause in reply.json()["error"]) == (400, True), reply.text
    reply = post_records(http, "rent", [{}] * (MESSAGE_LIMIT // 100))
    assert (reply.status_code, "decoded request" in reply.text) == (413, True)


def test_openapi_describes_real_requests_and_responses(http, server, sample_models):
    document = http.get(f"http://{server.http}/openapi.json").json()
    openapi_spec_validator.validate(document)
    assert list(http.get("/diabetes/openapi.json").json()["paths"]) == [
        f"/v2/models/diabetes{version}/records" for version in ("", "/versions/2", "/versions/10")
    ]
    species = {"records": list_species_records(sample_models.x[1:3]), "reasons": 2}
    species["outputs"] = ["prediction", "label", "raw", "leaves", "contributions"]
    for model, body in ("species", species), ("rent", {"records": [RECORD | {"size": None}]}):
        operation = document["paths"][f"/v2/models/{model}/records"]["post"]
        request_schema, response_schema = (
            part["content"]["application/json"]["schema"]
            for part in (operation["requestBody"], operation["responses"]["200"])
        )
        jsonschema.validate(body, request_schema)
        jsonschema.validate(http.post(f"/{model}/records", json=body).json(), response_schema)
    with pytest.raises(jsonschema.ValidationError, match="'size' is a required"):
        jsonschema.validate({"records": [{"city": "Oslo", "offset": 1}]}, request_schema)


def test_metadata_lists_features_and_categories(http, server, channel):
    metadata = http.get("/rent").json()
    assert metadata["inputs"] == [{"name": "input", "datatype": "FP64", "shape": [-1, 3]}]
    assert metadata["features"][:2] == [
        {"name": "city", "datatype": "BYTES", "kind": "category", "required": True},
        {"name": "size", "datatype": "FP64", "kind": "number", "required": True},
    ]
    cities = ["", "007", "Köln", "Oslo"]
    assert http.get("/rent?categories=true").json()["features"][0]["categories"] == cities
    with Client(server.grpc, "rent") as client:
        assert client.categories() == {"city": cities}
    response_class = messages.get_message_class("ModelMetadataResponse")
    get_metadata = channel.unary_unary(
        f"/{messages.SERVICE}/ModelMetadata", None, response_class.FromString
    )
    request = messages.get_message_class("ModelMetadataRequest")(name="rent")
    city = get_metadata(request.SerializeToString()).features[0]
    assert (city.name, city.datatype, list(city.categories)) == ("city", "BYTES", [])


@pytest.mark.parametrize("row_count", [0, 5, 100_000])
def test_a_single_value_applies_to_every_row(channel, sample_models, row_count):
    sizes = np.linspace(-2, 2, row_count)
    tensors = {"city": np.array(["Köln"], object), "size": sizes, "offset": np.array(3)}
    columns = {name: np.resize(values, row_count) for name, values in tensors.items()}
    response = bind_infer(channel)(build_request("rent", tensors))
    assert response.raw_output_contents[0] == sample_models.rent.predict(columns).tobytes()


@pytest.mark.parametrize("city", ["Köln", None])
def test_the_client_sends_a_scalar_once(server, sample_models, city):
    x = {"city": city, "size": np.linspace(-2, 2, 5), "offset": 3}
    tensors = TensorBuilder(sample_models.rent.signature.inputs, ["city"]).read(x)
    assert [tensor.values.shape for tensor in tensors.values()] == [(1,), (5,), (1,)]
    with Client(server.grpc, "rent") as client:
        assert_same(client.predict(x), sample_models.rent.predict(x))
    candidates = dict.fromkeys(SPECIES_NAMES, 0.25) | {"Column_3": x["size"]}
    with Client(server.grpc, "species") as client:
        assert client.reasons(candidates) == explain(sample_models.species, candidates).reasons()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i4", "i8", "u2", "u8", "?"])
def test_a_one_row_request_matches_a_batch(channel, sample_models, dtype):
    sizes = np.array([0, 0.7, 1, 100, 2.0**62 if dtype[-1] == "8" else 2]).astype(dtype)
    columns = {"city": np.array(["Oslo", "", "Köln", "007", "new"], object), "size": sizes}
    columns["offset"] = sizes[::-1]
    for model in "rent", "hashed":
        expected = getattr(sample_models, model).predict(columns)
        for row in range(len(sizes)):
            tensors = {name: values[row : row + 1] for name, values in columns.items()}
            response = bind_infer(channel)(build_request(model, tensors))
            assert_same(get_tensor(response), expected[row : row + 1])


def test_statistics_count_requests_and_rows(http, triton, sample_models):
    def get_statistics():
        (statistics,) = triton.get_inference_statistics("hashed", "1").model_stats
        return statistics

    before = get_statistics()
    post_records(http, "hashed", [RECORD] * 5)
    post_records(http, "hashed", [{}])
    after = get_statistics()
    assert after.inference_count - before.inference_count == 5
    assert after.inference_stats.success.count - before.inference_stats.success.count == 1
    assert after.inference_stats.fail.count - before.inference_stats.fail.count == 1
    assert after.inference_stats.success.ns > after.inference_stats.compute_infer.ns > 0
    assert (
        http.get("/hashed/stats").json()["model_stats"][0]["inference_count"]
        == after.inference_count
    )
    assert [entry["version"] for entry in http.get("/diabetes/stats").json()["model_stats"]] == [
        "2",
        "10",
    ]
    assert (
        len(http.get("/stats").json()["model_stats"])
        == len(triton.get_inference_statistics().model_stats)
        > 5
    )
    assert http.get("/nope/stats").status_code == 404
