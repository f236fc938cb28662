"""The category normalizer: which of a model's categories a value denotes, on every interface.

`CategoryNormalizer.normalize_text` states the rule. Its subclasses supply the model's categories:
a list of values, or CatBoost's hashes. docs/data.md describes the rule for users.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import numpy as np

from treesmith.formatting import format_list, format_value
from treesmith.model.arrays import Array
from treesmith.model.signature import Feature, Inputs, Value
from treesmith.runtime.inputs.nulls import Sentinel
from treesmith.runtime.inputs.values import (
    InvalidValueError,
    decode_text,
    format_category,
    parse_number,
)

HashTexts = Callable[[Sequence[str]], Array]

MAX_SEARCHED_HASHES = 4096
"""A feature with more hashes is an identifier: new values are normal, and a guessed spelling
would collide with one of its 32-bit hashes more than once in a million guesses."""

_MAX_CACHED_TEXTS = 1024

LIBRARY_REMEDY = 'load the model with unseen_category="library" (--unseen-category library)'


class CategoryNormalizer(ABC):
    def __init__(self, inputs: Inputs) -> None:
        self.policy = inputs.unseen_policy

    @abstractmethod
    def find_similar(self, stripped: str) -> Collection[str]:
        """Return the known texts that equal `stripped` except for padding and letter case."""

    def normalize_text(self, text: str) -> str | None:
        """Return the known spelling of a text that has no exact match, or None if it is unseen."""
        if self.policy != "default":
            return None
        stripped = text.strip()
        if not (similar := self.find_similar(stripped)):
            return None
        if stripped in similar:
            return stripped
        same_case = [known for known in similar if known.strip() == stripped]
        if len(same_case) == 1:
            return same_case[0]
        difference = "padding" if same_case else "letter case"
        raise InvalidValueError(
            f"{format_value(text)} differs from the model's category "
            f"{format_list(sorted(same_case or similar))} only in {difference}; write it as in "
            f"training or, if it is a new category, {LIBRARY_REMEDY}"
        )


class StoredCategories(CategoryNormalizer):
    """A list of category values. A value's code is its index in the list."""

    def __init__(self, categories: Sequence[Value], inputs: Inputs, feature: Feature) -> None:
        super().__init__(inputs)
        self.categories = categories
        if feature.unseen == "error" and self.policy == "default":
            self.policy = "error"  # The pipeline's encoder refuses other spellings too.
        source_rule = inputs.unseen_category if feature.unseen == "inherit" else feature.unseen
        rule = source_rule if self.policy in ("default", "library") else self.policy
        self.rejects_unseen = rule == "error"
        self.unseen_code = feature.unseen_code if rule == "code" else -1
        self.sentinel_codes: dict[object, int] = {}
        if inputs.absent_keys != "error":
            self.sentinel_codes[Sentinel.ABSENT] = feature.unseen_code
        if feature.none in ("code", "category"):
            self.sentinel_codes[Sentinel.NONE] = feature.none_code
        self.codes: dict[object, int] = {value: code for code, value in enumerate(categories)}
        kinds = {isinstance(value, str) for value in categories}
        self.all_text, self.all_numbers = kinds == {True}, kinds == {False}

    def encode_value(self, value: object) -> int:
        """Return the code of a value that is not missing; -1 stands for missing."""
        if isinstance(value, Sentinel):
            if value not in self.sentinel_codes:
                raise InvalidValueError(
                    f"the value is {value.value}, which training never saw and which is not NaN; "
                    f"use one of {format_list(self.categories)}, or NaN for a missing value"
                )
            return self.sentinel_codes[value]
        if (code := self.find_code(value)) is not None:
            return code
        if self.rejects_unseen:
            raise InvalidValueError(
                f"training never saw the category {format_value(value)}; use one of "
                f"{format_list(self.categories)}, leave it missing, or load the model with "
                'unseen_category="missing" (--unseen-category missing)'
            )
        return self.unseen_code

    def find_code(self, value: object) -> int | None:
        """Return the value's code, -1 if it means missing, or None if it is unseen."""
        if (code := self.codes.get(value)) is not None:
            return code
        if not self.categories:  # The column was empty throughout training, so no split reads it.
            return self.unseen_code
        if isinstance(value, bytes):
            return self.find_code(decode_text(value))
        if isinstance(value, str) and (known := self.normalize_text(value)) is not None:
            return self.codes[known]
        if not self.all_text:
            return self._find_number(value)
        return None if isinstance(value, str) else self._find_number_as_text(value)

    def find_similar(self, stripped: str) -> Collection[str]:
        return self._texts_by_folded_text.get(stripped.casefold(), ())

    def _find_number(self, value: object) -> int | None:
        number = parse_number(value)
        if number is None and self.all_numbers and self.policy == "default":
            raise InvalidValueError(
                f"{format_value(value)} is not a number, as the model's categories are "
                f"({format_list(self.categories)}); correct it, or leave it missing"
            )
        if number != number:
            return -1
        code = self.codes.get(number)
        if code is None and (isinstance(value, str) or self.policy != "library"):
            return self._codes_by_float32_text.get(number)
        return code

    def _find_number_as_text(self, value: object) -> int | None:
        if self.policy == "library":
            return None
        is_boolean = isinstance(value, bool)
        text = str(value) if is_boolean else format_category(value) or str(value)
        if (code := self.codes.get(text)) is None and self.policy == "default":
            # It may be a code, or "007" that a parser read as 7: neither is an unseen category.
            raise InvalidValueError(
                f"{text:.60} is not text, as the model's categories are "
                f"({format_list(self.categories)}); pass the values, not their codes"
            )
        return code

    @cached_property
    def _texts_by_folded_text(self) -> dict[str, list[str]]:
        texts = defaultdict(list)
        for value in self.categories:
            if isinstance(value, str):
                texts[value.strip().casefold()].append(value)
        return texts

    @cached_property
    @np.errstate(over="ignore")
    def _codes_by_float32_text(self) -> dict[float | None, int]:
        """Float32 categories, keyed by the shorter decimal that a text file holds for them."""
        return {
            float(str(np.float32(value))): code
            for value, code in self.codes.items()
            if isinstance(value, float) and float(np.float32(value)) == value
        }


