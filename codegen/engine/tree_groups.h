/* Accumulates a block's leaves of small trees, whose leaf indices fit in a byte. Consecutive trees
 * of one output form a group, so that the rows' accumulators stay in registers between trees. */

#pragma once

#include "bit_sliced.h"
#include "leaves.h"

#define GROUP_TREES 16

typedef struct {
    size_t tree_count;
    size_t entry_count; /* of each tree's own table; 0 if its values are read one by one */
    ts_real *accumulators;
    const ts_real *values[GROUP_TREES];
    _Alignas(TS_ALIGNMENT) uint8_t leaves[GROUP_TREES][LEAF_INDEX_STRIDE];
} ts_tree_group;

/* The smallest power of two that holds the leaves, or 0 if scalar loads are faster. */
TS_INLINE size_t count_group_entries(const ts_leaves *table, size_t leaves) {
    const size_t last_entry = (leaves - 1) | (TS_MIN_PLANE_ENTRIES - 1);
    const size_t entry_count = (size_t)2 << (63 - __builtin_clzll(last_entry));
    return table->interleave > 1 || entry_count * sizeof(ts_real) <= PLANE_BYTES ? entry_count : 0;
}

TS_INLINE void add_values(const ts_tree_group *group, size_t row_count) {
    enum { ROWS = 8 };
    for (size_t row = 0; row < row_count; row += ROWS) {
        ts_real accumulators[ROWS];
        TS_UNROLL for (size_t i = 0; i < ROWS; i++) accumulators[i] = group->accumulators[row + i];
        size_t tree = 0;
        do {
            const ts_real *values = group->values[tree];
            uint64_t leaves;
            memcpy(&leaves, group->leaves[tree] + row, sizeof leaves);
            TS_UNROLL for (size_t i = 0; i < ROWS; i += 2, leaves >>= 16) {
                TS_KEEP_SCALAR(leaves);
                accumulators[i] += values[leaves & 255];
                accumulators[i + 1] += values[leaves >> 8 & 255];
            }
        } while (++tree < group->tree_count);
        /* Stored one by one, or the compiler would pack the additions into vectors too. */
        TS_UNROLL for (size_t i = 0; i < ROWS; i++)
            ((volatile ts_real *)group->accumulators)[row + i] = accumulators[i];
    }
}

/* For vector leaves: one part of a few rows' accumulators at a time, in registers. */
TS_INLINE void add_vectors(const ts_leaves *table, const ts_tree_group *group, size_t row_count) {
    const size_t interleave = table->interleave;
#define EACH_REGISTER                           \
    TS_UNROLL for (size_t i = 0; i < ROWS; i++) \
        TS_UNROLL for (size_t j = 0; j < EACH; j++)
#define ADD(size)                                                                               \
    for (size_t row = 0; row < row_count;) {                                                    \
        DECLARE_PART(size);                                                                     \
        enum { ROWS = EACH > 2 ? 4 : 8 };                                                       \
        vpart registers[ROWS][EACH];                                                            \
        ts_real *accumulators = group->accumulators + k * TS_BLOCK_ROWS + row * interleave;     \
        EACH_REGISTER registers[i][j] = ((vpart *)(accumulators + i * interleave))[j];          \
        for (size_t tree = 0, count = group->tree_count; tree < count; tree++) {                \
            const char *values = (const char *)(group->values[tree] + k * group->entry_count);  \
            TS_KEEP_SCALAR(values);                                                             \
            uint64_t leaves;                                                                    \
            memcpy(&leaves, group->leaves[tree] + row, sizeof leaves);                          \
            TS_UNROLL for (size_t i = 0; i < ROWS; i++) {                                       \
                const size_t offset = extract_scaled(leaves, i, 8, size);                       \
                TS_UNROLL for (size_t j = 0; j < EACH; j++)                                     \
                    registers[i][j] += ((const vpart *)(values + offset))[j];                   \
            }                                                                                   \
        }                                                                                       \
        EACH_REGISTER ((vpart *)(accumulators + i * interleave))[j] = registers[i][j];          \
        row += ROWS;                                                                            \
    }
    FOR_EACH_PART(table, ADD)
#undef ADD
#undef EACH_REGISTER
}

#if PAGE_ENTRIES
/* Looks up each byte plane of the leaf values in registers, and interleaves the bytes again. */
TS_INLINE void add_planes(const ts_tree_group *group, size_t entry_count, size_t k,
                          size_t row_count) {
    enum { BYTES = sizeof(ts_real) };
    const size_t tree_count = group->tree_count;
    vreals *sums = (vreals *)(group->accumulators + k * TS_BLOCK_ROWS);
    for (size_t row = 0; row < row_count; row += VECTOR_BYTES, sums += BYTES) {
        vreals accumulators[BYTES];
        TS_UNROLL for (size_t i = 0; i < BYTES; i++) accumulators[i] = sums[i];
        size_t tree = 0;
        do {
            const uint8_t *planes = (const uint8_t *)(group->values[tree] + k * entry_count);
            vbytes index = order_for_zip(load(group->leaves[tree] + row));
            vbytes parts[BYTES];
            TS_UNROLL for (size_t i = 0; i < BYTES; i++)
                parts[i] = look_up_pages(planes + i * entry_count, entry_count, index);
            zip_vectors(parts, BYTES, sizeof(uint8_t));
            TS_UNROLL for (size_t i = 0; i < BYTES; i++) accumulators[i] += (vreals)parts[i];
        } while (++tree < tree_count);
        TS_UNROLL for (size_t i = 0; i < BYTES; i++) sums[i] = accumulators[i];
    }
}
#endif

TS_NOINLINE void accumulate_group(const ts_leaves *table, ts_tree_group *group, size_t row_count) {
    if (!group->tree_count) return;
    if (table->interleave > 1) add_vectors(table, group, row_count);
    else if (!group->entry_count) add_values(group, row_count);
#if PAGE_ENTRIES
#define PLANE_CASE(size)                                                      \
    else if (size * sizeof(ts_real) <= PLANE_BYTES && group->entry_count == size) \
        for (size_t k = 0; k < table->width; k++) add_planes(group, size, k, row_count);
    PLANE_CASE(16) PLANE_CASE(32) PLANE_CASE(64) PLANE_CASE(128) PLANE_CASE(256)
#undef PLANE_CASE
#endif
    group->tree_count = 0;
}
