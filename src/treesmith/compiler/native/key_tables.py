"""Tables that map combinations of categories to statistics (codegen/engine/statistics.h).

A key of one category and a few comparisons needs no hashing: every hash that yields one of its
table's keys can be solved for. Such a table is indexed by the hash's bin, followed by the
comparisons' bits. Any other table gets a perfect hash.
"""

from collections import defaultdict
from itertools import chain

import numpy as np

from treesmith.compiler.native.struct_packing import Fields, StructArray
from treesmith.compiler.passes.quantize import Quantizer
from treesmith.model.arrays import Array, check_model, compute_offsets
from treesmith.model.ensemble import Ensemble
from treesmith.model.signals import KEY_MULTIPLIER, Category, KeyPart, KeyTable

# A larger or sparser indexed table would miss the cache, and outgrow the model.
MAX_INDEXED_ENTRIES = 2**18
MAX_ENTRIES_PER_KEY = 32
MAX_HASH_ATTEMPTS = 200


def quantize_key_parts(
    ensemble: Ensemble, table_indices: list[int]
) -> tuple[list[Quantizer], dict[int, list[int]]]:
    """Return a quantizer per distinct part of these tables, and each table's indices into them."""
    tables = {index: ensemble.key_tables[index] for index in table_indices}
    indexed = _find_indexed_tables(list(tables.values()))
    hashes = {_sort_parts(table)[0]: table_hashes for table, table_hashes in indexed.items()}
    # Each part is paired with whether it is binned as a category, for indexing.
    table_parts = {
        index: [(part, part in hashes) for part in _sort_parts(table)]
        if table in indexed
        else [(part, False) for part in table.parts]
        for index, table in tables.items()
    }
    distinct = sorted(dict.fromkeys(chain(*table_parts.values())), key=lambda key: key[0].feature)
    quantizers = [
        _quantize_hashes(part, hashes[part])
        if is_category
        else Quantizer(part, np.array([part.value]), 0)
        for part, is_category in distinct
    ]
    signals = {key: signal for signal, key in enumerate(distinct)}
    return quantizers, {i: [signals[key] for key in keys] for i, keys in table_parts.items()}


def build_key_table(
    table: KeyTable, part_signals: list[int], first_part: Quantizer, statistics: list[Quantizer]
) -> Fields:
    """Return the fields of a ts_key_table."""
    bucket_shift, buckets, keys = 0, None, None
    if first_part.is_category:
        entry_key = _index_keys(table, first_part.values.astype(np.int64))
    else:
        bucket_shift = 64 - max(len(table.keys).bit_length(), 1)
        mixed_keys = table.keys * np.uint64(KEY_MULTIPLIER)
        buckets, entry_key = _build_perfect_hash(mixed_keys, bucket_shift)
        keys = np.append(mixed_keys, np.uint64(0))[entry_key]
    bins = [quantizer.assign_statistic_bins()[0] for quantizer in statistics]
    return {
        "part_count": len(part_signals),
        "statistic_count": len(statistics),
        "entry_count": len(entry_key),
        "bucket_shift": bucket_shift,
        "part_signals": np.array(part_signals, np.uint32),
        "buckets": buckets,
        "keys": keys,
        "bins": np.array(bins, np.uint32)[:, entry_key],
    }


def _quantize_hashes(part: KeyPart, hashes: Array) -> Quantizer:
    category = Category(part.feature, transform=part.transform)
    return Quantizer(category, hashes.astype(np.float64), len(hashes))


def _find_indexed_tables(tables: list[KeyTable]) -> dict[KeyTable, Array]:
    """Return each table that can be indexed, with the sorted hashes of its category."""
    by_part = defaultdict(list)
    for table in tables:
        if table.is_solvable:
            by_part[_sort_parts(table)[0]].append(table)
    indexed: dict[KeyTable, Array] = {}
    for part_tables in by_part.values():
        hashes = np.unique(np.concatenate([table.solve_hashes() for table in part_tables]))
        for table in part_tables:
            entry_count = (len(hashes) + 1) << (len(table.parts) - 1)
            if entry_count <= min(MAX_ENTRIES_PER_KEY * len(table.keys), MAX_INDEXED_ENTRIES):
                indexed[table] = hashes
    return indexed


def _sort_parts(table: KeyTable) -> list[KeyPart]:
    """Return the category, then the comparisons from the highest bit of the index down."""
    return sorted(table.parts, key=lambda part: part.test != "none")


def _index_keys(table: KeyTable, hashes: Array) -> Array:
    """Return each entry's index in `table.keys`, or their count for an unseen key."""
    weight, offsets = table.compute_key_terms()
    keys = np.add.outer(hashes.astype(np.uint64) * np.uint64(weight), offsets).ravel()
    indices = np.searchsorted(table.keys, keys)
    indices[np.append(table.keys, np.uint64(0))[indices] != keys] = len(table.keys)
    return np.append(indices, np.full(len(offsets), len(table.keys)))


def _build_perfect_hash(keys: Array, bucket_shift: int) -> tuple[StructArray, Array]:
    """Return the buckets, and each entry's index in `keys` (Fredman, Komlós and Szemerédi).

    A bucket of n keys gets n**2 entries, so at least every other random multiplier separates them.
    """
    bucket = (keys >> np.uint64(bucket_shift)).astype(np.int64)
    sizes = np.bincount(bucket, minlength=1 << (64 - bucket_shift)) ** 2
    check_model(sizes.sum() <= 8 * len(keys) + 1024, "its category keys are not hashes")
    start, multiplier = 1 + compute_offsets(sizes), np.ones(len(sizes) + 1, np.uint64)
    entry, random = start[bucket], np.random.default_rng(0)
    colliding = np.flatnonzero(sizes[bucket] > 1)
    for _ in range(MAX_HASH_ATTEMPTS):
        if not colliding.size:
            break
        retried = bucket[colliding]
        multiplier[retried] = random.integers(2**31) * 2 + 1
        mixed = (keys[colliding] * multiplier[retried] >> np.uint64(32)).astype(np.int64)
        entry[colliding] = start[retried] + (mixed * sizes[retried] >> 32)
        _, first, counts = np.unique(entry[colliding], return_index=True, return_counts=True)
        colliding = colliding[np.isin(retried, retried[first[counts > 1]])]
    check_model(not colliding.size, "its category keys are not hashes")
    entry_key = np.full(start[-1] + 1, len(keys))
    entry_key[entry] = np.arange(len(keys))
    return StructArray("ts_bucket", len(start), start=start, multiplier=multiplier), entry_key
