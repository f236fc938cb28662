/* Scores a block of rows. Each tree's hot subtree, which is most often the whole tree, is
 * bit-sliced, and its cold subtrees are traversed. Very few trees take the direct kernel. */

#pragma once

#include "direct.h"
#include "expression.h"
#include "quantize_block.h"
#include "rules.h"
#include "statistics.h"
#include "tree_groups.h"

#define MIN_WINDOW_CHECK_ROWS 48 /* fewer are checked faster row by row than column by column */

TS_INLINE void list_leaves(const ts_sliced_tree *sliced, const uint8_t *restrict bytes,
                           size_t row_count, uint32_t first_leaf, uint32_t *restrict leaves) {
    const uint32_t high_weight = sliced->leaf_count > 256 ? 256 : 0;
    for (size_t row = 0; row < row_count; row += TS_BIT_VECTOR_BYTES)
        for (size_t i = row; i < row + TS_BIT_VECTOR_BYTES; i++)
            leaves[i] =
                first_leaf + (uint16_t)(bytes[i] + bytes[LEAF_INDEX_STRIDE + i] * high_weight);
}

TS_INLINE ts_real *get_block_accumulators(const ts_plan *plan, const ts_job *job, size_t output) {
    const ts_scratch scratch = get_scratch(job, &plan->block_layout);
    return scratch.accumulators + output * TS_BLOCK_ROWS;
}

/* The values of a tree's padded leaves, if each has one. */
TS_INLINE const ts_real *get_sliced_values(const ts_plan *plan, const ts_sliced_tree *sliced) {
    if (sliced->values) return PLAN_TABLE(plan, ts_real, sliced->values);
    return PLAN_TABLE(plan, ts_real, plan->leaves.values) +
           PLAN_TABLE(plan, uint32_t, plan->leaves.offsets)[sliced->tree];
}

/* Adds at most `max_count` small trees to the group. Returns their number, which may be 0. */
TS_INLINE size_t add_trees_to_group(const ts_plan *plan, const ts_job *job, ts_bit_vectors vectors,
                                    const ts_sliced_tree *sliced, size_t max_count,
                                    size_t row_count, ts_tree_group *group) {
    const ts_leaves *table = &plan->leaves;
    const size_t entry_count = count_group_entries(table, sliced->leaf_count);
    if (!sliced->group_values || job->result == TREESMITH_LEAVES ||
        (!entry_count && table->width > 1))
        return 0;

    ts_real *accumulators = get_block_accumulators(plan, job, sliced->output);
    if (group->accumulators != accumulators || group->entry_count != entry_count ||
        group->tree_count == GROUP_TREES)
        accumulate_group(table, group, row_count);
    group->accumulators = accumulators, group->entry_count = entry_count;
    const size_t count =
        ts_min(ts_min(sliced->run_length, max_count), GROUP_TREES - group->tree_count);
    find_bit_sliced_leaves(plan, vectors, sliced, count, row_count,
                           group->leaves[group->tree_count]);
    for (size_t i = 0; i < count; i++)
        group->values[group->tree_count++] = entry_count
                                                 ? PLAN_TABLE(plan, ts_real, sliced[i].group_values)
                                                 : get_sliced_values(plan, sliced + i);
    return count;
}

TS_INLINE void consume_leaves(const ts_plan *plan, const ts_job *job, size_t tree, size_t first_row,
                              size_t row_count, uint32_t *leaves) {
    const ts_scratch scratch = get_scratch(job, &plan->block_layout);
    if (job->result == TREESMITH_LEAVES) {
        int32_t *out = (int32_t *)job->out + first_row * plan->tree_count + tree;
        for (size_t row = 0; row < row_count; row++)
            out[row * plan->tree_count] = PLAN_TABLE(plan, int32_t, plan->leaves.ids)[leaves[row]];
    } else if (PLAN_TABLE(plan, uint32_t, plan->leaves.output)[tree] < count_float32_sums(plan)) {
        add_float32_tree(plan, tree, leaves, row_count, scratch.factors,
                         scratch.accumulators);
    } else {
        add_tree(plan, leaves, row_count, scratch.factors,
                 get_block_accumulators(plan, job,
                                        PLAN_TABLE(plan, uint32_t, plan->leaves.output)[tree]));
    }
}

