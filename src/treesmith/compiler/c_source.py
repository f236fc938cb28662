"""Renders the templates of codegen/, and escapes users' text for C."""

import re
from functools import cache
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np
from numpy.typing import DTypeLike

from treesmith.errors import DataError
from treesmith.version import __version__

CODEGEN = Path(str(files("treesmith.codegen")))


def resolve_symbol_prefix(name: str | None, stem: str = "model") -> str:
    """Validate `name` as a prefix for C symbols or, if it is None, derive one from `stem`."""
    if name is None:
        derived = re.sub(r"[^A-Za-z0-9]+", "_", stem).strip("_")
        is_valid = derived[:1].isalpha() and derived.lower() != "treesmith"
        return derived if is_valid else f"model_{derived}".rstrip("_")
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise DataError(
            f"the name {name!r} cannot begin a C symbol: "
            "use a letter, then letters, digits and underscores"
        )
    if name.lower() == "treesmith":
        raise DataError(f"the name {name!r} is reserved for the C interface: choose another")
    return name


def escape_comment(text: object) -> str:
    """Escape `text` to ASCII that cannot close a /* */ comment, open one or splice a line."""
    escaped = str(text).encode("unicode_escape").decode()
    escaped = re.sub(r"(?<=\*)/|(?<=/)\*|(?<=\?)\?", r" \g<0>", escaped)
    return f"{escaped}." if escaped.endswith("\\") else escaped


def format_string_literal(text: object) -> str:
    """Return a C string literal that holds the UTF-8 of `text`."""
    printable = set(range(32, 127)) - set(b'"\\?')
    encoded = str(text).encode(errors="surrogatepass")
    return '"' + "".join(chr(b) if b in printable else f"\\{b:03o}" for b in encoded) + '"'


def get_c_type(source: np.ndarray | DTypeLike) -> str:
    """Return the C type of an array's items, or of a dtype."""
    name = (source.dtype if isinstance(source, np.ndarray) else np.dtype(source)).name
    return {"float32": "float", "float64": "double"}.get(name, f"{name}_t")


def render_template(template: str, **context: object) -> str:
    return load_templates().get_template(template).render(context)


@cache
def load_templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(CODEGEN),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(version=__version__)
    environment.filters.update(comment=escape_comment, ctype=get_c_type)
    return environment
