"""`treesmith compare`: tests whether a challenger beats the baseline, and reports its costs."""

import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from treesmith import evaluate
from treesmith.cli.data_options import DataFile, parse_column_names, with_read_options
from treesmith.cli.held_out import (
    HeldOut,
    MetricName,
    OffsetColumn,
    PositiveClass,
    Seed,
    WeightColumn,
)
from treesmith.cli.options import Threads, drop_unset, format_flag, with_load_options
from treesmith.cli.progress import report_fold_progress
from treesmith.errors import DataError
from treesmith.extras import require_extra
from treesmith.files import check_output_path, replace_atomically
from treesmith.io import ReadOptions, list_files

if TYPE_CHECKING:
    from treesmith.evaluate import Comparison
    from treesmith.evaluate.comparison.specifications import EstimatorSpecification
    from treesmith.train.jobs import Job

Task = Literal["classification", "regression"]

_rule = partial(typer.Option, rich_help_panel="The decision rule")
_folds = partial(typer.Option, rich_help_panel="Cross-validating estimators")


@with_read_options
@with_load_options
def run(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="BASELINE CHALLENGER...",
            help="Trained model files, or estimators such as linear and boosting:num_leaves=7/31.",
        ),
    ],
    data: DataFile,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The target.")],
    metric: MetricName = None,
    positive_class: PositiveClass = None,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The group key, such as a user id.")
    ] = None,
    weight: WeightColumn = None,
    offset: OffsetColumn = None,
    html: Annotated[Path | None, typer.Option(metavar="OUT", help="Also write HTML.")] = None,
    json: Annotated[
        Path | None, typer.Option(metavar="OUT", help="Also write JSON; with -, print only that.")
    ] = None,
    seed: Seed = 0,
    threads: Threads = None,
    alpha: Annotated[float, _rule(help="The family-wise error rate.")] = 0.05,
    min_gain: Annotated[float, _rule(help="The interval's lower bound must exceed this.")] = 0.0,
    max_latency: Annotated[float | None, _rule(metavar="US", help="Microseconds per row.")] = None,
    max_library: Annotated[str | None, _rule(metavar="SIZE", help="Such as 2MiB.")] = None,
    max_flash: Annotated[str | None, _rule(metavar="SIZE", help="Such as 32KiB.")] = None,
    check: Annotated[bool, _rule("--check", help="Exit with 3 unless a challenger wins.")] = False,
    folds: Annotated[int | None, _folds(min=2, help="Folds.", show_default="5")] = None,
    repeats: Annotated[int | None, _folds(min=1, help="Repetitions.", show_default="2")] = None,
    time: Annotated[
        str | None, _folds(metavar="COLUMN", help="Train on the past, and test on what follows.")
    ] = None,
    gap: Annotated[
        int | None, _folds(min=0, help="Distinct times to skip before a test fold.")
    ] = None,
    task: Annotated[Task | None, _folds(show_default="inferred from the target")] = None,
    drop: Annotated[
        list[str] | None, _folds(metavar="A,B,...", help="Columns that are not features.")
    ] = None,
    categorical: Annotated[
        list[str] | None, _folds(metavar="A,B,...", help="Numeric columns that are categories.")
    ] = None,
    feature: Annotated[
        list[str] | None, _folds(metavar="A,B,...", help="Features to keep that look like ids.")
    ] = None,
    *,
    read_options: ReadOptions,
    **load_options: Any,
) -> None:
    """Test trained models on held-out rows, or cross-validate estimators, against the first."""
    limits = drop_unset(max_latency=max_latency, max_library=max_library, max_flash=max_flash)
    rule = evaluate.Rule(alpha=alpha, min_gain=min_gain, **limits)
    options: dict[str, Any] = {"scoring": metric, "rule": rule, "positive_class": positive_class}
    options |= {"random_state": seed, "threads": threads}
    files = [model for model in models if _is_model_path(model)]
    if html and json and html.resolve() == json.resolve():
        raise DataError("--html and --json name the same file; give each its own")

    with ExitStack() as stack:
        # Open the outputs first, so that an unwritable path fails before the comparison runs.
        outputs, writers = ((html, "to_html"), (json, "to_json")), []
        for path, method in outputs:
            check_output_path(path, *list_files(data), *files, *load_options.values())
            if path and str(path) != "-":
                writers.append((stack.enter_context(replace_atomically(path)), method))
        if files == models:
            _reject_options("trained models", folds=folds, repeats=repeats, time=time, gap=gap)
            _reject_options(
                "trained models", task=task, drop=drop, categorical=categorical, feature=feature
            )
            columns = {"y": target, "groups": group, "sample_weight": weight, "offset": offset}
            result = _compare_trained(models, data, read_options, columns, options, load_options)
        else:
            _reject_options("estimators", **load_options, offset=offset)
            specs = _parse_specs(models, files)
            if group and time:
                raise DataError("folds are either grouped or in time order; drop --group or --time")
            from treesmith.train.jobs import Roles, read_job

            roles = Roles(
                target,
                weight,
                group=None,
                offset=None,
                categorical=parse_column_names(categorical),
                dropped=parse_column_names(drop),
                features=parse_column_names(feature),
                split=group or time,
            )
            job = read_job(data, None, roles, task, read_options)
            options |= {"cv": folds or 5, "n_repeats": repeats, "gap": gap or 0}
            options["groups" if group else "time"] = job.split_keys
            result = _compare_estimators(specs, job, options)
        for temporary_path, method in writers:
            temporary_path.write_text(getattr(result, method)(), "utf-8", "backslashreplace")
    stdout_methods = [method for path, method in outputs if str(path) == "-"]
    print(getattr(result, stdout_methods[-1])() if stdout_methods else f"{result}\n", end="")
    if check and result.winner == result.models[0].name:
        raise typer.Exit(3)


