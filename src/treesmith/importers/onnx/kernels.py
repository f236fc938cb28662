"""ONNX's element types and elementwise operators in NumPy, as ONNX Runtime computes them."""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from treesmith.importers.onnx.graph import UnsupportedNodeError
from treesmith.model.arrays import Array

Kernel = Callable[..., Array]

TEXT = np.dtypes.StringDType()
DTYPES: dict[int, np.dtype] = {
    TensorProto.FLOAT: np.dtype(np.float32),
    TensorProto.DOUBLE: np.dtype(np.float64),
    TensorProto.BOOL: np.dtype(np.bool_),
    TensorProto.STRING: TEXT,
    **{
        getattr(TensorProto, name.upper()): np.dtype(name)
        for name in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
    },
}


def _compute_quotient(left: Array, right: Array) -> Array:
    """An integer quotient is rounded toward zero."""
    return left / right if left.dtype.kind == "f" else (left - np.fmod(left, right)) // right


COMPARISONS: dict[str, Kernel] = {
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}
BINARY_KERNELS: dict[str, Kernel] = COMPARISONS | {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _compute_quotient,
    "Pow": lambda base, exponent: np.power(base, exponent).astype(base.dtype),
    "Min": np.minimum,
    "Max": np.maximum,
    "And": np.logical_and,
    "Or": np.logical_or,
}
UNARY_KERNELS: dict[str, Kernel] = {
    "Neg": np.negative,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Exp": np.exp,
    "Log": np.log,
    "Sigmoid": lambda values: 1 / (1 + np.exp(-values)),
    "Not": np.logical_not,
    "IsNaN": np.isnan,
}
KERNELS: dict[str, Kernel] = UNARY_KERNELS | BINARY_KERNELS | {"Where": np.where}


def cast_values(values: Array, dtype: np.dtype) -> Array:
    """A float outside an integer type's range, or NaN, gives the type's minimum, as on x86-64."""
    if TEXT in (values.dtype, dtype) and not {values.dtype.kind, dtype.kind} <= set("Tiu"):
        raise UnsupportedNodeError(
            f"it converts between text and numbers ({values.dtype}, {dtype})"
        )
    if values.dtype.kind == "f" and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        is_in_range = (values >= float(limits.min)) & (values < float(limits.max + 1))
        values = np.where(is_in_range, values, limits.min)
    return values.astype(dtype)


def compute_point_edges(points: Array) -> Array:
    """Return the ascending edges that put each of `points` in an interval of its own."""
    numbers = points[~np.isnan(points)].astype(np.float64)
    return np.union1d(numbers, np.nextafter(numbers, np.inf))


def find_changes(values: Array) -> Array:
    """Return the index of the first value of each run of identical values."""
    bits = values.view(f"i{values.itemsize}") if values.dtype.kind == "f" else values
    return np.flatnonzero(np.append(True, bits[1:] != bits[:-1]))
