import numpy as np
import pytest
from sklearn.metrics import ndcg_score

from treesmith.metrics.ranking import Queries


def test_ndcg_matches_scikit_learn():
    generator = np.random.default_rng(0)
    relevance, scores = generator.integers(1, 4, (5, 8)), generator.random((5, 8))
    queries = Queries(relevance.ravel(), np.arange(5).repeat(8), cutoff=3)
    expected = ndcg_score(2**relevance - 1, scores, k=3)
    assert queries.compute_ndcg(scores.ravel(), None) == pytest.approx(expected)
