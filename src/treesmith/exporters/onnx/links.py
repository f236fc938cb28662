"""The link functions of `treesmith.model.links`, as ONNX nodes."""

from collections.abc import Callable

import numpy as np

from treesmith.errors import ModelError
from treesmith.exporters.onnx.builder import Builder


def _add_softplus(emit: Builder, scores: str) -> str:
    """Compose a softplus, since ONNX Runtime's Softplus supports only float32."""
    tail = emit("Log", emit("Add", emit("Exp", emit("Neg", emit("Abs", scores))), 1))
    return emit("Add", emit("Max", scores, 0), tail)


def _add_rising(emit: Builder, scores: str, output_count: int) -> str:
    steps = emit("Add", _add_softplus(emit, scores), 1e-6)
    steps = emit.select_where(np.arange(output_count) == 0, scores, steps)
    return emit.add_cumulative_sum(steps, axis=1)


def _add_mean_and_variance(emit: Builder, scores: str, output_count: int) -> str:
    variance = emit("Exp", emit("Mul", scores, 2))
    return emit.select_where(np.arange(output_count) == 0, scores, variance)


def _add_sorted(emit: Builder, scores: str, output_count: int) -> str:
    return emit("TopK", scores, emit.add_indices([output_count]), largest=0, outputs=2)[0]


def _add_softmax_zero(emit: Builder, scores: str, output_count: int) -> str:
    maximum = emit("ReduceMax", scores, emit.add_indices([1]))
    is_nonzero = emit("Greater", emit("Abs", scores), float(np.float32(1e-7)))
    zeros = emit("Mul", scores, emit("Exp", emit("Neg", maximum)))
    powers = emit("Where", is_nonzero, emit("Exp", emit("Sub", scores, maximum)), zeros)
    return emit("Div", powers, emit("ReduceSum", powers, emit.add_indices([1])))


def _reject_probit(emit: Builder, scores: str, output_count: int) -> str:
    raise ModelError(
        "the PROBIT transform depends on roundings that ONNX's operators do not reproduce; "
        "use the ONNX file that this model came from"
    )


LINKS: dict[str, Callable[[Builder, str, int], str]] = {
    "identity": lambda emit, scores, _: scores,
    "sigmoid": lambda emit, scores, _: emit("Sigmoid", scores),
    "softmax": lambda emit, scores, _: emit("Softmax", scores, axis=1),
    "exp": lambda emit, scores, _: emit("Exp", scores),
    "signed_square": lambda emit, scores, _: emit("Mul", scores, emit("Abs", scores)),
    "softplus": lambda emit, scores, _: _add_softplus(emit, scores),
    "step": lambda emit, scores, _: emit.add_cast(emit("Greater", scores, 0), emit.precision),
    "sorted": _add_sorted,
    "rising": _add_rising,
    "mean_and_variance": _add_mean_and_variance,
    "wide_exp": lambda emit, scores, _: emit("Exp", scores),
    "softmax_zero": _add_softmax_zero,
    "probit": _reject_probit,
}
