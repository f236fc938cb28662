"""The values before the trees, each a piecewise monotone function of one raw feature.

A feature's possible values are numbered by sortable keys. A column divides them into pieces, on
each of which it is either monotone or NaN. A bisection within each piece therefore finds every raw
value at which the column crosses a threshold.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from treesmith.importers.onnx.graph import UnsupportedNodeError
from treesmith.importers.onnx.kernels import (
    COMPARISONS,
    KERNELS,
    TEXT,
    Kernel,
    cast_values,
    compute_point_edges,
    find_changes,
)
from treesmith.importers.pipelines.raw import UNSEEN_TEXT
from treesmith.model.arrays import Array, compute_offsets
from treesmith.model.sortable_keys import SortableKeys

_INTEGER_KEYS = SortableKeys(np.dtype(np.int64))
_SINGULAR_POINTS = np.array([-np.inf, 0, np.inf])
_PLATFORM_DEPENDENT = ("Exp", "Log", "Pow", "Sigmoid")
_RELATIVE_DIRECTIONS = {"Add": 1, "Min": 1, "Max": 1, "Sub": -1}
"""The product of two operands' directions for which the result is monotone too."""


@dataclass(eq=False)
class RawFeature:
    """One element of a graph input. A text's key is its index in `categories`, or any greater."""

    index: int
    name: str
    dtype: np.dtype
    keys: SortableKeys
    first_key: int
    last_key: int
    """For floats, the key of NaN."""
    categories: dict[str, None] = field(default_factory=dict)
    """The texts that some node looks up, as an ordered set."""
    checks: list[Column] = field(default_factory=list)
    """The values at which one of these is false are rejected."""

    def decode_keys(self, keys: Array) -> Array:
        if self.dtype == TEXT:
            return np.array([*self.categories, UNSEEN_TEXT], TEXT).take(keys, mode="clip")
        return (self.keys.to_values(keys) + 0).astype(self.dtype)  # Adding 0 turns -0.0 into 0.0.

    def create_column(self) -> Column:
        starts = [self.first_key, self.last_key] if self.dtype.kind == "f" else [self.first_key]
        return Column(self, self.dtype, np.array(starts), self.decode_keys)


@dataclass(frozen=True, eq=False)
class Column:
    feature: RawFeature
    dtype: np.dtype
    starts: Array
    """The first key of each piece, ascending."""
    kernel: Kernel
    """Computes the column from the values of `operands`, or if there are none from the keys."""
    operands: tuple[Operand, ...] = ()
    is_constant_on_pieces: bool = False

    def evaluate(self, keys: Array, cache: dict[Column, Array] | None = None) -> Array:
        cache = {} if cache is None else cache
        if self not in cache:
            arguments = [_evaluate_operand(operand, keys, cache) for operand in self.operands]
            cache[self] = self.kernel(*arguments or [keys])
        return cache[self]

    def split_at_edges(self, edges: Array) -> Column:
        """Split the pieces, so that none has values both below and at or above one of `edges`."""
        if self.is_constant_on_pieces:
            return self
        lasts = compute_last_keys(self.feature, self.starts)
        bins = [
            np.searchsorted(edges, self.evaluate(keys), "right") for keys in (self.starts, lasts)
        ]
        counts = np.abs(bins[1] - bins[0])
        piece = np.repeat(np.arange(len(counts)), counts)
        edge = np.arange(len(piece)) + (np.minimum(*bins) - compute_offsets(counts)[:-1])[piece]
        crossings = _find_crossings(self, self.starts[piece], lasts[piece], edges[edge])
        return replace(self, starts=np.union1d(self.starts, crossings))

    def map_points(self, points: Array, kernel: Kernel) -> Column:
        """Apply a function that is constant between consecutive `points`, and on other texts."""
        if self.dtype != TEXT or self.is_constant_on_pieces:
            is_split = self.is_constant_on_pieces or not points.size
            starts = (self if is_split else self.split_at_edges(compute_point_edges(points))).starts
        else:
            self.feature.categories |= dict.fromkeys(points.tolist())
            starts = np.arange(len(self.feature.categories) + 1)
        return _create_step_column(self.feature, starts, kernel(self.evaluate(starts)))

    def map_values(self, kernel: Kernel) -> Column:
        """Apply any function, which is possible if the column has few values."""
        if not self.is_constant_on_pieces:
            raise UnsupportedNodeError(f"it is not monotone in the feature {self.feature.name!r}")
        return self.map_points(np.empty(0), kernel)

    def cast_to(self, dtype: np.dtype) -> Column:
        def cast_column(values: Array) -> Array:
            return cast_values(values, dtype)

        if self.is_constant_on_pieces or TEXT in (self.dtype, dtype):
            return self.map_values(cast_column)
        if dtype.kind == "b":
            return self.map_points(np.zeros(1), cast_column)
        column = self
        if dtype.kind != "f" and self.dtype.kind == "f":
            limits = np.iinfo(dtype)
            column = self.split_at_edges(np.array([limits.min, limits.max + 1], np.float64))
        elif dtype.kind != "f":
            _check_overflow(dtype, lambda values: values, [self], self.starts)
        return _create_column(self.feature, column.starts, cast_column, [self])


