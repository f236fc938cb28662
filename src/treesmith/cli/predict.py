"""`treesmith predict`: streams a data file through a model."""

from collections.abc import Iterator
from typing import Annotated, Unpack

import polars as pl
import typer

from treesmith.api import open_model
from treesmith.cli.data_options import (
    DataFile,
    EscapeFormulas,
    KeptColumns,
    TableOutput,
    parse_column_names,
    with_read_options,
)
from treesmith.cli.options import ModelOrLibrary, Threads, with_load_options
from treesmith.cli.progress import report_read_progress
from treesmith.files import check_output_path
from treesmith.io import ReadOptions, list_files, read_batches, write_table
from treesmith.io.results import ResultColumns
from treesmith.options import LoadOptions


@with_read_options
@with_load_options
def run(
    model: ModelOrLibrary,
    data: DataFile,
    output: TableOutput = None,
    raw: Annotated[bool, typer.Option("--raw", help="Write raw scores (margins).")] = False,
    labels: Annotated[bool, typer.Option("--labels", help="Add each row's class.")] = False,
    leaves: Annotated[bool, typer.Option("--leaves", help="Add each tree's leaf.")] = False,
    keep: KeptColumns = None,
    offset: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B,...", help="The column of offsets, one for each output."),
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="csv, tsv, jsonl or parquet; overrides OUT's extension."),
    ] = None,
    escape_formulas: EscapeFormulas = True,
    threads: Threads = None,
    *,
    read_options: ReadOptions,
    **load_options: Unpack[LoadOptions],
) -> None:
    """Predict for every row of a data file, in bounded memory."""
    check_output_path(output, model, *list_files(data))
    predictor = open_model(model, **load_options)
    kept, offsets = parse_column_names(keep), parse_column_names(offset)
    results = ResultColumns(predictor.signature, raw=raw, labels=labels, leaves=leaves)
    results.check_options(other_columns=kept, offsets=offsets)
    inputs, hash_texts = predictor.signature.inputs, predictor.library.hash_texts
    batches = read_batches(
        data,
        inputs,
        passthrough=kept,
        numeric_columns=offsets,
        read_options=read_options,
        hash_texts=hash_texts,
    )

    def generate_frames() -> Iterator[pl.DataFrame]:
        for batch in report_read_progress(batches, output):
            for part in batch.split(results.max_batch_rows):
                numbers = {column.name: column.to_numpy() for column in part.numbers}
                with part.locate_errors():
                    columns = results.compute_columns(predictor, part.features, numbers, threads)
                yield pl.DataFrame(part.passthrough.to_dict() | columns)

    write_table(output, generate_frames(), format, escape_formulas=escape_formulas)
