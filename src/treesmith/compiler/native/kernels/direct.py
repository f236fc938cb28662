"""Predicated traversal on the caller's values, without quantization, as in VPred."""

import numpy as np

from treesmith.compiler.native.cost_model import VariantCosts
from treesmith.compiler.native.kernels.base import BLOCK_SIZES, Kernel, KernelCost
from treesmith.compiler.native.kernels.traversal import locate_nodes
from treesmith.compiler.native.struct_packing import StructArray, get_constant
from treesmith.compiler.native.workspace import WorkspaceSize
from treesmith.compiler.passes.quantize import Quantizer, convert_edges_to_float32
from treesmith.model.arrays import Array, group_indices
from treesmith.model.signals import Number

QUIET_NAN = 0x7FC00000


class DirectKernel(Kernel):
    name, json_name, needs_float_rows = "direct", "direct", True

    def is_supported(self) -> bool:
        """Whether every split is one numeric comparison, and its node fits in 64 bits."""
        max_leaves = int(self.trees.leaf_counts.max())
        return (
            max_leaves <= get_constant("direct_leaf_mask")
            and self._feature_bits + (2 * max_leaves).bit_length() < 32
            and all(map(self._is_comparable, self.analysis.quantizers))
        )

    def estimate_cost(self, variant: VariantCosts) -> KernelCost:
        costs, ensemble = self.costs, self.analysis.ensemble
        stepping = costs.direct_step * (self.analysis.mean_depths + 1).sum()
        row = self.row_overhead + stepping + costs.traversal_level * self.trees.depths.max()
        if ensemble.aggregation.method != "sum":
            return KernelCost(row)
        cache_factor = 1 + len(ensemble.inputs.features) / costs.direct_features
        fixed = costs.block_call + costs.direct_tree * len(self.trees)
        return KernelCost(row, fixed + stepping * cache_factor * BLOCK_SIZES)

    def get_workspace_size(self, row_count: int) -> WorkspaceSize:
        return WorkspaceSize()

    def build_tables(self) -> StructArray:
        return StructArray(
            "ts_direct",
            feature_bits=self._feature_bits,
            initial_depth=np.ceil(self.analysis.mean_depths.mean()),
            nodes=self._build_nodes(is_wide=False),
            wide_nodes=self._build_nodes(is_wide=True) if self._needs_wide_nodes else None,
        )

    @property
    def _feature_bits(self) -> int:
        return (len(self.analysis.ensemble.inputs.features) - 1).bit_length()

    @property
    def _needs_wide_nodes(self) -> bool:
        """A pipeline's edges need float64 even if its trees compare in float32."""
        has_transforms = any(quantizer.transform for quantizer in self.analysis.quantizers)
        return has_transforms and self.analysis.ensemble.inputs.precision == "float64"

    def _is_comparable(self, quantizer: Quantizer) -> bool:
        """Whether bins ascend with the feature's value, in both types of input."""
        inputs, transform = self.analysis.ensemble.inputs, quantizer.transform
        if transform is None or not isinstance(quantizer.source, Number):
            return quantizer.is_monotone
        # Without wide nodes, both types of input share one edge.
        if transform.float32_steps and inputs.precision != "float64":
            return False
        return all(
            quantizer.has_ascending_bins(quantizer.compute_step_function(inputs, is_float32).bins)
            for is_float32 in (False, True)
        )

    def _build_nodes(self, is_wide: bool) -> Array:
        analysis, columns = self.analysis, self._convert_conditions(is_wide)
        feature, edge, swapped = (column[analysis.split_condition] for column in columns)
        split_nodes, child_distances, leaf_nodes, leaf_indices = locate_nodes(analysis, swapped)
        nodes = np.zeros((len(split_nodes) + len(leaf_nodes), 4 if is_wide else 2), np.uint32)
        edges = nodes.view(np.float64)[:, 1] if is_wide else nodes.view(np.float32)[:, 0]
        edges[leaf_nodes], edges[split_nodes] = np.nan, edge
        nodes[leaf_nodes, 0] = QUIET_NAN | leaf_indices
        nodes[split_nodes, 1] = swapped << 31 | child_distances << self._feature_bits | feature
        return nodes

    @np.errstate(over="ignore")
    def _convert_conditions(self, is_wide: bool) -> tuple[Array, Array, Array]:
        """Return each condition's feature, its edge, and whether its children are swapped.

        NaN reaches no edge, so it goes to the first child. Where that must be the right one, the
        children are swapped, and `value < edge` becomes `-value >= nextafter(-edge, inf)`.
        """
        analysis, conditions = self.analysis, self.analysis.conditions
        features, edges = np.empty(len(conditions), np.int64), np.empty(len(conditions))
        swapped = np.empty(len(conditions), np.int64)
        groups = group_indices(analysis.condition_signal, len(analysis.quantizers))
        for quantizer, group in zip(analysis.quantizers, groups, strict=True):
            function = quantizer.compute_step_function(analysis.ensemble.inputs, not is_wide)
            intervals = np.searchsorted(function.bins, conditions.min_bin[group])
            features[group] = quantizer.feature
            edges[group] = np.append(function.edges, np.nan)[intervals]
            swapped[group] = function.nan_bin & conditions.mask[group] >= conditions.min_bin[group]
        rounded = edges if is_wide else convert_edges_to_float32(edges)
        negated = np.nextafter(-rounded, np.inf)
        negated[np.isnan(edges)], negated[edges == -np.inf] = -np.inf, np.nan
        return features, np.where(swapped, negated, rounded), swapped
