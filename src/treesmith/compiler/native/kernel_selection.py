"""Selects the cheapest kernel for each variant, input layout and batch size."""

from dataclasses import asdict, dataclass, field

import numpy as np

from treesmith.compiler.native.cost_model import VARIANT_COSTS, CostModel
from treesmith.compiler.native.kernels import KERNELS, BitSlicedKernel, DirectKernel
from treesmith.compiler.native.kernels.base import BLOCK_SIZES, UNAVAILABLE, Kernel, KernelCost
from treesmith.compiler.native.struct_packing import StructArray, get_constant
from treesmith.compiler.native.workspace import BLOCK_ROWS, WorkspaceSize
from treesmith.errors import BuildError

NEVER = BLOCK_ROWS + 1
"""A row count that no block reaches, which disables a threshold of Dispatch."""

KernelClass = type[Kernel]


@dataclass(frozen=True)
class KernelOptions:
    """How kernels are selected. Tests force one; that fails if it does not support the model."""

    costs: CostModel = field(default_factory=CostModel)
    row_kernel: KernelClass | None = None
    block_kernel: KernelClass | None = None
    uses_blocks: bool = True


DEFAULT_OPTIONS = KernelOptions()


@dataclass(frozen=True)
class Dispatch:
    """As ts_dispatch in plan.h. The field names are keys of a library's JSON description."""

    row_kernel: str
    """The `json_name` of the kernel for single rows."""
    block_from: int
    """The fewest rows that are scored as a block, rather than one by one."""
    sliced_from: int
    """The fewest rows that take the bit-sliced kernel. A smaller block takes the direct kernel."""

    @property
    def row_kernel_class(self) -> KernelClass:
        return next(kernel for kernel in KERNELS if kernel.json_name == self.row_kernel)

    @property
    def block_kernel_classes(self) -> set[KernelClass]:
        is_used: dict[KernelClass, bool] = {
            DirectKernel: self.block_from < self.sliced_from,
            BitSlicedKernel: self.sliced_from < NEVER,
        }
        return {kernel for kernel in is_used if is_used[kernel]}


@dataclass(frozen=True)
class Choice:
    any_input: Dispatch
    float_rows: Dispatch
    """For contiguous rows that the direct kernel can read."""
    row_nanoseconds: float
    """The estimated time per row in a large batch."""

    @property
    def row_kernels(self) -> set[KernelClass]:
        return {self.any_input.row_kernel_class, self.float_rows.row_kernel_class}

    @property
    def block_kernels(self) -> set[KernelClass]:
        return self.any_input.block_kernel_classes | self.float_rows.block_kernel_classes


@dataclass(frozen=True)
class KernelSelection:
    choices: dict[str, Choice]
    kernels: list[Kernel]
    """Those whose tables the plan needs."""
    has_blocks: bool
    row_workspace: list[WorkspaceSize]
    block_workspace: list[WorkspaceSize]


def select_kernels(supported: list[Kernel], options: KernelOptions) -> KernelSelection:
    # Every block kernel has the bit-sliced kernel's requirement: that the trees are summed.
    required = [options.row_kernel, options.block_kernel, options.block_kernel and BitSlicedKernel]
    for forced in filter(None, required):
        if forced not in map(type, supported):
            raise BuildError(f"the forced kernel {forced.name!r} does not support this model")
    choices = {}
    for name, variant in VARIANT_COSTS.items():
        estimates = {type(kernel): kernel.estimate_cost(variant) for kernel in supported}
        general = {
            kernel: cost for kernel, cost in estimates.items() if not kernel.needs_float_rows
        }
        any_input, _ = _select_dispatch(general, options)
        float_rows, row_nanoseconds = _select_dispatch(estimates, options)
        choices[name] = Choice(any_input, float_rows, round(row_nanoseconds, 1))

    # The bit-sliced kernel's tables also describe a block's workspace, whichever kernel uses it.
    used: set[KernelClass] = {BitSlicedKernel}
    used.update(*(choice.block_kernels for choice in choices.values()))
    block_kernels = [kernel for kernel in supported if type(kernel) in used]
    used.update(*(choice.row_kernels for choice in choices.values()))
    used.update(*(kernel.dependencies for kernel in block_kernels))
    selected = [kernel for kernel in supported if type(kernel) in used]
    return KernelSelection(
        choices,
        selected,
        has_blocks=bool(block_kernels),
        row_workspace=[kernel.get_workspace_size(1) for kernel in selected],
        block_workspace=[kernel.get_workspace_size(BLOCK_ROWS) for kernel in block_kernels],
    )


def build_dispatch_table(dispatches: dict[str, Dispatch]) -> StructArray:
    ordered = (dispatches[variant] for variant in sorted(dispatches, key=get_constant))
    rows = (
        asdict(dispatch) | {"row_kernel": get_constant(f"kernel_{dispatch.row_kernel_class.name}")}
        for dispatch in ordered
    )
    return StructArray.from_rows("ts_dispatch", rows)


def _select_dispatch(
    estimates: dict[KernelClass, KernelCost], options: KernelOptions
) -> tuple[Dispatch, float]:
    """Return the cheapest dispatch, and its time per row in a full block."""
    row_kernel = min(estimates, key=lambda kernel: estimates[kernel].row)
    if options.row_kernel is not None and options.row_kernel in estimates:
        row_kernel = options.row_kernel
    direct = estimates.get(DirectKernel, UNAVAILABLE).block
    sliced = estimates.get(BitSlicedKernel, UNAVAILABLE).block
    row_by_row, in_block = estimates[row_kernel].row * BLOCK_SIZES, np.minimum(direct, sliced)
    block_from = max(1 + int(BLOCK_SIZES[row_by_row <= in_block].max(initial=0)), 2)
    sliced_from = 1 + int(BLOCK_SIZES[direct < sliced].max(initial=0))
    if not options.uses_blocks:
        block_from = sliced_from = NEVER
    elif options.block_kernel in estimates:
        block_from, sliced_from = 2, NEVER if options.block_kernel is DirectKernel else 2
    row_nanoseconds = float(min(row_by_row[-1], in_block[-1])) / BLOCK_ROWS
    return Dispatch(row_kernel.json_name, block_from, max(block_from, sliced_from)), row_nanoseconds
