"""LambdaRank (Burges, "From RankNet to LambdaRank to LambdaMART", 2010)."""

from itertools import pairwise

import numpy as np

from treesmith.errors import DataError
from treesmith.metrics.ranking import Queries
from treesmith.model.arrays import Array
from treesmith.train.boosting.gradients import accumulate_lambdas
from treesmith.train.boosting.losses import Loss
from treesmith.train.dataset import Dataset
from treesmith.train.jit.thread_pool import ThreadPool

MAX_RELEVANCE = 30


def compute_ndcg(dataset: Dataset, scores: Array, top_k: int) -> float:
    return Queries(dataset.target, dataset.query, top_k).compute_ndcg(scores[0], dataset.weight)


class LambdaRank(Loss):
    name = "lambdarank"
    is_pointwise = False

    def __init__(self, top_k: int) -> None:
        self._top_k = top_k
        self._cache: tuple[Dataset, Queries] | None = None

    def check_target(self, target: Array) -> None:
        if target.min() < 0 or target.max() > MAX_RELEVANCE:
            raise DataError(
                f"y ranges from {target.min()} to {target.max()}; "
                f"relevance grades must be from 0 to {MAX_RELEVANCE}"
            )

    def compute_base_scores(self, dataset: Dataset) -> Array:
        return np.zeros(1)

    def fill_derivatives(
        self, dataset: Dataset, scores: Array, out: Array, pool: ThreadPool
    ) -> None:
        if self._cache is None or self._cache[0] is not dataset:
            self._cache = dataset, Queries(dataset.target, dataset.query, self._top_k)
        queries = self._cache[1]
        order, sums = queries.rank_rows(scores[0]), np.zeros((2, len(dataset)))
        ranked = scores[0, order], queries.normalized_gains[order], queries.discounts
        bounds = np.linspace(0, len(queries.ideal_dcg), 4 * pool.size + 1).astype(int)
        parts = [queries.offsets[first : last + 1] for first, last in pairwise(bounds)]
        pool.map_items(lambda starts: accumulate_lambdas(starts, *ranked, self._top_k, sums), parts)
        out[:, 0, order] = sums
        if dataset.weight is not None:
            out *= dataset.weight
