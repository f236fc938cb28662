"""A trace with samples of one float type, from which step functions are measured."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from treesmith.importers.pipelines.members import Reading
from treesmith.importers.pipelines.probes import measure_step_functions
from treesmith.importers.pipelines.raw import RawSchema
from treesmith.importers.pipelines.trace import Trace
from treesmith.model.arrays import Array, floor_to_float32
from treesmith.model.signature import Feature
from treesmith.model.transforms import StepFunction

StepFunctions = dict[Reading, StepFunction]


@dataclass(frozen=True, eq=False)
class TypedTrace:
    trace: Trace
    samples: Sequence[Array]

    @cached_property
    def edges(self) -> dict[Reading, Array]:
        """For each reading that some split tests, the values at which an outcome changes."""
        edges: dict[Reading, list[Array]] = defaultdict(list)
        for member in self.trace.members:
            for index, member_edges in member.edges.items():
                edges[Reading.from_member(member, index)].append(member_edges)
        return {reading: np.unique(np.concatenate(arrays)) for reading, arrays in edges.items()}

    def measure_steps(
        self, schema: RawSchema, features: Sequence[Feature], selected: frozenset[int]
    ) -> StepFunctions:
        """Return the step functions of the `selected` features."""
        readings = {key: item for key, item in self.edges.items() if key.column.feature in selected}
        columns = self.trace.raw.columns
        return measure_step_functions(schema, features, columns, self.samples, readings)

    def has_same_outcomes(self, reading: Reading, first: Array, second: Array) -> bool:
        edges = self.edges[reading]
        first, second = reading.compute_bins(first, edges), reading.compute_bins(second, edges)
        return np.array_equal(first, second)

    def is_equivalent(
        self, reading: Reading, first: StepFunction, second: StepFunction, dtype: type
    ) -> bool:
        """Return whether every split treats the two functions alike on all values of `dtype`."""
        points = np.concatenate([[np.nan, -np.inf], first.edges, second.edges])
        if dtype == np.float32:
            points = -floor_to_float32(-points).astype(np.float64)
        return self.has_same_outcomes(reading, first.evaluate(points), second.evaluate(points))
