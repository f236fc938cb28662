"""Reads labelled rows for `importance` and `compare`, and declares the options that they share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
import polars as pl
import typer

from treesmith.errors import DataError
from treesmith.io import Batch, ReadOptions, read_rows
from treesmith.io.cells import CellParser
from treesmith.runtime.inputs.frames.polars import RecordFrame

if TYPE_CHECKING:
    from treesmith.evaluate.loaded_model import LoadedModel

MetricName = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="roc_auc, accuracy, brier, mae, r2, any scikit-learn scorer's name, ...",
        show_default="log_loss or rmse",
    ),
]
PositiveClass = Annotated[
    str | None,
    typer.Option(
        metavar="LABEL", help="Of two classes, the one to detect.", show_default="the second"
    ),
]
WeightColumn = Annotated[str | None, typer.Option(metavar="COLUMN", help="Sample weights.")]
OffsetColumn = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Each row's offset, for a trained model.")
]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="The random seed.")]


@dataclass(frozen=True)
class HeldOut:
    batch: Batch
    columns: dict[str, pl.Series]
    """The columns other than the features, keyed by their parameter in `treesmith.evaluate`."""
    skipped_row_count: int = 0

    @classmethod
    def read(
        cls, path: str, model: LoadedModel, read_options: ReadOptions, **names: str | None
    ) -> Self:
        """Read a file. `names` gives its column for any of y, groups, sample_weight and offset."""
        names_by_role = {role: name for role, name in names.items() if name is not None}
        text_roles = {"groups", "y"} if model.classes else {"groups"}
        passthrough = [name for role, name in names_by_role.items() if role in text_roles]
        numbers = [name for role, name in names_by_role.items() if role not in text_roles]
        inputs = model.predictor.signature.inputs
        if inputs.named and (target := names_by_role.get("y")) in model.names:
            raise DataError(f"the target {target!r} is one of the model's features; name another")
        hash_texts = model.predictor.library.hash_texts
        batch = read_rows(
            path,
            inputs,
            passthrough=passthrough,
            numeric_columns=numbers,
            read_options=read_options,
            hash_texts=hash_texts,
        )
        columns = {}
        for role, name in names_by_role.items():
            if role in text_roles:
                labels = model.classes if role == "y" else None
                columns[role] = _normalize_keys(batch.passthrough[name], read_options, labels or ())
            else:
                columns[role] = batch.numbers[name]
        return cls(batch, columns)

    def skip_missing_targets(self) -> Self:
        """Drop and count the rows without a target. Errors still give row numbers in the file."""
        target = self.columns["y"]
        has_target = (target.fill_nan(None) if target.dtype.is_float() else target).is_not_null()
        if has_target.all():
            return self
        if not has_target.any():
            raise DataError(f"the target {target.name!r} is missing in every row; choose another")
        indices = np.flatnonzero(has_target.to_numpy())
        batch = replace(
            self.batch,
            features=RecordFrame(self.batch.features[indices]),
            locate_row=lambda row: self.batch.locate_row(int(indices[row])),
        )
        columns = {role: column[indices] for role, column in self.columns.items()}
        return type(self)(batch, columns, len(target) - len(indices))


def _normalize_keys(
    column: pl.Series, read_options: ReadOptions, known_labels: Sequence[object]
) -> pl.Series:
    """Strip padding and null the missing markers. A class label is never a marker."""
    markers = [marker for marker in read_options.missing_markers if marker not in known_labels]
    cells = CellParser(".", (*markers, *read_options.na))
    if column.dtype.is_numeric():
        return cells.mask_missing(column)
    return cells.strip_cells(column.cast(pl.String))
