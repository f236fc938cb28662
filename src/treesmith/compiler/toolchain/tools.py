"""Runs a C compiler and its tools in temporary directories."""

import errno
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from treesmith.errors import BuildError


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]
    link_flags: tuple[str, ...] = ()

    @property
    def identity(self) -> str:
        """Changes whenever the compiler does, and is known without running it."""
        programs = [
            Path(located).resolve() for word in self.command if (located := shutil.which(word))
        ]
        stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in programs]
        return repr((self.command, self.link_flags, stamps))

    def run(self, arguments: Sequence[str], directory: Path) -> None:
        run_tool(self.command, arguments, directory)

    def link(
        self, objects: Sequence[str], output: str, flags: Sequence[str], directory: Path
    ) -> None:
        self.run([*objects, *flags, *self.link_flags, "-o", output], directory)


def run_tool(command: Sequence[str], arguments: Sequence[str], directory: Path) -> None:
    try:
        process = subprocess.run(
            [*command, *arguments],
            cwd=directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise BuildError(f"cannot run {command[0]}: {error.strerror}") from error
    if process.returncode and (disk_full := os.strerror(errno.ENOSPC)) in process.stderr:
        raise OSError(errno.ENOSPC, disk_full)
    if process.returncode:
        output = "\n".join(process.stderr.strip().splitlines()[-12:]) or "it gave no message"
        raise BuildError(
            f"the C compiler ({shlex.join(command)}) failed; "
            f"treesmith needs a working GCC or Clang, which CC can name:\n{output}"
        )


@contextmanager
def create_build_directory(files: Mapping[str, bytes]) -> Iterator[Path]:
    """Yield a temporary directory that holds `files`."""
    try:
        with tempfile.TemporaryDirectory(prefix="treesmith-") as directory:
            for name, content in files.items():
                Path(directory, name).write_bytes(content)
            yield Path(directory)
    except OSError as error:
        raise BuildError(
            f"cannot build in a temporary directory: {error.strerror or error}; "
            "free some space, or set TMPDIR"
        ) from error
