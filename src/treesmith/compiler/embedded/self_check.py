"""Test vectors for the firmware, and a check of the generated C on this machine."""

from dataclasses import dataclass, replace

import numpy as np

from treesmith.compiler.embedded.emit import Emitter
from treesmith.compiler.embedded.pipeline import Plan
from treesmith.compiler.embedded.tables import StructTable, to_narrowest
from treesmith.compiler.passes.generate_test_rows import MAX_ROWS, generate_test_rows
from treesmith.compiler.toolchain.discovery import find_installed_toolchain
from treesmith.compiler.toolchain.targets import get_host
from treesmith.compiler.toolchain.tools import create_build_directory
from treesmith.errors import BuildError
from treesmith.model import reference
from treesmith.model.arrays import Array
from treesmith.model.ensemble import LabelRule
from treesmith.runtime.abi import ffi
from treesmith.runtime.loader import load_image

MIN_ROWS = 8
MAX_CELLS = 50_000
# The firmware's own exp is within 4 units in the last place, and NumPy's is no better.
LINK_ULPS = 8
PERTURBATION_COUNT = 32


@dataclass(frozen=True)
class CheckVectors:
    rows: Array
    hashes: Array
    ranges: dict[str, Array]
    """For each function of the firmware, the minimum and the maximum results that are accepted."""

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for table in (self.rows, self.hashes, *self.ranges.values()))


