"""The interface between a kernel and the pipeline."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from treesmith.compiler.native.analysis import Analysis
from treesmith.compiler.native.cost_model import CostModel, VariantCosts
from treesmith.compiler.native.struct_packing import StructArray
from treesmith.compiler.native.workspace import BLOCK_ROWS, WorkspaceSize
from treesmith.model.arrays import Array

BLOCK_SIZES = np.arange(1, BLOCK_ROWS + 1)


@dataclass(frozen=True)
class KernelCost:
    """Nanoseconds for one row, and for a block of each of BLOCK_SIZES; infinite if unavailable."""

    row: float = np.inf
    block: Array = field(default_factory=lambda: np.full(BLOCK_ROWS, np.inf))


UNAVAILABLE = KernelCost()


class Kernel(ABC):
    name: ClassVar[str]
    json_name: ClassVar[str]
    needs_float_rows: ClassVar[bool] = False
    """Whether it reads only contiguous rows of float32, or of float64 that it has nodes for."""

    def __init__(self, analysis: Analysis, costs: CostModel) -> None:
        self.analysis, self.costs, self.trees = analysis, costs, analysis.ensemble.trees

    @abstractmethod
    def is_supported(self) -> bool: ...

    @abstractmethod
    def estimate_cost(self, variant: VariantCosts) -> KernelCost: ...

    @abstractmethod
    def build_tables(self) -> StructArray: ...

    @abstractmethod
    def get_workspace_size(self, row_count: int) -> WorkspaceSize:
        """Return the scratch space for one row, or for a block."""

    @property
    def dependencies(self) -> list[type[Kernel]]:
        """The other kernels whose tables this one reads."""
        return []

    @property
    def row_overhead(self) -> float:
        """The nanoseconds of a one-row call that are the same for every kernel."""
        feature_cost = self.costs.row_feature * len(self.analysis.ensemble.inputs.features)
        return self.costs.row_call + self.costs.row_leaf * len(self.trees) + feature_cost