Operand = Column | Array
"""A constant has the shape (1,)."""


def apply_to_columns(name: str, operands: Sequence[Operand]) -> Column:
    """Apply the elementwise operator `name`."""
    kernel, columns = KERNELS[name], [item for item in operands if isinstance(item, Column)]
    feature = columns[0].feature
    if others := [column for column in columns if column.feature is not feature]:
        for column in columns:
            if (constant := _restrict_to_constant(column)) is not None:
                return apply_to_columns(name, [constant if x is column else x for x in operands])
        raise UnsupportedNodeError(
            f"it mixes the columns {feature.name!r} and {others[0].feature.name!r}"
        )
    if name in _PLATFORM_DEPENDENT:
        raise UnsupportedNodeError("its last bit, and so a split's outcome, varies by platform")
    starts = reduce(np.union1d, [column.starts for column in columns])
    is_constant = all(column.is_constant_on_pieces for column in columns)
    if is_constant or name == "IsNaN" or (name in COMPARISONS and operands[0] is operands[1]):
        return _create_step_column(feature, starts, kernel(*_evaluate_operands(operands, starts)))
    if name in COMPARISONS:
        return _compare_operands(kernel, operands, feature, starts)
    if name != "Where":
        starts = _find_monotone_pieces(name, operands, feature, starts)
    return _create_column(feature, starts, kernel, operands)


def compute_last_keys(feature: RawFeature, starts: Array) -> Array:
    return np.append(starts[1:] - 1, feature.last_key)


def _restrict_to_constant(column: Column) -> Array | None:
    """If the column is one constant or NaN, reject the raw values that give NaN, and return it.

    skl2onnx's KBinsDiscretizer computes a column of ones as `0 * x + 1`, and uses it for other
    features too. scikit-learn itself rejects the infinite and missing `x`.
    """
    if not column.is_constant_on_pieces or column.dtype.kind != "f":
        return None
    values = column.evaluate(column.starts)
    if len(numbers := np.unique(values[~np.isnan(values)])) != 1:
        return None
    column.feature.checks.append(column.map_values(lambda values: ~np.isnan(values)))
    return numbers


def _compare_operands(
    kernel: Kernel, operands: Sequence[Operand], feature: RawFeature, starts: Array
) -> Column:
    left, right = operands
    varying, fixed = (left, right) if _is_varying(left) else (right, left)
    if _is_varying(fixed):
        raise UnsupportedNodeError(f"it is not monotone in the feature {feature.name!r}")
    assert isinstance(varying, Column)
    targets = _evaluate_operands([fixed], starts)[0]
    if varying.dtype == TEXT:
        feature.categories |= dict.fromkeys(targets.tolist())
        starts = np.arange(len(feature.categories) + 1)
    else:
        targets = np.broadcast_to(targets.astype(np.float64), starts.shape)
        edges = np.append(targets, np.nextafter(targets, np.inf))
        firsts, lasts = np.tile(starts, 2), np.tile(compute_last_keys(feature, starts), 2)
        starts = np.union1d(starts, _find_crossings(varying, firsts, lasts, edges))
    return _create_step_column(feature, starts, kernel(*_evaluate_operands(operands, starts)))


