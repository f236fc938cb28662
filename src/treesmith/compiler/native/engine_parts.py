"""Selects the optional parts of the engine, codegen/engine/parts/, that a plan can reach."""

from treesmith.compiler.native.kernel_selection import KernelSelection
from treesmith.compiler.native.kernels import BitSlicedKernel, DirectKernel, TraversalKernel
from treesmith.model.ensemble import Ensemble
from treesmith.model.feature_rules import has_rules


def select_parts(ensemble: Ensemble, selection: KernelSelection) -> dict[str, list[str]]:
    """Return the names of the parts, by variant. A library omits all others."""
    has_cold_subtrees = any(kernel.dependencies for kernel in selection.kernels)
    parts = {}
    for variant, choice in selection.choices.items():
        kernels = choice.row_kernels | choice.block_kernels
        is_used = {
            "cold_subtrees": has_cold_subtrees and BitSlicedKernel in kernels,
            "direct": DirectKernel in kernels,
            "expression": ensemble.expression is not None,
            "rules": any(map(has_rules, ensemble.inputs.features)),
            "traversal": TraversalKernel in kernels,
        }
        parts[variant] = [name for name in is_used if is_used[name]]
    return parts
