"""Normalized discounted cumulative gain (NDCG)."""

import numpy as np

from treesmith.model.arrays import Array, compute_segment_ids


class Queries:
    """The gains and discounts of rows that are sorted by query.

    query_ids: non-decreasing, one per row; None for a single query.
    cutoff: the k of NDCG@k.
    """

    def __init__(self, relevance: Array, query_ids: Array | None, cutoff: int) -> None:
        query_ids = np.zeros(len(relevance)) if query_ids is None else query_ids
        self.offsets = np.flatnonzero(np.diff(query_ids, prepend=-1, append=np.inf))
        self._query_indices = compute_segment_ids(self.offsets)
        self.discounts = 1 / np.log2(np.arange(np.diff(self.offsets).max()) + 2)
        ranks = np.arange(len(relevance)) - self.offsets[self._query_indices]
        self._row_discounts = np.where(ranks < cutoff, self.discounts[ranks], 0)
        gains = np.exp2(relevance) - 1
        self.ideal_dcg = self._compute_dcg(gains[self.rank_rows(gains)])
        divisors = np.where(self.ideal_dcg > 0, self.ideal_dcg, 1)
        self.normalized_gains = gains / divisors[self._query_indices]

    def rank_rows(self, scores: Array) -> Array:
        """Return the row indices of each query in descending order of score."""
        return np.lexsort((-scores, self._query_indices))

    def compute_ndcg(self, scores: Array, weights: Array | None) -> float:
        """Return the mean over queries. A query without a relevant row scores 1."""
        ndcg = self._compute_dcg(self.normalized_gains[self.rank_rows(scores)])
        if weights is not None:
            weights = np.add.reduceat(weights, self.offsets[:-1]) / np.diff(self.offsets)
        return float(np.average(np.where(self.ideal_dcg > 0, ndcg, 1), weights=weights))

    def _compute_dcg(self, ranked_gains: Array) -> Array:
        return np.add.reduceat(ranked_gains * self._row_discounts, self.offsets[:-1])
