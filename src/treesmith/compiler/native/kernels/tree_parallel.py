"""Evaluates every split for one row with a tree per byte lane.

It is related to QuickScorer (Lucchese et al., 2015), but tracks the leftmost leaf that no split
rules out as an index rather than as a bit vector.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from treesmith.compiler.native.cost_model import VariantCosts
from treesmith.compiler.native.kernels.base import Kernel, KernelCost
from treesmith.compiler.native.struct_packing import Fields, StructArray, get_constant
from treesmith.compiler.native.workspace import WorkspaceSize
from treesmith.model.arrays import Array, compute_offsets, group_indices

LANES = get_constant("lanes")
# A masked bin is one byte, so it resolves this many thresholds. No value exceeds it.
BYTE_SPAN = 255
MAX_MASKED_BINS = 2**16
MAX_SET_BYTES = 32 * 2**20


@dataclass(frozen=True)
class _Schedule:
    """Each entry is one condition that one tree evaluates, in one step of one pass."""

    tree: Array
    condition: Array
    pass_index: Array
    step: Array
    step_counts: Array
    """One per pass."""

    @property
    def first_set_row(self) -> Array:
        """A row of the set tables holds the outcomes of eight steps."""
        return compute_offsets(-(-self.step_counts // 8))


class TreeParallelKernel(Kernel):
    name, json_name = "tree_parallel", "lanes"

    def is_supported(self) -> bool:
        analysis = self.analysis
        if self.trees.leaf_counts.max() > (2**16 if analysis.is_oblivious.all() else 256):
            return False
        set_signals = np.unique(analysis.condition_signal[analysis.conditions.is_set])
        set_bytes = (
            analysis.bin_counts[set_signals].sum() * self._schedule.first_set_row[-1] * LANES
        )
        return bool(len(self._masked_bins[0]) <= MAX_MASKED_BINS and set_bytes <= MAX_SET_BYTES)

    def estimate_cost(self, variant: VariantCosts) -> KernelCost:
        costs, (masked_bins, _, identity_count) = self.costs, self._masked_bins
        step = variant.lane_step + costs.estimate_lookup(max(len(masked_bins), 1), variant)
        stepping = self._schedule.step_counts.sum() * LANES / variant.vector_bytes * step
        masking = costs.row_masked_bin * (len(masked_bins) - identity_count)
        quantizing = costs.row_signal * len(self.analysis.quantizers)
        return KernelCost(self.row_overhead + quantizing + float(stepping + masking))

    def get_workspace_size(self, row_count: int) -> WorkspaceSize:
        signal_count = len(self.analysis.quantizers)
        return WorkspaceSize(signal_count, max(len(self._masked_bins[0]), signal_count))

    def build_tables(self) -> StructArray:
        ensemble, conditions = self.analysis.ensemble, self.analysis.conditions
        trees, schedule = self.trees, self._schedule
        masked_bins, condition_index, identity_count = self._masked_bins
        first_step, sets = compute_offsets(schedule.step_counts), self._build_set_tables()

        def build_lane_table(values: Array, idle_value: int = 0) -> Array:
            table = np.full((first_step[-1], LANES), idle_value, np.uint8)
            table[first_step[schedule.pass_index] + schedule.step, schedule.tree % LANES] = values
            return table

        is_oblivious = bool(self.analysis.is_oblivious.all())
        is_scalar = (
            ensemble.accumulator_count == 1
            and ensemble.aggregation.method == "sum"
            and not trees.linear
            and not ensemble.aggregation.float32_count
        )
        max_left = np.where(conditions.is_set, 0, (conditions.min_bin - 1) % BYTE_SPAN)
        first_leaf = trees.shape.first_leaf - trees.leaf_start[trees.split_tree]
        columns = dict(zip(("signal", "mask", "base"), masked_bins.T, strict=True))
        return StructArray(
            "ts_tree_parallel",
            masked_bin_count=len(masked_bins),
            identity_count=identity_count,
            masked_bins=StructArray("ts_masked_bin", len(masked_bins), **columns),
            oblivious=is_oblivious,
            has_fast_path=is_scalar and self._leaf_bytes == 1 and not sets.count,
            leaf_bytes=self._leaf_bytes,
            passes=StructArray(
                "ts_pass",
                len(schedule.step_counts),
                first_step=first_step[:-1],
                steps=schedule.step_counts,
                first_set_row=schedule.first_set_row[:-1],
            ),
            set_signals=sets.count,
            set_rows=schedule.first_set_row[-1],
            sets=sets,
            index_low=build_lane_table(condition_index[schedule.condition] % 256),
            index_high=build_lane_table(condition_index[schedule.condition] // 256),
            max_left_bin=build_lane_table(max_left[schedule.condition], idle_value=BYTE_SPAN),
            first_leaf=None if is_oblivious else build_lane_table(first_leaf),
        )

    @property
    def _leaf_bytes(self) -> int:
        return 1 + int(self.trees.leaf_counts.max() > 256)

    @cached_property
    def _schedule(self) -> _Schedule:
        analysis, trees = self.analysis, self.trees
        if analysis.is_oblivious.all():
            tree, bit, condition = analysis.list_level_conditions(np.arange(len(trees)))
            pass_index, step = tree // LANES * self._leaf_bytes + bit // 8, bit % 8
        else:
            tree, condition = trees.split_tree, analysis.split_condition
            pass_index, step = tree // LANES, np.arange(len(tree)) - trees.split_start[tree]
        step_counts = np.zeros(-(-len(trees) // LANES) * self._leaf_bytes, np.int64)
        np.maximum.at(step_counts, pass_index, step + 1)
        step = step_counts[pass_index] - 1 - step  # The highest bit or rightmost split is first.
        return _Schedule(tree, condition, pass_index, step, step_counts)

    @cached_property
    def _masked_bins(self) -> tuple[Array, Array, int]:
        """Rows of (signal, mask, base), each condition's index, and how many are identities.

        Those come first: masked bin i is an identity if it is the low byte of signal i's bin.
        """
        analysis, conditions = self.analysis, self.analysis.conditions
        base = (conditions.min_bin - 1) // BYTE_SPAN * BYTE_SPAN
        keys = np.column_stack([analysis.condition_signal, conditions.mask, base])
        keys[conditions.is_set] = 0  # Set conditions share a masked bin that is always zero.
        distinct, inverse = np.unique(keys, axis=0, return_inverse=True)
        signal, mask, _ = distinct.T
        max_bin = analysis.bin_counts[signal] - 1
        is_low_byte = (max_bin <= 256) & (mask <= 255) & (mask >= np.clip(max_bin, 1, 255))
        feature_signals = sum(quantizer.key_table is None for quantizer in analysis.quantizers)
        identities = np.flatnonzero(is_low_byte & (signal < feature_signals))
        identities = identities[signal[identities] == np.arange(len(identities))]
        order = np.append(identities, np.setdiff1d(np.arange(len(distinct)), identities))
        return distinct[order], np.argsort(order)[inverse.ravel()], len(identities)

    def _build_set_tables(self) -> StructArray:
        """For each bin of each categorical signal, set a bit per entry that it sends right."""
        analysis, schedule = self.analysis, self._schedule
        set_row = schedule.first_set_row[schedule.pass_index] + schedule.step // 8
        cell, flag = set_row * LANES + schedule.tree % LANES, (1 << schedule.step % 8).astype("u1")
        set_entries = np.flatnonzero(analysis.conditions.is_set[schedule.condition])
        signals = analysis.condition_signal[schedule.condition[set_entries]]
        tables: list[Fields] = []
        for signal, group in enumerate(group_indices(signals, len(analysis.quantizers))):
            if len(entries := set_entries[group]):
                all_right = np.zeros(schedule.first_set_row[-1] * LANES, np.uint8)
                np.bitwise_or.at(all_right, cell[entries], flag[entries])
                table = np.tile(all_right, (analysis.bin_counts[signal], 1))
                position, bins = analysis.conditions.list_left_bins(schedule.condition[entries])
                left = entries[position]
                np.bitwise_and.at(table.ravel(), bins * len(all_right) + cell[left], ~flag[left])
                tables.append({"signal": signal, "table": table})
        return StructArray.from_rows("ts_lane_sets", tables)
