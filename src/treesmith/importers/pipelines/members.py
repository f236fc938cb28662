"""Connects a tree model to the columns that a pipeline computes for it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from treesmith.errors import ModelError
from treesmith.importers.catboost.hashing import hash_categories
from treesmith.importers.overrides import get_package
from treesmith.importers.pipelines.columns import Column, is_nan
from treesmith.importers.pipelines.containers import Container, is_sparse
from treesmith.importers.pipelines.edges import ZERO_EDGES, find_edges, move_through_cast
from treesmith.importers.pipelines.trace import FINAL_ESTIMATOR_REMEDY, Member, Table, Trace
from treesmith.importers.raw_columns import UNSEEN_TEXT
from treesmith.model import reference
from treesmith.model.arrays import Array, compute_offsets
from treesmith.model.ensemble import Ensemble
from treesmith.model.signals import Reader, Statistic
from treesmith.model.signature import Feature, Inputs
from treesmith.model.transforms import StepFunction, Transform
from treesmith.runtime.inputs.values import format_category

_UNSEEN_HASH = float(hash_categories([UNSEEN_TEXT])[0])
_CONSTANT = Transform(StepFunction(np.empty(0), np.zeros(1), 0))


@dataclass(frozen=True)
class Reading:
    """How a model turns a column into the numbers that its trees see. Models may share one."""

    table: Table
    index: int
    inputs: Inputs
    """The model's input rules, with this column as the only feature."""

    def __hash__(self) -> int:
        """Leaves out `inputs`, whose categories take linear time to hash."""
        return hash((self.table, self.index))

    @classmethod
    def from_member(cls, member: Member, index: int) -> Reading:
        inputs, feature = member.ensemble.inputs, member.ensemble.inputs.features[index]
        features = (Feature("", feature.kind, feature.categories, feature.hashes),)
        zero_band = inputs.zero_band
        # LightGBM applies the band to sparse and Polars input only where it takes zero as missing.
        if (
            zero_band
            and _skips_zero_band(member.table.sample)
            and index not in member.zero_missing_features
        ):
            zero_band = 0.0
        rules = Inputs(features, False, inputs.precision, zero_band, absent=inputs.absent)
        return cls(member.table, index, rules)

    @property
    def column(self) -> Column:
        return self.table.columns[self.index]

    @property
    def feature(self) -> Feature:
        return self.inputs.features[0]

    def encode_values(self, values: Array) -> Array:
        """Return what the trees see for the column's `values`."""
        if self.feature.kind == "hashed":
            return self._hash_values(values)
        if (categories := self.feature.categories) is not None:
            codes = {value: code for code, value in enumerate(categories)}
            values = np.array([codes.get(value, np.nan) for value in values.tolist()])
        elif values.dtype == object:
            values = np.array([np.nan if item is None or is_nan(item) else item for item in values])
        return reference.cast_feature(self.inputs, 0, values.astype(np.float64, copy=False))

    def compute_bins(self, results: Array, edges: Array) -> Array:
        """Return numbers that are equal for those `results` which every split treats alike."""
        if self.feature.kind == "hashed":
            return np.nan_to_num(results, nan=_UNSEEN_HASH)
        return np.where(np.isnan(results), -1, np.searchsorted(edges, results, side="right"))

    def _hash_values(self, values: Array) -> Array:
        """All values that the model does not know get one hash."""
        texts = (format_category(value) for value in values.tolist())
        hashes = hash_categories(UNSEEN_TEXT if text is None else text for text in texts)
        hashes = hashes.astype(np.float64)
        known = self.feature.hashes
        return hashes if known is None else np.where(np.isin(hashes, known), hashes, _UNSEEN_HASH)


