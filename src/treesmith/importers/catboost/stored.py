"""A CatBoost model, read from either format. Field names follow the JSON export."""

from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct

from treesmith.errors import ModelError
from treesmith.importers.parsing import Int32, Int64
from treesmith.model.arrays import Array

NanTreatment = Literal["AsIs", "AsFalse", "AsTrue"]
CtrType = Literal[
    "Borders",
    "Buckets",
    "BinarizedTargetMeanValue",
    "FloatTargetMeanValue",
    "Counter",
    "FeatureFreq",
]
MEAN_TYPES = ("BinarizedTargetMeanValue", "FloatTargetMeanValue")
COUNTER_TYPES = ("Counter", "FeatureFreq")
EMPTY_KEY = 2**64 - 1


class Column(Struct, kw_only=True):
    feature_index: Int32
    """The index among features of the same type."""
    flat_feature_index: Int32
    feature_id: str = ""
    feature_name: str = ""


class FloatColumn(Column, kw_only=True):
    borders: list[float] | None = None
    has_nans: bool = False
    nan_value_treatment: NanTreatment = "AsIs"

    @property
    def missing_passes(self) -> bool:
        return self.has_nans and self.nan_value_treatment == "AsTrue"


class Element(Struct, frozen=True):
    """One element of a combination of features."""

    combination_element: Literal["cat_feature_value", "float_feature", "cat_feature_exact_value"]
    cat_feature_index: Int32 = -1
    float_feature_index: Int32 = -1
    border: float = 0.0
    value: Int64 = 0


class Ctr(Struct):
    """A target statistic over a combination of features."""

    identifier: Any
    """The key of its Counts."""
    elements: tuple[Element, ...]
    ctr_type: CtrType
    target_border_idx: Int32
    prior_numerator: float
    prior_denomerator: float
    shift: float
    scale: float
    borders: list[float] | None


@dataclass(frozen=True)
class Counts:
    """The training statistics of each key: class counts, a sum and a count, or one count."""

    keys: Array
    rows: Array
    denominator: int


@dataclass(frozen=True)
class Steps:
    """The nodes of non-symmetric trees."""

    child_offsets: Array
    """(nodes, 2): the offsets of the false and true children. Zero selects the node's `leaf`."""
    leaf: Array


@dataclass(frozen=True)
class StoredTrees:
    sizes: Array
    """Each tree's depth if symmetric, else its number of nodes."""
    conditions: Array
    """Indices into all float borders, then one-hot values, then CTR borders."""
    values: Array
    """(leaves, outputs)."""
    weights: Array
    steps: Steps | None


@dataclass(frozen=True)
class StoredModel:
    floats: list[FloatColumn]
    categoricals: list[Column]
    one_hots: list[tuple[int, list[int]]]
    """A categorical feature's index, and the hashes that it is compared with."""
    ctrs: list[Ctr]
    counts: dict[Any, Counts]
    trees: StoredTrees
    scale: float
    bias: Array
    info: dict[str, Any]


def reject_unsupported(**columns_by_kind: list[Column]) -> None:
    for kind, columns in columns_by_kind.items():
        if columns:
            name = columns[0].feature_id or str(columns[0].flat_feature_index)
            raise ModelError(
                f"the CatBoost model has the {kind} feature {name!r}, which treesmith cannot "
                "compute; train without it, or convert it to numbers or categories first"
            )
