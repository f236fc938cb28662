"""Names and computes the output columns of a prediction table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from treesmith.errors import DataError
from treesmith.formatting import format_list
from treesmith.model.arrays import Array
from treesmith.model.signature import Signature
from treesmith.runtime.inputs import CellError

if TYPE_CHECKING:
    from treesmith.runtime.predictor import Predictor

MAX_BATCH_RESULT_CELLS = 1 << 22
"""Limits rows times result columns in one batch, and so its memory."""


@dataclass(frozen=True)
class ResultColumns:
    """Predictions or raw scores, then optionally labels and leaf indices."""

    signature: Signature
    raw: bool = False
    labels: bool = False
    leaves: bool = False

    @cached_property
    def names(self) -> list[str]:
        signature = self.signature
        outputs: Sequence[object] = range(signature.outputs)
        if signature.labels == 1 and len(signature.classes or ()) == signature.outputs:
            outputs = signature.classes or ()
        names = _build_names("raw" if self.raw else "prediction", outputs)
        if self.labels:
            stem = "class_index" if signature.classes is None else "label"
            names += _build_names(stem, range(signature.labels))
        return names + [f"leaf_{tree}" for tree in range(signature.trees) if self.leaves]

    @property
    def max_batch_rows(self) -> int:
        """The row count that keeps the results within MAX_BATCH_RESULT_CELLS."""
        return MAX_BATCH_RESULT_CELLS // len(self.names) + 1

    def check_options(self, other_columns: Sequence[str], offsets: Sequence[str]) -> None:
        """Validate the options before any row is read. The output also has `other_columns`."""
        if self.labels and not self.signature.labels:
            raise DataError(
                "this model is not a classifier, so it has no labels; do not request them"
            )
        if conflicts := sorted(set(other_columns) & set(self.names)):
            raise DataError(
                f"the results would replace {format_list(conflicts)}; rename it in the data"
            )
        if offsets and self.signature.raw_description is not None:
            raise DataError("a composite model takes no offset; name no offset column")
        if offsets and len(set(offsets)) != self.signature.outputs:
            raise DataError(
                f"name one offset column for each of the model's {self.signature.outputs} "
                f"outputs, not {format_list(offsets)}"
            )

    def compute_columns(
        self, predictor: Predictor, rows: object, offsets: Mapping[str, Array], threads: int | None
    ) -> dict[str, Array]:
        """Compute the columns. `offsets` has one column per output, or is empty."""
        offset = _build_offset(offsets) if offsets else None
        if self.labels or self.leaves:
            rows = predictor.encode(rows)
        predict = predictor.predict_raw if self.raw else predictor.predict
        parts = [predict(rows, threads, offset=offset)]
        if self.labels:
            labels = predictor.predict_label(rows, threads, offset=offset)
            parts.append(labels.astype(str) if labels.dtype == object else labels)
        if self.leaves:
            parts.append(predictor.predict_leaves(rows, threads))
        columns = [column for part in parts for column in np.atleast_2d(part.T)]
        return dict(zip(self.names, columns, strict=True))


def _build_names(stem: str, suffixes: Sequence[object]) -> list[str]:
    return [stem] if len(suffixes) == 1 else [f"{stem}_{suffix}" for suffix in suffixes]


def _build_offset(columns: Mapping[str, Array]) -> Array:
    for name, column in columns.items():
        if (missing := np.isnan(column)).any():
            raise CellError(int(missing.argmax()), name, "the offset is missing; fill it in")
    offset = np.column_stack(list(columns.values()))
    return offset[:, 0] if len(columns) == 1 else offset
