"""The columns that flow through a pipeline, and what their consumers require of them.

Each column depends on exactly one raw feature. Discrete columns that no consumer needs to tell
apart, such as the outputs of a one-hot encoder for one feature, are one object.

Tracing creates columns from the first step to the last. Requirements then propagate in the opposite
direction, until they reach the raw features.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from treesmith.model.arrays import Array, floor_to_float32

UNBOUNDED = (-np.inf, np.inf)
MAX_EXACT_INTEGER = 2**53


@dataclass(eq=False)
class Column:
    feature: int
    """The index of the raw feature."""
    is_discrete: bool = False
    """Whether an earlier step reduced it to a few values, so that it needs no edges."""
    type_sources: frozenset[int] = frozenset()
    """The raw features that must all be float32 for this column to be."""
    is_raw: bool = False
    """Whether it holds the raw feature's values unchanged."""

    is_number: bool = False
    """Whether some consumer computes on its values, or compares them with thresholds."""
    holds_text: bool = False
    """Whether it is known to hold text, even if no consumer looks that up."""
    holds_objects: bool = False
    """Whether an encoder was fitted on its numbers as Python objects, and so takes only those."""
    is_encoded: bool = False
    """Whether an encoder or model looks up its values, or numbers computed from them."""
    is_computed_key: bool = False
    """Whether it looks up computed numbers, so that `categories` lacks the raw values."""
    missing_texts: set[str | None] = field(default_factory=set)
    """For each CatBoost model that hashes it: the text that replaces a missing value, if any."""
    edges: list[Array] = field(default_factory=list)
    """Consumers treat all values from one edge up to, but excluding, the next alike."""
    categories: dict[object, None] = field(default_factory=dict)
    """The values that consumers look up, as an ordered set. It may contain None, but not NaN."""
    allowed: set[object] | None = None
    """If set, some consumer refuses all other values, NaN aside."""
    accepts_nan: bool = True
    accepts_none: bool = True
    bounds: tuple[float, float] = UNBOUNDED
    """Some consumer refuses values outside this closed interval."""
    poles: dict[float, tuple[float, float]] = field(default_factory=dict)
    """Values that a function maps to a refused infinity, while the NaN beyond them is accepted.
    Each has the bounds that refuse both, for where a single value cannot be excluded."""
    checks: list[Callable[[float], bool]] = field(default_factory=list)
    """For a discrete column: whether the consumers of each function accept its result."""
    typical_value: float = 1.0
    """A value near the training data."""

    @classmethod
    def create_raw(cls, feature: int) -> Column:
        return cls(feature, type_sources=frozenset([feature]), is_raw=True)

    @property
    def is_text(self) -> bool:
        """Whether some category is not exactly a float, so that the feature needs codes."""
        return self.holds_text or not all(
            self.is_number if value is None else is_exact_number(value) for value in self.categories
        )

    @property
    def is_only_hashed(self) -> bool:
        """Whether its hashes, with at most one text for missing values, serve every consumer."""
        has_lookups = any(value is not None for value in self.categories)
        has_one_rule = len(self.missing_texts) == 1 or None in self.missing_texts
        return has_one_rule and not has_lookups and not self.is_number

    @property
    def missing_text(self) -> str | None:
        return None if None in self.missing_texts else next(iter(self.missing_texts))

    def get_edges(self) -> Array:
        edges = np.unique(np.concatenate([[], *self.edges]))
        return edges[~np.isnan(edges)]

    def add_points(self, points: ArrayLike) -> None:
        """Add edges that isolate each point, whether it is compared in float64 or in float32."""
        points = np.asarray(points, np.float64)
        below = floor_to_float32(points)
        neighbours = [np.nextafter(below, -np.inf), below, np.nextafter(below, np.inf)]
        neighbours.append(np.nextafter(neighbours[-1], np.inf))
        floats = np.array(neighbours, np.float64)
        rounding_ties = (floats[1:] + floats[:-1]) / 2
        edges = np.concatenate([points, *floats[1:3], *rounding_ties])
        self.edges += [edges, np.nextafter(edges, np.inf)]

    def add_categories(
        self,
        values: Iterable[object],
        *,
        is_closed: bool,
        none_is_nan: bool = False,
        is_marker: bool = False,
    ) -> None:
        """Record a lookup of `values`. A closed lookup refuses every other value.

        With `is_marker` they stand for missing values, and other values pass unchanged.
        """
        self.is_encoded |= not is_marker
        self.holds_objects |= self.is_raw and getattr(values, "dtype", None) == np.dtype(object)
        values = [value.item() if isinstance(value, np.generic) else value for value in values]
        known = [value for value in values if not is_nan(value)]
        self.categories |= dict.fromkeys(known)
        self.add_points(np.array(list(filter(is_exact_number, known)), np.float64))
        if is_closed:
            has_nan = len(known) < len(values)
            self.restrict_values({*known, None} if has_nan and none_is_nan else set(known))
            self.accepts_nan &= has_nan

    def add_requirements(self, copy: Column) -> None:
        """Adopt what is required of a column that holds this one's values, missing ones aside."""
        self.edges += copy.edges
        self.categories |= copy.categories
        self.is_number |= copy.is_number
        self.is_encoded |= copy.is_encoded
        self.is_computed_key |= copy.is_computed_key
        self.poles |= copy.poles
        self.checks += copy.checks
        self.holds_text |= copy.holds_text
        self.missing_texts |= copy.missing_texts
        self.typical_value = copy.typical_value
        self.restrict_bounds(copy.bounds)

    def derive_discrete(self, type_sources: frozenset[int] = frozenset()) -> Column:
        return Column(self.feature, True, type_sources)

    def accepts_value(self, value: object) -> bool:
        if is_nan(value):
            return self.accepts_nan
        if (isinstance(value, str) and self.is_number) or (value is None and not self.accepts_none):
            return False
        return (self.allowed is None or value in self.allowed) and self.is_in_bounds(value)

    def is_in_bounds(self, value: object) -> bool:
        if not isinstance(value, int | float):
            return True
        is_inside = self.bounds[0] <= value <= self.bounds[1] and value not in self.poles
        return is_inside and all(check(value) for check in self.checks)

    def convert_poles_to_bounds(self) -> None:
        for bounds in self.poles.values():
            self.restrict_bounds(bounds)
        self.poles = {}

    def restrict_values(self, allowed: set[object] | None) -> None:
        if allowed is not None:
            self.allowed = allowed if self.allowed is None else self.allowed & allowed

    def restrict_bounds(self, bounds: tuple[float, float]) -> None:
        self.bounds = max(self.bounds[0], bounds[0]), min(self.bounds[1], bounds[1])


def is_nan(value: object) -> bool:
    """Whether `value` is NaN or pandas' NA. None is not: scikit-learn treats it as a category."""
    differs = value != value
    return not isinstance(differs, bool | np.bool_) or bool(differs)


def is_exact_number(value: object) -> bool:
    if isinstance(value, int):
        return abs(value) <= MAX_EXACT_INTEGER
    return not isinstance(value, str) and isinstance(value, Real)
