"""The options that shape the generated firmware."""

from dataclasses import dataclass
from typing import Literal, TypedDict, get_args

from treesmith.compiler.embedded.input_types import check_integer_type, find_float64_feature
from treesmith.errors import DataError
from treesmith.model.ensemble import Ensemble

InputType = Literal["float32", "float64", "int8", "uint8", "int16", "uint16", "int32"]
LEAF_BITS = (8, 16, 32)


class OptionValues(TypedDict, total=False):
    integer: bool
    """Use no floating-point operation. Leaves become fixed-point."""
    input_type: InputType | None
    """The type of a row's values. By default float32, or float64 if the thresholds need it."""
    leaf_bits: int | None
    """The size of a fixed-point leaf: 8, 16 (the default) or 32."""
    label_only: bool
    """Omit everything but the classifier's label."""
    vote: bool
    """Label by a majority of a forest's trees, rather than by their mean probability."""
    constant_time: bool
    """Execute the same instructions for every row. Needs `integer`."""
    unroll: bool
    """Emit trees as branches rather than tables: faster, and larger."""


@dataclass(frozen=True)
class Options:
    """OptionValues, validated and with defaults."""

    integer: bool = False
    input_type: InputType = "float32"
    leaf_bits: int | None = None
    label_only: bool = False
    vote: bool = False
    constant_time: bool = False
    unroll: bool = False

    def __post_init__(self) -> None:
        if self.input_type not in get_args(InputType):
            choices = ", ".join(get_args(InputType))
            raise DataError(f"the input type {self.input_type!r} is unknown; use one of {choices}")
        if self.leaf_bits is not None and (self.leaf_bits not in LEAF_BITS or not self.integer):
            raise DataError(
                f"leaf_bits is {self.leaf_bits}: leaf bits must be 8, 16 or 32, "
                "and need an integer build (--integer)"
            )
        if self.vote:  # Votes are integers, and yield no scores.
            object.__setattr__(self, "integer", True)
            object.__setattr__(self, "label_only", True)
        if self.constant_time and not self.integer:
            raise DataError(
                "constant time needs an integer build (--integer), since floating-point "
                "arithmetic done in software takes longer for some numbers than for others"
            )
        if self.constant_time and self.unroll:
            raise DataError("unrolled trees do not take constant time; drop one of the two options")
        if self.constant_time and self.input_type == "float64":
            raise DataError("constant time takes no float64 input; use float32 or an integer type")


def create_options(ensemble: Ensemble, options: OptionValues) -> Options:
    """Validate `options` for `ensemble`, and choose an `input_type` if none is given."""
    if unknown := options.keys() - OptionValues.__optional_keys__:
        raise DataError(f"the export option {min(unknown)!r} is unknown; see docs/edge.md")
    if (input_type := options.get("input_type")) is None:
        feature = find_float64_feature(ensemble)
        if feature is not None and options.get("constant_time"):
            raise DataError(
                f"the thresholds of the feature {feature!r} need float64 input, which "
                "--constant-time does not take; choose an --input-type that holds the readings"
            )
        input_type = "float32" if feature is None else "float64"
    validated = Options(**{**options, "input_type": input_type})  # type: ignore[arg-type]
    if "float" not in input_type:
        check_integer_type(ensemble, input_type)
    elif names := [feature.name for feature in ensemble.inputs.features if feature.integers_only]:
        raise DataError(
            f"the model's dump rounded the thresholds of the integer feature {names[0]!r}, so a "
            f"{input_type} row would not be exact; choose an integer --input-type, or export "
            "the file that XGBoost's save_model writes"
        )
    return validated
