import asyncio
from types import SimpleNamespace

import pytest

from tests.serve.repository_support import get_registry, load_repository
from tests.serve.support import DIABETES
from treesmith.serve.inference.service import Service
from treesmith.serve.protocol.errors import OverloadedError
from treesmith.serve.protocol.messages import InferRequest
from treesmith.serve.transports.grpc.infer import handle_infer


def test_typed_integers_count_at_their_decoded_size():
    repository = load_repository(DIABETES)
    settings = SimpleNamespace(max_pending_bytes=1 << 20, max_message_bytes=1 << 20, threads=1)
    service = Service(settings, repository.metrics, get_registry(repository))
    service.admission.reserve_bytes(1)  # The only active request would always be admitted.
    request = InferRequest(model_name="model")
    tensor = request.inputs.add(name="input", datatype="INT64", shape=[20_000, 10])
    tensor.contents.int64_contents.extend([1] * 200_000)  # 0.2 MB encoded, 1.6 MB decoded.
    with pytest.raises(OverloadedError):
        asyncio.run(handle_infer(service, request.SerializeToString()))
