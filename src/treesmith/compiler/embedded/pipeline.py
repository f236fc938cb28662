"""Lowers an Ensemble to a Plan: every decision about the firmware. The templates only print it."""

from dataclasses import dataclass

import numpy as np

from treesmith.compiler.embedded import labels, leaf_tables
from treesmith.compiler.embedded.binning import Binning, iter_binnings, list_hashed_features
from treesmith.compiler.embedded.expression import (
    EXP_LINKS,
    LOG1P_LINKS,
    Program,
    lower_expression,
)
from treesmith.compiler.embedded.feature_rules import build_rule_tables
from treesmith.compiler.embedded.fixed_point import FixedPoint, to_fixed_point
from treesmith.compiler.embedded.leaf_tables import LeafTables
from treesmith.compiler.embedded.node_tables import (
    NodeTables,
    build_node_tables,
    list_remaining_leaves,
)
from treesmith.compiler.embedded.options import Options
from treesmith.compiler.embedded.tables import StructTable, Table
from treesmith.compiler.passes.detect_oblivious import detect_complete
from treesmith.compiler.passes.fold_transforms import fold_transforms
from treesmith.compiler.passes.order_nodes import compute_preorder
from treesmith.compiler.passes.prune_subtrees import deduplicate_rows, prune_subtrees
from treesmith.errors import ModelError
from treesmith.model.arrays import Array
from treesmith.model.ensemble import Ensemble, Output

INSTRUCTIONS_PER_SEARCH_STEP = 12
# The exchange rate at which a layout may spend flash to save time.
BYTES_PER_INSTRUCTION = 0.25
MAX_UNROLLED_SPLITS = 200_000


@dataclass(frozen=True, eq=False)
class Plan:
    ensemble: Ensemble
    """What the firmware predicts: the model for its input type, or that model's majority vote."""
    options: Options
    binning: Binning
    nodes: NodeTables
    leaves: LeafTables
    fixed: FixedPoint | None
    decision: labels.Decision | None
    tables: dict[str, Table]
    is_unrolled: bool
    has_linear_leaves: bool
    program: Program | None
    """What follows the trees of a composite."""
    source: Ensemble
    """`ensemble` with its transforms unfolded, against which the firmware is checked."""

    @property
    def hashed(self) -> list[int]:
        return list_hashed_features(self.ensemble.inputs)

    @property
    def refuses_missing(self) -> bool:
        return "float" in self.options.input_type and not self.ensemble.inputs.accepts_missing

    @property
    def checks_rules(self) -> bool:
        return "rules" in self.tables

    @property
    def applies_link(self) -> bool:
        if self.options.integer or self.ensemble.output == Output():
            return False
        return not self.options.label_only or bool(self.decision and self.decision.applies_link)

    @property
    def link(self) -> str:
        return self.ensemble.output.link.removeprefix("wide_") if self.applies_link else "identity"

    @property
    def needs_exp2(self) -> bool:
        return self.ensemble.aggregation.curve == "exp2" and not self.options.integer

    @property
    def math_functions(self) -> set[str]:
        """The functions of math.c.j2 that are called, directly or by another."""
        is_called = {
            "exp": self.link in EXP_LINKS,
            "log1p": self.link in LOG1P_LINKS,
            "exp2": self.needs_exp2,
        }
        functions = {function for function in is_called if is_called[function]}
        functions |= self.program.functions if self.program else set()
        return functions | {"exp", "log"} if functions & {"expm1", "sqrt"} else functions

    @property
    def error_bound(self) -> float:
        return self.fixed.error if self.fixed and not self.options.vote else 0.0


