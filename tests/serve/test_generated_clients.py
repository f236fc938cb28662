"""Go and Node.js clients that are built from the served `.proto`, and Triton's perf_analyzer."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
from grpc_tools import protoc

CLIENTS = Path(__file__).with_name("clients")
DEBIAN_GOPATH = Path("/usr/share/gocode")
NODE_MODULES = os.environ.get("TREESMITH_TEST_NODE_MODULES")
PERF_ANALYZER = os.environ.get("TREESMITH_TEST_PERF_ANALYZER")


@pytest.fixture
def proto_path(server, tmp_path):
    with urlopen(f"http://{server.http}/inference.proto") as response:
        (path := tmp_path / "inference.proto").write_bytes(response.read())
    return path


def assert_predictions_match(command, sample_models, **environment):
    frame = sample_models.frame.round(3)
    printed = subprocess.check_output(
        [*command, "rent"],
        input=frame.to_json(orient="records"),
        text=True,
        env=os.environ | environment,
        timeout=60,
    )
    expected = sample_models.rent.predict(frame).view(np.uint64).tolist()
    assert list(map(int, printed.split())) == expected


@pytest.mark.skipif(
    not all(map(shutil.which, ["go", "protoc-gen-go", "protoc-gen-go-grpc"]))
    or not (DEBIAN_GOPATH / "src/google.golang.org/grpc").is_dir(),
    reason="needs go, protoc-gen-go, protoc-gen-go-grpc, golang-google-grpc-dev and "
    "golang-github-golang-protobuf-1-5-dev",
)
def test_a_go_client(server, sample_models, proto_path, tmp_path):
    (package := tmp_path / "src" / "client").mkdir(parents=True)
    shutil.copy(CLIENTS / "main.go", package)
    options = [f"-I{tmp_path}", f"--go_out={package}", f"--go-grpc_out={package}"]
    assert protoc.main(["protoc", *options, proto_path.name]) == 0
    environment = {"GO111MODULE": "off", "GOPATH": f"{tmp_path}:{DEBIAN_GOPATH}"}
    environment |= {"CGO_ENABLED": "0", "GOTOOLCHAIN": "local", "GOFLAGS": "-buildvcs=false"}
    # Unoptimized code compiles faster.
    build = ["go", "build", "-gcflags=all=-N -l", "-o", tmp_path / "client"]
    subprocess.check_call(build, cwd=package, env=os.environ | environment)
    assert_predictions_match([tmp_path / "client", server.grpc], sample_models)


@pytest.mark.skipif(
    not NODE_MODULES,
    reason="TREESMITH_TEST_NODE_MODULES names no directory with @grpc/grpc-js and proto-loader",
)
def test_a_node_client(server, sample_models, proto_path):
    command = ["node", CLIENTS / "main.cjs", proto_path, server.grpc]
    assert_predictions_match(command, sample_models, NODE_PATH=NODE_MODULES)


@pytest.mark.skipif(not PERF_ANALYZER, reason="TREESMITH_TEST_PERF_ANALYZER names no program")
@pytest.mark.parametrize(("protocol", "model"), [("grpc", "churn"), ("http", "rent")])
def test_perf_analyzer(server, protocol, model):
    command = [PERF_ANALYZER, "-m", model, "-i", protocol, "-u", getattr(server, protocol)]
    # `--request-count` only shortens the run.
    report = subprocess.check_output([*command, "--request-count", "200"], text=True, timeout=60)
    assert int(re.findall(r"Successful request count: (\d+)", report)[0]) > 0
