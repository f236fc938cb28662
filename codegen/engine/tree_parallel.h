/* The tree-parallel kernel: evaluates every split for one row, with one tree per byte lane.
 *
 * As in QuickScorer, a split that sends the row right rules out the leaves on its left, and the
 * row's leaf is the leftmost that none rules out. Splits run from right to left, and split i lies
 * just after leaf i:
 *
 *   ruled_out_from = bin > max_left_bin ? min(ruled_out_from, first_leaf) : ruled_out_from
 *   leaf = ruled_out_from > i ? i : leaf
 *
 * In an oblivious tree, each level's condition is the next bit of the leaf index. */

#pragma once

#include "bytes.h"

TS_INLINE void mask_bins_to_bytes(const ts_plan *plan, const uint32_t *bins,
                                  uint8_t *restrict bytes) {
    const ts_masked_bin *masked_bins =
        PLAN_TABLE(plan, ts_masked_bin, plan->tree_parallel.masked_bins);
    for (size_t i = plan->tree_parallel.identity_count,
                count = plan->tree_parallel.masked_bin_count;
         i < count; i++) {
        TS_KEEP_SCALAR(i);
        int32_t bin =
            (int32_t)((bins[masked_bins[i].signal] & masked_bins[i].mask) - masked_bins[i].base);
        bin = bin < 0 ? 0 : bin;
        bytes[i] = (uint8_t)(bin > 255 ? 255 : bin);
    }
}

/* For eight steps, one bit each: whether a set condition sends the row right. */
TS_INLINE void find_set_outcomes(const ts_plan *plan, const uint32_t *bins, size_t set_row,
                                 size_t lane, vbytes outcomes[2]) {
    const ts_lane_sets *sets = PLAN_TABLE(plan, ts_lane_sets, plan->tree_parallel.sets);
    outcomes[0] = outcomes[1] = (vbytes){0};
    for (size_t i = 0; i < plan->tree_parallel.set_signals; i++) {
        size_t row = (size_t)bins[sets[i].signal] * plan->tree_parallel.set_rows + set_row;
        const uint8_t *current = PLAN_TABLE(plan, uint8_t, sets[i].table) + row * TS_LANES + lane;
        outcomes[0] |= load(current);
        outcomes[1] |= load(current + VECTOR_BYTES);
    }
}

/* Leaves that are still to be added to a sum. Each addition waits for the one before, so a few run
 * in every step of the next trees, where they cost no time. */
typedef struct {
    const ts_real *values;
    const uint32_t *next, *end;
    ts_real sum;
} ts_pending_sum;

TS_INLINE void add_pending(ts_pending_sum *pending, size_t count) {
    if (pending->end - pending->next < (ptrdiff_t)count) return;
    TS_UNROLL for (size_t i = 0; i < count; i++) pending->sum += pending->values[*pending->next++];
}

/* What a pass is specialized for, where a field is a constant. */
typedef struct {
    int has_few_masked_bins, has_sets, is_oblivious, has_pending_sum;
} ts_pass_kind;

/* Up to this many masked bins, their pages stay in registers. */
#define FEW_MASKED_BINS 64
#define MIN_READ_MASKED_BINS 32 /* fewer are not worth a branch */

TS_INLINE vbytes look_up_masked_bins(const ts_plan *plan, ts_pass_kind kind,
                                     const uint8_t *masked_bins, size_t count, size_t offset) {
    const uint8_t *low = PLAN_TABLE(plan, uint8_t, plan->tree_parallel.index_low) + offset;
#if PAGE_ENTRIES
    if (kind.has_few_masked_bins) {
        vbytes bins = {0};
        TS_UNROLL for (size_t first = 0; first < FEW_MASKED_BINS; first += PAGE_ENTRIES) {
            if (first >= MIN_READ_MASKED_BINS && __builtin_expect(first >= count, 1)) break;
            bins = look_up_page(bins, masked_bins, first, load(low));
        }
        return bins;
    }
#endif
    (void)kind;
    return look_up_bytes(masked_bins, count, low,
                         PLAN_TABLE(plan, uint8_t, plan->tree_parallel.index_high) + offset);
}