def add_member(ensemble: Ensemble, table: Table, trace: Trace) -> Member:
    """Record that `ensemble` reads `table`, and what it requires of those columns."""
    _check_member(ensemble, table)
    if ensemble not in trace.member_edges:
        trace.member_edges[ensemble] = find_edges(ensemble)
    edges = trace.member_edges[ensemble]
    if ensemble.inputs.unplaced_categories:  # LightGBM's category lists, without their columns.
        ensemble = replace(ensemble, inputs=_assign_category_lists(ensemble.inputs, table))
    inputs = ensemble.inputs
    for feature, column in zip(inputs.features, table.columns, strict=True):
        column.accepts_nan &= inputs.accepts_missing and feature.kind != "hashed"
        if feature.kind == "hashed":
            column.missing_texts.add(None)
        elif feature.categories is None:
            column.is_number = True
        else:
            is_closed = inputs.unseen_category == "error"
            categories = [*feature.categories, np.nan]
            column.add_categories(categories, is_closed=is_closed, none_is_nan=True)
    if ensemble.origin.library == "scikit-learn" and inputs.precision == "float32":
        trace.require_finite(table)  # All its estimators but histogram boosting validate.
        for column in table.columns if is_sparse(table.sample) else ():
            column.accepts_nan = False  # Its trees take missing values only in dense input.
    if table.sample is not None:
        indices = [
            index
            for index in edges
            if not table.columns[index].is_discrete and inputs.features[index].categories is None
        ]
        joined = np.concatenate([[], *(edges[index] for index in indices)])
        moved = move_through_cast(inputs, joined)
        offsets = compute_offsets([len(edges[index]) for index in indices])
        for index, (start, stop) in zip(indices, pairwise(offsets), strict=True):
            table.columns[index].edges += [moved[start:stop], ZERO_EDGES]
            if inputs.zero_band and _skips_zero_band(table.sample):
                table.columns[index].edges.append(edges[index])
    trace.mark_used(table)
    trace.members.append(Member(ensemble, table, edges))
    return trace.members[-1]


def rebase_member(
    member: Member, inputs: Inputs, transforms: Mapping[Reading, Transform]
) -> Ensemble:
    """Return the member's ensemble as a model of the raw features, which `inputs` describes."""
    ensemble = member.ensemble

    def rebase_reader[R: Reader](reader: R) -> R:
        feature = member.table.columns[reader.feature].feature
        transform: Transform | None = _CONSTANT
        if inputs.features[feature].kind == "hashed":
            transform = None
        elif reader.feature in member.edges:
            transform = transforms[Reading.from_member(member, reader.feature)]
        return replace(reader, feature=feature, transform=transform)

    signals = [s if isinstance(s, Statistic) else rebase_reader(s) for s in ensemble.signals]
    key_tables = [
        replace(table, parts=tuple(map(rebase_reader, table.parts)))
        for table in ensemble.key_tables
    ]
    return replace(ensemble, inputs=inputs, signals=tuple(signals), key_tables=tuple(key_tables))


def _check_member(ensemble: Ensemble, table: Table) -> None:
    inputs, library = ensemble.inputs, ensemble.origin.library
    if len(inputs.features) != len(table.columns):
        raise ModelError(
            f"the {library} model takes {len(inputs.features)} features, but the steps before it "
            f"give {len(table.columns)}; fit them together"
        )
    if ensemble.trees.linear:
        raise ModelError(
            f"the {library} model has linear leaves, which multiply their inputs, so preprocessing "
            f"cannot be folded into them; {FINAL_ESTIMATOR_REMEDY}"
        )
    if any(reader.transform for reader in ensemble.readers) or any(
        feature.integers_only for feature in inputs.features
    ):
        raise ModelError(
            f"the {library} model has input rules of its own, from a folded pipeline or a dump, "
            "which cannot be combined with others; pass the fitted object, or compile it separately"
        )


def _assign_category_lists(inputs: Inputs, table: Table) -> Inputs:
    """Only a column that reaches LightGBM unchanged can have had pandas' category type."""
    indices = [index for index, column in enumerate(table.columns) if column.is_raw]
    if len(indices) != len(inputs.unplaced_categories):
        raise ModelError(
            "the LightGBM model does not show which of its columns were pandas categories; "
            f"{FINAL_ESTIMATOR_REMEDY}, with those columns' names as category_columns"
        )
    features = list(inputs.features)
    for index, values in zip(indices, inputs.unplaced_categories, strict=True):
        features[index] = replace(features[index], kind="category", categories=values)
    return replace(inputs, features=tuple(features), unplaced_categories=())


def _skips_zero_band(sample: Container) -> bool:
    """LightGBM drops near-zero values as it reads a dense row, but not from CSR or Arrow data."""
    return is_sparse(sample) or get_package(type(sample)) == "polars"
