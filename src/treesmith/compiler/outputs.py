"""Protects users' own files from being replaced by generated ones."""

import re
from collections.abc import Iterable
from pathlib import Path

from treesmith.errors import DataError
from treesmith.files import read_bytes

# The first lines of generated text, and the producer_name field that starts an ONNX model.
_BANNER = re.compile(
    rb"(?:.*\n){0,3}.*(?:Generated|: a tree ensemble compiled) by treesmith \d"
    rb"|\x08(?s:.)\x12\ttreesmith"
)
# Every shared library, archive, import library and WebAssembly module exports this function.
_SYMBOL = b"_use_variant"


def check_replaceable(paths: Iterable[Path]) -> None:
    """Raise DataError if any of `paths` is a non-empty file that treesmith did not generate."""
    for path in paths:
        content = read_bytes(path) if path.is_file() else b""
        is_library = b"\0" in content and _SYMBOL in content
        if content and not is_library and not _BANNER.match(content[:4096]):
            raise DataError(
                f"{path} was not written by treesmith, so it is not replaced; "
                "delete it, or choose another output name or directory"
            )
