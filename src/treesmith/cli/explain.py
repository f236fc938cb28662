"""`treesmith explain`: writes SHAP values as a table, top reasons or plots."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Annotated, Unpack, cast

import numpy as np
import polars as pl
import typer

from treesmith.cli.data_options import (
    DataFile,
    EscapeFormulas,
    KeptColumns,
    TableOutput,
    parse_column_names,
    with_read_options,
)
from treesmith.cli.held_out import PositiveClass
from treesmith.cli.options import ModelOrLibrary, Threads, with_load_options
from treesmith.cli.progress import report_read_progress
from treesmith.errors import DataError
from treesmith.evaluate.explanations import Direction, Explanations, explain, plots
from treesmith.evaluate.explanations.tables import build_reasons_table, build_values_table
from treesmith.evaluate.loaded_model import LoadedModel
from treesmith.evaluate.text import format_explained_score, format_positive_class
from treesmith.extras import require_extra
from treesmith.files import check_output_path, write_files
from treesmith.formatting import format_list
from treesmith.io import ReadOptions, list_files, read_batches, write_table
from treesmith.io.results import MAX_BATCH_RESULT_CELLS
from treesmith.options import LoadOptions
from treesmith.runtime.inputs.frames.polars import RecordFrame

IMAGE_FORMATS = ("png", "svg", "pdf")


def _define_plot_option(text: str) -> object:
    return typer.Option(metavar="FILE", help=f"{text}: a .png, .svg or .pdf file.")


@with_read_options
@with_load_options
def run(
    model: ModelOrLibrary,
    data: DataFile,
    output: TableOutput = None,
    top: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Write each row's N strongest reasons instead."),
    ] = None,
    direction: Annotated[
        str | None,
        typer.Option(metavar="up|down", help="Only reasons that raise, or lower, the score."),
    ] = None,
    output_name: Annotated[
        str | None,
        typer.Option("--for", metavar="CLASS", help="The class, or output's number, to explain."),
    ] = None,
    positive_class: PositiveClass = None,
    keep: KeptColumns = None,
    beeswarm: Annotated[Path | None, _define_plot_option("Plot all rows' values")] = None,
    waterfall: Annotated[Path | None, _define_plot_option("Plot one row's values")] = None,
    row: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The waterfall's row.", show_default="1")
    ] = None,
    escape_formulas: EscapeFormulas = True,
    threads: Threads = None,
    *,
    read_options: ReadOptions,
    **load_options: Unpack[LoadOptions],
) -> None:
    """Compute each feature's contribution to each row's raw score (exact SHAP values)."""
    if direction and not top:
        raise DataError("--direction filters the reasons; add --top N")
    if row and not waterfall:
        raise DataError("--row selects the row of a waterfall; add --waterfall FILE")
    sources = model, *list_files(data), *load_options.values()
    _check_paths(output, beeswarm, waterfall, sources=sources)
    trained = LoadedModel.open(model, explain=True, **load_options)
    signature = trained.predictor.signature
    explain_rows = partial(explain, trained, threads=threads, positive_class=positive_class)
    kept, hash_texts = parse_column_names(keep), trained.predictor.library.hash_texts
    batches = read_batches(
        data, signature.inputs, passthrough=kept, read_options=read_options, hash_texts=hash_texts
    )
    if signature.raw_description:
        print(format_explained_score(signature.raw_description), file=sys.stderr)
    sampler = _PlotSampler(beeswarm, waterfall, row or 1)
    writes_table = bool(output or top or not (beeswarm or waterfall))

    def build_table(rows: pl.DataFrame, row_offset: int) -> pl.DataFrame:
        explained = explain_rows(rows)
        if row_offset == 0 and not top and explained.positive_class is not None:
            print(format_positive_class(explained.positive_class), file=sys.stderr)
        if top:
            return build_reasons_table(
                explained, top, cast(Direction, direction or "any"), output_name
            )
        return build_values_table(explained, output_name, row_offset)

    def generate_frames() -> Iterator[pl.DataFrame]:
        row_offset = 0
        max_batch_rows = MAX_BATCH_RESULT_CELLS // (signature.outputs * len(trained.names)) + 1
        parts = (batch.split(max_batch_rows) for batch in report_read_progress(batches, output))
        for part in chain.from_iterable(parts):
            with part.locate_errors():
                if writes_table:
                    yield _join_columns(part.passthrough, build_table(part.features, row_offset))
                else:  # Validate the cells while their location in the file is known.
                    trained.predictor.predict_raw(part.features, threads)
            sampler.add_rows(part.features, row_offset)
            row_offset += part.features.height
        sampler.write_plots(explain_rows, output_name, row_offset)

    if writes_table:
        write_table(output, generate_frames(), escape_formulas=escape_formulas)
    else:
        list(generate_frames())


class _PlotSampler:
    """Collects the rows that the plots need: a uniform sample, and the waterfall's row."""

    def __init__(self, beeswarm: Path | None, waterfall: Path | None, row: int) -> None:
        self._beeswarm, self._waterfall, self._row = beeswarm, waterfall, row
        self._random = np.random.default_rng(0)
        self._sort_keys = np.empty(0)
        self._sample: list[pl.DataFrame] = []
        self._waterfall_row: pl.DataFrame | None = None

    def add_rows(self, rows: pl.DataFrame, row_offset: int) -> None:
        if row_offset < self._row <= row_offset + rows.height:
            self._waterfall_row = rows.slice(self._row - 1 - row_offset, 1)
        if self._beeswarm:
            sort_keys = np.append(self._sort_keys, self._random.random(rows.height))
            selected = np.argsort(sort_keys)[: plots.MAX_BEESWARM_ROWS]
            self._sort_keys = sort_keys[selected]
            combined = pl.concat([*self._sample, rows], how="vertical_relaxed")
            self._sample = [RecordFrame(combined)[selected]]

    def write_plots(
        self,
        explain_rows: Callable[[pl.DataFrame], Explanations],
        output_name: str | None,
        row_count: int,
    ) -> None:
        figures = {}
        if self._beeswarm:
            figures[self._beeswarm] = explain_rows(self._sample[0]).beeswarm(output_name)
        if self._waterfall:
            if self._waterfall_row is None:
                raise DataError(f"--row is {self._row:,}, but the data has {row_count:,} rows")
            figures[self._waterfall] = explain_rows(self._waterfall_row).waterfall(0, output_name)
        contents = {}
        for path, figure in figures.items():
            figure.savefig(image := BytesIO(), format=path.suffix[1:].lower())
            contents[path] = image.getvalue()
        write_files(contents)


def _check_paths(table: Path | None, *images: Path | None, sources: Iterable[object]) -> None:
    paths = [path for path in (table, *images) if path]
    for path in paths:
        check_output_path(path, *sources)
    if len({path.resolve() for path in paths}) < len(paths):
        raise DataError("two results would be written to one file; give each its own name")
    for path in filter(None, images):
        require_extra("train", "matplotlib")
        if path.suffix[1:].lower() not in IMAGE_FORMATS:
            raise DataError(f"cannot draw {path}; name a .png, .svg or .pdf file")


def _join_columns(kept: pl.DataFrame, results: pl.DataFrame) -> pl.DataFrame:
    """Prepend `kept` to `results`, which has one row per input row, or one per row and output."""
    if conflicts := [name for name in kept.columns if name in results.columns]:
        raise DataError(
            f"the results would replace {format_list(conflicts)}; rename it in the data"
        )
    if not kept.width:
        return results
    repeat_count = results.height // max(kept.height, 1)
    return kept[np.arange(kept.height).repeat(repeat_count)].hstack(results)
