"""The committed descriptor set agrees with inference.proto."""

from grpc_tools import protoc

from treesmith.serve.protocol.messages import DESCRIPTOR_SET


def test_the_descriptor_set_is_up_to_date(tmp_path):
    output_path = tmp_path / "inference.binpb"
    options = [f"-I{DESCRIPTOR_SET.parent}", f"--descriptor_set_out={output_path}"]
    assert protoc.main(["protoc", *options, "inference.proto"]) == 0
    assert output_path.read_bytes() == DESCRIPTOR_SET.read_bytes()
