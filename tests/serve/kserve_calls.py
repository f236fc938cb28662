"""Prints the responses that KServe's client receives. test_clients.py runs it in KServe's
environment.
"""

import asyncio
import json
import sys

import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig


async def main(grpc_address, http_url, rows):
    x = np.array(json.loads(rows), np.float32)

    def build_request(binary):
        tensor = InferInput("input-0", list(x.shape), "FP32")
        tensor.set_data_from_numpy(x, binary_data=binary)
        return InferRequest("churn", [tensor])

    grpc, rest = InferenceGRPCClient(grpc_address), InferenceRESTClient(RESTConfig(protocol="v2"))
    ready = [await grpc.is_server_live(), await grpc.is_server_ready()]
    ready += [await rest.is_server_live(http_url), await rest.is_server_ready(http_url)]
    ready += [await grpc.is_model_ready("churn"), await rest.is_model_ready(http_url, "churn")]
    replies = [await grpc.infer(build_request(binary)) for binary in (True, False)]
    replies += [
        await rest.infer(http_url, build_request(binary), "churn") for binary in (True, False)
    ]
    predictions = [reply.outputs[0].as_numpy().tolist() for reply in replies]
    print(json.dumps({"ready": ready, "predictions": predictions}))


asyncio.run(main(*sys.argv[1:]))
