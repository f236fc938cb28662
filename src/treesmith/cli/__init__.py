"""The `treesmith` command. Each subcommand is the function `run` of the module of its name."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from types import FrameType
from typing import TYPE_CHECKING

from treesmith.errors import TreesmithError
from treesmith.extras import require_full_install
from treesmith.version import __version__

if TYPE_CHECKING:
    import typer

# The summary and example arguments of each command.
COMMANDS = {
    "compile": ("Compile a model to a shared library and a C header.", "model.json -o model.so"),
    "predict": ("Predict for every row of a data file.", "model.so rows.csv --keep id -o out.csv"),
    "serve": ("Serve models over gRPC and REST.", "model.json --port 8001 --http-port 8000"),
    "export": ("Export a model as C for firmware, or as ONNX.", "model.json --to c -o firmware"),
    "train": ("Train a model on a data file.", "train.csv --target churn -o model.treesmith"),
    "explain": ("Compute each row's SHAP values.", "model.json rows.csv --top 3 --keep id"),
    "importance": ("Rank a model's features.", "model.json test.csv --target churn"),
    "compare": ("Test challengers against a baseline.", "a.json b.json test.csv --target churn"),
    "inspect": ("Describe a model, or draw one of its trees.", "model.json --tree 0"),
    "verify": ("Check a build against the source library.", "model.json --library model.so"),
    "bench": ("Time a model beside its source library.", "model.json rows.csv --seconds 1"),
}
INTERRUPTED = 130


def main() -> None:
    # Imports allocate many objects but no garbage. Collecting during imports and at exit takes up
    # to a third of a short command's time.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    _prepare_streams()
    try:
        require_full_install("the treesmith command")
        try:
            with _handle_termination(sys.argv[1:]):
                _build_application(sys.argv[1:])(prog_name="treesmith")
        finally:
            _flush_stdout()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:  # The reader closed the pipe, as `head` does.
        sys.exit(1)
    except (TreesmithError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)


@contextmanager
def _handle_termination(arguments: list[str]) -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into an exception, so that partial files are removed."""

    def raise_exit(number: int, frame: FrameType | None) -> None:
        raise SystemExit(128 + number)

    names = () if arguments[:1] == ["serve"] else ("SIGTERM", "SIGHUP")  # It has its own handlers.
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    with ExitStack() as stack:
        for number in numbers:
            if signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP.
                stack.callback(signal.signal, number, signal.signal(number, raise_exit))
        yield


def _prepare_streams() -> None:
    """Replace closed streams, and make standard output able to encode any feature name."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")


def _flush_stdout() -> None:
    try:
        sys.stdout.flush()
    except OSError as error:
        # Keep Python from flushing again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise TreesmithError(f"cannot write to standard output: {error.strerror}") from error


def _build_application(arguments: list[str]) -> typer.Typer:
    """Build the application. Only the selected command is imported, to shorten start-up."""
    import typer  # Imported here so that `main` catches Ctrl-C during the import.

    from treesmith.cli.help import Command, Group

    def print_version(is_requested: bool) -> None:
        if is_requested:
            print(f"treesmith {__version__}")
            raise typer.Exit

    def handle_global_options(
        version: bool = typer.Option(
            False, "--version", callback=print_version, is_eager=True, help="Show the version."
        ),
    ) -> None:
        """Compile tree ensembles to native code that predicts exactly as their library does."""

    application = typer.Typer(
        cls=Group,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    application.callback()(handle_global_options)
    selected = next((argument for argument in arguments if not argument.startswith("-")), None)
    for name, (summary, example) in COMMANDS.items():
        run = import_module(f"treesmith.cli.{name}").run if name == selected else lambda: None
        epilog = f"Example: treesmith {name} {example}"
        application.command(name, cls=Command, short_help=summary, epilog=epilog)(run)
    return application