#define STEP_LANES (2 * VECTOR_BYTES) /* two vectors, so that their dependency chains overlap */

/* Finds one byte of the leaf index in STEP_LANES trees, from `lane` on. */
TS_INLINE void run_lanes(const ts_plan *plan, const ts_pass *pass, ts_pass_kind kind,
                         const uint32_t *bins, const uint8_t *restrict masked_bins, size_t lane,
                         ts_pending_sum *pending, uint8_t *restrict leaves) {
    const ts_tree_parallel *tables = &plan->tree_parallel;
    const size_t masked_bin_count = tables->masked_bin_count;
    vbytes split = splat(kind.is_oblivious ? 0 : pass->steps), leaf[2] = {split, split};
    vbytes ruled_out_from[2] = {splat(255), splat(255)}, outcomes[2] = {{0}, {0}}, bit = {0};
    for (size_t step = 0; step < pass->steps; step++, bit += bit) {
        if (kind.has_sets && step % 8 == 0) {
            find_set_outcomes(plan, bins, pass->first_set_row + step / 8, lane, outcomes);
            bit = splat(1);
        }
        if (kind.has_pending_sum) add_pending(pending, kind.is_oblivious ? 10 : 2);
        split -= 1;
        TS_UNROLL for (size_t i = 0; i < 2; i++) {
            const size_t offset = (pass->first_step + step) * TS_LANES + lane + i * VECTOR_BYTES;
            vbytes bin = look_up_masked_bins(plan, kind, masked_bins, masked_bin_count, offset);
            /* A set condition has max_left_bin 0, and its outcome serves as the bin. */
            if (kind.has_sets) bin |= outcomes[i] & bit;
            const vmask left = compare_at_most(
                bin, load(PLAN_TABLE(plan, uint8_t, tables->max_left_bin) + offset));
            if (kind.is_oblivious) {
                leaf[i] += leaf[i] + 1 + saturate_bytes(left, (vbytes){0});
            } else {
                const vbytes first_leaf =
                    load(PLAN_TABLE(plan, uint8_t, tables->first_leaf) + offset);
                ruled_out_from[i] = min_bytes(ruled_out_from[i], saturate_bytes(left, first_leaf));
                leaf[i] = blend_bytes(compare_at_most(ruled_out_from[i], split), leaf[i], split);
            }
        }
    }
    store(leaves + lane, leaf[0]);
    store(leaves + lane + VECTOR_BYTES, leaf[1]);
}

TS_INLINE void run_specialized_pass(const ts_plan *plan, const ts_pass *pass, ts_pass_kind kind,
                                    const uint32_t *bins, const uint8_t *masked_bins,
                                    size_t tree_count, uint8_t *leaves) {
    for (size_t lane = 0; lane < TS_LANES && lane < tree_count; lane += STEP_LANES)
        run_lanes(plan, pass, kind, bins, masked_bins, lane, /* pending */ NULL, leaves);
}

TS_INLINE int has_few_masked_bins(const ts_plan *plan) {
    return PAGE_ENTRIES && plan->tree_parallel.masked_bin_count <= FEW_MASKED_BINS;
}

TS_NOINLINE void run_pass(const ts_plan *plan, const ts_pass *pass, const uint32_t *bins,
                          const uint8_t *masked_bins, size_t tree_count, uint8_t *leaves) {
    const int has_sets = plan->tree_parallel.set_signals > 0, few = has_few_masked_bins(plan);
#define RUN(...)                                                                                 \
    run_specialized_pass(plan, pass, (ts_pass_kind){__VA_ARGS__}, bins, masked_bins, tree_count, \
                         leaves)
    if (plan->tree_parallel.oblivious)
        RUN(.has_few_masked_bins = few, .has_sets = has_sets, .is_oblivious = 1);
    else if (!few) RUN(.has_sets = has_sets);
    else if (has_sets) RUN(.has_few_masked_bins = 1, .has_sets = 1);
    else RUN(.has_few_masked_bins = 1);
#undef RUN
}

