"""A model's inputs and outputs: all that a caller needs to know, without the trees."""

import re
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, Self

from treesmith.formatting import format_count

Precision = Literal["float32", "float64"]
Value = str | int | float | bool
ScoreKind = Literal["margin", "probability", "path_length"]

_NON_ESTIMATING_OBJECTIVES = "rank|pairlogit|query|survival|cox|quantile|expectile"


@dataclass(frozen=True)
class Feature:
    """One input column.

    A `category` feature reaches the trees as a code: the index of its value in `categories`,
    or the number itself where the model stores no values. A `hashed` feature reaches them as the
    low 32 bits, signed, of its text's CityHash64; an integer stands for its decimal text.
    """

    name: str
    kind: Literal["number", "category", "hashed"] = "number"
    categories: tuple[Value, ...] | None = None
    hashes: tuple[int, ...] | None = field(default=None, repr=False)
    """The hashes that occurred in training, if known."""
    max_unlisted_categories: int | None = None
    """For a hashed feature: how many of training's categories `hashes` may omit, if known."""
    integers_only: bool = False
    """Whether its thresholds are known only to the next integer, so that a fraction is an error."""
    is_used: bool = True
    """False if a pipeline drops the column: it may then hold anything, or be absent by name."""
    accepts_missing: bool = True
    bounds: tuple[float, ...] | None = None
    """If given, a number outside this closed interval is an error."""
    excluded_value: float | None = None
    """A number that is an error, such as the 0 whose logarithm a later step refuses."""
    allowed_values: tuple[float, ...] | None = None
    """If given, in ascending order, any other number is an error."""
    encoded_values: tuple[float, ...] | None = field(default=None, repr=False)
    """For a number that an encoder looks up: its categories, in ascending order. It is empty if
    the encoder looks up computed numbers. Only the load option `unseen_category` reads it."""
    unseen: Literal["inherit", "code", "error"] = "inherit"
    """An unseen category follows `Inputs.unseen_category`, gets `unseen_code`, or is an error."""
    none: Literal["missing", "code", "category", "error"] = "missing"
    """How None is encoded, which scikit-learn tells from NaN. With "code", it gets `none_code`, and
    with "error" it is refused, but only in the frames and arrays that the pipeline itself takes;
    a record's or file's null is still NaN. With "category" training saw None, so every null gets
    `none_code`."""
    missing_text: str | None = None
    """For a hashed feature behind an imputer: the text whose hash stands for a missing value."""

    @property
    def unseen_code(self) -> int:
        return len(self.categories or ())

    @property
    def none_code(self) -> int:
        return self.unseen_code + 1


@dataclass(frozen=True)
class IntegerRule:
    """Features whose integers a pipeline or blend may not read as it reads their float64 values."""

    features: tuple[int, ...]
    refused_types: tuple[str, ...] = ()
    """It is an error if their common type is one of these: NumPy's `log` of int8 is a float16."""
    narrowing: Literal["never", "matrices", "always"] = "never"
    """For which inputs LightGBM receives them as an integer array, if they all have integer types.
    It rounds that array to float32, so a value that this would change is an error."""


@dataclass(frozen=True)
class Inputs:
    """How users' data becomes the numbers that the trees see."""

    features: tuple[Feature, ...]
    named: bool
    """False if the names are generated, so that columns can only be matched by position."""
    precision: Precision
    """Every value is cast to this first."""
    zero_band: float = 0.0
    """After the cast, values whose magnitude is at most this become zero."""
    accepts_missing: bool = True
    absent: Literal["missing", "zero", "error"] = "zero"
    """What an absent entry of a sparse matrix means. With "error", sparse matrices are refused: a
    pipeline refuses them too or computes differently on them, or a blend's members disagree."""
    unseen_category: Literal["missing", "error"] = "missing"
    narrows_integer_arrays: bool = False
    """Whether integer arrays, unlike frames, pass through float32 whatever the precision."""
    codes_are_values: bool = False
    """Whether a category feature without stored values takes each value itself as its code."""
    unplaced_categories: tuple[tuple[Value, ...], ...] = ()
    """LightGBM stores the category lists of a pandas frame in column order, without the columns'
    names. These are the lists that could not be matched to features when the model was loaded."""
    unseen_policy: Literal["default", "library", "missing", "error"] = "default"
    """The load option `unseen_category`. The field of that name is the source library's rule."""
    codes_unconfirmed: bool = False
    """Whether a category feature's values may have been lost on saving, and nothing says that the
    data holds their codes. Named inputs carry values, so they are then refused."""
    type_groups: tuple[tuple[int, ...], ...] = ()
    """Sets of features that a pipeline computes on in their common type. A float32 column is read
    as float32 only if that type, by NumPy's promotion, is float32, and is otherwise widened. Where
    groups overlap, neither reading is exact for a mix of types, so that is an error."""
    polars_float32: Literal["float32", "float64", "error"] = "float32"
    """How a Polars frame's float32 columns in `type_groups` are read. Most of scikit-learn's steps
    widen them. With "error" only some of this pipeline's do, so that neither reading is exact."""
    absent_keys: Literal["error", "zero", "missing"] = "error"
    """What a record's absent key means for a number. Unless an error, a category is unseen."""
    key_separator: str | None = None
    """A DictVectorizer's separator. Its column names do not show where a key ends, so a record's
    key that starts with a feature's name and this separator is an error."""
    integer_rules: tuple[IntegerRule, ...] = ()


