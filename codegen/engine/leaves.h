/* Adds leaf values to accumulators, always in tree order, so that rounding matches the source. */

#pragma once

#include "prelude.h"

#define LINE_REALS (TS_ALIGNMENT / sizeof(ts_real))

/* The first `interleave` accumulators of every row, then the next. That is a power of two. */
typedef struct {
    ts_real *data;
    size_t interleave, row_capacity;
} ts_accumulators;

TS_INLINE ts_accumulators get_row_accumulators(ts_real *data) {
    return (ts_accumulators){data, .interleave = 1, .row_capacity = 1};
}

/* Returns the first row's accumulator k. */
TS_INLINE ts_real *locate_accumulator(ts_accumulators accumulators, size_t k) {
    return accumulators.data + (k & -accumulators.interleave) * accumulators.row_capacity +
           (k & (accumulators.interleave - 1));
}

TS_INLINE ts_accumulators skip_rows(ts_accumulators accumulators, size_t row_count) {
    accumulators.data += row_count * accumulators.interleave;
    return accumulators;
}

TS_INLINE size_t count_float32_sums(const ts_plan *plan) {
    return sizeof(ts_real) == sizeof(double) ? plan->leaves.float32_count : 0;
}

TS_INLINE ts_real evaluate_linear_leaf(const ts_plan *plan, size_t leaf, const ts_real *factors,
                                       size_t stride) {
    const ts_leaves *table = &plan->leaves;
    const uint32_t *start = PLAN_TABLE(plan, uint32_t, table->term_start);
    ts_real total = PLAN_TABLE(plan, ts_real, table->constants)[leaf];
    size_t missing = 0;
    for (size_t term = start[leaf]; term < start[leaf + 1]; term++) {
        ts_real factor = factors[PLAN_TABLE(plan, uint32_t, table->term_factor)[term] * stride];
        missing |= isnan(factor) != 0;
        total += PLAN_TABLE(plan, ts_real, table->coefficients)[term] * factor;
    }
    const ts_real either[2] = {total, PLAN_TABLE(plan, ts_real, table->values)[leaf]};
    return either[missing];
}

/* Leaf vectors are added in parts of one cache line; the last may be shorter, which is faster.
 * Whatever a part reads past its leaf is added to padding. `ADD` receives each part's size. */
#define FOR_EACH_PART(table, ADD)                                    \
    for (size_t k = 0; k < (table)->width; k += LINE_REALS) {        \
        const size_t bytes = ((table)->width - k) * sizeof(ts_real); \
        if (bytes <= 16) ADD(16)                                     \
        else if (bytes <= 32) ADD(32)                                \
        else ADD(64)                                                 \
    }
/* A part is EACH vectors of the type vpart. */
#define DECLARE_PART(size)                                                           \
    enum { BYTES = size < VECTOR_BYTES ? size : VECTOR_BYTES, EACH = size / BYTES }; \
    typedef VECTOR_OF(ts_real, BYTES) vpart

TS_INLINE void add_large_vectors(const ts_plan *plan, const uint32_t *leaves, size_t row_count,
                                 ts_real *restrict accumulators) {
    const size_t width = plan->leaves.width, interleave = plan->leaves.interleave;
    const ts_real *restrict values = PLAN_TABLE(plan, ts_real, plan->leaves.values);
#define ADD(size)                                                                    \
    _Pragma("GCC unroll 2") for (size_t row = 0; row < row_count; row++) {                \
        DECLARE_PART(size);                                                          \
        vpart *sum = (vpart *)(accumulators + k * TS_BLOCK_ROWS + row * interleave); \
        const vpart *leaf = (const vpart *)(values + k + leaves[row] * width);       \
        TS_UNROLL for (size_t i = 0; i < EACH; i++) sum[i] += leaf[i];               \
    }
    FOR_EACH_PART(&plan->leaves, ADD)
#undef ADD
}

/* Replaces leaf indices by indices into the deduplicated values. */
TS_INLINE void find_values(const ts_plan *plan, uint32_t *leaves, size_t count) {
    if (!plan->leaves.value_map) return;
    for (size_t i = 0; i < count; i++) {
        TS_KEEP_SCALAR(i);
        leaves[i] = PLAN_TABLE(plan, uint32_t, plan->leaves.value_map)[leaves[i]];
    }
}