/* Unused lanes are computed too, since a fixed `lane_count` lets the loop vectorize. */
TS_INLINE void widen_leaves(const ts_plan *plan, size_t first_tree, size_t lane_count,
                            const uint8_t *restrict bytes, uint32_t *restrict leaves) {
    const uint32_t *first_leaf = PLAN_TABLE(plan, uint32_t, plan->leaves.offsets) + first_tree;
    for (size_t lane = 0; lane < lane_count; lane++) leaves[lane] = first_leaf[lane] + bytes[lane];
}

/* Finds the leaves of TS_LANES trees from `first_tree`, as indices among all the leaves. */
TS_INLINE void run_tree_parallel(const ts_plan *plan, const uint32_t *bins,
                                const uint8_t *masked_bins, size_t first_tree, size_t tree_count,
                                uint32_t *restrict leaves) {
    const size_t leaf_bytes = plan->tree_parallel.leaf_bytes;
    const ts_pass *pass =
        PLAN_TABLE(plan, ts_pass, plan->tree_parallel.passes) + first_tree / TS_LANES * leaf_bytes;
    _Alignas(TS_ALIGNMENT) uint8_t bytes[TS_LANES];
    run_pass(plan, pass, bins, masked_bins, tree_count, bytes);
    widen_leaves(plan, first_tree, TS_LANES, bytes, leaves);
    if (leaf_bytes == 1) return;
    run_pass(plan, pass + 1, bins, masked_bins, tree_count, bytes);
    for (size_t lane = 0; lane < TS_LANES; lane++) leaves[lane] += (uint32_t)bytes[lane] << 8;
}

TS_INLINE ts_real sum_specialized(const ts_plan *plan, ts_pass_kind kind,
                                  const uint8_t *masked_bins, ts_real start) {
    _Alignas(TS_ALIGNMENT) uint8_t bytes[TS_LANES];
    _Alignas(TS_ALIGNMENT) uint32_t leaves[STEP_LANES];
    ts_pending_sum pending = {PLAN_TABLE(plan, ts_real, plan->leaves.values), leaves, leaves,
                              start};
    kind.has_pending_sum = 1;
    for (size_t first_tree = 0;; first_tree += STEP_LANES) {
        const ts_pass *pass =
            PLAN_TABLE(plan, ts_pass, plan->tree_parallel.passes) + first_tree / TS_LANES;
        const size_t lane = first_tree % TS_LANES;
        if (first_tree < plan->tree_count)
            run_lanes(plan, pass, kind, /* bins */ NULL, masked_bins, lane, &pending, bytes);
        while (pending.end - pending.next >= 4) add_pending(&pending, 4);
        while (pending.next < pending.end) add_pending(&pending, 1);
        if (first_tree >= plan->tree_count) return pending.sum;
        widen_leaves(plan, first_tree, STEP_LANES, bytes + lane, leaves);
        pending.next = leaves;
        pending.end = leaves + ts_min(STEP_LANES, plan->tree_count - first_tree);
    }
}

/* Adds all trees' leaves to `start`, for a plan that has_fast_path and has_few_masked_bins. */
TS_NOINLINE ts_real sum_tree_parallel(const ts_plan *plan, const uint8_t *masked_bins,
                                      ts_real start) {
    const ts_pass_kind general = {.has_few_masked_bins = 1};
    const ts_pass_kind oblivious = {.has_few_masked_bins = 1, .is_oblivious = 1};
    if (plan->tree_parallel.oblivious) return sum_specialized(plan, oblivious, masked_bins, start);
    return sum_specialized(plan, general, masked_bins, start);
}
