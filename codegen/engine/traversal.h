/* The traversal kernel, for trees too large to evaluate whole: predicated traversal as in VPred,
 * with many descents interleaved. They are many trees for one row, or many rows in one tree.
 *
 * A step adds the row's masked bin to the node. If the bin reaches the node's condition, the sum
 * carries into the distance to the left child, which then addresses the right one. Leaves point to
 * themselves. Every few levels, finished descents are compacted out without a branch. */

#pragma once

#include "prelude.h"

#define MAX_DESCENTS TS_BLOCK_ROWS
#define INTERLEAVED 12        /* descents whose loads overlap */
#define BYTES_PER_DESCENT 384 /* of nodes, in the cache lines that one descent touches */
#define LATER_LEVELS 3        /* levels between compactions, after the first round */

TS_INLINE uint64_t to_addend(const ts_plan *plan, ts_masked_bin masked_bin, uint32_t bin) {
    return (uint64_t)(bin & masked_bin.mask) << plan->traversal.index_bits;
}

TS_INLINE void mask_row_bins(const ts_plan *plan, const uint32_t *bins, uint64_t *restrict words) {
    const ts_masked_bin *masked_bins = PLAN_TABLE(plan, ts_masked_bin, plan->traversal.masked_bins);
    const size_t count = plan->traversal.masked_bin_count, in_order = plan->traversal.signal_count;
    words[0] = 0;
    for (size_t i = 1; i <= in_order; i++) words[i] = to_addend(plan, masked_bins[i], bins[i - 1]);
    for (size_t i = 1 + in_order; i < count; i++) {
        TS_KEEP_SCALAR(i);
        words[i] = to_addend(plan, masked_bins[i], bins[masked_bins[i].signal]);
    }
}

/* A few masked bins at a time, so that whole cache lines are read and written. */
TS_NOINLINE void mask_block_bins(const ts_plan *plan, const uint32_t *bins, size_t row_count,
                                 uint64_t *restrict words) {
    const size_t count = plan->traversal.masked_bin_count;
    for (size_t first = 0; first < count; first += TS_MASKED_BIN_MULTIPLE) {
        const ts_masked_bin *masked_bins =
            PLAN_TABLE(plan, ts_masked_bin, plan->traversal.masked_bins) + first;
        for (size_t row = 0; row < row_count; row++) {
            TS_KEEP_SCALAR(row);
            TS_UNROLL for (size_t i = 0; i < TS_MASKED_BIN_MULTIPLE; i++)
                words[row * count + first + i] =
                    to_addend(plan, masked_bins[i],
                              bins[(size_t)masked_bins[i].signal * TS_BLOCK_ROWS + row]);
        }
    }
}

TS_INLINE size_t locate_root(const ts_plan *plan, size_t tree) {
    return 2 * (size_t)PLAN_TABLE(plan, uint32_t, plan->leaves.offsets)[tree] - tree;
}

TS_INLINE uint64_t load_node(const char *nodes, size_t node_bytes, size_t node_index) {
    const void *node = nodes + node_index * node_bytes;
    return node_bytes == 4 ? *(const uint32_t *)node : *(const uint64_t *)node;
}

enum { ONE_ROW = 0 }; /* the row stride where all descents read the same row */
enum { CACHED, UNCACHED }; /* whether the nodes are expected in the cache */

/* The node format, and what it is compared with. */
enum node_kind { SHORT_NODES, LONG_NODES, SET_NODES, DIRECT_FLOATS, DIRECT_DOUBLES, DIRECT_WIDE };

TS_INLINE size_t compute_direct_step(const char *nodes, size_t node_index, const char *row,
                                     int doubles, size_t feature_bits) {
    const uint32_t rest = ((const uint32_t *)(const void *)nodes)[2 * node_index + 1];
    const size_t feature = rest & ((UINT32_C(1) << feature_bits) - 1);
    union {
        float value;
        uint32_t bits;
    } signed_value;
    signed_value.value = doubles ? (float)((const double *)(const void *)row)[feature]
                                 : ((const float *)(const void *)row)[feature];
    signed_value.bits ^= rest & 0x80000000;
    const float edge = ((const float *)(const void *)nodes)[2 * node_index];
    return ((rest & 0x7fffffff) >> feature_bits) + (signed_value.value >= edge);
}