TS_NOINLINE void score_tree(const ts_plan *plan, const ts_job *job, ts_bit_vectors vectors,
                            const ts_sliced_tree *sliced, size_t first_row, size_t row_count) {
    const ts_scratch scratch = get_scratch(job, &plan->block_layout);
    _Alignas(TS_ALIGNMENT) uint8_t bytes[2 * LEAF_INDEX_STRIDE];
    find_bit_sliced_leaves(plan, vectors, sliced, 1, row_count, bytes);

    _Alignas(TS_ALIGNMENT) uint32_t leaves[TS_BLOCK_ROWS];
    const uint32_t first_leaf = PLAN_TABLE(plan, uint32_t, plan->leaves.offsets)[sliced->tree];
    list_leaves(sliced, bytes, row_count, sliced->leaf_map ? 0 : first_leaf, leaves);
    if (sliced->values && job->result != TREESMITH_LEAVES) {
        add_scalars(PLAN_TABLE(plan, ts_real, sliced->values), leaves, row_count,
                    get_block_accumulators(plan, job, sliced->output));
        return;
    }
    if (sliced->cold_depth)
        TS_PART(traverse_cold_subtrees)(plan, sliced, row_count, scratch.masked_bins, leaves);
    else if (sliced->leaf_map)
        look_up_words(PLAN_TABLE(plan, uint32_t, sliced->leaf_map), leaves, row_count, leaves);
    consume_leaves(plan, job, sliced->tree, first_row, row_count, leaves);
}

/* Whether the rules are checked on the transposed columns, which saves a pass over the matrix. */
TS_INLINE int checks_in_window(const ts_plan *plan, const ts_job *job, size_t row_count) {
    return plan->rules.feature_count && !plan->rules.set_count && !needs_value_checks(plan) &&
           row_count >= MIN_WINDOW_CHECK_ROWS && uses_window(plan, job, row_count);
}

/* Checks the rules from `next_rule` up to that of `last_feature`, and advances `next_rule`. */
TS_NOINLINE int are_window_columns_valid(const ts_plan *plan, const ts_job *job, size_t first_row,
                                         size_t row_count, size_t last_feature, ts_window *window,
                                         size_t *next_rule) {
    const uint32_t *features = PLAN_TABLE(plan, uint32_t, plan->rules.features);
    int is_valid = 1;
    while (*next_rule < plan->rules.feature_count && features[*next_rule] <= last_feature) {
        const size_t feature = features[(*next_rule)++];
        const treesmith_column column =
            get_window_column(plan, job, first_row, row_count, feature, window);
        is_valid &= TS_PART(is_column_valid)(plan, feature, column, row_count);
    }
    return is_valid;
}

/* Checks, quantizes and bit-slices the rows. */
TS_NOINLINE treesmith_status quantize_block(const ts_plan *plan, const ts_job *job,
                                            size_t first_row, size_t row_count) {
    const int is_check_deferred = checks_in_window(plan, job, row_count);
    const treesmith_status status =
        is_check_deferred ? TREESMITH_OK : check_rows(plan, job, first_row, row_count);
    if (status) return status;
    size_t next_rule = 0;
    int is_valid = 1;

    const ts_scratch scratch = get_scratch(job, &plan->block_layout);
    const ts_bit_vectors vectors = get_bit_vectors(scratch.bit_vectors, row_count);
    memset(locate_vector(vectors, TS_ZEROS_VECTOR), 0, TS_BIT_VECTOR_BYTES);
    memset(locate_vector(vectors, TS_ONES_VECTOR), 0xff, TS_BIT_VECTOR_BYTES);

    uint32_t *bins = scratch.bins;
    ts_window window = {.columns = scratch.window};
    _Alignas(TS_ALIGNMENT) uint32_t ranks[TS_BLOCK_ROWS];
    const ts_quantizer *quantizer = NULL;
    size_t run_start = 0, run_end = 0; /* the signals of the latest run of indicators */
    for (size_t signal = 0; signal < plan->bit_sliced.slice_count; signal++) {
        uint32_t *current = bins + signal * plan->bit_sliced.bin_stride;
        if (signal >= run_end && signal < plan->quantizer_count) {
            const size_t feature = get_quantizer(plan, TREESMITH_FLOAT64, signal)->feature;
            quantizer = get_quantizer(plan, get_column(job, feature, first_row).type, signal);
            run_start = signal, run_end = signal + quantizer->indicator_count;
            if (is_check_deferred)
                is_valid &= are_window_columns_valid(plan, job, first_row, row_count, feature,
                                                     &window, &next_rule);
            quantize_feature(plan, job, first_row, row_count, quantizer, &window,
                             signal < run_end ? ranks : current);
        }
        if (signal < run_end)
            quantize_indicator(plan, quantizer, signal - run_start, ranks, row_count, current);
        if (signal == plan->quantizer_count)
            quantize_statistics(plan, row_count, bins, TS_BLOCK_ROWS);
        slice_bins(vectors, PLAN_TABLE(plan, ts_slice, plan->bit_sliced.slices) + signal, current,
                   row_count);
    }
    if (plan->bit_sliced.has_cold_subtrees)
        mask_block_bins(plan, bins, row_count, scratch.masked_bins);
    if (is_check_deferred)
        is_valid &= are_window_columns_valid(plan, job, first_row, row_count, plan->feature_count,
                                             &window, &next_rule);
    return is_valid ? TREESMITH_OK : check_rows(plan, job, first_row, row_count);
}

