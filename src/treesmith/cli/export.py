"""`treesmith export`: writes a package for another language, C for firmware, or an ONNX graph."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Unpack

import typer

import treesmith
from treesmith.cli.options import ModelFile, drop_unset, format_flag, with_load_options
from treesmith.errors import DataError
from treesmith.options import LoadOptions

if TYPE_CHECKING:
    from treesmith.exporters.edge import Report

_LANGUAGES = ("java", "go", "rust", "node")
# Every other option is for C.
_FORMATS_BY_OPTION = {
    "name": ("c", *_LANGUAGES),
    "package_version": _LANGUAGES,
    "target": ("java", "go", "rust"),
    "explain": _LANGUAGES,
}


def _define_option(text: str, *flags: str, **settings: Any) -> object:
    return typer.Option(*flags, help=text, rich_help_panel="For C", **settings)


def _define_package_option(text: str, *flags: str, **settings: Any) -> object:
    return typer.Option(*flags, help=text, rich_help_panel="For packages", **settings)


@with_load_options
def run(
    model: ModelFile,
    to: Annotated[
        Literal["java", "go", "rust", "node", "c", "onnx"],
        typer.Option(case_sensitive=False, help="The package's language, or the format."),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A directory, or a file for ONNX.")
    ],
    name: Annotated[
        str | None,
        typer.Option(help="Names the package, or the C files and functions.", show_default="model"),
    ] = None,
    package_version: Annotated[
        str | None, _define_package_option("The package's version.", show_default="1.0.0")
    ] = None,
    target: Annotated[
        list[str] | None,
        _define_package_option(
            "A platform to run on, such as aarch64-linux; repeat it for several. Not for Node.",
            show_default="this machine and the common platforms",
        ),
    ] = None,
    explain: Annotated[
        bool, _define_package_option("Also compute SHAP values and reasons.", "--explain")
    ] = False,
    integer: Annotated[
        bool, _define_option("Use no floating-point operation.", "--integer")
    ] = False,
    input_type: Annotated[
        str | None,
        _define_option(
            "The input type: float32, float64, int8, uint8, int16, uint16 or int32.",
            metavar="TYPE",
            show_default="float32, or float64 if the thresholds need it",
        ),
    ] = None,
    leaf_bits: Annotated[
        int | None, _define_option("Bits in a fixed-point leaf: 8, 16 or 32.", show_default="16")
    ] = None,
    label_only: Annotated[bool, _define_option("Compute only the label.", "--label-only")] = False,
    vote: Annotated[
        bool, _define_option("Label by a majority of a forest's trees, in integers.", "--vote")
    ] = False,
    constant_time: Annotated[
        bool, _define_option("Execute the same instructions for every row.", "--constant-time")
    ] = False,
    unroll: Annotated[
        bool, _define_option("Write trees as branches: faster, and larger.", "--unroll")
    ] = False,
    max_flash: Annotated[
        str | None, _define_option("Fail unless it fits, as in 32KiB.", metavar="SIZE")
    ] = None,
    self_test: Annotated[
        bool, _define_option("Add test vectors and a self-test.", "--self-test")
    ] = False,
    cmake: Annotated[bool, _define_option("Add a CMakeLists.txt.", "--cmake")] = False,
    arduino: Annotated[
        bool, _define_option("Write an Arduino and PlatformIO library.", "--arduino")
    ] = False,
    **load_options: Unpack[LoadOptions],
) -> None:
    """Export a model as a Java, Go, Rust or Node package, as C for firmware, or as ONNX."""
    options = {
        key: value
        for key, value in locals().items()
        if key not in ("model", "to", "output", "load_options")
        and value is not None
        and value is not False
    }
    for key in options:
        formats = _FORMATS_BY_OPTION.get(key, ("c",))
        if to not in formats:
            raise DataError(f"{format_flag(key)} needs --to {'|'.join(formats)}")
    if to == "c":
        _print_report(treesmith.export_c(model, output, **options, **load_options))
    elif to == "onnx":
        treesmith.export_onnx(model, output, **load_options)
        print(f"wrote {output}")
    else:
        options = drop_unset(name=name, version=package_version, targets=target, explain=explain)
        package = treesmith.export_package(model, output, to, **options, **load_options)
        print(f"wrote    {len(package.files)} files in {output}")
        print(f"package  {package.name}")
        print(f"targets  {', '.join(package.targets)}")


def _print_report(report: Report) -> None:
    checked = f"on {report.checked_rows} rows" if report.checked_rows else "no: no C compiler here"
    print(f"wrote    {', '.join(map(str, report.files))}")
    print(f"input    {report.input_type}")
    print(f"flash    at most {report.flash:,} bytes on Cortex-M4, {report.tables:,} of them tables")
    print(f"stack    at most {report.stack:,} bytes")
    print(f"steps    at most {report.steps:,} comparisons a row")
    print(f"accuracy {report.accuracy}")
    print(f"checked  {checked}")
