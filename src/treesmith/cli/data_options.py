"""Options of the commands that read or write a data file."""

import functools
from pathlib import Path
from typing import Annotated, Any

import typer

from treesmith.cli.options import Command, expand_parameter
from treesmith.io import ReadOptions
from treesmith.options import parse_list

DataFile = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="CSV, TSV, JSON Lines, or Parquet in a file, directory or glob; - is standard input.",
    ),
]
SampleFile = Annotated[
    str | None,
    typer.Argument(
        metavar="[DATA]",
        help="CSV, TSV, JSON Lines or Parquet; - is standard input.",
        show_default="rows generated from the model's thresholds",
    ),
]
KeptColumns = Annotated[
    list[str] | None,
    typer.Option(metavar="A,B,...", help="Columns to copy to the output, such as an id."),
]
TableOutput = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        metavar="OUT",
        help="A .csv, .tsv, .jsonl or .parquet file.",
        show_default="CSV on standard output",
    ),
]
EscapeFormulas = Annotated[
    bool,
    typer.Option(
        "--escape-formulas/--no-escape-formulas",
        help="In CSV and TSV, put ' before text that a spreadsheet would evaluate.",
    ),
]

_option = functools.partial(typer.Option, rich_help_panel="Reading the data", show_default=False)
_READ_OPTIONS = {
    "separator": Annotated[
        str | None, _option(metavar="MARK", help=r"The cell separator (\t for a tab).")
    ],
    "decimal": Annotated[str | None, _option(metavar="MARK", help="The decimal mark: . or ,")],
    "header": Annotated[bool | None, _option(help="Whether the first row is a header.")],
    "encoding": Annotated[str | None, _option(metavar="NAME", help="The default is UTF-8.")],
    "na": Annotated[
        list[str] | None, _option(metavar="TEXT", help="A missing-value marker. Repeatable.")
    ],
    "empty_rows": Annotated[
        bool | None, _option(help="Whether a line or record with no values is a row.")
    ],
    "total_row": Annotated[
        bool | None, _option(help="Whether a last line that starts with 'Total' is skipped.")
    ],
    "backslash_escapes": Annotated[
        bool | None, _option(help="Whether a backslash in quotes is an escape, as in Spark's CSV.")
    ],
}


def with_read_options(command: Command) -> Command:
    """Replace a command's `read_options` parameter with an option for each field."""

    def collect_options(separator: str | None = None, **values: Any) -> dict[str, ReadOptions]:
        return {"read_options": ReadOptions("\t" if separator == r"\t" else separator, **values)}

    return expand_parameter(command, "read_options", _READ_OPTIONS, collect_options)


def parse_column_names(values: list[str] | None) -> list[str]:
    """Return the names in a repeatable option whose values are comma-separated lists."""
    return [name for value in values or () for name in parse_list(value)]
