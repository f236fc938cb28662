"""Ordered target statistics (Prokhorenkova et al., "CatBoost", 2018).

A training row is encoded as the mean target of the preceding rows of its category in a random
permutation, so its target never leaks into its features. The model uses the mean of all rows.
"""

from dataclasses import dataclass

import numpy as np

from treesmith.model.arrays import Array
from treesmith.train.binning import mappers
from treesmith.train.binning.mappers import CategoryMapper, NumberMapper, count_distinct

PRIOR_ROWS = 1.0
"""The weight, in rows, of the global mean in each category's statistic."""
MAX_CATEGORIES = 4096
"""Each split stores its categories, so rarer ones count as missing to bound the model's size."""
BIN_COUNT = 16
"""Finer bins would reveal a row's position in the permutation, and so the preceding targets."""


@dataclass(frozen=True)
class TargetStatistics:
    targets: Array
    """(statistics, rows): the target, or an indicator of each class."""
    weight: Array
    order: Array
    min_categories: float
    """Features with fewer categories are split natively instead."""

    def encode_feature(self, feature: int, column: Array) -> list[tuple[CategoryMapper, Array]]:
        """Return, for each statistic, the mapper for new rows and the training rows' bins."""
        codes = mappers.find_most_frequent(*count_distinct(column), MAX_CATEGORIES)
        category = mappers.find_codes(codes, column)
        rows = self.order[np.argsort(category[self.order], kind="stable")]
        offsets = np.searchsorted(category[rows], np.arange(len(codes) + 2))

        def compute_sums(values: Array) -> tuple[Array, Array]:
            """Return each row's sum over the preceding rows of its category, and the totals."""
            cumulative = np.concatenate([[0], np.cumsum(values[rows])])
            before = np.empty(len(rows))
            before[rows] = cumulative[:-1] - cumulative[offsets[category[rows]]]
            return before, np.diff(cumulative[offsets])

        weight = self.weight / self.weight.mean()
        weight_before, weight_totals = compute_sums(weight)
        encoded = []
        for target in self.targets:
            before, totals = compute_sums(weight * (target - np.average(target, weights=weight)))
            means = before / (weight_before + PRIOR_ROWS)
            mapper = NumberMapper.fit(feature, *count_distinct(means), BIN_COUNT, is_float32=False)
            final = mapper.transform(totals / (weight_totals + PRIOR_ROWS))
            category_mapper = CategoryMapper(feature, codes, final, len(mapper), ordered=True)
            encoded.append((category_mapper, mapper.transform(means)))
        return encoded
