"""SHAP values with their feature names and feature values."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from treesmith.errors import DataError, TreesmithError
from treesmith.evaluate.explanations import plots
from treesmith.formatting import format_list, format_value
from treesmith.model.arrays import Array
from treesmith.model.classes import find_classes
from treesmith.model.reasons import Direction, Reason, rank_features

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from shap import Explanation


@dataclass(frozen=True, eq=False, repr=False)
class Explanations:
    """SHAP values for a set of rows.

    Methods take an `output`: a class label or, without classes, an output index. It defaults to
    the only output or, for a multiclass model, to each row's predicted class.
    """

    values: Array
    """(rows, outputs, features)."""
    expected: Array
    """(rows, outputs)."""
    features: tuple[str, ...]
    outputs: tuple[object, ...]
    data: Sequence[Array]
    """One column per feature: floats, or objects for categories."""
    quantity: str
    """The name of what `values` and `expected` sum to."""
    classifies: bool
    predicted_indices: Array | None = None
    """Each row's predicted class index, if there is one output per class."""

    @property
    def positive_class(self) -> object:
        """The class that a binary model's values are for; None for any other model."""
        return self.outputs[0] if self.classifies and len(self.outputs) == 1 else None

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        label = "" if self.positive_class is None else f" of class {self.positive_class!r}"
        return f"<Explanations of the {self.quantity}{label}: {len(self):,} rows>"

    def resolve_output(self, output: object = None) -> Array:
        """Return each row's index into `outputs`."""
        if output is None and self.predicted_indices is not None:
            return self.predicted_indices
        if output is None and len(self.outputs) == 1:
            return np.zeros(len(self), int)
        if isinstance(output, Hashable) and (index := find_classes([output], self.outputs)[0]) >= 0:
            return np.full(len(self), index)
        if (label := self.positive_class) is not None:
            raise DataError(
                f"this binary model's values are for its class {format_value(label)}; choose the "
                "other class with positive_class= (--positive-class), not output= (--for)"
            )
        raise DataError(f"choose an output (--for) among {format_list(self.outputs)}")

    def of(self, output: object = None) -> tuple[Array, Array]:
        """Return one output's values, (rows, features), and expected values, (rows,)."""
        indices = np.arange(len(self)), self.resolve_output(output)
        return self.values[indices], self.expected[indices]

    def reasons(
        self, top: int = 3, direction: Direction = "any", output: object = None
    ) -> list[list[Reason]]:
        """Return each row's `top` largest contributions, optionally only those `up` or `down`."""
        values, _ = self.of(output)
        return [
            [
                Reason(self.features[index], self.get_value(row, index), float(values[row, index]))
                for index in indices
                if index >= 0
            ]
            for row, indices in enumerate(rank_features(values, top, direction).tolist())
        ]

    def get_value(self, row: int, feature: int) -> object:
        value = self.data[feature][row]
        if isinstance(value, np.floating):
            # Converting through text keeps a float32's shortest representation.
            return None if np.isnan(value) else float(str(value))
        return value

    def to_shap(self) -> Explanation:
        """Return a `shap.Explanation` with the shapes that `shap.TreeExplainer` produces."""
        try:
            from shap import Explanation
        except ImportError:
            raise TreesmithError("this needs the package shap: run `pip install shap`") from None
        has_categories = any(column.dtype == object for column in self.data)
        is_multioutput = len(self.outputs) > 1
        return Explanation(
            self.values.swapaxes(1, 2) if is_multioutput else self.values[:, 0],
            base_values=self.expected if is_multioutput else self.expected[:, 0],
            data=np.column_stack([_encode_categories(column) for column in self.data]),
            display_data=np.column_stack(self.data) if has_categories else None,
            feature_names=list(self.features),
            output_names=list(map(str, self.outputs)) if is_multioutput else None,
        )

    def beeswarm(self, output: object = None, top: int = 15) -> Figure:
        """Plot every row's value for each of the `top` features."""
        values, _ = self.of(output)
        if not len(values):
            raise DataError("there are no rows to plot; pass at least one")
        quantity = self._describe_quantity(self.resolve_output(output))
        return plots.plot_beeswarm(values, self.features, self.data, quantity, top)

    def waterfall(self, row: int = 0, output: object = None, top: int = 10) -> Figure:
        """Plot one row's `top` contributions, from the expected value to its score."""
        if not isinstance(row, int | np.integer) or not -len(self) <= row < len(self):
            raise DataError(f"there is no row {format_value(row)}; it must be below {len(self):,}")
        values, expected = (array[row].astype(float) for array in self.of(output))
        cells = [self.get_value(row, feature) for feature in range(len(self.features))]
        quantity = self._describe_quantity(self.resolve_output(output)[[row]])
        return plots.plot_waterfall(values, float(expected), self.features, cells, quantity, top)

    def _describe_quantity(self, output_indices: Array) -> str:
        if len(set(output_indices.tolist())) > 1:
            return f"{self.quantity} of each row's class"
        if not self.classifies and len(self.outputs) == 1:
            return self.quantity
        kind = "class" if self.classifies else "output"
        return f"{self.quantity} of {kind} {plots.format_label(self.outputs[output_indices[0]])}"


def _encode_categories(column: Array) -> Array:
    """Number categories in order of first appearance, since shap's plots need numbers."""
    if column.dtype != object:
        return column
    codes: dict[object, float] = {None: np.nan}
    return np.array([codes.setdefault(value, len(codes) - 1) for value in column], float)
