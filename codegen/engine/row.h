/* Scores one row with the tree-parallel, traversal or direct kernel. */

#pragma once

#include "direct.h"
#include "expression.h"
#include "rules.h"
#include "statistics.h"
#include "tree_parallel.h"

TS_NOINLINE void visit_trees(const ts_plan *plan, const ts_job *job, size_t row, uint32_t kernel) {
    const ts_scratch scratch = get_scratch(job, &plan->row_layout);
    const uint32_t *bins = scratch.bins;
    const int is_tree_parallel = kernel == TS_KERNEL_TREE_PARALLEL;
    const int median = plan->scores.method == TS_MEDIAN;
    if (plan->leaves.factor_count) read_factors(plan, job, row, 1, scratch.factors, 1);
    if (kernel == TS_KERNEL_TRAVERSAL) mask_row_bins(plan, bins, scratch.masked_bins);
    if (median)
        memset(scratch.leaf_bitmap, 0, count_bitmap_words(plan) * sizeof(uint64_t));

    const size_t batch_trees = is_tree_parallel ? TS_LANES : MAX_DESCENTS;
    for (size_t first = 0; first < plan->tree_count; first += batch_trees) {
        _Alignas(TS_ALIGNMENT) uint32_t leaves[MAX_DESCENTS];
        size_t tree_count = ts_min(batch_trees, plan->tree_count - first);
        if (is_tree_parallel)
            run_tree_parallel(plan, bins, scratch.masked_bins, first, tree_count, leaves);
        else if (kernel == TS_KERNEL_TRAVERSAL)
            TS_PART(traverse_trees)(plan, first, tree_count, scratch.masked_bins, leaves);
        else TS_PART(traverse_directly)(plan, job, row, 1, first, tree_count, leaves);

        if (job->result == TREESMITH_LEAVES) {
            int32_t *out = (int32_t *)job->out + row * plan->tree_count + first;
            for (size_t i = 0; i < tree_count; i++)
                out[i] = PLAN_TABLE(plan, int32_t, plan->leaves.ids)[leaves[i]];
        } else if (median) {
            mark_leaves(plan, leaves, tree_count, scratch.leaf_bitmap);
        } else {
            add_row(plan, first, leaves, tree_count, scratch.factors,
                    scratch.accumulators);
        }
    }
    if (median && job->result != TREESMITH_LEAVES)
        *scratch.accumulators =
            find_weighted_median(plan, scratch.leaf_bitmap);
}

TS_NOINLINE treesmith_status score_row(const ts_plan *plan, const ts_job *job, size_t row,
                                       uint32_t kernel) {
    const ts_scratch scratch = get_scratch(job, &plan->row_layout);
    treesmith_status status = check_rows(plan, job, row, 1);
    if (status) return status;
    uint32_t *bins = scratch.bins;
    if (kernel != TS_KERNEL_DIRECT)
        quantize_row(plan, job, row, bins, 1, scratch.masked_bins);
    if (plan->key_table_count) quantize_statistics(plan, 1, bins, 1);
    const int is_tree_parallel = kernel == TS_KERNEL_TREE_PARALLEL;
    const int scored = job->result != TREESMITH_LEAVES;
    if (is_tree_parallel) mask_bins_to_bytes(plan, bins, scratch.masked_bins);

    const ts_accumulators accumulators = get_row_accumulators(scratch.accumulators);
    init_accumulators(plan, job, row, 1, accumulators);
    if (is_tree_parallel && scored && plan->tree_parallel.has_fast_path &&
        has_few_masked_bins(plan))
        *accumulators.data = sum_tree_parallel(plan, scratch.masked_bins, *accumulators.data);
    else visit_trees(plan, job, row, kernel);
    if (needs_expression(plan, job)) TS_PART(evaluate_row)(plan, job, row, accumulators.data);
    else if (scored) write_result(plan, job, row, 1, accumulators, scratch.scores);
    return TREESMITH_OK;
}