@dataclass(frozen=True)
class Origin:
    """Where a model came from, for reports. Predictions never depend on it."""

    library: str
    version: str = ""
    objective: str = ""
    rounds: int | None = None
    stored_rounds: int | None = None
    """More than `rounds` where early stopping or the `rounds` option left some out."""
    estimator: str = ""
    """Classifier, regressor or ranker, in lower case, if XGBoost's wrapper saved the model."""
    best_rounds: int | None = None
    """The number of rounds that early stopping chose, if the model records it."""
    members: tuple[str, ...] = ()
    """For a composite: a summary of each tree model, in the order of their trees."""
    mlflow_method: str = ""
    """For an MLflow model: what its scoring server calls. "predict" and "predict_proba" are an
    estimator's, and "booster" is a Booster's `predict`."""

    @property
    def estimates_target(self) -> bool:
        """False for ranking, survival, quantile and expectile objectives."""
        return not re.search(_NON_ESTIMATING_OBJECTIVES, self.objective, re.IGNORECASE)


@dataclass(frozen=True)
class Signature:
    inputs: Inputs
    outputs: int
    precision: Precision
    """The type of raw scores and predictions."""
    link: str
    labels: int
    """Labels per row: 0 for a regressor, 1 for a classifier, one per output if multi-label."""
    classes: tuple[Value, ...] | None
    """None where the model holds no class labels, so that a label is the class's index."""
    trees: int
    origin: Origin
    score_kind: ScoreKind = "margin"
    """What SHAP values sum to: "probability" for a binary forest, "path_length" for an isolation
    forest, and otherwise the raw score."""
    raw_description: str | None = None
    """For a composite, which takes no offset: what its raw scores and SHAP values stand for."""

    def summarize(self) -> str:
        origin = self.origin
        counts = {"tree": self.trees, "feature": len(self.inputs.features), "output": self.outputs}
        parts = [format_count(count, noun) for noun, count in counts.items()]
        if origin.rounds and origin.stored_rounds and origin.rounds < origin.stored_rounds:
            parts.append(f"the first {origin.rounds:,} of {origin.stored_rounds:,} rounds")
        source = " ".join(filter(None, (origin.library, origin.version, origin.objective)))
        return f"{source}: {', '.join(parts)}"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Read `to_dict`'s result from a library's description, which any release may have built.

        Absent keys take their defaults. Unknown keys are ignored: one that changes predictions
        comes with a new library format version.
        """
        features = [_build_record(Feature, feature) for feature in stored["inputs"]["features"]]
        rules = [
            _build_record(IntegerRule, rule) for rule in stored["inputs"].get("integer_rules", ())
        ]
        records = {"features": features, "integer_rules": rules}
        inputs = _build_record(Inputs, stored["inputs"] | records)
        origin = _build_record(Origin, stored["origin"])
        defaults = {
            "score_kind": _infer_score_kind(
                origin, stored["link"], stored["labels"], stored["outputs"]
            )
        }
        return _build_record(cls, defaults | stored | {"inputs": inputs, "origin": origin})


def _infer_score_kind(origin: Origin, link: str, label_count: int, output_count: int) -> ScoreKind:
    """Return `Signature.score_kind` for a library built by 0.1.0, which does not store it."""
    if origin.objective.startswith("IsolationForest"):
        return "path_length"
    has_forests = origin.library in ("scikit-learn", "treesmith")
    is_binary_average = (link, label_count, output_count) == ("identity", 1, 1)
    return "probability" if has_forests and is_binary_average else "margin"


def _build_record[T](record_type: type[T], stored: dict[str, Any]) -> T:
    names = {field.name for field in fields(record_type)}  # type: ignore[arg-type]
    return record_type(**{name: _to_tuples(stored[name]) for name in names & stored.keys()})


def _to_tuples(value: object) -> object:
    return tuple(map(_to_tuples, value)) if isinstance(value, list) else value
