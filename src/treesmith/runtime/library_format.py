"""The footer of a built library, which identifies it and holds its checksum.

Dynamic loaders ignore bytes after the image, so the file is still an ordinary shared library.
A library file for macOS has a manifest section instead. docs/formats.md gives both layouts.
"""

import json
import os
import struct
import sys
import sysconfig
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

from treesmith.errors import BuildError
from treesmith.files import StrPath
from treesmith.runtime import mach_o

FORMAT_VERSION = 2
"""Version 1 has the same layout, but no input rules in its description and no fast path."""
MAGIC = b"treesmith library\n"
# The sizes of the image and the tables; then a CRC-32 of all before it, the version, the magic.
_SIZES = struct.Struct("<QQ")
_FOOTER = struct.Struct(f"<II{len(MAGIC)}s")
# A CRC-32 and the version, which the metadata follows.
_MANIFEST = struct.Struct("<II")
_NATIVE_MAGICS = (b"\x7fELF", mach_o.MAGIC, b"MZ", b"\0asm", b"!<arch>")


@cache
def get_host_platform() -> str:
    """Return the interpreter's machine and system, such as x86_64-linux or aarch64-linux-musl."""
    if sys.platform == "win32":
        # `platform.machine` queries WMI, and names the processor even if it emulates this process.
        machine, system = sysconfig.get_platform().removeprefix("win-"), "windows"
    else:
        machine, system = os.uname().machine, {"darwin": "macos"}.get(sys.platform, sys.platform)
    if system == "linux" and not _has_glibc():
        system = "linux-musl"
    return f"{ {'amd64': 'x86_64', 'arm64': 'aarch64'}.get(machine, machine) }-{system}"


def _has_glibc() -> bool:
    try:
        return bool(os.confstr("CS_GNU_LIBC_VERSION"))
    except OSError, ValueError:
        return False


def append_footer(image: bytes, prefix: str, target_platform: str, tables: bytes = b"") -> bytes:
    return _join_sections(image, tables, _encode_metadata(prefix, target_platform))


def replace_image(content: bytes | memoryview, image: bytes) -> bytes:
    """Return a library with the tables and metadata of `content`, and a new image."""
    _, tables, metadata = _split_body(memoryview(content)[: -_FOOTER.size])
    return _join_sections(image, tables, metadata)


def create_manifest(prefix: str, target_platform: str) -> bytes:
    """Return a manifest whose checksum `mach_o.write_checksum` fills in after linking."""
    return _MANIFEST.pack(0, FORMAT_VERSION) + _encode_metadata(prefix, target_platform)


def parse_library(
    content: bytes | memoryview, source_name: str
) -> tuple[memoryview, memoryview, str]:
    """Return the image, the tables (empty if the image embeds them) and the symbol prefix."""
    view = memoryview(content)
    if len(view) >= _SIZES.size + _FOOTER.size and view[-len(MAGIC) :] == MAGIC:
        checksum, version, _ = _FOOTER.unpack(view[-_FOOTER.size :])
        _check_integrity(version, zlib.crc32(view[: -_FOOTER.size]) == checksum, source_name)
        image, tables, encoded_metadata = _split_body(view[: -_FOOTER.size])
    elif encoded_metadata := _read_manifest(view, source_name):
        image, tables = view, view[:0]
    elif bytes(view[:8]).startswith(_NATIVE_MAGICS):
        raise BuildError(
            f"{source_name} is not a whole treesmith library: it was truncated, stripped, "
            "or built by something else; copy or compile it again"
        )
    else:
        raise BuildError(f"{source_name} is not a library; if it is a model, compile it first")
    metadata, host = json.loads(bytes(encoded_metadata)), get_host_platform()
    # 0.1.0 marked the libraries that it built on musl as plain Linux.
    if metadata["platform"] not in (host, host.removesuffix("-musl")):
        raise BuildError(
            f"{source_name} was built for {metadata['platform']}, but this machine is "
            f"{host}; compile the model here, or for this target"
        )
    return image, tables, metadata["prefix"]


def _encode_metadata(prefix: str, target_platform: str) -> bytes:
    return json.dumps({"prefix": prefix, "platform": target_platform}).encode()


def _join_sections(image: bytes, tables: bytes | memoryview, metadata: bytes | memoryview) -> bytes:
    sections = [image, tables, metadata, _SIZES.pack(len(image), len(tables))]
    checksum = 0
    for section in sections:
        checksum = zlib.crc32(section, checksum)
    return b"".join([*sections, _FOOTER.pack(checksum, FORMAT_VERSION, MAGIC)])


def _split_body(body: memoryview) -> tuple[memoryview, memoryview, memoryview]:
    """Return the image, the tables and the metadata."""
    image_size, tables_size = _SIZES.unpack(body[-_SIZES.size :])
    tables_end = image_size + tables_size
    return body[:image_size], body[image_size:tables_end], body[tables_end : -_SIZES.size]


def _read_manifest(image: memoryview, source_name: str) -> memoryview:
    """Return the metadata of a complete Mach-O library. It is empty for any other `image`."""
    with suppress(struct.error):
        manifest = bytes(image[:4]) == mach_o.MAGIC and mach_o.find_manifest(image)
        if manifest and len(image) >= mach_o.get_file_size(image):
            checksum, version = _MANIFEST.unpack_from(image[manifest])
            is_unchanged = mach_o.compute_checksum(image, manifest) == checksum
            _check_integrity(version, is_unchanged, source_name)
            return image[manifest][_MANIFEST.size :]
    return image[:0]


def _check_integrity(version: int, is_unchanged: bool, source_name: str) -> None:
    if not 1 <= version <= FORMAT_VERSION:
        raise BuildError(
            f"{source_name} has library format {version}; upgrade treesmith to load it"
        )
    if not is_unchanged:
        raise BuildError(f"{source_name} has changed since it was built; copy or compile it again")


def is_library(path: StrPath) -> bool:
    """Return whether the file holds native code rather than a model. A pipe is not read."""
    with suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return file.read(8).startswith(_NATIVE_MAGICS)
    return False
