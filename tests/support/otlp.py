"""An OTLP trace receiver on loopback, built from the official opentelemetry-proto package."""

import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc


def read_attributes(message):
    return {item.key: item.value.ListFields()[0][1] for item in message.attributes}


class TraceReceiver(trace_service_pb2_grpc.TraceServiceServicer):
    """`protocol` is "grpc" or "http/protobuf". `environment` points an exporter at it."""

    def __init__(self, protocol):
        self.spans, self.resources = [], []
        if protocol == "grpc":
            server = grpc.server(ThreadPoolExecutor(1))
            trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, server)
            port = server.add_insecure_port("127.0.0.1:0")
            server.start()
            self._stop = lambda: server.stop(None).wait()
        else:
            server = ThreadingHTTPServer(("127.0.0.1", 0), _HttpHandler)
            server.receiver, port = self, server.server_port
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            self._stop = lambda: (server.shutdown(), server.server_close())
        self.environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_BSP_SCHEDULE_DELAY": "100",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def Export(self, request, context=None):
        for item in request.resource_spans:
            self.resources.append(read_attributes(item.resource))
            self.spans += [span for scope in item.scope_spans for span in scope.spans]
        return trace_service_pb2.ExportTraceServiceResponse()


class _HttpHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/v1/traces":
            self.server.receiver.Export(
                trace_service_pb2.ExportTraceServiceRequest.FromString(body)
            )
        self.send_response(200 if self.path == "/v1/traces" else 404)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
