"""Link functions, from (rows, outputs) scores to predictions. codegen/links.h has them in C."""

from collections.abc import Callable

import numpy as np

from treesmith.model.arrays import Array

FLOAT32_EXPONENT_CAP = 88.7


def _compute_exp(scores: Array) -> Array:
    """NumPy's float32 exp is less accurate than C's, enough to move a label at a sigmoid's 0.5."""
    return np.exp(scores, dtype=np.float64).astype(scores.dtype)


def _compute_sigmoid(scores: Array) -> Array:
    cap = FLOAT32_EXPONENT_CAP if scores.dtype == np.float32 else np.inf
    return 1 / (1 + _compute_exp(np.minimum(-scores, cap)))


def _compute_softmax(scores: Array) -> Array:
    powers = _compute_exp(scores - scores.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True, dtype=np.float64).astype(scores.dtype)


def _compute_rising(scores: Array) -> Array:
    """Each output exceeds the one before by a softplus, so that expectiles never cross."""
    steps = 1e-6 + np.maximum(scores, 0) + np.log1p(_compute_exp(-np.abs(scores)))
    steps[:, 0] = scores[:, 0]
    return np.cumsum(steps, axis=1)


def _compute_mean_and_variance(scores: Array) -> Array:
    return np.column_stack([scores[:, 0], _compute_exp(2 * scores[:, 1:])])


def _compute_softmax_zero(scores: Array) -> Array:
    """ONNX's softmax, in which a score of zero stays zero."""
    maximum = scores.max(axis=1, keepdims=True)
    is_zero = np.abs(scores) <= np.float32(1e-7)
    powers = np.where(is_zero, scores * _compute_exp(-maximum), _compute_exp(scores - maximum))
    return powers / powers.sum(axis=1, keepdims=True, dtype=np.float64).astype(scores.dtype)


def _compute_probit(scores: Array) -> Array:
    """ONNX Runtime's approximation, after Winitzki. It is ill-conditioned, so round as it does."""
    real = np.float32
    centred = 2 * scores.astype(real) - 1
    log = np.log((1 - centred) * (1 + centred), dtype=np.float64).astype(real)
    middle = 2 / (real(np.pi) * real(0.147)) + log / 2
    size = np.sqrt(np.sqrt(middle * middle - 1 / real(0.147) * log) - middle)
    return (real(np.sqrt(2)) * np.where(centred < 0, -size, size)).astype(scores.dtype)


LINKS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda scores: scores,
    "sigmoid": _compute_sigmoid,
    "softmax": _compute_softmax,
    "exp": _compute_exp,
    "signed_square": lambda scores: np.sign(scores) * scores * scores,
    "softplus": lambda scores: np.log1p(_compute_exp(scores)),
    "step": lambda scores: (scores > 0).astype(scores.dtype),
    "sorted": lambda scores: np.sort(scores, axis=1),
    "rising": _compute_rising,
    "mean_and_variance": _compute_mean_and_variance,
    "wide_exp": _compute_exp,
    "softmax_zero": _compute_softmax_zero,
    "probit": _compute_probit,
}
