"""`treesmith bench`: prints a model's latency and throughput."""

from typing import Annotated, Unpack

import numpy as np
import typer
from rich.console import Console
from rich.table import Column, Table

from treesmith.api import is_built, open_model
from treesmith.cli.data_options import SampleFile, with_read_options
from treesmith.cli.options import ModelOrLibrary, with_load_options
from treesmith.errors import DataError
from treesmith.evaluate.benchmark import get_row_count, measure_latencies, read_benchmark_rows
from treesmith.importers import load
from treesmith.importers.oracles import NoOracleError, create_oracle
from treesmith.io import ReadOptions
from treesmith.model.boundary_inputs import generate_boundary_inputs
from treesmith.options import LoadOptions

PERCENTILES = (50, 90, 99)


@with_read_options
@with_load_options
def run(
    model: ModelOrLibrary,
    data: SampleFile = None,
    seconds: Annotated[
        float, typer.Option(min=0.001, max=600, help="How long to time each line of the table.")
    ] = 0.5,
    *,
    read_options: ReadOptions,
    **load_options: Unpack[LoadOptions],
) -> None:
    """Time a model from Python, beside its source library if that is installed."""
    predictor = open_model(model, **load_options)
    if data:
        rows, hashed_texts = read_benchmark_rows(predictor, data, read_options)
    elif is_built(model):
        raise DataError(f"{model} is a built library, so give DATA: a file of rows to score")
    else:
        ensemble, hashed_texts = load(model, **load_options), {}
        rows = generate_boundary_inputs(ensemble, get_row_count(predictor), "float32")
    print(f"{predictor.signature.summarize()}; {predictor.variant} kernels")
    try:
        oracle = None if is_built(model) else create_oracle(model, hashed_texts, **load_options)
    except NoOracleError as reason:
        oracle = None
        print(f"Not timed beside the model's own library: {reason}.")

    headers = [f"p{percentile} µs" for percentile in PERCENTILES] + ["rows/s", "speed-up"]
    table = Table("rows", "scorer", *(Column(name, justify="right") for name in headers), box=None)
    for size, durations in measure_latencies(predictor, oracle, rows, hashed_texts, seconds):
        for scorer, times in durations.items():
            ratio = (
                f"{np.median(durations[oracle.title]) / np.median(times):,.1f}×" if oracle else ""
            )
            latencies = [f"{value * 1e6:,.1f}" for value in np.percentile(times, PERCENTILES)]
            table.add_row(f"{size:,}", scorer, *latencies, f"{size / times.mean():,.0f}", ratio)
    Console(markup=False, highlight=False, width=100).print(table)
    print("Times are for one call, on one thread unless stated.")
    if oracle and oracle.takes_raw_input:
        print(f"The boosters in {oracle.title} keep their own thread settings.")