TS_INLINE size_t compute_wide_step(const char *nodes, size_t node_index, const char *row,
                                   size_t feature_bits) {
    const uint32_t rest = ((const uint32_t *)(const void *)nodes)[4 * node_index + 1];
    const size_t feature = rest & ((UINT32_C(1) << feature_bits) - 1);
    union {
        double value;
        uint64_t bits;
    } signed_value = {((const double *)(const void *)row)[feature]};
    signed_value.bits ^= (uint64_t)(rest >> 31) << 63;
    const double edge = ((const double *)(const void *)nodes)[2 * node_index + 1];
    return ((rest & 0x7fffffff) >> feature_bits) + (signed_value.value >= edge);
}

/* Advances `count` descents from `node_indices` to their leaves, as indices within each tree.
 * Descent i reads the masked bins, or values, that lie `i * row_stride` bytes after `inputs`. */
TS_INLINE void traverse_nodes(const ts_plan *plan, enum node_kind kind, ptrdiff_t row_stride,
                              int uncached, size_t levels, size_t count,
                              uint32_t *restrict node_indices, const char *restrict inputs,
                              uint32_t *restrict leaves) {
    const int direct = kind >= DIRECT_FLOATS;
    const size_t node_bytes = kind == SHORT_NODES ? 4 : kind == DIRECT_WIDE ? 16 : 8;
    const size_t feature_bits = plan->direct.feature_bits;
    const ts_offset direct_nodes =
        kind == DIRECT_WIDE ? plan->direct.wide_nodes : plan->direct.nodes;
    const char *nodes = PLAN_TABLE(plan, char, direct ? direct_nodes : plan->traversal.nodes);
    const uint64_t *outcomes = PLAN_TABLE(plan, uint64_t, plan->traversal.outcomes);
    /* Else the compiler adds the tables' distance from the plan again in every step. */
    TS_KEEP_SCALAR(nodes);
    if (kind == SET_NODES) TS_KEEP_SCALAR(outcomes);
    const size_t index_bits = plan->traversal.index_bits,
                 low_bits = index_bits + plan->traversal.condition_bits;
    const uint64_t index_mask = (UINT64_C(1) << index_bits) - 1;
    const uint64_t condition_mask = (UINT64_C(1) << plan->traversal.condition_bits) - 1;

#define STEP(node_index, row)                                                                      \
    do {                                                                                           \
        if (kind == DIRECT_WIDE) {                                                                 \
            node_index += compute_wide_step(nodes, node_index, row, feature_bits);                 \
        } else if (direct) {                                                                       \
            node_index +=                                                                          \
                compute_direct_step(nodes, node_index, row, kind == DIRECT_DOUBLES, feature_bits); \
        } else {                                                                                   \
            const uint64_t node = load_node(nodes, node_bytes, node_index);                        \
            const uint64_t *words = (const void *)(row);                                           \
            const uint64_t sum = node + words[node & index_mask];                                  \
            const uint64_t bit = sum >> index_bits & condition_mask;                               \
            node_index += sum >> low_bits;                                                         \
            if (kind == SET_NODES) node_index += outcomes[bit / 64] >> bit % 64 & 1;               \
        }                                                                                          \
        TS_KEEP_SCALAR(node_index);                                                                \
    } while (0)

    /* For uncached nodes, advance all descents one level at a time and prefetch the next nodes. */
    for (; uncached && levels > 1; levels--)
        for (size_t i = 0; i < count; i++) {
            STEP(node_indices[i], inputs + (ptrdiff_t)i * row_stride);
            __builtin_prefetch(nodes + node_indices[i] * node_bytes);
        }

    uint32_t descents[MAX_DESCENTS + INTERLEAVED];
    for (size_t i = 0; i < count; i++) descents[i] = (uint32_t)i;
    for (size_t active = count; active > 0; levels = LATER_LEVELS) {
        for (size_t i = 0; i < INTERLEAVED; i++) {
            descents[active + i] = descents[active - 1];
            node_indices[active + i] = node_indices[active - 1];
        }
        size_t unfinished = 0;
        for (size_t first = 0; first < active; first += INTERLEAVED) {
            size_t node_index[INTERLEAVED];
            const char *row[INTERLEAVED];
            TS_UNROLL for (size_t i = 0; i < INTERLEAVED; i++) {
                node_index[i] = node_indices[first + i];
                row[i] = inputs + descents[first + i] * row_stride;
            }
            for (size_t level = 0; level < levels; level++)
                TS_UNROLL for (size_t i = 0; i < INTERLEAVED; i++) STEP(node_index[i], row[i]);
            TS_UNROLL for (size_t i = 0; i < INTERLEAVED; i++) {
                uint64_t node = load_node(nodes, node_bytes, node_index[i]);
                uint32_t descent = descents[first + i];
                leaves[descent] =
                    (uint32_t)(direct ? node & TS_DIRECT_LEAF_MASK : node >> index_bits);
                descents[unfinished] = descent, node_indices[unfinished] = (uint32_t)node_index[i];
                unfinished +=
                    ((direct ? node >> 32 : node & index_mask) != 0) & (first + i < active);
            }
        }
        active = unfinished;
    }
#undef STEP
}

