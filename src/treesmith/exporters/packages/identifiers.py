"""Derives valid, distinct identifiers from arbitrary names."""

import itertools
import unicodedata
from collections.abc import Callable, Collection, Sequence

MAX_IDENTIFIER_LENGTH = 64

JAVA_KEYWORDS = frozenset(
    """abstract assert boolean break byte case catch char class const continue default do double
    else enum extends false final finally float for goto if implements import instanceof int
    interface long native new null package private protected public return short static strictfp
    super switch synchronized this throw throws transient true try void volatile while""".split()  # noqa: SIM905
)
GO_KEYWORDS = frozenset(
    """break case chan const continue default defer else fallthrough for func go goto if import
    interface map package range return select struct switch type var""".split()  # noqa: SIM905
)
RUST_KEYWORDS = frozenset(
    """abstract as async await become box break const continue crate do dyn else enum extern false
    final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self
    static struct super trait true try type typeof unsafe unsized use virtual where while
    yield""".split()  # noqa: SIM905
)


def _is_letter(character: str) -> bool:
    """Whether every compiler accepts it: their Unicode versions differ, and all exceed 3.2."""
    categories = {unicodedata.category(character), unicodedata.ucd_3_2_0.category(character)}
    return categories <= {"Lu", "Ll", "Lo"} and character.isidentifier()


def split_words(name: str) -> list[str]:
    """Split at all but letters and ASCII digits, and where lower case turns to upper case."""
    text = ""
    for character in unicodedata.normalize("NFKC", name):
        if _is_letter(character) or "0" <= character <= "9":
            text += " " * (character.isupper() and text[-1:].islower()) + character
        elif not unicodedata.category(character).startswith("M"):
            text += " "
    # Dropping marks can leave letters side by side that compose.
    return unicodedata.normalize("NFKC", text)[:MAX_IDENTIFIER_LENGTH].split()


def _convert_case(word: str, change: Callable[[str], str]) -> str:
    """Change the case of each character that has a single letter in the other case."""
    pairs = ((character, change(character)) for character in word)
    return "".join(new if len(new) == 1 and _is_letter(new) else old for old, new in pairs)


def _capitalize_word(word: str) -> str:
    return _convert_case(word[0], str.upper) + word[1:]


def _list_lower_words(name: str) -> list[str]:
    words = [_convert_case(word, str.lower) for word in split_words(name)]
    return words if words and _is_letter(words[0][0]) else ["feature", *words]


def _join_words(words: Sequence[str]) -> str:
    """Concatenate, with an underscore between digits, so that 1.5 does not become 15."""
    joined = words[0]
    for word in words[1:]:
        joined += "_" * (joined[-1].isdigit() and word[0].isdigit()) + word
    return joined


def format_snake_case(name: str) -> str:
    return "_".join(_list_lower_words(name))


def format_camel_case(name: str) -> str:
    first, *others = _list_lower_words(name)
    return _join_words([first, *map(_capitalize_word, others)])


def format_pascal_case(name: str) -> str:
    """The result starts with an upper-case letter, so Go exports it."""
    words = list(map(_capitalize_word, split_words(name)))
    is_exported = words and unicodedata.category(words[0][0]) == "Lu"
    return _join_words(words if is_exported else ["Feature", *words])


def assign_identifiers(
    names: Sequence[str], format_name: Callable[[str], str], reserved: Collection[str]
) -> list[str]:
    """Return a distinct identifier for each name.

    A reserved word gets a trailing underscore. Among names that collide, one that needed no change
    keeps its spelling, or else the first; the others are numbered from 2.
    """
    bases = [base + "_" * (base in reserved) for base in map(format_name, names)]
    identifiers, taken = list(bases), set(bases)
    counters: dict[str, itertools.count[int]] = {}
    for index in sorted(range(len(names)), key=lambda index: names[index] != bases[index]):
        if (base := bases[index]) not in counters:
            counters[base] = itertools.count(2)
            continue
        numbered = (f"{base.rstrip('_')}_{number}" for number in counters[base])
        identifiers[index] = next(candidate for candidate in numbered if candidate not in taken)
        taken.add(identifiers[index])
    return identifiers
