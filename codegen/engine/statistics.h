/* Looks up the bins of statistics on combinations of categories: CatBoost's CTRs. */

#pragma once

#include "quantize_row.h"

#define KEY_MULTIPLIER UINT64_C(0x4906ba494954cb65)

/* A two-level perfect hash, so a key has only one possible entry. */
TS_INLINE uint32_t find_perfect_hash_entry(const ts_plan *plan, const ts_key_table *table,
                                           uint64_t mixed_key) {
    const ts_bucket *bucket =
        PLAN_TABLE(plan, ts_bucket, table->buckets) + (mixed_key >> table->bucket_shift);
    const uint64_t mixed = mixed_key * bucket->multiplier >> 32;
    return bucket->start + (uint32_t)(mixed * (bucket[1].start - bucket->start) >> 32);
}

TS_INLINE const uint32_t *get_part_bins(const ts_plan *plan, const ts_key_table *table, size_t part,
                                        const uint32_t *bins, size_t stride) {
    return bins + PLAN_TABLE(plan, uint32_t, table->part_signals)[part] * stride;
}

/* Keys are stored times KEY_MULTIPLIER, which spreads them over the buckets. Each stage has its
 * own short loop, so that many rows' loads overlap. */
TS_INLINE void hash_entries(const ts_plan *plan, const ts_key_table *table, size_t row_count,
                            const uint32_t *bins, size_t stride, uint32_t *restrict entries) {
    uint64_t keys[TS_BLOCK_ROWS], weight = KEY_MULTIPLIER * KEY_MULTIPLIER;
    for (size_t part = table->part_count; part-- > 0;) {
        const uint32_t *elements = get_part_bins(plan, table, part, bins, stride);
        weight *= KEY_MULTIPLIER;
        for (size_t row = 0; row < row_count; row++)
            keys[row] = (part + 1 < table->part_count ? keys[row] : 0) +
                        weight * (uint64_t)(int32_t)elements[row];
    }
    for (size_t row = 0; row < row_count; row++) {
        TS_KEEP_SCALAR(row);
        entries[row] = find_perfect_hash_entry(plan, table, keys[row]);
    }
    for (size_t row = 0; row < row_count; row++) {
        TS_KEEP_SCALAR(row);
        entries[row] &=
            -(uint32_t)(PLAN_TABLE(plan, uint64_t, table->keys)[entries[row]] == keys[row]);
    }
}

TS_INLINE void index_entries(const ts_plan *plan, const ts_key_table *table, size_t row_count,
                             const uint32_t *bins, size_t stride, uint32_t *restrict entries) {
    const uint32_t *category_bins = get_part_bins(plan, table, 0, bins, stride);
    for (size_t row = 0; row < row_count; row++)
        entries[row] = category_bins[row] << (table->part_count - 1);
    for (size_t part = 1, bit = table->part_count - 1; bit-- > 0; part++) {
        const uint32_t *passes = get_part_bins(plan, table, part, bins, stride);
        TS_KEEP_SCALAR(passes);
        for (size_t row = 0; row < row_count; row++) entries[row] |= passes[row] << bit;
    }
}

TS_INLINE void quantize_statistics(const ts_plan *plan, size_t row_count, uint32_t *bins,
                                   size_t stride) {
    uint32_t *restrict next = bins + plan->quantizer_count * stride;
    for (size_t number = 0; number < plan->key_table_count; number++) {
        const ts_key_table table = PLAN_TABLE(plan, ts_key_table, plan->key_tables)[number];
        _Alignas(TS_ALIGNMENT) uint32_t entries[TS_BLOCK_ROWS];
        if (table.buckets) hash_entries(plan, &table, row_count, bins, stride, entries);
        else index_entries(plan, &table, row_count, bins, stride, entries);
        for (size_t statistic = 0; statistic < table.statistic_count; statistic++, next += stride)
            look_up_words(PLAN_TABLE(plan, uint32_t, table.bins) + statistic * table.entry_count,
                          entries, row_count, next);
    }
}
