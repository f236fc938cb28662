/* The direct kernel: predicated traversal that compares the caller's values without quantizing
 * them. It is faster where a row has more features than its descents have steps. */

#pragma once

#include "traversal.h"

TS_INLINE int can_read_directly(const ts_plan *plan, const ts_job *job) {
    return job->feature_stride == (ptrdiff_t)get_item_size(job->matrix.type) &&
           (job->matrix.type == TREESMITH_FLOAT32 || !plan->reads_float64 ||
            plan->direct.wide_nodes);
}

/* Traverses at most MAX_DESCENTS trees for one row, or one tree for a block of rows. */
TS_NOINLINE void traverse_directly(const ts_plan *plan, const ts_job *job, size_t first_row,
                                   size_t row_count, size_t first_tree, size_t tree_count,
                                   uint32_t *leaves) {
    const size_t count = row_count * tree_count, levels = plan->direct.initial_depth;
    const uint32_t *first_leaf = PLAN_TABLE(plan, uint32_t, plan->leaves.offsets) + first_tree;
    const ptrdiff_t stride = row_count > 1 ? job->matrix.stride : ONE_ROW;
    const char *values = get_column(job, 0, first_row).data;
    /* If many descents will read the row, prefetching it in order avoids cache misses. */
    const size_t row_bytes = plan->feature_count * get_item_size(job->matrix.type);
    if (row_bytes <= tree_count * levels * TS_ALIGNMENT)
        for (size_t offset = 0; offset < row_bytes; offset += TS_ALIGNMENT)
            __builtin_prefetch(values + offset);
    uint32_t node_indices[MAX_DESCENTS + INTERLEAVED];
    for (size_t i = 0; i < tree_count; i++)
        node_indices[i] = (uint32_t)locate_root(plan, first_tree + i);
    for (size_t i = 1; i < row_count; i++) node_indices[i] = node_indices[0];
    if (job->matrix.type == TREESMITH_FLOAT32)
        traverse_nodes(plan, DIRECT_FLOATS, stride, CACHED, levels, count, node_indices, values,
                       leaves);
    else if (plan->direct.wide_nodes)
        traverse_nodes(plan, DIRECT_WIDE, stride, CACHED, levels, count, node_indices, values,
                       leaves);
    else
        traverse_nodes(plan, DIRECT_DOUBLES, stride, CACHED, levels, count, node_indices, values,
                       leaves);
    for (size_t i = 0; i < tree_count; i++) leaves[i] += first_leaf[i];
    for (size_t i = 1; i < row_count; i++) leaves[i] += first_leaf[0];
}
