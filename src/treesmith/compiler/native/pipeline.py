"""Lowers an Ensemble to a Plan: the constant tables that codegen/engine/plan.h declares."""

import json
from dataclasses import asdict, dataclass

import numpy as np

from treesmith.compiler.native.analysis import Analysis
from treesmith.compiler.native.category_tables import build_category_tables
from treesmith.compiler.native.engine_parts import select_parts
from treesmith.compiler.native.expression_tables import create_expression_plan
from treesmith.compiler.native.kernel_selection import (
    DEFAULT_OPTIONS,
    Choice,
    KernelOptions,
    build_dispatch_table,
    select_kernels,
)
from treesmith.compiler.native.kernels import KERNELS
from treesmith.compiler.native.leaf_tables import build_leaf_tables, build_score_tables
from treesmith.compiler.native.quantizer_tables import build_quantizer_tables
from treesmith.compiler.native.rule_tables import build_rule_tables, build_type_group_tables
from treesmith.compiler.native.self_check import SelfCheck
from treesmith.compiler.native.shap.pipeline import ShapPlan, create_shap_plan
from treesmith.compiler.native.struct_packing import StructArray, pack_structs
from treesmith.compiler.native.workspace import BLOCK_ROWS, allocate_workspace
from treesmith.model.ensemble import Ensemble
from treesmith.runtime.abi import ABI_VERSION
from treesmith.version import __version__

# Besides the workspace, the kernels' local arrays take at most this much stack.
KERNEL_STACK_BYTES = 24 * 1024


@dataclass(frozen=True)
class Plan:
    tables: bytes
    choices: dict[str, Choice]
    """The selected kernels, by variant."""
    row_stack: int
    """Bytes of stack that a one-row call takes."""
    self_check: SelfCheck
    parts: dict[str, list[str]]
    """The optional parts of the engine that the tables need, by variant."""


def create_plan(
    ensemble: Ensemble,
    name: str = "model",
    explain: bool = False,
    options: KernelOptions = DEFAULT_OPTIONS,
) -> Plan:
    analysis = Analysis.from_ensemble(ensemble)
    candidates = [kernel_class(analysis, options.costs) for kernel_class in KERNELS]
    selection = select_kernels([kernel for kernel in candidates if kernel.is_supported()], options)
    expression = create_expression_plan(ensemble)
    row_layout = allocate_workspace(ensemble, 1, selection.row_workspace, expression)
    block_layout = allocate_workspace(ensemble, BLOCK_ROWS, selection.block_workspace, expression)
    row_stack = row_layout["size"] + KERNEL_STACK_BYTES
    shap = create_shap_plan(analysis) if explain else ShapPlan()
    self_check = SelfCheck.from_ensemble(ensemble)

    choices, parts = selection.choices, select_parts(ensemble, selection)
    description = {
        "abi_version": ABI_VERSION,
        "treesmith_version": __version__,
        "prefix": name,
        "signature": ensemble.signature.to_dict(),
        "row_stack": row_stack,
        "explain_nanoseconds": shap.row_nanoseconds,
        "choices": {variant: asdict(choice) for variant, choice in choices.items()},
        "engine": {"precision": ensemble.aggregation.precision, "parts": parts},
    }
    root = StructArray(
        "ts_plan",
        tree_count=len(ensemble.trees),
        any_input=build_dispatch_table({key: value.any_input for key, value in choices.items()}),
        float_rows=build_dispatch_table({key: value.float_rows for key, value in choices.items()}),
        row_layout=StructArray("ts_layout", **row_layout),
        block_layout=StructArray("ts_layout", **block_layout) if selection.has_blocks else None,
        **build_quantizer_tables(analysis),
        **{kernel.name: kernel.build_tables() for kernel in selection.kernels},
        leaves=build_leaf_tables(ensemble),
        scores=build_score_tables(ensemble),
        expression=expression.tables,
        shap=shap.tables,
        shap_workspace_size=shap.workspace_size,
        **build_category_tables(ensemble),
        **build_rule_tables(ensemble.inputs),
        **build_type_group_tables(ensemble.inputs),
        **self_check.build_test_vectors(),
        description=np.frombuffer(json.dumps(description).encode() + b"\0", np.uint8),
    )
    return Plan(pack_structs(root), choices, row_stack, self_check, parts)
