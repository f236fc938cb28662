"""Validation that all importers share."""

from collections.abc import Iterable

import msgspec

from treesmith.errors import ModelError
from treesmith.formatting import format_value
from treesmith.model.arrays import check_model

MAX_FEATURES = 2**22
MAX_OUTPUTS = 2**17


def check_size(feature_count: int, output_count: int) -> None:
    """Validate counts that a file declares. Call this before allocating memory by them."""
    limits = (feature_count, MAX_FEATURES, "features"), (output_count, MAX_OUTPUTS, "outputs")
    for count, limit, noun in limits:
        check_model(count > 0, f"it declares {count} {noun}")
        if count > limit:
            raise ModelError(
                f"the model has {count:,} {noun}, and the limit is {limit:,}; train it on fewer"
            )


def check_fitted(model: object, is_fitted: bool) -> None:
    if not is_fitted:
        raise ModelError(f"this {type(model).__name__} is not fitted; pass a fitted model")


def build_damage_error(problem: str) -> ModelError:
    return ModelError(f"the model is damaged: {problem}; save it again from its source")


def build_unsupported_error(description: str) -> ModelError:
    return ModelError(
        f"treesmith does not know {description}, so it cannot guarantee exact predictions; "
        "upgrade treesmith, or train without it"
    )


def reject_unknown_fields(fields: Iterable[str], known: Iterable[str], owner: str) -> None:
    if unknown := set(fields).difference(known):
        raise build_unsupported_error(f"the field {format_value(min(unknown))} of {owner}")


def convert_field[T](value: object, field_type: type[T], name: str) -> T:
    """Validate a value from a model file. Numbers may be written as text; None means missing."""
    try:
        return msgspec.convert(value, field_type, strict=False)
    except msgspec.ValidationError as error:
        problem = "missing" if value is None else f"malformed ({error!s:.200})"
        raise build_damage_error(f"its {name} is {problem}") from error
