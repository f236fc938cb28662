"""What a package exposes, in any language: typed features, labels and result sizes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from treesmith.compiler.native.workspace import BLOCK_ROWS
from treesmith.errors import ModelError
from treesmith.model.signature import Feature, Inputs, Signature, Value

ValueType = Literal["number", "integer", "boolean", "text"]

MAX_EXACT_INTEGER = 2**53
# A batch is passed to C in chunks of about this many values, which bounds its scratch memory.
CHUNK_VALUE_COUNT = 2**17
MIN_CHUNK_ROWS = 64


@dataclass(frozen=True)
class Field:
    """A feature that the model uses."""

    index: int
    name: str
    type: ValueType
    """Never "integer": C takes a numeric category as a float64."""
    categories: tuple[Value, ...]
    is_hashed: bool
    is_code: bool
    """Whether it is a category that the model knows only by its code from training."""
    defaults_to_zero: bool
    """Whether an unset value is zero rather than missing, as for a DictVectorizer."""


@dataclass(frozen=True)
class Interface:
    signature: Signature
    fields: tuple[Field, ...]
    label_type: ValueType
    labels: tuple[Value, ...]
    """The label of each class index, or nothing for a regressor."""

    @classmethod
    def from_signature(cls, signature: Signature) -> Self:
        inputs = signature.inputs
        _check_categories(inputs)
        fields = tuple(
            _create_field(index, feature, inputs)
            for index, feature in enumerate(inputs.features)
            if feature.is_used
        )
        class_count = max(2, signature.outputs) if signature.labels == 1 else 2
        labels = (signature.classes or tuple(range(class_count))) if signature.labels else ()
        label_type = infer_value_type(labels)
        return cls(signature, fields, label_type, _convert_values(labels, label_type))

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.signature.inputs.features]

    @property
    def feature_count(self) -> int:
        return len(self.signature.inputs.features)

    @property
    def has_text(self) -> bool:
        return any(field.type == "text" for field in self.fields)

    @property
    def accepts_matrix(self) -> bool:
        """Whether a record's numbers need no encoding, so that a matrix of them means the same."""
        return not any(field.type == "text" or field.categories for field in self.fields)

    @property
    def allows_absent_keys(self) -> bool:
        return self.signature.inputs.absent_keys != "error"

    @property
    def chunk_rows(self) -> int:
        return max(MIN_CHUNK_ROWS, min(BLOCK_ROWS, CHUNK_VALUE_COUNT // self.feature_count))


def infer_value_type(values: Sequence[Value]) -> ValueType:
    """Return the type that holds all `values` exactly in every language; else they become text."""
    if all(isinstance(value, bool) for value in values):
        return "boolean"
    if any(isinstance(value, str) or not abs(value) <= MAX_EXACT_INTEGER for value in values):
        return "text"
    return "integer" if all(isinstance(value, int) for value in values) else "number"


def _convert_values(values: Sequence[Value], value_type: ValueType) -> tuple[Value, ...]:
    convert = {"number": float, "integer": int, "boolean": bool, "text": str}[value_type]
    return tuple(map(convert, values))


def _create_field(index: int, feature: Feature, inputs: Inputs) -> Field:
    is_hashed, categories = feature.kind == "hashed", feature.categories or ()
    value_type: ValueType = "number"
    if categories:
        value_type = infer_value_type(categories)
    elif is_hashed or feature.unseen != "inherit":
        value_type = "text"
    is_number = value_type == "number" and not categories
    return Field(
        index,
        feature.name,
        "number" if value_type == "integer" else value_type,
        _convert_values(categories, value_type),
        is_hashed,
        is_code=is_number and feature.kind == "category",
        defaults_to_zero=is_number and inputs.absent_keys == "zero",
    )


def _check_categories(inputs: Inputs) -> None:
    """Refuse a model whose records are ambiguous, since a package takes nothing else."""
    if inputs.unplaced_categories:
        raise ModelError(
            "the model stores category values but not the features that they belong to, so a "
            "package could not encode records; name the features with category_columns "
            "(--category-columns)"
        )
    if inputs.codes_unconfirmed:
        raise ModelError(
            "the model stores no category values, so a package could not encode records; if they "
            "will hold training's category codes, say so with category_codes (--category-codes)"
        )