def _compare_trained(
    paths: list[str],
    data: str,
    read_options: ReadOptions,
    columns: dict[str, str | None],
    options: dict[str, Any],
    load_options: dict[str, Any],
) -> Comparison:
    from treesmith.evaluate.loaded_model import LoadedModel

    if data == "-" or Path(data).is_fifo():
        raise DataError("each model reads the data separately, so save it to a file first")
    models = [LoadedModel.open(path, shares_classes=True, **load_options) for path in paths]
    rows = [
        HeldOut.read(data, model, read_options, **columns).skip_missing_targets()
        for model in models
    ]
    candidates = [
        evaluate.Candidate(model, x=held_out.batch.features, name=path)
        for path, model, held_out in zip(paths, models, rows, strict=True)
    ]
    options.update(rows[0].columns)
    with rows[0].batch.locate_errors():
        result = evaluate.paired_bootstrap(candidates, None, **options)
    return replace(result, skipped_row_count=rows[0].skipped_row_count)


def _is_model_path(text: str) -> bool:
    """Whether `text` names a file or an MLflow directory, rather than an estimator."""
    from treesmith.importers.sources import MLFLOW_FILENAME

    return Path(text).is_file() or Path(text, MLFLOW_FILENAME).is_file()


def _parse_specs(texts: list[str], files: list[str]) -> list[EstimatorSpecification]:
    require_extra("train", "sklearn")
    from treesmith.evaluate.comparison.specifications import EstimatorSpecification

    specs = [EstimatorSpecification.parse(text) for text in texts if text not in files]
    if files:
        raise DataError(
            f"{files[0]} is a file and {specs[0].name} is an estimator; compare trained models "
            "on held-out rows, or estimators by cross-validation, but not one with the other"
        )
    return specs


def _compare_estimators(
    specs: list[EstimatorSpecification], job: Job, options: dict[str, Any]
) -> Comparison:
    seed, threads = options["random_state"], options.pop("threads")
    candidates = [spec.build_candidate(job, seed, threads) for spec in specs]
    options["sample_weight"] = job.options.get("sample_weight")
    print(*job.notes, "", sep="\n", file=sys.stderr)
    with report_fold_progress() as progress:
        result = evaluate.compare(candidates, None, job.target, progress=progress, **options)
    return replace(result, skipped_row_count=job.skipped_row_count)


def _reject_options(subject: str, /, **options: object) -> None:
    if name := next(iter(drop_unset(**options)), None):
        raise DataError(f"{format_flag(name)} does not apply to {subject}; omit it")