TS_NOINLINE void add_scalars(const ts_real *restrict values, const uint32_t *restrict leaves,
                             size_t row_count, ts_real *restrict accumulators) {
    for (size_t row = 0; row < row_count; row++) accumulators[row] += values[leaves[row]];
}

/* Adds one tree's leaves for a block of rows. */
TS_NOINLINE void add_tree(const ts_plan *plan, uint32_t *restrict leaves, size_t row_count,
                          const ts_real *factors, ts_real *restrict accumulators) {
    const ts_leaves *table = &plan->leaves;
    const ts_real *restrict values = PLAN_TABLE(plan, ts_real, table->values);
    const size_t width = table->width;
    find_values(plan, leaves, row_count);
    if (table->interleave > 1) {
        add_large_vectors(plan, leaves, row_count, accumulators);
    } else if (table->constants) {
        for (size_t row = 0; row < row_count; row++)
            accumulators[row] +=
                evaluate_linear_leaf(plan, leaves[row], factors + row, TS_BLOCK_ROWS);
    } else if (width == 1) {
        add_scalars(values, leaves, row_count, accumulators);
    } else {
        for (size_t k = 0; k < width; k++, accumulators += TS_BLOCK_ROWS)
            for (size_t row = 0; row < row_count; row++)
                accumulators[row] += values[leaves[row] * width + k];
    }
}

/* Adds a float32 member's tree to double accumulators, for a block of rows. */
TS_NOINLINE void add_float32_tree(const ts_plan *plan, size_t tree, uint32_t *restrict leaves,
                                  size_t row_count, const ts_real *factors,
                                  ts_real *restrict accumulators) {
    const ts_leaves *table = &plan->leaves;
    const size_t width = table->width, output = PLAN_TABLE(plan, uint32_t, table->output)[tree];
    find_values(plan, leaves, row_count);
    for (size_t k = 0; k < ts_min(width, table->float32_count - output); k++) {
        const ts_real *values = PLAN_TABLE(plan, ts_real, table->values) + k;
        ts_real *sums = accumulators + (output + k) * TS_BLOCK_ROWS;
        for (size_t row = 0; table->constants && row < row_count; row++)
            sums[row] =
                (float)sums[row] +
                (float)evaluate_linear_leaf(plan, leaves[row], factors + row, TS_BLOCK_ROWS);
        for (size_t row = 0; !table->constants && row < row_count; row++)
            sums[row] = (float)sums[row] + (float)values[leaves[row] * width];
    }
}

TS_NOINLINE void combine_row(const ts_plan *plan, const uint32_t *output, const uint32_t *leaves,
                             size_t tree_count, const ts_real *factors, ts_real *accumulators) {
    const size_t width = plan->leaves.width, method = plan->scores.method;
    for (size_t tree = 0; tree < tree_count; tree++)
        for (size_t k = 0; k < width; k++) {
            ts_real *sum = accumulators + output[tree] + k;
            ts_real value =
                plan->leaves.constants
                    ? evaluate_linear_leaf(plan, leaves[tree], factors, 1)
                    : PLAN_TABLE(plan, ts_real, plan->leaves.values)[leaves[tree] * width + k];
            if (output[tree] < count_float32_sums(plan)) *sum = (float)*sum + (float)value;
            else if (method == TS_SUM) *sum += value;
            else if (method == TS_MIN) *sum = value < *sum ? value : *sum;
            else *sum = value > *sum ? value : *sum;
        }
}

TS_INLINE ts_real add_in_order(const ts_real *values, const uint32_t *leaves, size_t tree_count,
                               ts_real sum) {
#pragma GCC unroll 4
    for (size_t tree = 0; tree < tree_count; tree++) sum += values[leaves[tree]];
    return sum;
}

/* Adds a composite's constant leaves for one row. A member's consecutive trees mostly have the
 * same accumulators, each of which then stays in a register. */
