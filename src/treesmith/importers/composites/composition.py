"""One symbolic evaluation of a scikit-learn estimator, from its raw features to its scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sklearn.base import is_regressor

from treesmith.errors import ModelError
from treesmith.importers.composites.scores import Member, Scores
from treesmith.importers.overrides import reject_overrides
from treesmith.importers.pipelines.members import add_member
from treesmith.importers.pipelines.steps import select_columns
from treesmith.importers.pipelines.trace import Table, Trace
from treesmith.importers.sklearn.attributes import check_estimator_fitted
from treesmith.model.ensemble import Ensemble, Output

ModelTracer = Callable[[Any, Table, "Composition"], Scores]


@dataclass(eq=False)
class Composition:
    trace: Trace
    tracers: Mapping[type, ModelTracer]
    import_member: Callable[[Any], Ensemble]
    members: list[Member] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    """What each member reads. Unless that is raw, the member is among `trace.members` too."""
    has_dot_product: bool = False
    """Whether the estimator calls BLAS, whose rounding depends on the batch size."""
    _raw_selections: set[Table] = field(default_factory=set)

    def trace_model(self, model: Any, table: Table) -> Scores:
        """Return the scores that `model` gives for `table`, and record its tree models."""
        reject_overrides(model)
        for model_type in type(model).__mro__:
            if model_type in self.tracers:
                check_estimator_fitted(model)
                return self.tracers[model_type](model, table, self)
        return self.trace_member(model, table)

    def trace_members(self, models: Sequence[Any], table: Table) -> list[Scores]:
        """Trace the models whose results a meta-estimator combines."""
        all_scores = [self.trace_model(model, table) for model in models]
        for model, scores in zip(models, all_scores, strict=True):
            if hasattr(model, "predict_proba") and not scores.class_indices:
                raise ModelError(
                    f"the {type(model).__name__} has a custom objective, so it predicts no "
                    "probabilities to combine; fit it with a built-in objective"
                )
        return all_scores

    def trace_member(self, model: Any, table: Table) -> Scores:
        ensemble = self.import_member(model)
        if ensemble.label and not hasattr(model, "predict_proba") and is_regressor(model):
            ensemble = replace(ensemble, label=None)  # Such as one with a logistic objective.
        elif ensemble.label and ensemble.origin.objective == "binary:logitraw":
            # XGBClassifier.predict_proba applies the sigmoid, but its labels follow the margin.
            label = replace(ensemble.label, scores="raw")
            ensemble = replace(ensemble, output=Output("sigmoid"), label=label)
        if not self.is_raw(table):
            add_member(ensemble, table, self.trace)
        elif (count := len(ensemble.inputs.features)) != len(table.columns):
            raise ModelError(
                f"the {type(model).__name__} takes {count} features, but the estimator around it "
                f"takes {len(table.columns)}; fit them on the same columns"
            )
        self.members.append(Member.from_ensemble(ensemble))
        self.tables.append(table)
        return self.members[-1].scores

    def is_raw(self, table: Table) -> bool:
        """Whether the table holds raw columns, which no step has transformed."""
        return table is self.trace.raw or table in self._raw_selections

    def select_columns(self, table: Table, indices: Sequence[int]) -> Table:
        selection = select_columns(table, indices, as_array=True)
        if self.is_raw(table):
            self._raw_selections.add(selection)
        return selection
