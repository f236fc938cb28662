"""A compiled model that scores encoded columns repeatedly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from treesmith import api
from treesmith.datasets.targets import Targets
from treesmith.errors import DataError
from treesmith.formatting import format_list
from treesmith.importers import load
from treesmith.metrics.metric import EMPTY, InputKind, Predictions
from treesmith.model.arrays import Array
from treesmith.model.classes import find_classes
from treesmith.model.ensemble import Ensemble
from treesmith.model.signature import Signature
from treesmith.options import validate_load_options
from treesmith.runtime.encoded_rows import EncodedRows
from treesmith.runtime.predictor import Predictor

MAX_DENSIFIED_CELLS = 2**30


@dataclass(frozen=True)
class LoadedModel:
    predictor: Predictor
    ensemble: Ensemble | None
    """None for a built library, which does not expose its trees."""
    classes: tuple[object, ...] | None
    """The labels (or indices) in the model's order; None unless it predicts one class per row."""

    @classmethod
    def open(
        cls, source: object, explain: bool = False, *, shares_classes: bool = False, **options: Any
    ) -> Self:
        """Open a Predictor, a built library or any source that `treesmith.load` accepts.

        shares_classes: the `classes` option applies to several models, so a model that stores the
            same labels in another order keeps its stored order.
        """
        if isinstance(source, cls):
            return source
        labels = tuple(validate_load_options(options).get("classes") or ())
        options.pop("classes", None)
        if api.is_built(source):
            ensemble, predictor = None, api.open_model(source, explain, **options)
        else:
            ensemble = load(source, **options)
            predictor = api.open_model(ensemble, explain)
        return cls(
            predictor, ensemble, _resolve_classes(predictor.signature, labels, shares_classes)
        )

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.predictor.signature.inputs.features]

    def check_targets(self, targets: Targets, scoring: object) -> None:
        signature = self.predictor.signature
        if targets.classes is None and targets.values[0].size != signature.outputs:
            raise DataError(
                f"the model has {signature.outputs} outputs and y has {targets.values[0].size}; "
                "pass one column of y per output"
            )
        if scoring is None and not signature.origin.estimates_target:
            raise DataError(
                f"the scores of a {signature.origin.objective} model do not estimate y, so there "
                "is no default metric; choose one with scoring= (--metric)"
            )

    def encode_columns(self, x: object) -> list[Array]:
        """Return each feature's numbers, codes or hashes as a separate array."""
        rows = self.predictor.encode(x)
        if hasattr(x, "nnz") and rows.row_count * len(self.names) > MAX_DENSIFIED_CELLS:
            raise DataError(
                f"the sparse matrix has more than {MAX_DENSIFIED_CELLS:,} cells in dense form; "
                "pass a sample of its rows"
            )
        return rows.to_columns()

    def wrap_columns(self, columns: list[Array]) -> EncodedRows:
        return EncodedRows.from_columns(self.predictor.signature.inputs, columns)

    def predict_columns(
        self, columns: list[Array], input_kind: InputKind, offset: object, threads: int | None
    ) -> Predictions:
        """Compute only the predictions that a metric with this `input_kind` reads."""
        rows, scores, labels = self.wrap_columns(columns), EMPTY, EMPTY
        if input_kind != "labels":
            scores = self.predictor.predict(rows, threads, offset)
            if scores.shape[1:] == (2,) and self.classes:
                scores = scores[:, 1]
        if input_kind in ("labels", "all") and self.classes:
            labels = self.predictor.predict_class_index(rows, threads, offset)
        return Predictions(scores, labels)


def _resolve_classes(
    signature: Signature, labels: Sequence[object], shares_classes: bool
) -> tuple[object, ...] | None:
    """Reconcile the stored classes with `labels`, the value of the `classes` option."""
    if signature.labels != 1:
        if labels:
            raise DataError("this model does not predict one class per row; leave classes out")
        return None
    stored = signature.classes or tuple(range(max(signature.outputs, 2)))
    if not labels:
        return stored
    if len(labels) != len(stored):
        raise DataError(f"classes lists {len(labels)}, but the model has {len(stored)}; name each")
    stored_indices = find_classes(labels, signature.classes or ())
    is_stored = stored_indices >= 0
    is_moved = is_stored & (stored_indices != np.arange(len(labels)))
    if is_moved.any() and not (shares_classes and is_stored.all()):
        raise DataError(
            f"classes lists {format_list(labels)}, which reorders the model's classes "
            f"({format_list(stored)}); leave it out, or choose the positive class with "
            "positive_class= (--positive-class)"
        )
    return stored if is_stored.all() else tuple(labels)