/* Constant arguments specialize the loop for each kind of node. */
TS_INLINE void traverse_bins(const ts_plan *plan, size_t row_stride, int uncached, size_t levels,
                             size_t count, uint32_t *node_indices, const uint64_t *masked_bins,
                             uint32_t *leaves) {
    const ptrdiff_t row_bytes = (ptrdiff_t)(row_stride * sizeof *masked_bins);
#define TRAVERSE(kind)                                                           \
    traverse_nodes(plan, kind, row_bytes, uncached, levels, count, node_indices, \
                   (const char *)masked_bins, leaves)
    if (plan->traversal.outcomes) TRAVERSE(SET_NODES);
    else if (plan->traversal.node_bytes == 8) TRAVERSE(LONG_NODES);
    else TRAVERSE(SHORT_NODES);
#undef TRAVERSE
}

/* Traverses at most MAX_DESCENTS trees for one row. Leaves are indexed among all the leaves. */
TS_NOINLINE void traverse_trees(const ts_plan *plan, size_t first_tree, size_t tree_count,
                                const uint64_t *masked_bins, uint32_t *leaves) {
    uint32_t node_indices[MAX_DESCENTS + INTERLEAVED];
    for (size_t i = 0; i < tree_count; i++)
        node_indices[i] = (uint32_t)locate_root(plan, first_tree + i);
    traverse_bins(plan, ONE_ROW, CACHED, plan->traversal.initial_depth, tree_count, node_indices,
                  masked_bins, leaves);
    for (size_t i = 0; i < tree_count; i++)
        leaves[i] += PLAN_TABLE(plan, uint32_t, plan->leaves.offsets)[first_tree + i];
}

/* Traverses one tree for a block of rows, from its hot subtree's `leaves` to its real ones. */
TS_NOINLINE void traverse_cold_subtrees(const ts_plan *plan, const ts_sliced_tree *hot,
                                        size_t row_count, const uint64_t *masked_bins,
                                        uint32_t *leaves) {
    const size_t tree = hot->tree;
    const char *nodes = PLAN_TABLE(plan, char, plan->traversal.nodes);
    const size_t node_bytes = plan->traversal.node_bytes;

    /* If the rows will touch most of the tree, prefetching it in order avoids cache misses. */
    const size_t start = locate_root(plan, tree) * node_bytes;
    const size_t end = locate_root(plan, tree + 1) * node_bytes;
    const int uncached = end - start > BYTES_PER_DESCENT * row_count;
    for (size_t offset = start; !uncached && offset < end; offset += TS_ALIGNMENT)
        __builtin_prefetch(nodes + offset, 0, 2);

    uint32_t node_indices[MAX_DESCENTS + INTERLEAVED];
    for (size_t row = 0; row < row_count; row++) {
        node_indices[row] = PLAN_TABLE(plan, uint32_t, hot->leaf_map)[leaves[row]];
        __builtin_prefetch(nodes + node_indices[row] * node_bytes);
    }
    traverse_bins(plan, plan->traversal.masked_bin_count, uncached, hot->cold_depth, row_count,
                  node_indices, masked_bins, leaves);
    const uint32_t first_leaf = PLAN_TABLE(plan, uint32_t, plan->leaves.offsets)[tree];
    for (size_t row = 0; row < row_count; row++) leaves[row] += first_leaf;
}