TS_NOINLINE void add_member_runs(const ts_plan *plan, const uint32_t *output,
                                 const uint32_t *leaves, size_t tree_count, ts_real *accumulators) {
    const size_t width = plan->leaves.width, float32_count = count_float32_sums(plan);
    for (size_t first = 0, end = 0; first < tree_count; first = end) {
        const size_t start = output[first];
        while (end < tree_count && output[end] == start) end++;
        const int is_float32 = start < float32_count;
        for (size_t k = 0; k < (is_float32 ? ts_min(width, float32_count - start) : width); k++) {
            const ts_real *values = PLAN_TABLE(plan, ts_real, plan->leaves.values) + k;
#define ADD_RUN(type)                                                                      \
    {                                                                                      \
        type sum = (type)accumulators[start + k];                                          \
        for (size_t i = first; i < end; i++) sum += (type)values[leaves[i] * width];       \
        accumulators[start + k] = sum;                                                     \
    }
            if (is_float32) ADD_RUN(float) else ADD_RUN(ts_real)
#undef ADD_RUN
        }
    }
}

/* Adds consecutive trees' leaves for one row. */
TS_INLINE void add_row(const ts_plan *plan, size_t first_tree, uint32_t *restrict leaves,
                       size_t tree_count, const ts_real *factors, ts_real *restrict accumulators) {
    const ts_leaves *table = &plan->leaves;
    const ts_real *restrict values = PLAN_TABLE(plan, ts_real, table->values);
    const uint32_t *output = PLAN_TABLE(plan, uint32_t, table->output) + first_tree;
    const size_t width = table->width;
    find_values(plan, leaves, tree_count);
    if (table->has_member_runs) {
        add_member_runs(plan, output, leaves, tree_count, accumulators);
    } else if (plan->scores.method != TS_SUM || table->constants ||
        (width > 1 && width < plan->scores.accumulators)) {
        combine_row(plan, output, leaves, tree_count, factors, accumulators);
    } else if (plan->scores.accumulators == 1) {
        *accumulators = add_in_order(values, leaves, tree_count, *accumulators);
    } else if (table->is_round_robin) {
        const size_t period = plan->scores.accumulators;
        for (size_t first = 0; first < ts_min(period, tree_count); first++) {
            ts_real sum = accumulators[output[first]];
            for (size_t tree = first; tree < tree_count; tree += period)
                sum += values[leaves[tree]];
            accumulators[output[first]] = sum;
        }
    } else if (width == 1) {
        for (size_t tree = 0; tree < tree_count; tree++)
            accumulators[output[tree]] += values[leaves[tree]];
    } else {
        for (size_t k = 0; k < width; k += VECTOR_BYTES / sizeof(ts_real)) {
            vreals sum = *(vreals *)(accumulators + k);
            for (size_t tree = 0; tree < tree_count; tree++)
                sum += *(const vreals *)(values + leaves[tree] * width + k);
            *(vreals *)(accumulators + k) = sum;
        }
    }
}

/* The median needs no sorting: the build sorted the leaves, and a row marks its own in a bitmap. */

TS_INLINE size_t count_bitmap_words(const ts_plan *plan) {
    return PLAN_TABLE(plan, uint32_t, plan->leaves.offsets)[plan->tree_count] / 64 + 1;
}

TS_NOINLINE void mark_leaves(const ts_plan *plan, const uint32_t *leaves, size_t tree_count,
                             uint64_t *leaf_bitmap) {
    for (size_t tree = 0; tree < tree_count; tree++) {
        uint32_t index = PLAN_TABLE(plan, uint32_t, plan->leaves.sorted_index)[leaves[tree]];
        leaf_bitmap[index / 64] |= UINT64_C(1) << index % 64;
    }
}

/* Sums the marked leaves' weights until `target_weight`, and stores the last leaf's `index`. */
TS_INLINE double sum_marked_weights(const ts_plan *plan, const uint64_t *leaf_bitmap,
                                    double target_weight, size_t *index) {
    double weight = 0;
    for (size_t word = 0; word < count_bitmap_words(plan); word++)
        for (uint64_t bits = leaf_bitmap[word]; bits; bits &= bits - 1) {
            *index = word * 64 + (size_t)__builtin_ctzll(bits);
            weight += PLAN_TABLE(plan, double, plan->leaves.sorted_weights)[*index];
            if (weight >= target_weight) return weight;
        }
    return weight;
}

TS_NOINLINE ts_real find_weighted_median(const ts_plan *plan, const uint64_t *leaf_bitmap) {
    size_t index = 0;
    sum_marked_weights(plan, leaf_bitmap,
                       0.5 * sum_marked_weights(plan, leaf_bitmap, INFINITY, &index), &index);
    return PLAN_TABLE(plan, ts_real, plan->leaves.sorted_values)[index];
}
