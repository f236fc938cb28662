"""Lists the parts of a Parquet dataset that a directory or a glob pattern names."""

import glob
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

from treesmith.errors import DataError
from treesmith.files import StrPath

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_TRANSACTION_LOGS = ("_delta_log", ".hoodie", "_spark_metadata")


@dataclass(frozen=True)
class Part:
    file: Path | BinaryIO
    name: str = ""
    """The path within the dataset; empty for a single file."""
    partition: Mapping[str, str | int | None] = field(default_factory=dict)
    """The columns that directories named `key=value` hold."""


def is_dataset(path: StrPath) -> bool:
    return Path(path).is_dir() or (_is_pattern(str(path)) and not Path(path).exists())


def list_files(path: StrPath) -> Sequence[StrPath]:
    """Return the files that reading `path` opens, in order, with `part-2` before `part-10`.

    As in Spark and Arrow, names that start with `.` or `_` are not data.
    """
    if not is_dataset(path):
        return [path]
    root = _find_root(path)
    matches = [root] if Path(path).is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    files = {
        file
        for match in matches
        for file in (match, *match.rglob("*", recurse_symlinks=True))
        if not file.is_dir() and not any(map(_is_hidden, file.relative_to(root).parts))
    }
    return sorted(files, key=_build_natural_key)


def find_parts(path: StrPath) -> list[Part]:
    root = _find_root(path)
    for name in _TRANSACTION_LOGS:
        if (root / name).exists():
            raise DataError(
                f"its {name} decides which files are current; export the table as plain Parquet"
            )
    files = list(map(Path, list_files(path)))
    if not files:
        raise DataError("it names no Parquet part; give a file, or a directory or glob of parts")
    for file in files:
        with file.open("rb") as stream:
            if stream.read(4) != b"PAR1":
                raise DataError(
                    f"{file.relative_to(root)} is not Parquet, and only Parquet is read in parts; "
                    "name one file, or a pattern such as 'parts/*.parquet'"
                )
    partitions = _parse_partitions([file.parent.relative_to(root) for file in files])
    return [
        Part(file, str(file.relative_to(root)), partition)
        for file, partition in zip(files, partitions, strict=True)
    ]


def _parse_partitions(directories: list[Path]) -> list[dict[str, str | int | None]]:
    """Parse Hive partitions. A key is an integer only if all its values are canonical integers."""
    partitions = [
        {
            unquote(key): None if value == _NULL_PARTITION else unquote(value)
            for key, value in (name.split("=", 1) for name in directory.parts if "=" in name)
        }
        for directory in directories
    ]
    text_keys = {
        key
        for partition in partitions
        for key, value in partition.items()
        if value is not None and not re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value)
    }
    return [
        {
            key: value if value is None or key in text_keys else int(value)
            for key, value in partition.items()
        }
        for partition in partitions
    ]


def _is_pattern(text: str) -> bool:
    return any(character in text for character in "*?[")


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _find_root(path: StrPath) -> Path:
    if Path(path).is_dir():
        return Path(path)
    return Path(*takewhile(lambda name: not _is_pattern(name), Path(path).parts))


def _build_natural_key(file: Path) -> tuple[list[str | int], Path]:
    runs = re.split("([0-9]+)", str(file))
    return [int(run) if index % 2 else run for index, run in enumerate(runs)], file
