"""Typer's command classes, with no `<bool>` beside the flags in `--help`."""

from typer import Context
from typer.core import TyperCommand, TyperGroup, TyperOption


class Command(TyperCommand):
    def get_help(self, ctx: Context) -> str:  # type: ignore[override]
        for parameter in self.get_params(ctx):
            if isinstance(parameter, TyperOption) and parameter.is_flag:
                parameter.metavar = ""
        return super().get_help(ctx)


class Group(TyperGroup, Command):
    pass
