"""The importance of each feature or feature group."""

from dataclasses import dataclass

import numpy as np

from treesmith.evaluate.text import count_decimals, format_positive_class, format_table
from treesmith.model.arrays import Array

BAR_WIDTH = 24


@dataclass(frozen=True, eq=False, repr=False)
class Importances:
    """Arrays in the model's feature order, named as in scikit-learn's result."""

    measure: str
    """A description of the values, used as the report's heading."""
    names: tuple[str, ...]
    importances: Array
    """(names, repeats). Only permutation has more than one repeat."""
    baseline: float | None = None
    """For permutation, the metric on the unshuffled rows."""
    positive_class: object = None
    """For permutation with two classes, the class that the metric treats as positive."""

    @property
    def importances_mean(self) -> Array:
        return self.importances.mean(axis=1)

    @property
    def importances_std(self) -> Array:
        """The sample standard deviation over the repeats; NaN for a single repeat."""
        if self.importances.shape[1] == 1:
            return np.full(len(self.names), np.nan)
        return self.importances.std(axis=1, ddof=1)

    def ranked(self) -> list[tuple[str, float, float]]:
        """Return (name, mean, standard deviation) tuples in descending order of mean."""
        means, deviations = self.importances_mean.tolist(), self.importances_std.tolist()
        return sorted(zip(self.names, means, deviations, strict=True), key=lambda row: -row[1])

    def __repr__(self) -> str:
        maximum = float(np.nan_to_num(self.importances_mean, posinf=0).max())
        is_integral = (self.importances == self.importances.round()).all()
        decimals = 0 if is_integral else count_decimals(maximum, 4)
        rows = [["feature", "importance", "std", ""]]
        for name, mean, deviation in self.ranked():
            bar = "#" * round(BAR_WIDTH * mean / maximum) if 0 < mean <= maximum else ""
            rows.append([name, f"{mean:z,.{decimals}f}", f"{deviation:,.{decimals}f}", bar])
        if self.importances.shape[1] == 1:
            rows = [[name, mean, bar] for name, mean, _, bar in rows]
        heading = self.measure
        if self.positive_class is not None:
            heading += f"\n{format_positive_class(self.positive_class)}"
        return f"{heading}\n\n{format_table(rows, (0, len(rows[0]) - 1))}"
