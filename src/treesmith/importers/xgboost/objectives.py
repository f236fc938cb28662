"""Each XGBoost objective's link function, label rule and base margin."""

import ctypes
from dataclasses import dataclass

import numpy as np

from treesmith.errors import ModelError
from treesmith.formatting import format_value
from treesmith.importers.validation import build_unsupported_error
from treesmith.model.arrays import Array
from treesmith.model.ensemble import LabelRule
from treesmith.model.floating_point import load_math_library

Version = tuple[int, ...]

LATEST_VERSION: Version = (3, 5)
EPSILON = np.float32(1e-6)

LINKS = {
    **dict.fromkeys(("reg:squarederror", "reg:linear", "reg:squaredlogerror"), "identity"),
    **dict.fromkeys(("reg:pseudohubererror", "reg:absoluteerror", "binary:logitraw"), "identity"),
    **dict.fromkeys(("rank:pairwise", "rank:ndcg", "rank:map", "reg:normal"), "identity"),
    **dict.fromkeys(("binary:logistic", "reg:logistic"), "sigmoid"),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie"), "exp"),
    "survival:cox": "exp",
    "survival:aft": "wide_exp",
    **dict.fromkeys(("multi:softprob", "multi:softmax"), "softmax"),
    "binary:hinge": "step",
    "reg:quantileerror": "sorted",
    "reg:expectileerror": "rising",
}
CLAMPED_LOG_LINKS = ("count:poisson", "reg:tweedie", "survival:cox")

# XGBClassifier thresholds any prediction at 0.5, even the margins of binary:logitraw.
ABOVE_HALF = LabelRule("above", "prediction", 0.5)


@dataclass(frozen=True)
class Objective:
    """An objective, with the semantics of the version that wrote the model."""

    name: str
    version: Version

    def __post_init__(self) -> None:
        if self.name not in LINKS:
            raise build_unsupported_error(f"XGBoost's objective {format_value(self.name)}")

    def get_link(self, output_count: int) -> str:
        link = LINKS[self.name]
        if link == "sorted" and self.version < (3, 4):
            return "identity"
        return "identity" if link in ("sorted", "rising") and output_count == 1 else link

    @property
    def label(self) -> LabelRule | None:
        if self.name.startswith("multi:"):
            return LabelRule("argmax", "raw" if self.name == "multi:softmax" else "prediction")
        return ABOVE_HALF if self.name.startswith("binary:") else None

    def compute_base_margins(self, scores: Array) -> Array:
        """Apply the inverse link to float32 base scores, with XGBoost's exact operations."""
        link, margins = LINKS[self.name], scores.copy()
        if link == "sigmoid" or (self.name == "binary:logitraw" and self.version < (1, 3, 1)):
            if self.version >= (3, 2) and ((scores >= 0) & (scores <= 1)).all():
                margins = np.clip(scores, EPSILON, 1 - EPSILON)
            margins = -_call_libm("logf", 1 / margins - 1)
        elif link in ("exp", "wide_exp"):
            if self.version >= (3, 5) and self.name in CLAMPED_LOG_LINKS and (scores >= 0).all():
                margins = np.maximum(scores, EPSILON)
            margins = _call_libm("logf", margins)
        elif link == "rising":
            steps = np.maximum(np.diff(scores) - EPSILON, EPSILON)
            margins[1:] = steps + _call_libm("logf", -_call_libm("expm1f", -steps))
        if np.isnan(margins).any():
            raise ModelError(
                f"the base score {scores.tolist()!s:.60} is outside the range of {self.name}; "
                "it must be on the scale of predictions"
            )
        return margins


def _call_libm(name: str, values: Array) -> Array:
    """Apply a C library function, as XGBoost does. NumPy's can differ in the last bit."""
    function = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, load_math_library()))
    return np.array([function(value) for value in values.tolist()], np.float32)
