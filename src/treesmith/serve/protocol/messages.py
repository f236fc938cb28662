"""The message classes of `inference.proto`, loaded from its compiled descriptor set.

The descriptor pool is private because tritonclient and KServe register the same names in the
default pool.
"""

from importlib.resources import files

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message

SERVICE = "inference.GRPCInferenceService"

INPUT_DIGEST = "treesmith_input_digest"
"""A parameter of a model's config, which changes with the model's input rules.

A client that caches those rules repeats it in each request. If it is not that of the selected
version, the request is not scored, and the response names the version but has no outputs.
"""

PROTO_FILE = files("treesmith.serve.protocol") / "inference.proto"
DESCRIPTOR_SET = files("treesmith.serve.protocol") / "inference.binpb"
POOL = descriptor_pool.DescriptorPool()
POOL.Add(descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTOR_SET.read_bytes()).file[0])


def get_message_class(name: str) -> type[Message]:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"inference.{name}"))


def _create_envelope_class() -> type[Message]:
    """Return a ModelInferRequest with only `id` and `raw_input_contents`.

    Its parser copies the other fields as unknown fields, without interpreting them.
    """
    request = descriptor_pb2.DescriptorProto()
    InferRequest.DESCRIPTOR.CopyToProto(request)
    file = descriptor_pb2.FileDescriptorProto(
        name="envelope.proto", package="inference", syntax="proto3"
    )
    fields = [field for field in request.field if field.name in ("id", "raw_input_contents")]
    file.message_type.add(name="InferEnvelope", field=fields)
    POOL.Add(file)
    return get_message_class("InferEnvelope")


InferRequest = get_message_class("ModelInferRequest")
InferResponse = get_message_class("ModelInferResponse")
InferEnvelope = _create_envelope_class()