def check_on_host(emitter: Emitter, source: str) -> int:
    """Compile and run `source`. Returns the number of rows checked: 0 without a C compiler."""
    # $CC is ignored: in a firmware build it is likely to name a cross-compiler.
    if (toolchain := find_installed_toolchain()) is None:
        return 0
    name, ensemble = emitter.name, emitter.plan.ensemble
    row_cells = len(ensemble.inputs.features) + 4 * ensemble.output_count
    vectors = generate_vectors(emitter.plan, max(MIN_ROWS, min(MAX_ROWS, MAX_CELLS // row_cells)))
    sources = {f"{name}.c": source}
    sources[f"{name}_self_test.c"] = emitter.render_file("self_test.c", vectors=vectors)
    header = {f"{name}.h": emitter.render_file("model.h", self_test=True)}
    files = {file: text.encode() for file, text in (sources | header).items()}
    output = f"out{get_host().suffix}"
    with create_build_directory(files) as directory:
        flags = ["-O0", "-fno-sanitize=undefined", *get_host().compile_flags]
        for file in sources:
            toolchain.run([*flags, "-c", file, "-o", f"{file}.o"], directory)
        toolchain.link([f"{file}.o" for file in sources], output, ["-shared"], directory)
        library = load_image(memoryview((directory / output).read_bytes()), "the exported code")
    if failures := library.load_function(ffi.typeof("int (*)(void)"), f"{name}_self_test")():
        raise BuildError(
            f"the exported code gave wrong answers for {failures} of {len(vectors.rows)} rows, "
            "so nothing was written; this is a bug in treesmith: please report it with the model"
        )
    return len(vectors.rows)


@np.errstate(all="ignore")
def generate_vectors(plan: Plan, count: int) -> CheckVectors:
    input_type = plan.options.input_type
    rows = _replace_refused_values(plan, generate_test_rows(plan.source, count, input_type))
    compute_ranges = _compute_composite_ranges if plan.program else _compute_ranges
    rows, ranges = compute_ranges(plan, rows)
    hashes = rows[:, plan.hashed].astype(np.int32)
    rows[:, plan.hashed] = 0
    return CheckVectors(rows.astype(input_type), hashes, ranges)


def _replace_refused_values(plan: Plan, rows: Array) -> Array:
    """Rounding to an integer type can break a feature's rule. Use the nearest accepted value."""
    rules, ranges = plan.tables.get("rules"), plan.tables.get("ranges")
    if "float" in plan.options.input_type:
        return rows
    if isinstance(rules, StructTable) and isinstance(ranges, StructTable):
        columns = (rules.columns[name].tolist() for name in ("feature", "first_range", "ranges"))
        for feature, first, count in zip(*columns, strict=True):
            low, high = (ranges.columns[name][first : first + count] for name in ("low", "high"))
            index = np.searchsorted(high[:-1], rows[:, feature])
            rows[:, feature] = np.clip(rows[:, feature], low[index], high[index])
    return rows


def _compute_composite_ranges(plan: Plan, rows: Array) -> tuple[Array, dict[str, Array]]:
    """Rounding errors are propagated by sampling, unless every operation is exact."""
    ensemble, random = plan.source, np.random.default_rng(0)
    expression = ensemble.expression
    assert expression and plan.program

    def perturb_values(values: Array) -> Array:
        errors = random.choice([-LINK_ULPS, LINK_ULPS], len(values)) * np.finfo(values.dtype).eps
        return values * (1 + errors)

    accumulators = reference.compute_accumulators(ensemble, rows)
    registers = expression.raw + expression.prediction + expression.class_index
    samples = [expression.evaluate(accumulators, registers)]
    if plan.program.functions:
        repeated = np.tile(accumulators, (PERTURBATION_COUNT, 1))
        perturbed = expression.evaluate(repeated, registers, perturb_values)
        samples += np.split(perturbed, PERTURBATION_COUNT)
    low, high = np.min(samples, axis=0), np.max(samples, axis=0)
    if (is_finite := np.isfinite(high - low).all(axis=1)).any():
        rows, low, high = rows[is_finite], low[is_finite], high[is_finite]
    score_count, ranges = 2 * ensemble.output_count, {}
    if not plan.options.label_only:
        margin = np.nan_to_num(high - low)
        scores = np.array([low - margin, high + margin])[..., :score_count]
        raw, prediction = np.split(scores.astype(expression.precision), 2, axis=2)
        ranges = {"predict_raw": raw, "predict": prediction}
    if ensemble.label:
        labels = np.rint([low, high])[..., score_count:]
        ranges[_get_label_function(plan)] = to_narrowest(labels, signed=True)
    return rows, ranges


def _get_label_function(plan: Plan) -> str:
    return "predict_label" if plan.ensemble.signature.labels == 1 else "predict_labels"


def _compute_ranges(plan: Plan, rows: Array) -> tuple[Array, dict[str, Array]]:
    """Return the rows that have finite scores, and the accepted results for them."""
    ensemble, options, hidden = plan.source, plan.options, plan.ensemble.aggregation.hidden
    unhidden = replace(ensemble, aggregation=replace(ensemble.aggregation, hidden=0))
    raw = reference.predict_raw(unhidden, rows)
    if (is_finite := np.isfinite(raw).all(axis=1)).any():
        rows, raw = rows[is_finite], raw[is_finite]
    tolerance = _compute_raw_tolerance(plan, raw)
    raw_range, ranges = _expand_range(raw, tolerance)[..., hidden:], {}
    if plan.fixed and not options.label_only:
        low, high = np.ldexp(raw_range, plan.fixed.fraction_bits)
        ranges["predict_fixed"] = np.array([np.ceil(low), np.floor(high)]).astype(np.int32)
    elif not options.label_only:
        ranges["predict_raw"] = raw_range.astype(raw.dtype)
        if plan.applies_link and not plan.needs_exp2:
            prediction = reference.apply_link(ensemble, raw)
            link_tolerance = _compute_link_tolerance(plan, prediction)
            ranges["predict"] = _expand_range(prediction, link_tolerance).astype(raw.dtype)
    if ensemble.label:
        labels = reference.predict_class_index(ensemble, rows)
        is_ambiguous = _is_label_ambiguous(plan, ensemble.label, raw, tolerance)
        bounds = [np.where(is_ambiguous, bound, labels) for bound in (0, ensemble.class_count - 1)]
        ranges[_get_label_function(plan)] = to_narrowest(bounds, signed=True)
    return rows, ranges


def _expand_range(values: Array, tolerance: Array) -> Array:
    tolerance = np.where(np.isfinite(values), tolerance, 0).astype(np.float64)
    return np.array([values - tolerance, values + tolerance])


def _compute_raw_tolerance(plan: Plan, raw: Array) -> Array:
    aggregation = plan.ensemble.aggregation
    if aggregation.curve == "none":
        return np.full(raw.shape, plan.error_bound)
    magnitude = np.abs(raw) + (0 if aggregation.bias is None else np.abs(aggregation.bias))
    return magnitude * (2**plan.error_bound - 1 + LINK_ULPS * np.finfo(raw.dtype).eps)


def _compute_link_tolerance(plan: Plan, prediction: Array) -> Array:
    link, limits = plan.ensemble.output.link, np.finfo(prediction.dtype)
    magnitude = np.maximum(np.abs(prediction), 1 if link in ("sigmoid", "softmax") else limits.tiny)
    return LINK_ULPS * limits.eps * (magnitude.cumsum(axis=1) if link == "rising" else magnitude)


def _is_label_ambiguous(plan: Plan, label: LabelRule, raw: Array, tolerance: Array) -> Array:
    """Whether the accepted error in the scores could change a row's label."""
    stages = [(raw, tolerance)]
    if label.scores == "prediction":
        low, high = (
            reference.apply_link(plan.ensemble, end) for end in _expand_range(raw, tolerance)
        )
        prediction = reference.apply_link(plan.ensemble, raw)
        is_linked = plan.ensemble.output.link != "identity"
        link_tolerance = _compute_link_tolerance(plan, prediction) * is_linked
        stages.append((prediction, np.abs(high - low) + link_tolerance))
    if label.rule == "above":
        scores, tolerance = stages[-1]
        return (tolerance > 0) & (np.abs(scores - np.float64(label.cut)) <= tolerance)
    is_ambiguous = np.zeros((len(raw), 1), bool)
    for scores, tolerance in stages:
        gaps = scores.max(axis=1, keepdims=True) - scores
        max_gap = 2 * tolerance.max(axis=1, keepdims=True)
        is_ambiguous |= (max_gap > 0) & (
            (gaps > max_gap).sum(axis=1, keepdims=True) < gaps.shape[1] - 1
        )
    return is_ambiguous
