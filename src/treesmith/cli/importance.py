"""`treesmith importance`: ranks a model's features."""

import sys
from pathlib import Path
from typing import Annotated, Unpack

import polars as pl
import typer

from treesmith.cli.data_options import EscapeFormulas, with_read_options
from treesmith.cli.held_out import (
    HeldOut,
    MetricName,
    OffsetColumn,
    PositiveClass,
    Seed,
    WeightColumn,
)
from treesmith.cli.options import ModelOrLibrary, Threads, drop_unset, with_load_options
from treesmith.errors import DataError
from treesmith.evaluate.text import format_positive_class, format_skipped_rows
from treesmith.files import check_output_path
from treesmith.io import ReadOptions, list_files, write_table
from treesmith.options import LoadOptions, parse_list


@with_read_options
@with_load_options
def run(
    model: ModelOrLibrary,
    data: Annotated[
        str | None, typer.Argument(metavar="[DATA]", help="Rows that the model was not trained on.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The target, for permutation.")
    ] = None,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="permutation, shap, gain or splits.")
    ] = "permutation",
    metric: MetricName = None,
    positive_class: PositiveClass = None,
    repeats: Annotated[
        int | None, typer.Option(min=1, help="Shuffles of each feature.", show_default="10")
    ] = None,
    together: Annotated[
        list[str] | None, typer.Option(metavar="A,B,...", help="Features to group. Repeatable.")
    ] = None,
    correlated: Annotated[
        float | None,
        typer.Option(metavar="RHO", help="Group features with at least this rank correlation."),
    ] = None,
    weight: WeightColumn = None,
    offset: OffsetColumn = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT", help="Write a table instead; - is CSV."),
    ] = None,
    escape_formulas: EscapeFormulas = True,
    seed: Seed = 0,
    threads: Threads = None,
    *,
    read_options: ReadOptions,
    **load_options: Unpack[LoadOptions],
) -> None:
    """Rank a model's features: by default, by permutation importance on held-out rows."""
    from treesmith.evaluate.importances import importance
    from treesmith.evaluate.loaded_model import LoadedModel

    data_files = () if data is None else list_files(data)
    check_output_path(output, model, *data_files, *load_options.values())
    if together and correlated is not None:
        raise DataError("--together and --correlated both define the groups; give only one")
    groups = [parse_list(group) for group in together] if together else correlated
    options = drop_unset(method=method, scoring=metric, n_repeats=repeats, groups=groups)
    options |= drop_unset(positive_class=positive_class)
    if method == "permutation":
        if data and not target:
            raise DataError("permutation importance needs a target; name it with --target")
        options["random_state"] = seed
    elif metric or repeats or weight or offset:
        raise DataError("--metric, --repeats, --weight and --offset need --method permutation")

    trained = LoadedModel.open(model, method == "shap", **load_options)
    if data is None:
        result = importance(trained, **options)
    else:
        held_out = HeldOut.read(
            data, trained, read_options, y=target, sample_weight=weight, offset=offset
        )
        if method == "permutation":
            held_out = held_out.skip_missing_targets()
        if held_out.skipped_row_count:
            print(format_skipped_rows(held_out.skipped_row_count), file=sys.stderr)
        with held_out.batch.locate_errors():
            options |= held_out.columns
            result = importance(trained, held_out.batch.features, threads=threads, **options)
    if output is None:
        print(result)
    else:
        table = pl.DataFrame(result.ranked(), ["feature", "importance", "std"], orient="row")
        if trained.predictor.signature.raw_description:
            print(result.measure, file=sys.stderr)
        if result.positive_class is not None:
            print(format_positive_class(result.positive_class), file=sys.stderr)
        table = table if method == "permutation" else table.drop("std")
        write_table(output, [table], escape_formulas=escape_formulas)
