"""Bins a table into the matrix that every grower reads."""

from dataclasses import dataclass

import numpy as np

from treesmith.model.arrays import Array
from treesmith.model.signature import Inputs
from treesmith.train.binning.mappers import BinMapper, CategoryMapper, NumberMapper, count_distinct
from treesmith.train.binning.packing import CSR_FRACTION, BinnedColumn, PackingOptions, build_matrix
from treesmith.train.binning.target_statistics import TargetStatistics
from treesmith.train.jit.thread_pool import ThreadPool
from treesmith.train.table import Table
from treesmith.train.tree.structs import BinnedMatrix

_BINS_PER_LEAF = 6


@dataclass(frozen=True)
class BinnedTable:
    inputs: Inputs
    mappers: list[BinMapper]
    """One for each feature of `matrix`."""
    matrix: BinnedMatrix


def bin_table(
    table: Table,
    pool: ThreadPool,
    max_bin: int,
    min_rows: int,
    packing: PackingOptions,
    statistics: TargetStatistics | None = None,
) -> BinnedTable:
    mappers, columns = _bin_features(table, pool, max_bin, min_rows, statistics)
    return BinnedTable(table.inputs, mappers, build_matrix(mappers, columns, len(table), packing))


def _bin_features(
    table: Table, pool: ThreadPool, max_bin: int, min_rows: int, statistics: TargetStatistics | None
) -> tuple[list[BinMapper], list[BinnedColumn]]:
    """Bin each feature, omitting those that no split could use."""
    is_float32 = table.inputs.precision == "float32"

    # One allocation returns to the system when freed; per-thread allocations would not.
    features = np.arange(len(table.inputs.features))
    dense_bins = np.empty((0 if table.is_sparse else len(features), len(table)), np.uint8)

    def bin_feature(feature: int) -> list[tuple[BinMapper, BinnedColumn]]:
        categorical = table.inputs.features[feature].kind == "category"
        rows, values = table.get_stored(feature)
        uniques, counts = count_distinct(values, len(table) - len(values))
        if categorical and statistics and len(uniques) >= statistics.min_categories:
            encoded = statistics.encode_feature(feature, table.get_column(feature))
            return [(mapper, BinnedColumn(None, row_bins)) for mapper, row_bins in encoded]
        non_mode_count = len(table) - counts.max(initial=len(table) - counts.sum())
        if feature and non_mode_count < min_rows:
            return []
        mapper: BinMapper
        if categorical:
            mapper = CategoryMapper.fit(feature, uniques, counts, max_bin)
        else:
            limit = max_bin
            if non_mode_count < CSR_FRACTION * len(table):  # Avoids one bin per entry.
                limit = min(limit, _BINS_PER_LEAF * non_mode_count // min_rows + 2)
            mapper = NumberMapper.fit(feature, uniques, counts, limit, is_float32)
        column = _bin_values(mapper, len(table), rows, values)
        if column.rows is None:
            dense_bins[feature] = column.bins
            column = column._replace(bins=dense_bins[feature])
        return [(mapper, column)]

    if table.is_sparse:  # Sparse columns are too short to benefit from threads.
        is_usable = (np.diff(table.columns.indptr) >= min_rows) | (features == 0)
        results = list(map(bin_feature, features[is_usable].tolist()))
    else:
        results = pool.map_items(bin_feature, features.tolist())
    pairs = [pair for parts in results for pair in parts]
    return [mapper for mapper, _ in pairs], [column for _, column in pairs]


def bin_like(binned: BinnedTable, table: Table) -> BinnedMatrix:
    """Bin other rows, such as validation rows, with the fitted mappers."""
    columns = [_bin_values(m, len(table), *table.get_stored(m.feature)) for m in binned.mappers]
    packing = PackingOptions(bundle=False, by_row=False)
    return build_matrix(binned.mappers, columns, len(table), packing)


def _bin_values(mapper: BinMapper, count: int, rows: Array | None, values: Array) -> BinnedColumn:
    zero_bin = int(mapper.transform(np.zeros(1, values.dtype))[0])
    return BinnedColumn.from_bins(rows, mapper.transform(values), zero_bin, count)
