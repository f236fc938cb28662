"""A trace: one pass over a fitted object, which records its columns and its tree models."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from treesmith.errors import ModelError
from treesmith.importers.pipelines.columns import Column
from treesmith.importers.pipelines.containers import (
    Container,
    copy_container,
    count_cells,
    get_column_dtypes,
)
from treesmith.model.arrays import Array
from treesmith.model.ensemble import Ensemble
from treesmith.model.feature_rules import FINITE
from treesmith.model.signals import Number

FINAL_ESTIMATOR_REMEDY = "compile the final estimator, and score the output of the steps before it"


@dataclass(frozen=True, eq=False)
class Table:
    """The input or output of a step."""

    columns: Sequence[Column]
    parent: Table | None = None
    transform: Callable[[Container], Container] | None = None
    """Computes the table from its parent, by calling the fitted step. None if they are equal."""
    raw_sample: Container | None = None
    """For the raw table: one valid row, unless this is the trace that finds out what is valid."""

    @cached_property
    def sample(self) -> Container | None:
        """The raw sample as it arrives here, which shows the container and the column types."""
        if self.parent is None:
            return self.raw_sample
        if self.parent.sample is None or self.transform is None:
            return self.parent.sample
        return self.transform(copy_container(self.parent.sample))

    def evaluate(self, raw_rows: Container, results: dict[Table, Container]) -> Container:
        """Compute the table for `raw_rows`. `results` memoizes it, for tables with one parent."""
        if self.parent is None:
            return raw_rows
        if self not in results:
            data = self.parent.evaluate(raw_rows, results)
            # A step with copy=False overwrites its input, which other steps may share.
            results[self] = self.transform(copy_container(data)) if self.transform else data
        return results[self]

    def count_max_cells(self) -> int:
        """Return the values per row of the widest table from the raw one to this one."""
        return max(count_cells(self.sample), self.parent.count_max_cells() if self.parent else 1)


@dataclass(frozen=True, eq=False)
class Member:
    """A tree model inside the fitted object, and the table that it reads."""

    ensemble: Ensemble
    table: Table
    edges: dict[int, Array]
    """For each feature that is read, the cast values at which some split's outcome changes."""

    @cached_property
    def zero_missing_features(self) -> frozenset[int]:
        """The features in which some split takes zero as a missing value."""
        numbers = (signal for signal in self.ensemble.signals if isinstance(signal, Number))
        return frozenset(signal.feature for signal in numbers if signal.missing == 0)


class UfuncCall(NamedTuple):
    """A step that passes `table` to a NumPy function without converting it to floats."""

    table: Table
    function: Callable[[Array], Array]
    keeps_types: bool
    """Whether each column is computed in its own type, not in the table's common type."""


@dataclass(frozen=True)
class StepContext:
    """Identifies a step in error messages."""

    path: tuple[str, ...] = ()
    class_name: str = ""
    index: int = 0
    """The index of the outermost step that contains it, in that step's Pipeline."""

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Convert a refusal, or any error that the fitted step raises, to a ModelError."""
        try:
            yield
        except ModelError:
            raise
        except Exception as error:
            reason, remedy = f"it raised {type(error).__name__} on a probe ({error!s:.300})", ""
            if isinstance(error, UnsupportedStepError):
                reason, remedy = error.reason, error.remedy
            stop = self.index + 1
            remedy = remedy or (
                f"Compile pipeline[{stop}:], and score pipeline[:{stop}].transform(x). If that "
                "Pipeline is inside another estimator, fit those steps in front of it instead"
            )
            raise ModelError(
                f"the step {'__'.join(self.path)!r} ({self.class_name}) cannot be compiled, "
                f"because {reason}. {remedy}"
            ) from error


@dataclass(eq=False)
class Trace:
    raw: Table
    member_edges: dict[Ensemble, dict[int, Array]] = field(default_factory=dict)
    """Memoizes `Member.edges` across the traces of one object."""
    checks_finiteness: bool = True
    """False for the float32 trace, whose overflows must not narrow the bounds of float64 input."""
    members: list[Member] = field(default_factory=list)
    type_groups: set[frozenset[int]] = field(default_factory=set)
    """The `type_sources` of every column on which some step computed in float32."""
    ufunc_calls: list[UfuncCall] = field(default_factory=list)
    used_features: set[int] = field(default_factory=set)
    """The raw features that some step or member reads, even if only to validate them."""
    _propagators: list[tuple[StepContext, Callable[[], None]]] = field(default_factory=list)
    _context: StepContext = StepContext()

    @contextmanager
    def enter_step(self, name: str, step: object, index: int) -> Iterator[StepContext]:
        """Attribute the block's errors, and those of the propagators that it adds, to `step`."""
        outer = self._context
        index = outer.index if outer.path else index
        self._context = StepContext((*outer.path, name), type(step).__name__, index)
        with self._context.report_errors():
            yield self._context
        self._context = outer

    def add_propagator(self, propagate: Callable[[], None]) -> None:
        """Register a function that derives a step's input requirements from its outputs'."""
        self._propagators.append((self._context, propagate))

    def propagate_requirements(self) -> None:
        for context, propagate in reversed(self._propagators):
            with context.report_errors():
                propagate()

    def mark_used(self, table: Table) -> None:
        self.used_features.update(column.feature for column in set(table.columns))

    def require_finite(self, table: Table, *, converts_objects: bool = True) -> None:
        """Note that a consumer refuses infinities. In object columns, only a cast reveals them."""
        if table.sample is None or not self.checks_finiteness:
            return
        for column, dtype in zip(table.columns, get_column_dtypes(table.sample), strict=True):
            if converts_objects or dtype.kind == "f":
                column.restrict_bounds(FINITE)

    def convert_to_common_type(self, table: Table) -> Table:
        """Return `table` with the `type_sources` of an array, whose columns share one type."""
        sources = merge_type_sources(table)
        copies = {
            column: Column(column.feature, column.is_discrete, sources, column.is_raw)
            for column in dict.fromkeys(table.columns)
        }

        def update_inputs() -> None:
            for column, copy in copies.items():
                column.add_requirements(copy)
                column.restrict_values(copy.allowed)
                column.accepts_nan &= copy.accepts_nan
                column.holds_objects |= copy.holds_objects
                column.accepts_none &= copy.accepts_none

        self.add_propagator(update_inputs)
        return Table([copies[column] for column in table.columns], table)

    def record_arithmetic(self, table: Table, *, keeps_types: bool = False) -> list[frozenset[int]]:
        """Note that a step computes on `table`, and return its columns' `type_sources` there."""
        type_sources = [column.type_sources for column in table.columns]
        if not keeps_types:
            type_sources = [merge_type_sources(table)] * len(type_sources)
        if table.sample is not None:
            dtypes = get_column_dtypes(table.sample)
            if not keeps_types:
                dtypes = [np.result_type(*set(dtypes))] * len(dtypes)
            pairs = zip(type_sources, dtypes, strict=True)
            self.type_groups |= {sources for sources, dtype in pairs if dtype == np.float32}
        return type_sources


class UnsupportedStepError(Exception):
    """The step cannot be folded into the trees. `reason` completes "... because"."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason)
        self.reason, self.remedy = reason, remedy


def merge_type_sources(table: Table) -> frozenset[int]:
    return frozenset().union(*{column.type_sources for column in table.columns})
