"""Gradient kernels for the losses that NumPy computes too slowly: logistic and LambdaRank."""

import math

from treesmith.model.arrays import Array
from treesmith.train.jit.decorators import compile_kernel

_MAX_LOGIT = 40.0
_SQUARINGS = 8


@compile_kernel
def compute_logistic_gradients(y: Array, scores: Array, gradient: Array, hessian: Array) -> None:
    """Compute exp(x) as exp(x / 256) ** 256, a polynomial that LLVM vectorizes."""
    for row in range(len(scores)):
        x = min(max(-scores[row], -_MAX_LOGIT), _MAX_LOGIT) / 2**_SQUARINGS
        odds = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
        for _ in range(_SQUARINGS):
            odds *= odds
        probability = 1 / (1 + odds)
        gradient[row] = probability - y[row]
        hessian[row] = probability * probability * odds


@compile_kernel
def accumulate_lambdas(
    starts: Array, scores: Array, gains: Array, discounts: Array, top_k: int, derivatives: Array
) -> None:
    """Add each pair's logistic derivatives, weighted by the NDCG change of swapping the pair.

    Each query's rows are in ranked order, and `gains` are divided by its ideal DCG. Only pairs with
    a row in the first `top_k` count. The weight falls with the score difference, and each query's
    total is scaled to its logarithm so that no query dominates.
    """
    gradient, hessian = derivatives[0], derivatives[1]
    for query in range(len(starts) - 1):
        first, end = starts[query], starts[query + 1]
        is_tied, total = scores[first] == scores[end - 1], 0.0
        for upper in range(first, min(end, first + top_k)):
            for lower in range(upper + 1, end):
                if gains[upper] == gains[lower]:
                    continue
                better, worse = (upper, lower) if gains[upper] > gains[lower] else (lower, upper)
                margin = scores[better] - scores[worse]
                weight = gains[better] - gains[worse]
                weight *= discounts[upper - first] - discounts[lower - first]
                weight /= 1.0 if is_tied else 0.01 + abs(margin)
                probability = 1 / (1 + math.exp(margin))
                gradient[better] -= weight * probability
                gradient[worse] += weight * probability
                hessian[better] += weight * probability * (1 - probability)
                hessian[worse] += weight * probability * (1 - probability)
                total += 2 * weight * probability
        if total > 0:
            damping = math.log2(1 + total) / total
            for row in range(first, end):
                gradient[row] *= damping
                hessian[row] *= damping
