"""Checks a new library against the reference evaluator, on the model's boundary inputs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from treesmith.compiler.native.expression_check import compute_expected_results
from treesmith.compiler.native.struct_packing import Fields
from treesmith.compiler.passes.generate_test_rows import MAX_ROWS, generate_test_rows
from treesmith.errors import BuildError
from treesmith.model import reference
from treesmith.model.arrays import Array, floor_to_float32
from treesmith.model.ensemble import Ensemble
from treesmith.model.signature import Inputs
from treesmith.runtime.abi import Result
from treesmith.runtime.library import Chunk, Library, get_columns

TEST_VECTOR_COUNT = 4
MIN_ROWS = 16
# The reference evaluator's budget per precision, in splits visited and values computed.
MAX_REFERENCE_OPERATIONS = 500_000
# More than a block, so that every variant runs its block kernels.
BATCH_ROWS = 512 + 67
LINK_ULPS = 4
# Describing a column takes microseconds in Python, so wider models check only one batch of columns.
MAX_SAMPLED_FEATURES = 2000


@dataclass(frozen=True)
class SelfCheck:
    ensemble: Ensemble
    rows: Array
    """The first half is read as `first_dtype`, and the second half as float64."""
    first_dtype: str
    """float32, unless it holds none of the values that some feature allows."""
    exact_scores: Array
    """The raw scores or, since a composite's may depend on the math library, its accumulators."""

    @classmethod
    def from_ensemble(cls, ensemble: Ensemble) -> SelfCheck:
        row_operations = int(ensemble.trees.depths.sum()) + 4 * len(ensemble.inputs.features)
        count = int(np.clip(MAX_REFERENCE_OPERATIONS // row_operations, MIN_ROWS, MAX_ROWS))
        rows = np.vstack([generate_test_rows(ensemble, count, t) for t in ("float32", "float64")])
        first_dtype = "float32" if _accepts_float32(ensemble.inputs) else "float64"
        first_model = ensemble.for_float32_input() if first_dtype == "float32" else ensemble
        parts = [(ensemble, rows)]
        if first_model is not ensemble:
            parts = [(first_model, rows[:count]), (ensemble, rows[count:])]
        evaluate = reference.compute_accumulators if ensemble.expression else reference.predict_raw
        scores = np.vstack([evaluate(model, part) for model, part in parts])
        return cls(ensemble, rows, first_dtype, scores)

    @property
    def raw(self) -> Array:
        if (expression := self.ensemble.expression) is None:
            return self.exact_scores
        return expression.evaluate(self.exact_scores, expression.raw)

    @np.errstate(over="ignore")
    def build_test_vectors(self) -> Fields:
        """Return the fields of ts_plan for the rows that a library scores whenever it is loaded."""
        indices = np.r_[:TEST_VECTOR_COUNT, -TEST_VECTOR_COUNT:0]
        values, rows = self.rows[indices], self.rows[indices]
        float32_count = TEST_VECTOR_COUNT if self.first_dtype == "float32" else 0
        rows.view(np.float32)[:float32_count, ::2] = values[:float32_count]
        for index, feature in enumerate(self.ensemble.inputs.features):
            if feature.kind == "hashed":
                rows.view(np.int32)[:, 2 * index] = values[:, index].astype(np.int32)
        return {
            "test_vector_count": len(rows),
            "float32_test_count": float32_count,
            "test_rows": rows,
            "test_scores": self.exact_scores[indices].astype(np.float64),
        }

    def check_scores(self, library: Library) -> None:
        """Run every variant that this processor supports, on single rows and on blocks."""
        ensemble, count = self.ensemble, len(self.rows) // 2
        batch = np.arange(BATCH_ROWS if self.rows.size < 10**6 else count) % count
        cases = [
            (as_chunk(ensemble, self.rows[first + indices], dtype), first + indices)
            for first, dtype in ((0, self.first_dtype), (count, "float64"))
            for indices in (batch, *np.arange(MIN_ROWS)[:, None])
        ]
        # Columns may be dispatched to other kernels than matrices are.
        samples = cases[::4] if self.rows.shape[1] <= MAX_SAMPLED_FEATURES else cases[:1]
        cases += [(get_columns(chunk), rows) for chunk, rows in samples if type(chunk) is not list]
        raw_ulps = 0 if ensemble.aggregation.curve == "none" else LINK_ULPS
        for variant in library.iter_variants():
            for chunk, indices in cases:
                expected = self.exact_scores[indices]
                if ensemble.expression:
                    scores = library.compute_accumulators(chunk, np.empty_like(expected))
                else:
                    scores = library.score(chunk, Result.RAW, np.empty_like(expected))
                if not is_within_ulps(scores, expected, raw_ulps):
                    raise create_failure("raw scores", variant)
            if not all(self._has_correct_results(library, *case) for case in cases[:2]):
                raise create_failure("predictions", variant)

    def _has_correct_results(self, library: Library, chunk: Chunk, indices: Array) -> bool:
        if self.ensemble.expression:
            return self._has_correct_expression(library, chunk, indices)
        raw = self.exact_scores[indices]
        actual = library.score(chunk, Result.PREDICTION, np.empty_like(raw))
        # NumPy's exp and the platform's each have an error, which links add and divide.
        return is_within_ulps(actual, reference.apply_link(self.ensemble, raw), 16 * LINK_ULPS)

    @np.errstate(all="ignore")
    def _has_correct_expression(self, library: Library, chunk: Chunk, indices: Array) -> bool:
        for result, (expected, tolerance) in self._expression_results.items():
            actual = np.empty((len(indices), expected.shape[1]), library.layouts[result][1])
            library.score(chunk, result, actual)
            if not _is_close(actual, expected[indices].astype(actual.dtype), tolerance[indices]):
                return False
        return True

    @cached_property
    def _expression_results(self) -> dict[Result, tuple[Array, Array]]:
        """The expected values and their tolerances, for the first half of the rows."""
        assert self.ensemble.expression
        accumulators = self.exact_scores[: len(self.rows) // 2]
        return compute_expected_results(self.ensemble.expression, accumulators)


def _accepts_float32(inputs: Inputs) -> bool:
    value_sets = (np.array(f.allowed_values) for f in inputs.features if f.allowed_values)
    return all((floor_to_float32(values) == values).any() for values in value_sets)


def as_chunk(ensemble: Ensemble, rows: Array, precision: str) -> Chunk:
    """Convert `rows` from the reference evaluator's form to the one that a library takes."""
    dtypes = ["int32" if f.kind == "hashed" else precision for f in ensemble.inputs.features]
    if "int32" not in dtypes:
        return rows.astype(precision)
    return [column.astype(dtype) for column, dtype in zip(rows.T, dtypes, strict=True)]


@np.errstate(all="ignore")
def is_within_ulps(actual: Array, expected: Array, ulps: int) -> bool:
    """Whether all are within `ulps` units in the last place of the result, or of 1 if greater."""
    return _is_close(actual, expected, ulps * np.spacing(np.maximum(np.abs(expected), 1)))


def _is_close(actual: Array, expected: Array, tolerance: Array) -> bool:
    is_near = (np.abs(actual - expected) <= tolerance) | (tolerance == np.inf)
    return bool((is_near | (actual == expected) | np.isnan(actual) & np.isnan(expected)).all())


def create_failure(result: str, variant: str) -> BuildError:
    return BuildError(
        f"the library failed its self-check, so it was discarded: its {variant} variant gave "
        f"wrong {result}; try another C compiler (set CC), and report this with the model"
    )
