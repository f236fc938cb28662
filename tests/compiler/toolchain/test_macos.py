"""macOS libraries, read by LLVM's tools and signed by ports of Apple's. None is run."""

import hashlib
import re
import shutil
import struct
import subprocess

import pytest

import treesmith as ts
from tests.support.random_models import generate_ensemble
from treesmith.compiler.toolchain.discovery import find_zig
from treesmith.runtime import library_format

pytestmark = pytest.mark.skipif(not find_zig(), reason="the [zig] extra is not installed")
CODESIGN = shutil.which("codesign")
CODESIGN_ALLOCATE = shutil.which("arm64-apple-darwin20.0.0-codesign_allocate")
CODE_DIRECTORY_MAGIC = b"\xfa\xde\x0c\x02"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("macos") / "libmodel.dylib"
    ts.compile(generate_ensemble(precision="float64"), path, name="model", target="aarch64-macos")
    return path


@pytest.fixture
def parse_on_macos(monkeypatch):
    monkeypatch.setattr(library_format, "get_host_platform", lambda: "aarch64-macos")
    return lambda content: library_format.parse_library(content, "the library")


def assert_valid_signature(content):
    """Compare each page with its hash in the code directory, as the kernel does."""
    directory = content[content.rindex(CODE_DIRECTORY_MAGIC) :]
    hashes, page_count, limit, page_bits = struct.unpack_from(">16xI8xII3xB", directory)
    pages = [content[:limit][index << page_bits :][: 1 << page_bits] for index in range(page_count)]
    expected = b"".join(hashlib.sha256(page).digest() for page in pages)
    assert page_count << page_bits >= limit > 0
    assert directory[hashes : hashes + len(expected)] == expected


@pytest.mark.skipif(not shutil.which("llvm-objdump"), reason="llvm-objdump is not installed")
def test_the_install_name_is_set_and_nothing_follows_the_last_segment(path):
    command = ["llvm-objdump", "--macho", "--private-headers", path]
    headers = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.search(r"LC_ID_DYLIB\s+cmdsize \d+\s+name @rpath/libmodel.dylib ", headers)
    extent = re.search(r"__LINKEDIT.*?fileoff (\d+)\s+filesize (\d+)", headers, re.DOTALL)
    assert sum(map(int, extent.groups())) == path.stat().st_size


def test_the_ad_hoc_signature_covers_the_checksum(path, parse_on_macos):
    assert_valid_signature(path.read_bytes())
    assert parse_on_macos(path.read_bytes())[2] == "model"


def test_another_platform_refuses_it(path):
    with pytest.raises(ts.TreesmithError, match="built for aarch64-macos"):
        ts.Predictor(path)


@pytest.mark.skipif(
    not (CODESIGN and CODESIGN_ALLOCATE), reason="conda-forge's sigtool and cctools are not on PATH"
)
def test_a_signed_library_is_accepted(path, parse_on_macos, tmp_path):
    signed = tmp_path / path.name
    signed.write_bytes(path.read_bytes())
    command = [CODESIGN, "--force", "--sign", "-", "--identifier", "org.example.model", signed]
    subprocess.run(command, env={"CODESIGN_ALLOCATE": CODESIGN_ALLOCATE}, check=True)
    assert b"org.example.model" in signed.read_bytes()
    assert_valid_signature(signed.read_bytes())
    assert parse_on_macos(signed.read_bytes())[2] == "model"


def test_damage_is_detected(path, parse_on_macos):
    content = path.read_bytes()
    symbols_end = content.rindex(b"_model_")
    for offset in [*range(32, 700, 7), *range(8192, symbols_end, 997), symbols_end]:
        damaged = bytearray(content)
        damaged[offset] ^= 0x10
        with pytest.raises(ts.TreesmithError, match=r"has changed|not a whole"):
            parse_on_macos(damaged)
    for size in 8, 500, len(content) // 2, len(content) - 1:
        with pytest.raises(ts.TreesmithError, match="not a whole"):
            parse_on_macos(content[:size])