TS_INLINE void run_bit_sliced(const ts_plan *plan, const ts_job *job, size_t first_row,
                              size_t row_count) {
    const ts_scratch scratch = get_scratch(job, &plan->block_layout);
    const ts_segment *segment = PLAN_TABLE(plan, ts_segment, plan->bit_sliced.segments);
    const ts_set_table *set_tables = PLAN_TABLE(plan, ts_set_table, plan->bit_sliced.set_tables);
    const ts_select *selects = PLAN_TABLE(plan, ts_select, plan->bit_sliced.selects);
    const ts_sliced_tree *trees = PLAN_TABLE(plan, ts_sliced_tree, plan->bit_sliced.trees);
    const ts_bit_vectors vectors = get_bit_vectors(scratch.bit_vectors, row_count);
    ts_tree_group group;
    group.tree_count = group.entry_count = 0, group.accumulators = NULL;
    for (size_t next = 0; next < plan->tree_count; segment++) {
        evaluate_sets(plan, vectors, set_tables, segment->set_tables, row_count);
        run_selects(vectors, selects, segment->selects);
        set_tables += segment->set_tables, selects += segment->selects;
        for (const size_t end = next + segment->trees; next < end;) {
            const size_t grouped =
                add_trees_to_group(plan, job, vectors, trees + next, end - next, row_count, &group);
            next += grouped;
            if (grouped) continue;
            accumulate_group(&plan->leaves, &group, row_count);
            score_tree(plan, job, vectors, trees + next++, first_row, row_count);
        }
    }
    accumulate_group(&plan->leaves, &group, row_count);
}

TS_NOINLINE treesmith_status score_block(const ts_plan *plan, const ts_job *job, size_t first_row,
                                         size_t row_count, int is_direct) {
    const ts_scratch scratch = get_scratch(job, &plan->block_layout);
    const treesmith_status status = is_direct
                                        ? check_rows(plan, job, first_row, row_count)
                                        : TS_PART(quantize_block)(plan, job, first_row, row_count);
    if (status) return status;
    read_factors(plan, job, first_row, row_count, scratch.factors, TS_BLOCK_ROWS);
    const ts_accumulators accumulators = {scratch.accumulators, plan->leaves.interleave,
                                          TS_BLOCK_ROWS};
    /* Several outputs are read and written one tile of rows at a time, which stays in cache. */
    const size_t tile = plan->scores.accumulators > 8   ? 32
                        : plan->scores.accumulators > 2 ? 128
                                                        : TS_BLOCK_ROWS;
    for (size_t row = 0; row < row_count; row += tile)
        init_accumulators(plan, job, first_row + row, ts_min(tile, row_count - row),
                          skip_rows(accumulators, row));

    if (!is_direct) run_bit_sliced(plan, job, first_row, row_count);
    for (size_t tree = 0; is_direct && tree < plan->tree_count; tree++) {
        _Alignas(TS_ALIGNMENT) uint32_t leaves[TS_BLOCK_ROWS];
        TS_PART(traverse_directly)(plan, job, first_row, row_count, tree, 1, leaves);
        consume_leaves(plan, job, tree, first_row, row_count, leaves);
    }
    if (job->result == TREESMITH_LEAVES) return TREESMITH_OK;
    if (needs_expression(plan, job)) {
        TS_PART(evaluate_block)(plan, job, first_row, row_count, accumulators);
        return TREESMITH_OK;
    }
    for (size_t row = 0; row < row_count; row += tile)
        write_result(plan, job, first_row + row, ts_min(tile, row_count - row),
                     skip_rows(accumulators, row), scratch.scores);
    return TREESMITH_OK;
}
