"""skops archives: ZIP files of a JSON object graph, `schema.json`, and the arrays that it names."""

import io
import json
from collections.abc import Iterator
from zipfile import ZipFile

from treesmith.errors import ModelError, TreesmithError
from treesmith.extras import require_extra
from treesmith.importers.archives.skops_allowlist import is_allowed

SCHEMA_FILENAME = "schema.json"
# Each protocol gives the nodes other fields, so the audit holds for this one only.
PROTOCOL = 2
# An archive may expand to BASE_SIZE_LIMIT bytes, plus MAX_COMPRESSION_RATIO times its own size.
BASE_SIZE_LIMIT = 2**26
MAX_COMPRESSION_RATIO = 200
_CHUNK_SIZE = 2**20


def read_object(content: bytes) -> object:
    try:
        return _read_archive(content)
    except TreesmithError:
        raise
    except ImportError as error:
        raise ModelError(
            f"cannot import a class in this skops archive ({error!s:.200}); install the library "
            "versions that saved it"
        ) from error
    except Exception as error:  # zipfile, its codecs and each `__setstate__` raise their own types.
        raise ModelError(
            f"cannot read this ZIP file as a skops archive ({error!r:.200}); it is damaged, or "
            "needs the library versions that saved it"
        ) from error


def _read_archive(content: bytes) -> object:
    """Audit the schema, and give skops an uncompressed copy of what the schema refers to."""
    archive = ZipFile(io.BytesIO(content))
    if SCHEMA_FILENAME not in archive.namelist():
        raise ModelError(
            "this file is compressed, and is not a skops archive; unpack it and pass the model"
        )
    require_extra("sklearn", "skops")
    extractor = _BoundedExtractor(BASE_SIZE_LIMIT + MAX_COMPRESSION_RATIO * len(content))
    schema_text = extractor.read_member(archive, SCHEMA_FILENAME)
    schema = json.loads(schema_text)
    if (protocol := schema["protocol"]) != PROTOCOL:
        raise ModelError(
            f"this archive has skops protocol {protocol!r:.20}, and treesmith reads protocol "
            f"{PROTOCOL}; save it again with a skops release that writes it, such as 0.16"
        )
    nodes = list(_iter_nodes(schema))
    type_names = _audit_types(nodes)
    # skops reads a member once per object, so each object's reference counts towards the limit.
    references = {
        (str(node["file"]), node["__loader__"], str(node.get("__id__") or id(node)))
        for node in nodes
        if "file" in node
    }
    # A sparse matrix is an .npz file, which is itself a compressed ZIP file.
    npz_names = {name for name, loader, _ in references if loader == "SparseMatrixNode"}
    members = {}
    for name, _, _ in references:
        member = extractor.read_member(archive, name)
        members[name] = extractor.decompress_zip(member) if name in npz_names else member
    members[SCHEMA_FILENAME] = schema_text

    import skops.io

    from treesmith.importers.archives.skops_objects import check_objects

    model = skops.io.loads(_write_zip(members), trusted=type_names)
    check_objects(model)
    return model


def _iter_nodes(value: object) -> Iterator[dict[str, object]]:
    """Yield every JSON object that skops could construct, wherever it is nested."""
    stack = [value]
    while stack:
        value = stack.pop()
        if isinstance(value, list):
            stack += value
        elif isinstance(value, dict):
            if isinstance(value.get("__loader__"), str):
                yield value
            stack += value.values()


def _audit_types(nodes: list[dict[str, object]]) -> list[str]:
    """Return the qualified names in `nodes`, or raise ModelError for those that are not allowed."""
    uses = {(str(n["__loader__"]), str(n["__module__"]), str(n["__class__"])) for n in nodes}
    refused = sorted(
        f"{module}.{name} ({loader})"
        for loader, module, name in uses
        if not is_allowed(loader, module, name)
    )
    if refused:
        raise ModelError(
            f"this skops archive refers to {', '.join(refused)!r:.600}, which treesmith does not "
            "allow, because it could run code. If you trust the file, load it with skops.io.load "
            "and pass the object"
        )
    return sorted({f"{module}.{name}" for _, module, name in uses})


class _BoundedExtractor:
    """Decompresses in chunks and counts the bytes, since a ZIP header's sizes may be false."""

    def __init__(self, size_limit: int) -> None:
        self._size_limit, self._total_size = size_limit, 0

    def read_member(self, archive: ZipFile, name: str) -> bytes:
        chunks = []
        with archive.open(name) as member:
            while chunk := member.read(_CHUNK_SIZE):
                self._total_size += len(chunk)
                if self._total_size > self._size_limit:
                    raise ModelError(
                        f"this skops archive expands to more than {self._size_limit:,} bytes, the "
                        "limit for its size; save it without compression"
                    )
                chunks.append(chunk)
        return b"".join(chunks)

    def decompress_zip(self, content: bytes) -> bytes:
        archive = ZipFile(io.BytesIO(content))
        return _write_zip({name: self.read_member(archive, name) for name in archive.namelist()})


def _write_zip(members: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()
