"""Libraries for other platforms and older processors, run under QEMU and Node."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import treesmith as ts
from tests.compiler.native.test_kernels import KERNELS, SHAPES
from tests.support.random_models import generate_ensemble
from treesmith.compiler.native.build import write_library
from treesmith.compiler.toolchain import discovery
from treesmith.compiler.toolchain.discovery import find_zig
from treesmith.compiler.toolchain.targets import (
    TARGETS,
    find_target,
    get_host,
    select_host_variants,
)
from treesmith.model import reference
from treesmith.model.boundary_inputs import generate_boundary_inputs

HERE = Path(__file__).parent
MODEL = HERE.parents[2] / "examples" / "diabetes" / "model.txt"
ARM_ROOT = Path("/usr/aarch64-linux-gnu")
MIXED = generate_ensemble(categories=20, outputs=2, leaves=40, precision="float64")

pytestmark = pytest.mark.skipif(not find_zig(), reason="the [zig] extra is not installed")
on_x86_linux = pytest.mark.skipif(
    get_host() != TARGETS["x86_64-linux"], reason="needs x86-64 Linux"
)
under_arm = pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and (ARM_ROOT / "lib" / "libc.so.6").exists()),
    reason="qemu-aarch64 or Debian's libc6-arm64-cross is not installed",
)


def link_driver(directory, machine, *libraries):
    command = [find_zig(), "cc", "-target", f"{machine}-linux-gnu.2.17", "-rtlib=none", "-O1"]
    sources = [shutil.copy(HERE / "cross_driver.c", directory), *libraries]
    subprocess.run([*command, "-s", *sources, "-lm", "-o", "driver"], cwd=directory, check=True)


@np.errstate(over="ignore")
def assert_exact(ensemble, directory, *command, **environment):
    """Runs a driver, and returns the last line of its standard error."""
    rows = generate_boundary_inputs(ensemble, 530, seed=1)
    environment = os.environ | {"LD_LIBRARY_PATH": "."} | environment
    process = subprocess.run(
        command,
        cwd=directory,
        env=environment,
        input=rows.tobytes(),
        capture_output=True,
        check=True,
    )
    passes = [rows, rows] if command[0] == "node" else [rows, rows, rows.astype(np.float32)]
    expected = reference.predict_raw(ensemble, np.concatenate(passes))
    np.testing.assert_array_equal(np.frombuffer(process.stdout, expected.dtype), expected.ravel())
    return process.stderr.decode().strip().rpartition("\n")[2]


@under_arm
@pytest.mark.parametrize(
    ("shape", "kernel"),
    [
        ("64 leaves", "tree-parallel"),
        ("oblivious", "tree-parallel"),
        ("oblivious", "bit-sliced"),
        ("256 leaves", "bit-sliced in many stages"),
        ("2,000 leaves", "hot and cold"),
        ("many sets of many categories", "bit-sliced and fused"),
        ("many categories", "traversal across trees"),
        ("many thresholds", "bit-sliced"),
        ("a hundred thresholds", "bit-sliced"),
        ("thirty float64 thresholds", "bit-sliced"),
        ("long vector leaves", "bit-sliced"),
        ("short vector leaves", "traversal across rows"),
        ("linear leaves", "bit-sliced"),
        ("a hundred thresholds", "direct across rows"),
    ],
)
def test_both_arm_variants_on_each_kernel(shape, kernel, tmp_path):
    ensemble = generate_ensemble(**SHAPES[shape] | {"zero_missing": "direct" not in kernel})
    write_library(
        ensemble, tmp_path / "model.so", target=TARGETS["aarch64-linux"], options=KERNELS[kernel]
    )
    link_driver(tmp_path, "aarch64", "model.so")
    command = ("qemu-aarch64", "-L", ARM_ROOT, "driver")
    assert assert_exact(ensemble, tmp_path, *command) == "neon"
    assert assert_exact(ensemble, tmp_path, *command, TREESMITH_VARIANT="portable") == "portable"


@under_arm
def test_two_static_libraries_link_whole_into_one_program(tmp_path):
    for name in ("model", "other"):
        assert ts.compile(MIXED, tmp_path / f"{name}.a", target="aarch64-linux") is None
    archives = ["-Wl,--whole-archive", "model.a", "other.a", "-Wl,--no-whole-archive"]
    link_driver(tmp_path, "aarch64", *archives)
    assert assert_exact(MIXED, tmp_path, "qemu-aarch64", "-L", ARM_ROOT, "driver") == "neon"


@on_x86_linux
def test_a_linux_library_checks_itself_needs_an_old_glibc_and_suits_old_processors(tmp_path):
    predictor = ts.compile(MIXED, tmp_path / "model.so", target="linux/amd64")
    rows = generate_boundary_inputs(MIXED, 50)
    np.testing.assert_array_equal(predictor.predict_raw(rows), reference.predict_raw(MIXED, rows))
    versions = re.findall(rb"GLIBC_2\.(\d+)", (tmp_path / "model.so").read_bytes())
    assert max(map(int, versions)) <= 17

    if not shutil.which("qemu-x86_64"):
        pytest.skip("qemu-x86_64 is not installed")
    link_driver(tmp_path, "x86_64", "model.so")
    for processor, variant in (("Nehalem", "portable"), ("Haswell", "avx2")):
        assert assert_exact(MIXED, tmp_path, "qemu-x86_64", "-cpu", processor, "driver") == variant


@on_x86_linux
@pytest.mark.skipif(not shutil.which("musl-gcc"), reason="Debian's musl-tools is not installed")
@pytest.mark.parametrize("file", ["model.so", "model.a"])
def test_a_musl_library_runs_against_musl(file, tmp_path):
    assert ts.compile(MIXED, tmp_path / file, target="x86_64-unknown-linux-musl") is None
    command = ["musl-gcc", "-I.", HERE / "cross_driver.c", file, "-o", "driver"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert b"ld-musl-x86_64" in (tmp_path / "driver").read_bytes()
    assert assert_exact(MIXED, tmp_path, "./driver") == select_host_variants()[0].name
    if file == "model.so":
        with pytest.raises(ts.TreesmithError, match="built for x86_64-linux-musl"):
            ts.Predictor(tmp_path / file)


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_a_webassembly_module_runs_with_no_imports(tmp_path):
    assert ts.compile(MIXED, tmp_path / "model.wasm", target="wasm32") is None
    assert_exact(MIXED, tmp_path, "node", HERE / "cross_driver.js", "7", "16")


@on_x86_linux
def test_the_command_says_that_it_could_not_check(tmp_path):
    command = [sys.executable, "-m", "treesmith", "compile", MODEL, "--target", "arm64-linux"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert process.stdout.startswith("Not checked")
    with pytest.raises(ts.TreesmithError, match="built for aarch64-linux"):
        ts.Predictor(tmp_path / "model.so")


def test_zig_builds_for_this_machine_where_there_is_no_other_compiler(monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(discovery, "SYSTEM_COMPILERS", ())
    assert discovery.find_toolchain().command[0] == find_zig()
    rows = generate_boundary_inputs(MIXED, 50)
    scores = ts.compile(MIXED, cache=False).predict_raw(rows)
    np.testing.assert_array_equal(scores, reference.predict_raw(MIXED, rows))


def test_targets_may_be_spelt_as_triples():
    assert find_target("arm64-apple-darwin") == TARGETS["aarch64-macos"]
    assert find_target("x86_64-pc-windows-gnu") == TARGETS["x86_64-windows"]
    assert find_target("wasm32-wasi") == find_target("WASM")


@pytest.mark.parametrize(
    ("file", "target", "message"),
    [
        ("model.so", "riscv64-linux", "use one of"),
        ("model.a", None, "needs a target"),
        ("model.a", "wasm32", "as a module"),
        (None, "wasm32", "needs a path"),
    ],
)
def test_refusals(file, target, message, tmp_path):
    with pytest.raises(ts.TreesmithError, match=message):
        ts.compile(MIXED, file and tmp_path / file, target=target)
    assert not list(tmp_path.iterdir())


def test_without_zig_the_remedy_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "find_zig", lambda: None)
    with pytest.raises(ts.TreesmithError, match=r"\[zig\]"):
        ts.compile(MIXED, tmp_path / "model.so", target="aarch64-linux")
