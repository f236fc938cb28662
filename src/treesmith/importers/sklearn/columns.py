"""An estimator's input columns, and the signals that its trees read from them."""

from typing import Any

import numpy as np

from treesmith.errors import ModelError
from treesmith.model.arrays import Array
from treesmith.model.signals import Category, Number, Signal
from treesmith.model.signature import Feature, Inputs, Precision

MAX_EXACT_INTEGER = 2**53


class Columns:
    """Signal `i` is column `i` as a number. Category signals are added on demand.

    scikit-learn looks up categories by value, in arrays too. So numeric categories reach the
    trees unchanged, and only text is encoded.
    """

    def __init__(self, model: Any) -> None:
        self._named = hasattr(model, "feature_names_in_")
        default_names = [f"x{index}" for index in range(model.n_features_in_)]
        names = getattr(model, "feature_names_in_", default_names)
        self._features = [Feature(str(name)) for name in names]
        self._signals: dict[Signal, int] = {Number(index): index for index in range(len(names))}

    def __len__(self) -> int:
        return len(self._features)

    @property
    def signals(self) -> tuple[Signal, ...]:
        return tuple(self._signals)

    @property
    def has_numeric_categories(self) -> bool:
        return any(item.kind == "category" and item.categories is None for item in self._features)

    def make_inputs(self, precision: Precision, accepts_missing: bool = True) -> Inputs:
        features, named = tuple(self._features), self._named
        return Inputs(
            features, named, precision, accepts_missing=accepts_missing, codes_are_values=True
        )

    def add_category(self, column: int, categories: Array) -> tuple[int, Array]:
        """Return the signal index for an encoder's categories, and each category's number."""
        name = self._features[column].name
        values = [item.item() if isinstance(item, np.generic) else item for item in categories]
        values = [value for value in values if value == value]  # NaN is listed, but is missing.
        if all(isinstance(item, int | float) and abs(item) <= MAX_EXACT_INTEGER for item in values):
            feature, numbers = Feature(name, "category"), np.array(values, float)
        elif all(isinstance(value, str | int) for value in values):
            feature = Feature(name, "category", tuple(values))
            numbers = np.arange(len(values), dtype=float)
        else:
            invalid = next(item for item in values if not isinstance(item, str | int))
            raise ModelError(
                f"feature {name!r} has the category {invalid!r}, and treesmith takes only text and "
                "numbers; convert the column, with NaN for missing values, and fit again"
            )
        if self._features[column].kind == "category" and self._features[column] != feature:
            raise ModelError(
                f"the trees encode feature {name!r} in different ways; encode it as numbers first "
                "and fit again"
            )
        self._features[column] = feature
        signal = Category(column, known=tuple(numbers.tolist()))
        return self._signals.setdefault(signal, len(self._signals)), numbers