class HashedCategories(CategoryNormalizer):
    """Categories that the model knows only by their hashes, so other spellings must be guessed."""

    def __init__(self, feature: Feature, inputs: Inputs, hash_texts: HashTexts) -> None:
        super().__init__(inputs)
        self._hash_texts = hash_texts
        self.hashes = frozenset(feature.hashes or ())
        self._replacements: dict[str, int | None] = {}
        self.is_identifier = len(self.hashes) > MAX_SEARCHED_HASHES
        self.rejects_unseen = self.policy == "error"
        self.accepts_any_text = not self.rejects_unseen and (
            self.policy != "default" or not self.hashes
        )

    def encode_unknown(self, text: str) -> int | None:
        """Return the hash that replaces a text's unknown hash, or None to keep it."""
        try:
            return self._replacements[text]
        except KeyError:
            replacement = self._find_replacement(text)
        if len(self._replacements) < _MAX_CACHED_TEXTS:
            self._replacements[text] = replacement
        return replacement

    def _find_replacement(self, text: str) -> int | None:
        has_other_spellings = not self.is_identifier or text != text.strip()
        if has_other_spellings and (known := self.normalize_text(text)) is not None:
            return int(self._hash_texts([known])[0])
        if self.rejects_unseen:
            raise InvalidValueError(
                f"no split or statistic of the model knows the category {format_value(text)}; "
                f"correct it, or {LIBRARY_REMEDY}"
            )
        return None

    def find_similar(self, stripped: str) -> Collection[str]:
        if self.is_identifier:
            return self.filter_known([stripped])
        return self.filter_known([*{*list_paddings(stripped), *list_letter_cases(stripped)}])

    def filter_known(self, texts: Sequence[str]) -> list[str]:
        hashes = self._hash_texts(texts).tolist()
        return [text for text, value in zip(texts, hashes, strict=True) if value in self.hashes]


def list_paddings(text: str) -> list[str]:
    return [text, f" {text}", f"{text} ", f" {text} "]


def list_letter_cases(text: str) -> list[str]:
    return [text.lower(), text.upper(), text.title(), text.capitalize()]
