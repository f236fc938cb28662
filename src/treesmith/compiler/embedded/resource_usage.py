"""Upper bounds on the firmware's flash, stack and comparisons, computed without a compiler.

Tables are counted to the byte. Code and stack frames are allowances for each part of the source,
set above what GCC and Clang generate for Cortex-M; the tests enforce them.
"""

from dataclasses import dataclass

import numpy as np

from treesmith.compiler.embedded.expression import Program
from treesmith.compiler.embedded.pipeline import Plan
from treesmith.compiler.embedded.tables import StructTable, round_up


@dataclass(frozen=True)
class ResourceUsage:
    tables: int
    flash: int
    stack: int
    steps: int


def estimate_usage(plan: Plan) -> ResourceUsage:
    tables = sum(round_up(table.nbytes, 8) for table in plan.tables.values())
    return ResourceUsage(
        tables=tables,
        flash=tables + sum(size for size, is_used in _list_code_allowances(plan) if is_used),
        stack=sum(round_up(size, 8) for size, is_used in _list_stack_allowances(plan) if is_used),
        steps=plan.binning.search_steps + int(plan.nodes.depths.sum()) + _count_other_steps(plan),
    )


def _count_other_steps(plan: Plan) -> int:
    """Return the comparisons in the features' rules and in a composite's searches."""
    rules = plan.tables.get("rules")
    range_count = int(rules.columns["ranges"].sum()) if isinstance(rules, StructTable) else 0
    return 2 * range_count + (plan.program.search_steps if plan.program else 0)


def _list_code_allowances(plan: Plan) -> list[tuple[int, object]]:
    ensemble, options, binning = plan.ensemble, plan.options, plan.binning
    aggregation, output = ensemble.aggregation, ensemble.output
    operations = [aggregation.divisor != 1, aggregation.scale != 1, aggregation.bias is not None]
    operations += [output.divisor != 1, output.scale != 1, output.shift != 0] * plan.applies_link
    functions, program = plan.math_functions, plan.program or Program()
    return [
        (200, True),
        (120 + 56 * sum(operations), not options.integer),
        (60, plan.leaves.pools_values or ensemble.trees.leaf_vector_size > 1),
        (180, binning.mode != "raw"),
        (80, options.input_type == "float64"),
        (140, binning.has_maps),
        (80, plan.refuses_missing),
        (100, plan.decision),
        (80, aggregation.hidden),
        (240, options.constant_time),
        (60, aggregation.method in ("min", "max")),
        (300, aggregation.method == "median"),
        (300, plan.has_linear_leaves),
        (240, plan.applies_link),
        (400 + 300 * len(functions - {"log", "log1p"}), functions),
        (500 + 200 * len(functions & {"log", "log1p"}), functions & {"log", "log1p"}),
        (320 if options.constant_time else 160, plan.checks_rules),
        (160 + 56 * len(program.statements), plan.program),
        (240 * len(program.links) + 120 * len(program.helpers), plan.program),
        (80 + 24 * len(ensemble.trees) * plan.is_unrolled, aggregation.float32_count),
        (4800, plan.hashed),
        (400, binning.has_statistics),
        (40, "part_hashes" in plan.tables),
        (_estimate_unrolled_bytes(plan), plan.is_unrolled),
    ]


def _estimate_unrolled_bytes(plan: Plan) -> int:
    """A split is a load, a comparison and a branch; a leaf is a constant and a return."""
    trees, splits, inlined = len(plan.nodes.sizes), int(plan.nodes.sizes.sum()), plan.leaves.inlined
    split_bytes = 9 + 3 * plan.binning.operand_values.itemsize
    leaf_bytes = 4 if inlined is None or plan.options.vote else 4 + 2 * inlined.itemsize
    return splits * split_bytes + (splits + trees) * leaf_bytes + 40 * trees


def _list_stack_allowances(plan: Plan) -> list[tuple[int, object]]:
    ensemble, options = plan.ensemble, plan.options
    real_bytes = 4 if options.integer else np.dtype(ensemble.aggregation.precision).itemsize
    register_count = plan.program.register_count if plan.program else 0
    return [
        (160 + plan.binning.stack_bytes, True),
        (ensemble.accumulator_count * real_bytes, plan.decision or plan.program),
        (64 + 8 * register_count + 20 * ensemble.output_count, plan.program),
        (32, plan.checks_rules),
        (96, options.constant_time or plan.is_unrolled),
        (64, options.input_type == "float64"),
        (128, not options.integer),  # This includes the compiler's arithmetic helpers.
        (64, plan.math_functions or plan.has_linear_leaves),
        (len(ensemble.trees) * (real_bytes + 4), ensemble.aggregation.method == "median"),
        (4 * len(plan.hashed) + 320, plan.hashed),
        (96, plan.binning.has_statistics),
    ]
