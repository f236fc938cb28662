"""The kernels that find a row's leaves.

A kernel's `name` is that of its module here, its header in codegen/engine/, its field of ts_plan
and, for single rows, its TS_KERNEL_ constant. Only a library's JSON description has other names:
"sliced" is bit_sliced, "lanes" is tree_parallel, and "walk" is traversal.
"""

from treesmith.compiler.native.kernels.base import Kernel
from treesmith.compiler.native.kernels.bit_sliced import BitSlicedKernel
from treesmith.compiler.native.kernels.direct import DirectKernel
from treesmith.compiler.native.kernels.traversal import TraversalKernel
from treesmith.compiler.native.kernels.tree_parallel import TreeParallelKernel

__all__ = ["KERNELS", "BitSlicedKernel", "DirectKernel", "TraversalKernel", "TreeParallelKernel"]

KERNELS: list[type[Kernel]] = [TreeParallelKernel, TraversalKernel, DirectKernel, BitSlicedKernel]
