"""Parses a model's settings file: the options of `treesmith.load` and those of the server."""

import tomllib
from collections.abc import Mapping
from pathlib import Path

from treesmith.options import LOAD_OPTIONS, validate_load_options
from treesmith.serve.repository.rollout import ROLLOUT_OPTIONS, parse_rollout

FILENAME = "settings.toml"
ACCEPT_INPUTS = "accept_inputs"

_SERVER_OPTION_TYPES = {"explain": bool, ACCEPT_INPUTS: str}
_SERVER_OPTIONS = {*_SERVER_OPTION_TYPES, *ROLLOUT_OPTIONS}
OPTION_NAMES = {*LOAD_OPTIONS, *_SERVER_OPTIONS}


def parse_model_settings(text: str, directory: Path) -> dict[str, object]:
    """Raises ValueError for a syntax error or an invalid option."""
    options = tomllib.loads(text)
    for name, kind in _SERVER_OPTION_TYPES.items():
        if name in options and not isinstance(options[name], kind):
            raise ValueError(f"{name} must be a {kind.__name__}, not {options[name]!r:.80}")
    parse_rollout(options)
    if isinstance(config := options.get("config"), str) and not config.lstrip().startswith("{"):
        options["config"] = directory / config
    validate_load_options(
        {name: value for name, value in options.items() if name not in _SERVER_OPTIONS}
    )
    return options


def select_build_options(options: Mapping[str, object]) -> dict[str, object]:
    """Return the options that a build depends on. Changing any other takes no rebuild."""
    excluded = (ACCEPT_INPUTS, *ROLLOUT_OPTIONS)
    return {name: value for name, value in options.items() if name not in excluded}
