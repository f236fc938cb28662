"""Row and feature sampling for each tree."""

import numpy as np

from treesmith.model.arrays import Array
from treesmith.train.boosting.settings import BoostingSettings
from treesmith.train.tree.grower import ALL_ROWS


class Sampler:
    def __init__(self, settings: BoostingSettings, seed: int) -> None:
        self._settings, self._rng = settings, np.random.default_rng(seed)
        self._row_mask = ALL_ROWS

    def sample_rows(self, index: int, derivatives: Array) -> Array:
        """Return the row mask for round `index`. GOSS also reweights `derivatives` in place."""
        settings = self._settings
        if settings.boosting_type == "goss":
            # All gradients are large in the first 1 / learning_rate rounds.
            is_warmed_up = index >= 1 / settings.learning_rate
            return self._sample_goss(derivatives) if is_warmed_up else ALL_ROWS
        frequency = settings.subsample_freq
        if settings.subsample < 1 and frequency and index % frequency == 0:
            self._row_mask = self._draw_mask(derivatives.shape[-1], settings.subsample)
        return self._row_mask

    def sample_features(self, count: int) -> Array:
        feature_mask = np.arange(count) < max(round(count * self._settings.colsample_bytree), 1)
        return feature_mask if feature_mask[-1] else self._rng.permutation(feature_mask)

    def _sample_goss(self, derivatives: Array) -> Array:
        """Keep the rows with the largest gradients, and a reweighted sample of the others."""
        magnitudes = np.abs(derivatives[0]).sum(axis=0)
        top_count = max(int(len(magnitudes) * self._settings.top_rate), 1)
        is_large = magnitudes > np.partition(magnitudes, -top_count)[-top_count]
        rest_count = len(magnitudes) - np.count_nonzero(is_large)
        sample_size = (self._settings.top_rate + self._settings.other_rate) * len(magnitudes)
        probability = min((sample_size - (len(magnitudes) - rest_count)) / rest_count, 1.0)
        derivatives *= 1 + ~is_large * np.float32(1 / probability - 1)
        return is_large | self._draw_mask(len(magnitudes), probability)

    def _draw_mask(self, count: int, probability: float) -> Array:
        return self._rng.random(count, np.float32) < probability
