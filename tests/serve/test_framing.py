"""Malformed gRPC calls, sent over bare HTTP/2, get the status that the specification names."""

import gzip
import socket
import struct

import pytest

from tests.serve.support import INFER, build_request

ngh2 = pytest.importorskip("ngh2", reason="this client needs the extra [lean]")

OK, UNIMPLEMENTED, INTERNAL = "0", "12", "13"


def encode_frame(message, flag=0):
    return struct.pack(">BI", flag, len(message)) + message


def send_call(server, chunks, headers=None):
    """Sends each chunk as a DATA frame. Returns the response's headers and trailers."""
    fields = {":method": "POST", ":scheme": "http", ":authority": "test", ":path": INFER}
    fields |= {"content-type": "application/grpc", "te": "trailers"} | (headers or {})
    http = ngh2.Connection(ngh2.Role.CLIENT)
    http.initiate_connection()
    stream_id = http.send_request([(key.encode(), value.encode()) for key, value in fields.items()])
    outgoing = b""
    for index, chunk in enumerate(chunks, 1):
        http.send_data(stream_id, chunk, end_stream=index == len(chunks))
        outgoing += http.data_to_send()
    response = {}
    host, port = server.grpc.split(":")
    with socket.create_connection((host, int(port)), timeout=30) as connection:
        connection.sendall(outgoing)
        while data := connection.recv(1 << 16):
            http.receive_data(data)
            for event in http.events():
                if isinstance(event, ngh2.ResponseReceived | ngh2.TrailersReceived):
                    response |= {key.decode(): value.decode() for key, value in event.headers}
                elif isinstance(event, ngh2.StreamClosed):
                    return response
    raise ConnectionError("the server closed the connection")


@pytest.fixture
def message(sample_models):
    return build_request("churn", sample_models.x[:1]).SerializeToString()


def test_both_engines(server, message):
    framed = encode_frame(message)
    for expected, chunks, headers in [
        (OK, [framed], {"content-type": "application/grpc+proto"}),
        (OK, [framed[:3], framed[3:], b""], {}),
        (OK, [encode_frame(gzip.compress(message), 1)], {"grpc-encoding": "gzip"}),
        (UNIMPLEMENTED, [b""], {}),
    ]:
        assert send_call(server, chunks, headers)["grpc-status"] == expected, (chunks, headers)


def test_the_lean_engine(engine, server, message):
    if engine != "lean":
        pytest.skip("grpcio parses these itself")
    framed, compressed = encode_frame(message), encode_frame(gzip.compress(message), 1)
    for expected, chunks, headers in [
        (UNIMPLEMENTED, [framed * 2], {}),
        (UNIMPLEMENTED, [framed, framed], {}),
        (UNIMPLEMENTED, [encode_frame(b"")] * 2, {":path": "/grpc.health.v1.Health/Watch"}),
        (UNIMPLEMENTED, [compressed], {"grpc-encoding": "snappy"}),
        (INTERNAL, [compressed], {}),
        (INTERNAL, [compressed], {"grpc-encoding": "identity"}),
        (INTERNAL, [encode_frame(message, 1)], {"grpc-encoding": "gzip"}),
        (INTERNAL, [encode_frame(message, 2)], {"grpc-encoding": "gzip"}),
        (INTERNAL, [framed[:-1]], {}),
    ]:
        assert send_call(server, chunks, headers)["grpc-status"] == expected, (chunks, headers)
    for expected, headers in [
        ("405", {":method": "GET"}),
        ("405", {":method": "PUT"}),
        ("415", {"content-type": "application/grpc-web"}),
        ("415", {"content-type": "application/grpc-web+proto"}),
        ("415", {"content-type": "application/grpc+json"}),
        ("415", {"content-type": "application/json"}),
    ]:
        assert send_call(server, [framed], headers)[":status"] == expected, headers
