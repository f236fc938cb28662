"""Reading files, and writing them atomically."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from treesmith.errors import DataError, TreesmithError

StrPath = str | os.PathLike[str]


def read_bytes(path: StrPath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise TreesmithError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise TreesmithError(f"cannot read {path!r}: {error}") from error


def check_output_path(output: StrPath | None, *sources: object) -> None:
    """Refuse an `output` that is one of its `sources`, among which "-" is standard input."""
    if output is None or not Path(output).is_file():
        return
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            continue
        is_standard_input = os.fspath(source) == "-"
        try:
            status = os.fstat(0) if is_standard_input else Path(source).stat()
        except OSError, ValueError:
            continue
        if os.path.samestat(status, Path(output).stat()):
            name = f"{output}, which is standard input" if is_standard_input else source
            raise DataError(f"the output would replace {name}; choose another name for it")


@contextmanager
def replace_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block ends without an error."""
    try:
        if Path(path).exists() and not Path(path).is_file() and not Path(path).is_dir():
            yield Path(path)  # A device or pipe, such as /dev/stdout, must not be replaced.
            return
        target = Path(path).resolve()
        temporary_path = target.with_name(f".{os.urandom(8).hex()}.part")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.touch()
            if target.is_file():
                temporary_path.chmod(target.stat().st_mode)
            yield temporary_path
            temporary_path.replace(target)
        finally:
            with suppress(OSError):
                temporary_path.unlink()
    except OSError as error:
        raise TreesmithError(f"cannot write {path}: {error.strerror or error}") from error


def write_bytes(path: StrPath, content: bytes) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_files(files: dict[Path, bytes]) -> None:
    """Write several files. None is replaced until all have been written."""
    with ExitStack() as stack:
        for path, content in files.items():
            stack.enter_context(replace_atomically(path)).write_bytes(content)
