"""`treesmith compile`: writes a shared library and its C header."""

import sys
from pathlib import Path
from typing import Annotated, Unpack

import typer

from treesmith import api
from treesmith.cli.options import with_load_options
from treesmith.compiler.toolchain.targets import find_target
from treesmith.files import check_output_path
from treesmith.options import LoadOptions


@with_load_options
def run(
    models: Annotated[
        list[Path],
        typer.Argument(metavar="MODEL...", help="A model file, or several whose mean to predict."),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="The library, beside which its header is written.",
            show_default="model.so",
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(help="The prefix of its symbols.", show_default="the output's stem"),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            help="Build for x86_64- or aarch64-linux, -linux-musl, -macos or -windows, or for "
            "wasm32. An output that ends in .a or .lib is then a static library.",
            show_default="this machine",
        ),
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Also compute SHAP values.")] = False,
    **load_options: Unpack[LoadOptions],
) -> None:
    """Compile a model to a shared library and a C header."""
    host_suffix = ".dll" if sys.platform == "win32" else ".so"
    output = output or Path(f"model{host_suffix if target is None else find_target(target).suffix}")
    for path in output, output.with_suffix(".h"):
        check_output_path(path, *models)
    source = models if len(models) > 1 else models[0]
    predictor = api.compile(
        source, output, name=name, target=target, explain=explain, **load_options
    )
    if predictor is None:
        print("Not checked: it cannot be loaded here. Call its self_test function where it runs.")
    else:
        print(predictor.signature.summarize())
        print(f"Self-check passed on {', '.join(predictor.library.iter_variants())}.")
    size = (output.stat().st_size if predictor is None else len(predictor.library.content)) / 1024
    print(f"Wrote {output} ({size:,.0f} KiB) and {output.with_suffix('.h')}.")
