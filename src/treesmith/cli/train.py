"""`treesmith train`: trains a model on a data file."""

import ast
import inspect
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Event
from typing import Annotated, Any, Literal

import typer

from treesmith.cli import INTERRUPTED
from treesmith.cli.data_options import DataFile, parse_column_names, with_read_options
from treesmith.cli.options import Threads, drop_unset
from treesmith.errors import DataError
from treesmith.extras import require_extra
from treesmith.files import StrPath, check_output_path, replace_atomically
from treesmith.io import ReadOptions, list_files
from treesmith.model.serialization import serialize_record

Task = Literal["classification", "regression", "ranking"]
Method = Literal["boosting", "forest", "tree", "adaboost"]

_FIT_FLAGS = {"eval_set": "--validation", "offset": "--offset", "init_model": "--continue"}
_column = partial(typer.Option, metavar="COLUMN", show_default=False)
_columns = partial(typer.Option, metavar="A,B,...", show_default=False)


def _define_option(metavar: str, help: str, *names: str) -> object:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


@with_read_options
def run(
    data: DataFile,
    target: Annotated[str, _column(help="The column to predict.")],
    output: Annotated[Path, _define_option("MODEL", "The model file to write.", "--output", "-o")],
    task: Annotated[Task | None, typer.Option(show_default="inferred from the target")] = None,
    method: Method = "boosting",
    weight: Annotated[str | None, _column(help="Each row's weight.")] = None,
    group: Annotated[str | None, _column(help="Each row's query, for ranking.")] = None,
    offset: Annotated[str | None, _column(help="Raw scores that the trees add to.")] = None,
    categorical: Annotated[list[str] | None, _columns(help="Numeric category columns.")] = None,
    drop: Annotated[list[str] | None, _columns(help="Columns to leave out.")] = None,
    feature: Annotated[
        list[str] | None, _columns(help="Columns to keep although they look like ids.")
    ] = None,
    positive_class: Annotated[
        str | None,
        _define_option("LABEL", "Of two classes, the one to predict."),
    ] = None,
    validation: Annotated[
        str | None, _define_option("DATA", "Rows to validate on, instead of a tenth of the data.")
    ] = None,
    rounds: Annotated[int | None, _define_option("N", "The maximum rounds or trees.")] = None,
    settings: Annotated[
        list[str] | None,
        _define_option("NAME=VALUE", "Any parameter of the estimator. Repeatable.", "--set"),
    ] = None,
    init_path: Annotated[
        Path | None, _define_option("MODEL", "A model to extend.", "--continue")
    ] = None,
    max_flash: Annotated[str | None, _define_option("SIZE", "The flash budget.")] = None,
    tune: Annotated[int | None, typer.Option(min=1, metavar="N", help="Try N settings.")] = None,
    plot: Annotated[Path | None, _define_option("IMAGE", "Draw the learning curve.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same model.")] = 0,
    threads: Threads = None,
    *,
    read_options: ReadOptions,
) -> None:
    """Train a model on a data file. Ctrl-C keeps the rounds so far."""
    require_extra("train", *["optuna"] * bool(tune), *["matplotlib"] * bool(plot))
    from treesmith.importers import load
    from treesmith.train.jobs import DEFAULT_EARLY_STOPPING_ROUNDS, Roles, read_job

    data_files = [file for path in (data, validation) if path for file in list_files(path)]
    _check_outputs(output, plot, *data_files, init_path)
    parameters = drop_unset(n_estimators=rounds, max_flash=max_flash, score_training=plot and True)
    parameters |= dict(map(_parse_setting, settings or ()))
    if method != "boosting" and (plot or max_flash):
        raise DataError("--plot and --max-flash are for boosting; drop them, or --method")

    categorical, drop, feature = map(parse_column_names, (categorical, drop, feature))
    roles = Roles(target, weight, group, offset, categorical, drop, feature)
    init_model = load(init_path) if init_path else None
    if init_model:
        roles = roles.with_model_features(init_model)
    job = read_job(data, validation, roles, task, read_options)
    job = job.apply_positive_class(positive_class, init_model)
    defaults = {"random_state": seed}
    if tune and method == "boosting":  # Trials are compared on held-out rows, however few.
        defaults["early_stopping_rounds"] = DEFAULT_EARLY_STOPPING_ROUNDS
    estimator = job.create_estimator(method, defaults | parameters)
    runtime_defaults = {"n_jobs": threads, "verbose": sys.stderr.isatty()}
    for name in runtime_defaults.keys() & (estimator.get_params().keys() - parameters.keys()):
        estimator.set_params(**{name: runtime_defaults[name]})
    options = job.options | ({"init_model": init_model} if init_model else {})
    accepted = inspect.signature(estimator.fit).parameters
    for name, flag in _FIT_FLAGS.items():
        if name in options and name not in accepted:
            raise DataError(f"{flag} is for boosting; drop it, or --method")
    print(*job.notes, f"method: {type(estimator).__name__}", sep="\n", flush=True)

    with replace_atomically(output) as temporary_path, _handle_interrupts() as interrupted:
        if "callback" in accepted:
            options["callback"] = lambda _: interrupted.is_set()

        def fit(candidate: Any) -> None:
            candidate.fit(job.features, job.target.to_numpy(), **options)

        changes: dict[str, Any] = {}
        if tune:
            from treesmith.train import tuning

            estimator, changes = tuning.tune_estimator(
                estimator, fit, tune, parameters, interrupted.is_set
            )
        else:
            fit(estimator)
        temporary_path.write_bytes(serialize_record(job.restore_labels(estimator.ensemble_)))
    if tune:
        flags = " ".join(f"--set {name}={value}" for name, value in changes.items())
        print(f"tuned: {flags or 'no trial beat the defaults'}")
    summary = estimator.ensemble_.signature.summarize()
    print(*_format_results(estimator), f"wrote {output}: {summary}", sep="\n")
    if plot:
        from treesmith.train.plot import draw_learning_curve

        draw_learning_curve(estimator, plot)
    if interrupted.is_set():
        print("interrupted: the model holds the best of the rounds so far", file=sys.stderr)
        raise typer.Exit(INTERRUPTED)


