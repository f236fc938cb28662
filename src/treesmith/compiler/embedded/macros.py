"""The macros by which a header names features, classes and categories."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from treesmith.model.ensemble import Ensemble
from treesmith.model.signature import Feature

# C99 distinguishes macro names by their first 63 characters.
MAX_IDENTIFIER_PART = 40


@dataclass(frozen=True)
class MacroGroup:
    """Macros whose values count from zero."""

    kind: str
    members: list[tuple[str, str]]
    """Each macro's name, and the user's text that it stands for."""
    feature_name: str = ""
    special_codes: tuple[tuple[str, int, str], ...] = ()
    """The macro, value and meaning of each code that stands for no stored category."""


def list_macro_groups(ensemble: Ensemble, prefix: str) -> list[MacroGroup]:
    features, used = ensemble.inputs.features, {f"{prefix}_FEATURE_NAMES", f"{prefix}_CLASS_NAMES"}

    def assign_macros(stem: str, values: Iterable[object]) -> list[tuple[str, str]]:
        members = []
        for index, text in enumerate(map(str, values)):
            macro = f"{prefix}_{stem}_{_to_identifier(text) or f'AT_{index}'}"
            while macro in used:
                macro += f"_AT_{index}"
            used.add(macro)
            members.append((macro, text))
        return members

    texts = {
        "FEATURE": [feature.name for feature in features],
        "HASH": [feature.name for feature in features if feature.kind == "hashed"],
        "CLASS": ensemble.signature.classes or (),
    }
    groups = [
        MacroGroup(kind, assign_macros(kind, names)) for kind, names in texts.items() if names
    ]
    for index, feature in enumerate(features):
        if feature.kind == "category" and feature.categories:
            members = assign_macros(
                f"CATEGORY_{_to_identifier(feature.name) or index}", feature.categories
            )
            special_codes = tuple(
                (assign_macros(stem, [feature.name])[0][0], code, meaning)
                for stem, code, meaning in _list_special_codes(feature)
            )
            groups.append(MacroGroup("CATEGORY", members, feature.name, special_codes))
    return groups


def _list_special_codes(feature: Feature) -> Iterator[tuple[str, int, str]]:
    if feature.unseen == "code":
        yield "UNSEEN", feature.unseen_code, "Any category that training did not see."
    if feature.none == "category":
        yield "NONE", feature.none_code, "A missing value, which training saw as None."
    elif feature.none == "code":
        yield "NONE", feature.none_code, "Python's None, which the pipeline tells from NaN."


def _to_identifier(text: str) -> str:
    decomposed = unicodedata.normalize("NFKD", re.sub(r"^-(?=\d)", "minus ", text))
    words = re.findall(r"[A-Z0-9]+", decomposed.encode("ascii", "ignore").decode().upper())
    return "_".join(words)[:MAX_IDENTIFIER_PART].rstrip("_")
