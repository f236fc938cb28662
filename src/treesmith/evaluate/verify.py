"""Compares a library's predictions with the source library's and the reference evaluator's."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from treesmith.compiler.native.self_check import as_chunk
from treesmith.errors import BuildError
from treesmith.evaluate.samples import Sample
from treesmith.importers.oracles.base import POWER_TOLERANCE, Oracle
from treesmith.importers.oracles.composites import get_prediction_tolerance
from treesmith.io.base import LocateRow
from treesmith.model import reference
from treesmith.model.arrays import Array
from treesmith.model.boundary_inputs import generate_boundary_inputs
from treesmith.model.ensemble import Ensemble
from treesmith.runtime.abi import from_buffer
from treesmith.runtime.encoded_rows import EncodedRows
from treesmith.runtime.predictor import Predictor

BOUNDARY_ROWS = 1000
REFERENCE_PREDICTION_TOLERANCE = 1e-4
"""A calibrator magnifies the last bits in which NumPy's `exp` differs from the platform's."""
MAX_REFERENCE_LEAVES = 1_000_000
"""Limits rows times trees in one call of the reference evaluator, and so its memory."""
SINGLE_ROWS = 16
"""Single rows use other kernels than batches, so this many per sample are also scored alone."""


@dataclass
class Verification:
    """The running comparison of one instruction-set variant with one oracle."""

    oracle: Oracle
    variant: str
    row_count: int = 0
    mismatch_count: int = 0
    is_identical: bool = True
    first_mismatch: str = ""

    def add_scores(self, actual: Array, expected: Array, locate_row: LocateRow) -> None:
        """Compare one sample. `actual` has every row, followed by the first rows again."""
        rows = np.arange(len(actual)) % len(expected)
        is_equal = np.isclose(actual, expected[rows], 0, 0, equal_nan=True)
        self.is_identical &= bool(is_equal.all())
        with np.errstate(invalid="ignore"):
            errors = np.abs(actual - expected[rows]) / np.maximum(np.abs(expected[rows]), 1)
        is_close = np.isclose(actual, expected[rows], 0, self.oracle.absolute_tolerance, True)
        mismatches = np.argwhere(~(is_close | (errors <= self.oracle.tolerance)))
        self.row_count += len(expected)
        self.mismatch_count += len(np.unique(rows[mismatches[:, 0]]))
        if mismatches.size and not self.first_mismatch:
            index, output = mismatches[0]
            values = f"{actual[index, output]}, not {expected[rows[index], output]}"
            self.first_mismatch = f"{locate_row(rows[index])} gives {values}"

    def __str__(self) -> str:
        subject, rows = f"{self.variant} against {self.oracle.title}", f"{self.row_count:,} rows"
        if self.mismatch_count:
            return f"{subject}: {self.mismatch_count:,} of {rows} DIFFER; {self.first_mismatch}"
        tolerance = max(self.oracle.tolerance, self.oracle.absolute_tolerance)
        verdict = "identical" if self.is_identical else f"within {tolerance:.2g}"
        return f"{subject}: {rows} {verdict}"


def find_signature_mismatch(predictor: Predictor, ensemble: Ensemble) -> str | None:
    """Return the name of the first signature field that differs, if there is one."""
    for field in ("inputs", "outputs", "link", "classes", "raw_description"):
        if getattr(predictor.signature, field) != getattr(ensemble.signature, field):
            return field
    return None


def run_self_tests(predictor: Predictor) -> Iterator[str]:
    """Run the library's embedded test vectors, and yield each variant that passes."""
    library = predictor.library
    workspace = np.empty(library.load_function("workspace_size")(2**31), np.uint8)
    for variant in library.iter_variants():
        if library.load_function("self_test")(from_buffer(workspace), len(workspace)):
            raise BuildError(f"the {variant} variant failed its self-test; compile the model again")
        yield variant


def complete_oracles(ensemble: Ensemble, oracle: Oracle | None, may_be_stale: bool) -> list[Oracle]:
    """Return the source library's oracles, if any, followed by the reference evaluator's.

    may_be_stale: whether the library may be from another model, whose raw scores are the same but
        whose calibration or threshold is not.
    """
    oracles = [item for item in (oracle, oracle and oracle.label_oracle) if item]
    kinds, title = {item.result_kind for item in oracles}, "the reference evaluator"
    raw_tolerance = 0.0 if ensemble.aggregation.curve == "none" else POWER_TOLERANCE
    if ensemble.expression:
        raw_tolerance = get_prediction_tolerance(ensemble)
    score = partial(_evaluate_reference, ensemble, reference.predict_raw)
    oracles.append(Oracle(title, score, tolerance=raw_tolerance))
    if may_be_stale and ensemble.expression and "prediction" not in kinds:
        score, tolerance = (
            partial(_evaluate_reference, ensemble, reference.predict),
            REFERENCE_PREDICTION_TOLERANCE,
        )
        oracles.append(
            Oracle(
                f"the predictions of {title}", score, result_kind="prediction", tolerance=tolerance
            )
        )
    if may_be_stale and ensemble.label and "class_index" not in kinds:
        score = partial(_evaluate_reference, ensemble, reference.predict_class_index)
        oracles.append(Oracle(f"the labels of {title}", score, result_kind="class_index"))
    return oracles


def verify_predictions(
    predictor: Predictor, ensemble: Ensemble, oracles: Sequence[Oracle], samples: Iterable[Sample]
) -> list[Verification]:
    """Compare every variant of the library with each of `oracles`."""
    has_hashes = _has_hashes(ensemble)
    results: dict[tuple[str, str], Verification] = {}
    for sample_rows, precision, locate_row in samples:
        for oracle in oracles:
            rows = oracle.clamp(sample_rows)
            expected = oracle(rows if has_hashes else rows.astype(precision)).reshape(len(rows), -1)
            predict = getattr(predictor, oracle.method_name)
            batches = [
                EncodedRows(
                    predictor.signature.inputs, len(part), [as_chunk(ensemble, part, precision)]
                )
                for part in (rows, *rows[:SINGLE_ROWS, None])
            ]
            for variant in predictor.library.iter_variants():
                actual = np.concatenate([predict(batch, 1) for batch in batches])
                result = results.setdefault((oracle.title, variant), Verification(oracle, variant))
                result.add_scores(actual.reshape(len(actual), -1), expected, locate_row)
    return list(results.values())


def generate_samples(ensemble: Ensemble) -> Iterator[Sample]:
    # Rows with hashes reach an oracle as float64, which a pipeline would compute in.
    needs_float64 = _has_hashes(ensemble) and ensemble.inputs.type_groups
    for precision in ("float64",) if needs_float64 else ("float32", "float64"):
        rows = generate_boundary_inputs(ensemble, BOUNDARY_ROWS, precision, seed=1)
        yield Sample(rows, precision, partial(_format_row, rows))


def _has_hashes(ensemble: Ensemble) -> bool:
    return any(feature.kind == "hashed" for feature in ensemble.inputs.features)


def _format_row(rows: Array, index: int) -> str:
    return f"the row {rows[index].tolist()!s:.300}"


def _evaluate_reference(
    ensemble: Ensemble, predict: Callable[[Ensemble, Array], Array], rows: Array
) -> Array:
    ensemble = ensemble.for_float32_input() if rows.dtype == np.float32 else ensemble
    parts = np.array_split(rows, 1 + len(rows) * len(ensemble.trees) // MAX_REFERENCE_LEAVES)
    return np.concatenate([predict(ensemble, part) for part in parts])