def _parse_setting(text: str) -> tuple[str, Any]:
    """Parse NAME=VALUE. The value is a Python literal, or else a string."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise DataError(f"--set {text} has no value; write --set NAME=VALUE")
    literal = value.title() if value.lower() in ("true", "false", "none") else value
    try:
        return name, ast.literal_eval(literal)
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return name, value


def _check_outputs(output: Path, plot: Path | None, *sources: StrPath | None) -> None:
    if output.is_dir() or output.suffix in (".so", ".dylib"):
        raise DataError(f"{output} cannot be the model file; name one such as model.treesmith")
    if plot:
        from treesmith.train.plot import get_image_format

        get_image_format(plot)
        if plot.resolve() == output.resolve():
            raise DataError("the plot would replace the model; choose another name for it")
    for path in output, plot:
        check_output_path(path, *sources)


@contextmanager
def _handle_interrupts() -> Iterator[Event]:
    """Yield an event that the first Ctrl-C sets. A second one raises KeyboardInterrupt."""
    interrupted = Event()

    def handle_interrupt(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    previous_handler = signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def _format_results(fitted: Any) -> Iterator[str]:
    if hasattr(fitted, "best_score_"):
        rounds = f"round {fitted.best_iteration_} of {len(fitted.validation_scores_)}"
        yield f"validation {fitted.metric_}: {fitted.best_score_:.6g}, at {rounds}"
    elif hasattr(fitted, "metric_"):
        yield "not validated: no rows were held out; pass --validation to measure the model"
    if hasattr(fitted, "oob_score_"):
        metric = "accuracy" if hasattr(fitted, "classes_") else "R2"
        yield f"out-of-bag {metric}: {fitted.oob_score_:.6g}"
    if getattr(fitted, "max_flash", None):
        from treesmith.exporters.edge import flash_bytes

        shape = f"{fitted.num_leaves_} leaves at learning rate {fitted.learning_rate_:g}"
        yield f"flash: {flash_bytes(fitted.ensemble_):,} bytes, in trees of {shape}"
    if not len(fitted.ensemble_.trees.signal):
        yield "no split helped, so the model predicts a constant"
