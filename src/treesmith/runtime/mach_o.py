"""The manifest section of a macOS library, whose checksum stays valid when it is signed.

`codesign` refuses a file with bytes after its last segment, so such a library has no footer.
docs/formats.md gives the layout.
"""

import hashlib
import struct
import zlib
from collections.abc import Iterator

MAGIC = b"\xcf\xfa\xed\xfe"
CHECKSUM = struct.Struct("<I")
"""The first field of the manifest."""

_HEADER = struct.Struct("<16xI12x")  # ncmds
_COMMAND = struct.Struct("<II")  # cmd, cmdsize
_SEGMENT = struct.Struct("<8x16s16xQQ8xI4x")  # segname, fileoff, filesize, nsects
_SECTION = struct.Struct("<16s16x8xQI28x")  # sectname, size, offset
_SYMBOL_TABLE = struct.Struct("<16xII")  # stroff, strsize
_SIGNATURE = struct.Struct("<8xI")  # dataoff
_LC_SYMTAB, _LC_ID_DYLIB, _LC_SEGMENT_64, _LC_CODE_SIGNATURE = 0x02, 0x0D, 0x19, 0x1D
# The structures of a code signature are big-endian.
_SUPER_BLOB = struct.Struct(">8xI")  # count
_BLOB_INDEX = struct.Struct(">II")  # type, offset
_CODE_DIRECTORY = struct.Struct(">16xI16xB2xB")  # hashOffset, hashSize, log2(pageSize)
_CODE_DIRECTORY_SLOT = 0

Buffer = bytes | bytearray | memoryview


def find_manifest(image: Buffer) -> slice | None:
    """Return the manifest's range in `image`. Raises struct.error if the headers are damaged."""
    for name, size, offset in _iter_sections(image):
        if name.rstrip(b"\0") == b"__treesmith":
            return slice(offset, offset + size)
    return None


def compute_checksum(image: Buffer, manifest: slice) -> int:
    """Return the CRC-32 of the parts of `image` that signing or a new install name leaves alone."""
    view, checksum, end = memoryview(image), 0, 0
    for command, offset, size in _iter_commands(image):
        if command == _LC_SYMTAB:
            end = sum(_SYMBOL_TABLE.unpack_from(image, offset))
        if command not in (_LC_ID_DYLIB, _LC_CODE_SIGNATURE) and not _is_link_edit(image, offset):
            checksum = zlib.crc32(view[offset : offset + size], checksum)
    start = min((offset for _, _, offset in _iter_sections(image) if offset), default=0)
    checksum = zlib.crc32(view[start : manifest.start], checksum)
    return zlib.crc32(view[manifest.start + CHECKSUM.size : end], checksum)


def get_file_size(image: Buffer) -> int:
    """Return the size that the load commands state, which includes any signature."""
    segments = (_SEGMENT.unpack_from(image, at) for at in _find_commands(image, _LC_SEGMENT_64))
    return max((offset + size for _, offset, size, _ in segments), default=0)


def write_checksum(linked_image: bytes) -> bytes:
    """Fill in the manifest's checksum, and update the linker's ad hoc signature to match."""
    image, manifest = bytearray(linked_image), find_manifest(linked_image)
    assert manifest is not None
    CHECKSUM.pack_into(image, manifest.start, compute_checksum(linked_image, manifest))
    for command_offset in _find_commands(linked_image, _LC_CODE_SIGNATURE):
        (signature,) = _SIGNATURE.unpack_from(image, command_offset)
        for index in range(*_SUPER_BLOB.unpack_from(image, signature)):
            entry = signature + _SUPER_BLOB.size + index * _BLOB_INDEX.size
            slot, offset = _BLOB_INDEX.unpack_from(image, entry)
            if slot == _CODE_DIRECTORY_SLOT:
                _update_page_hash(image, signature + offset, manifest.start)
    return bytes(image)


def _update_page_hash(image: bytearray, code_directory: int, offset: int) -> None:
    """Hash the page that holds `offset` again. Linkers sign with SHA-256 only."""
    hashes, hash_size, page_bits = _CODE_DIRECTORY.unpack_from(image, code_directory)
    page = offset >> page_bits
    entry = code_directory + hashes + page * hash_size
    digest = hashlib.sha256(image[page << page_bits : (page + 1) << page_bits]).digest()
    image[entry : entry + hash_size] = digest


def _iter_commands(image: Buffer) -> Iterator[tuple[int, int, int]]:
    """Yield the type, offset and size of each load command."""
    offset = _HEADER.size
    for _ in range(*_HEADER.unpack_from(image)):
        command, size = _COMMAND.unpack_from(image, offset)
        if size < _COMMAND.size:
            raise struct.error(f"the load command at offset {offset} has size {size}")
        yield command, offset, size
        offset += size


def _find_commands(image: Buffer, expected_command: int) -> list[int]:
    return [offset for command, offset, _ in _iter_commands(image) if command == expected_command]


def _iter_sections(image: Buffer) -> Iterator[tuple[bytes, int, int]]:
    """Yield the name, size and file offset of each section. Zero-filled ones have offset 0."""
    for offset in _find_commands(image, _LC_SEGMENT_64):
        for index in range(_SEGMENT.unpack_from(image, offset)[-1]):
            yield _SECTION.unpack_from(image, offset + _SEGMENT.size + index * _SECTION.size)


def _is_link_edit(image: Buffer, command_offset: int) -> bool:
    is_segment = _COMMAND.unpack_from(image, command_offset)[0] == _LC_SEGMENT_64
    return is_segment and _SEGMENT.unpack_from(image, command_offset)[0].startswith(b"__LINKEDIT")
