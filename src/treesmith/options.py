"""The options of `treesmith.load`. The command line and settings files derive theirs from them."""

import csv
import io
import json
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Annotated, Literal, TypedDict, cast, get_args

import numpy as np

from treesmith.errors import DataError
from treesmith.files import StrPath, read_bytes
from treesmith.model.signature import Value

UnseenCategory = Literal["library", "missing", "error"]
Booster = Literal["gbtree", "dart", "gblinear"]


@dataclass(frozen=True)
class OptionType:
    """The values that an option takes."""

    description: str
    """Completes the sentence "rounds must be ..."."""
    is_valid: Callable[[object], bool]
    metavar: str = ""
    parse: Callable[[str], object] | None = None
    """Parses a command-line argument, or raises ValueError. A flag has none."""


def parse_list(text: str) -> list[str]:
    """Split at commas and line ends. Items are quoted as in CSV, so one may contain a comma."""
    lines = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True)
    return [item for line in lines for item in line]


def _is_finite(value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return False
    return bool(abs(cast(float, value)) <= float(np.finfo(np.float32).max))


def _is_finite_list(value: object) -> bool:
    items = value if isinstance(value, tuple) and value else (value,)
    return all(map(_is_finite, items))


def _is_weight_list(value: object) -> bool:
    return isinstance(value, tuple) and _is_finite_list(value) and min(value) >= 0 and any(value)


def _is_distinct_list(value: object, *types: type) -> bool:
    return (
        isinstance(value, tuple)
        and all(isinstance(item, types) for item in value)
        and len(set(value)) == len(value)
    )


def _define_choice(choices: tuple[str, ...]) -> OptionType:
    description = "one of " + ", ".join(map(repr, choices))
    return OptionType(description, choices.__contains__, "|".join(choices), str)


COUNT = OptionType(
    "an integer of 1 or more", lambda value: type(value) is int and value > 0, "N", int
)
NUMBER = OptionType(
    "a number", lambda value: isinstance(value, float) or _is_finite(value), "VALUE", float
)
NUMBERS = OptionType(
    "a finite number, or a list with one per output",
    _is_finite_list,
    "VALUE,...",
    lambda text: [float(item) for item in parse_list(text.strip("[]"))],
)
PROBABILITY = OptionType(
    "a number from 0 to 1",
    lambda value: _is_finite(value) and 0 <= cast(float, value) <= 1,
    "P",
    float,
)
WEIGHTS = OptionType(
    "a list of numbers, none negative and not all zero",
    _is_weight_list,
    "W,...",
    NUMBERS.parse,
)
LABELS = OptionType(
    "a list of distinct labels, all text or all numbers",
    lambda value: _is_distinct_list(value, str) or _is_distinct_list(value, int, float),
    "A,B,...",
    parse_list,
)
NAMES = OptionType(
    "a list of distinct strings", lambda value: _is_distinct_list(value, str), "A,B,...", parse_list
)
TEXT = OptionType("a string", lambda value: isinstance(value, str), "NAME", str)
FLAG = OptionType("True or False", lambda value: isinstance(value, bool))
JSON_DOCUMENT = OptionType(
    "a JSON file's path, JSON text or a dict", lambda value: isinstance(value, str), "FILE", str
)


class LoadOptions(TypedDict, total=False):
    """The keywords of `treesmith.load`, each with its type and help. None is the default."""

    rounds: Annotated[int | None, COUNT, "Use only the first N boosting rounds."]
    missing: Annotated[
        float | None, NUMBER, "The value that stood for missing when XGBoost trained."
    ]
    classes: Annotated[Iterable[Value] | None, LABELS, "The class labels, in the model's order."]
    feature_names: Annotated[
        Iterable[str] | None, NAMES, "The feature names, in the model's order."
    ]
    category_columns: Annotated[
        Iterable[str] | None,
        NAMES,
        "The features that were pandas categories, if a LightGBM model does not show it.",
    ]
    category_codes: Annotated[
        bool | None,
        FLAG,
        "The data holds training's category codes, for a model that stores no category values.",
    ]
    unseen_category: Annotated[
        UnseenCategory | None,
        _define_choice(get_args(UnseenCategory)),
        "Treat a category that training never saw exactly as the source library does, as "
        "missing, or as an error.",
    ]
    threshold: Annotated[
        float | None,
        PROBABILITY,
        "Label a row as the second class where its probability is at least this.",
    ]
    weights: Annotated[
        Iterable[float] | None, WEIGHTS, "For a list of models: each one's weight in the mean."
    ]
    config: Annotated[
        StrPath | Mapping[str, object] | None,
        JSON_DOCUMENT,
        "For an XGBoost dump: the result of booster.save_config().",
    ]
    objective: Annotated[str | None, TEXT, "For an XGBoost dump without a config: the objective."]
    base_score: Annotated[
        float | Iterable[float] | None,
        NUMBERS,
        "For an XGBoost dump without a config: the base score.",
    ]
    booster: Annotated[
        Booster | None,
        _define_choice(get_args(Booster)),
        "For an XGBoost dump without a config: the booster that trained it.",
    ]
    tree_count: Annotated[
        int | None, COUNT, "For an XGBoost dump without a config: the model's number of trees."
    ]
    trust_pickle: Annotated[
        bool | None, FLAG, "Read pickle and joblib files, which runs their code. Not for serve."
    ]


LOAD_OPTIONS: dict[str, tuple[OptionType, str]] = {
    name: annotation.__metadata__ for name, annotation in LoadOptions.__annotations__.items()
}
"""The type and help of each option, by name."""


def validate_load_options(options: Mapping[str, object]) -> LoadOptions:
    """Return the options that are not None as built-in values, whose `repr` omits nothing.

    Lists become tuples, and JSON documents their text.
    """
    validated = {}
    for name, value in options.items():
        if name not in LOAD_OPTIONS:
            closest = get_close_matches(name, LOAD_OPTIONS, n=len(LOAD_OPTIONS), cutoff=0)
            raise DataError(
                f"there is no option {name!r}; the options for reading a model are "
                + ", ".join(closest)
            )
        if value is None:
            continue
        option_type, _ = LOAD_OPTIONS[name]
        validated[name] = _read_json(value) if option_type is JSON_DOCUMENT else _to_builtin(value)
        if not option_type.is_valid(validated[name]):
            raise DataError(f"{name} must be {option_type.description}, not {value!r:.80}")
    return cast(LoadOptions, validated)


def _read_json(document: object) -> object:
    if isinstance(document, Mapping):
        return json.dumps(dict(document), default=str)
    if isinstance(document, str) and document.lstrip().startswith("{"):
        return document
    if isinstance(document, str | os.PathLike):
        return read_bytes(document).decode("utf-8-sig", errors="replace")
    return document


def _to_builtin(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, str):
        return str.__str__(value)  # A subclass, such as an enum, has a `repr` of its own.
    if isinstance(value, Iterable) and not isinstance(value, bytes | Mapping | Set):
        return tuple(map(_to_builtin, value))
    return value
