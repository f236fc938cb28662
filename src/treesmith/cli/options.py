"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from treesmith.options import LOAD_OPTIONS, OptionType

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
ModelOrLibrary = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model file or a built library.")
]
Threads = Annotated[
    int | None, typer.Option(min=1, help="Threads to use.", show_default="every allowed core")
]
Command = Callable[..., None]


def drop_unset(**options: object) -> dict[str, Any]:
    """Return the options that are not None, so that the callee's defaults apply to the rest."""
    return {name: value for name, value in options.items() if value is not None}


def format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def expand_parameter(
    command: Command,
    name: str,
    options: Mapping[str, object],
    collect: Callable[..., dict[str, Any]],
) -> Command:
    """Replace the parameter `name` of `command` with `options`, given as annotations by name.

    `collect` converts the options that the user gave to the command's keyword arguments.
    """

    @functools.wraps(command)
    def wrapper(**arguments: object) -> None:
        values = drop_unset(**{option: arguments.pop(option) for option in options})
        command(**arguments, **collect(**values))

    parameters = list(inspect.signature(command).parameters.values())
    index = [parameter.name for parameter in parameters].index(name)
    parameters[index : index + 1] = [
        inspect.Parameter(option, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
        for option, hint in options.items()
    ]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def with_load_options(command: Command) -> Command:
    """Give a command the options of `treesmith.load`, passed on in its `**load_options`."""
    options = {name: _build_annotation(name, *option) for name, option in LOAD_OPTIONS.items()}
    return expand_parameter(command, "load_options", options, dict)


def _build_annotation(name: str, option_type: OptionType, help_text: str) -> object:
    declare = functools.partial(typer.Option, help=help_text, rich_help_panel="Reading the model")
    if (parse := option_type.parse) is None:
        return Annotated[bool | None, declare(format_flag(name))]

    def parse_argument(text: str) -> object:
        try:
            return parse(text)
        except ValueError:
            raise typer.BadParameter(f"{text!r} is not {option_type.description}") from None

    return Annotated[Any, declare(parser=parse_argument, metavar=option_type.metavar)]