@np.errstate(all="ignore")
def create_plan(ensemble: Ensemble, options: Options) -> Plan:
    _check_supported(ensemble, options)
    if options.vote:
        ensemble = labels.to_majority_vote(ensemble)
    source = ensemble.for_float32_input() if options.input_type == "float32" else ensemble
    ensemble = fold_transforms(source, options.input_type)
    trees, aggregation = ensemble.trees, ensemble.aggregation
    fixed = to_fixed_point(ensemble, options) if options.integer else None
    values = fixed.values if fixed else trees.value.astype(aggregation.precision)
    linear = trees.linear
    if linear and not linear.signal.size:
        values, linear = linear.constant.astype(values.dtype)[:, None], None

    splits = np.argsort(compute_preorder(trees))
    if not linear and not detect_complete(trees).all():  # Complete trees may be oblivious.
        splits = prune_subtrees(trees, splits, deduplicate_rows(values)[1])
    binning, nodes = _select_layout(ensemble, options, splits)
    is_unrolled = options.unroll and not nodes.is_oblivious and aggregation.method != "median"
    tables = {} if is_unrolled else _build_tree_tables(ensemble, options, nodes)
    tables |= binning.tables
    if is_unrolled and binning.mode == "keys":
        del tables["edges"]

    remaining = list_remaining_leaves(trees, splits)
    if options.vote:
        votes = trees.value[remaining].argmax(axis=1)
        leaves = (
            LeafTables(inlined=votes)
            if is_unrolled
            else leaf_tables.pack_votes(votes, trees.leaf_vector_size)
        )
    elif is_unrolled and trees.leaf_vector_size == 1 and aggregation.method == "sum" and not linear:
        leaves = LeafTables(inlined=values[remaining])
    else:
        leaves = leaf_tables.pack_leaves(values[remaining])
    tables |= leaves.tables
    tables |= leaf_tables.build_linear_tables(ensemble, linear) if linear else {}
    tables |= {} if options.vote else _build_accumulator_tables(ensemble, fixed)
    tables |= build_rule_tables(ensemble.inputs, options.input_type)
    program = decision = None
    if ensemble.expression:
        precisions = [str(aggregation.precision)] * ensemble.accumulator_count
        program = lower_expression(ensemble.expression, precisions, options.label_only)
        tables |= program.tables
    elif ensemble.label:
        decision = labels.create_decision(ensemble, ensemble.label, fixed)
    return Plan(
        ensemble,
        options,
        binning,
        nodes,
        leaves,
        fixed,
        decision,
        tables,
        is_unrolled,
        bool(linear),
        program,
        source,
    )


def _check_supported(ensemble: Ensemble, options: Options) -> None:
    if options.label_only and ensemble.label is None:
        raise ModelError(
            "this model is not a classifier, so it has no labels; drop --label-only and --vote"
        )
    if ensemble.expression and options.integer:
        raise ModelError(
            f"this {ensemble.origin.objective} is a composite, which computes in floating "
            "point; export it without --integer, --vote and --constant-time (an integer "
            "--input-type still works), or export one tree model, with --threshold for its label"
        )
    if ensemble.output.link == "probit":
        raise ModelError(
            "firmware has no logarithm for the PROBIT transform; set the ONNX operator's "
            "post_transform to NONE, or build a library with `treesmith compile`"
        )
    if options.unroll and (split_count := len(ensemble.trees.signal)) > MAX_UNROLLED_SPLITS:
        raise ModelError(
            f"--unroll takes at most {MAX_UNROLLED_SPLITS:,} splits, and the model has "
            f"{split_count:,}; drop --unroll"
        )
    if options.constant_time and (list_hashed_features(ensemble.inputs) or ensemble.key_tables):
        raise ModelError(
            "hashed categories cannot be read in constant time; drop --constant-time, "
            "or train on category codes"
        )


def _select_layout(
    ensemble: Ensemble, options: Options, splits: Array
) -> tuple[Binning, NodeTables]:
    """Select the binning mode that costs least, in bytes and, at a discount, in instructions."""

    def estimate_cost(layout: tuple[Binning, NodeTables]) -> float:
        binning, nodes = layout
        size = nodes.splits.nbytes + sum(table.nbytes for table in binning.tables.values())
        instructions = binning.search_steps * INSTRUCTIONS_PER_SEARCH_STEP + binning.bin_count
        instructions += int(nodes.depths.sum()) if binning.mode == "keys" else 0
        if options.unroll:
            return instructions
        return size + binning.stack_bytes + instructions * BYTES_PER_INSTRUCTION

    layouts = (
        (binning, build_node_tables(ensemble.trees, splits, binning, options.constant_time))
        for binning in iter_binnings(ensemble, splits, options.input_type)
    )
    return min(layouts, key=estimate_cost)


def _build_tree_tables(ensemble: Ensemble, options: Options, nodes: NodeTables) -> dict[str, Table]:
    trees = StructTable.from_columns(
        splits=nodes.sizes,
        depth=nodes.depths if options.constant_time and not nodes.is_oblivious else None,
        output=ensemble.trees.output.astype(np.int64) if ensemble.trees.output.any() else None,
    )
    return {"splits": nodes.splits, "trees": trees}


def _build_accumulator_tables(ensemble: Ensemble, fixed: FixedPoint | None) -> dict[str, Table]:
    if fixed:
        return {"start": fixed.start}
    aggregation = ensemble.aggregation
    tables: dict[str, Table] = {"start": aggregation.start.astype(aggregation.precision)}
    if aggregation.method == "median" and aggregation.tree_weights is not None:
        tables = {"weights": aggregation.tree_weights}
    if aggregation.bias is not None:
        tables["bias"] = aggregation.bias.astype(aggregation.precision)
    return tables