def _find_monotone_pieces(
    name: str, operands: Sequence[Operand], feature: RawFeature, starts: Array
) -> Array:
    """Return `starts`, refined so that the operator's result is monotone or NaN on each piece."""
    varying = [item for item in operands if isinstance(item, Column) and _is_varying(item)]
    fixed = _evaluate_operands([item for item in operands if not _is_varying(item)], starts)
    is_product = name in ("Mul", "Div")
    is_singular = any((np.isinf(values) | (values == 0) & is_product).any() for values in fixed)
    if is_singular or len(varying) > 1 or name in ("Abs", "Sqrt"):
        edges = compute_point_edges(_SINGULAR_POINTS)
        starts = reduce(np.union1d, [item.split_at_edges(edges).starts for item in varying], starts)
    is_monotone = not (name == "Div" and _is_varying(operands[1]))
    if len(varying) > 1:
        product = np.prod([_find_directions(column, starts) for column in varying], axis=0)
        is_monotone &= bool(np.isin(product, (0, _RELATIVE_DIRECTIONS.get(name, 0))).all())
    if not is_monotone:
        raise UnsupportedNodeError(f"it is not monotone in the feature {feature.name!r}")
    if varying[0].dtype.kind in "iu":
        _check_overflow(varying[0].dtype, KERNELS[name], operands, starts)
    return starts


def _check_overflow(
    dtype: np.dtype, kernel: Kernel, operands: Sequence[Operand], starts: Array
) -> None:
    """Refuse integer results that wrap around, by computing each piece's extremes in float64."""
    feature = next(item.feature for item in operands if isinstance(item, Column))
    keys, limits = np.append(starts, compute_last_keys(feature, starts)), np.iinfo(dtype)
    results = kernel(*(values.astype(np.float64) for values in _evaluate_operands(operands, keys)))
    if not ((results >= limits.min) & (results < float(limits.max + 1))).all():
        raise UnsupportedNodeError(f"it overflows {dtype} for some values of {feature.name!r}")


def _create_column(
    feature: RawFeature, starts: Array, kernel: Kernel, operands: Sequence[Operand]
) -> Column:
    """`kernel` must be monotone on each piece."""
    values = kernel(*_evaluate_operands(operands, starts))
    column = Column(feature, values.dtype, starts, kernel, tuple(operands))
    is_varying = values.dtype == TEXT or _find_directions(column, starts).any()
    return column if is_varying else _create_step_column(feature, starts, values)


def _create_step_column(feature: RawFeature, starts: Array, values: Array) -> Column:
    changes = find_changes(values)
    starts, values = starts[changes], values[changes]

    def look_up_keys(keys: Array) -> Array:
        return values[np.searchsorted(starts, keys, "right") - 1]

    return Column(feature, values.dtype, starts, look_up_keys, is_constant_on_pieces=True)


def _find_crossings(column: Column, firsts: Array, lasts: Array, edges: Array) -> Array:
    """Return the first key past each edge, for the pieces `firsts..lasts` that cross theirs."""
    is_above = column.evaluate(firsts) >= edges
    crosses = is_above != (column.evaluate(lasts) >= edges)
    edges, is_above = edges[crosses], is_above[crosses]
    return _INTEGER_KEYS.find_first_between(
        lambda keys: (column.evaluate(keys) >= edges) != is_above, firsts[crosses], lasts[crosses]
    )


def _find_directions(column: Column, starts: Array) -> Array:
    """Return 1, -1 or 0 for each piece on which the column rises, falls or is constant."""
    first, last = map(column.evaluate, (starts, compute_last_keys(column.feature, starts)))
    return (last > first).astype(int) - (last < first)


def _is_varying(operand: Operand) -> bool:
    return isinstance(operand, Column) and not operand.is_constant_on_pieces


def _evaluate_operand(operand: Operand, keys: Array, cache: dict[Column, Array]) -> Array:
    return operand.evaluate(keys, cache) if isinstance(operand, Column) else operand


def _evaluate_operands(operands: Sequence[Operand], keys: Array) -> list[Array]:
    cache: dict[Column, Array] = {}
    return [_evaluate_operand(operand, keys, cache) for operand in operands]
