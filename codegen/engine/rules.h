/* Checks the rules that a pipeline sets for each feature: its range, its allowed values, and
 * whether it may be missing. Vector code tests whether a rule is broken, and scalar code which. */

#pragma once

#include "quantize_row.h"

/* The vectors of ts_rules are these arrays. Adding and subtracting a ROUNDER leaves only an
 * integer unchanged, or any number if it is zero. A NAN_VALUE is a valid number where NaN is. */
enum { LOW, HIGH, EXCLUDED, ROUNDER, NAN_VALUE, RULE_FIELDS };

enum { ONE_FEATURE, WHOLE_ROWS }; /* the values of `step` */

/* Defines a test of `count` contiguous values. Value i has the rule at `rules[i * step]`. */
#define DEFINE_RULE_TEST(name, type, vector)                                                       \
    TS_INLINE int name(const type *values, size_t count, const type *rules, size_t step,           \
                       size_t size) {                                                              \
        enum { LANES = VECTOR_BYTES / sizeof(type) };                                              \
        type padded[LANES];                                                                        \
        if (count < LANES) {                                                                       \
            for (size_t i = 0; i < LANES; i++)                                                     \
                padded[i] = i < count ? values[i] : rules[LOW * size + i * step];                  \
            values = padded, count = LANES;                                                        \
        }                                                                                          \
        vbytes valid = splat(0xff);                                                                \
        size_t next = 0;                                                                           \
        /* Most rules are only bounds. A sum is NaN if any of its terms is. */                     \
        if (step == ONE_FEATURE && !rules[ROUNDER * size] && isnan(rules[EXCLUDED * size])) {      \
            const vector low = rules[LOW * size] - (vector){0};                                    \
            const vector high = rules[HIGH * size] - (vector){0};                                  \
            vector sums[4] = {{0}};                                                                \
            vbytes outside = {0};                                                                  \
            for (; next + 4 * LANES <= count; next += 4 * LANES)                                   \
                TS_UNROLL for (size_t i = 0; i < 4; i++) {                                         \
                    const vector value = (vector)load(values + next + i * LANES);                  \
                    outside |= (vbytes)(value < low) | (vbytes)(value > high);                     \
                    sums[i] += value;                                                              \
                }                                                                                  \
            const vector sum = sums[0] + sums[1] + sums[2] + sums[3];                              \
            valid = ~outside;                                                                      \
            if (isnan(rules[NAN_VALUE * size])) valid &= (vbytes)(sum == sum);                     \
        }                                                                                          \
        for (; next < count; next += LANES) {                                                      \
            const size_t offset = ts_min(next, count - LANES);                                     \
            vector rule[RULE_FIELDS], value = (vector)load(values + offset);                       \
            TS_UNROLL for (size_t i = 0; i < RULE_FIELDS; i++)                                     \
                if (step) rule[i] = (vector)load(rules + i * size + offset);                       \
                else rule[i] = rules[i * size] - (vector){0};                                      \
            value = (vector)mux((vbytes)(value == value), (vbytes)value, (vbytes)rule[NAN_VALUE]); \
            valid &= (vbytes)(value >= rule[LOW]) & (vbytes)(value <= rule[HIGH]) &                \
                     (vbytes)(value != rule[EXCLUDED]) &                                           \
                     (vbytes)(value + rule[ROUNDER] - rule[ROUNDER] == value);                     \
        }                                                                                          \
        return !has_any_bit(~valid);                                                               \
    }
DEFINE_RULE_TEST(are_floats_valid, float, vfloats)
DEFINE_RULE_TEST(are_doubles_valid, double, vdoubles)

/* The values belong to `feature`, or else run along consecutive rows from it on. */
TS_INLINE int are_values_valid(const ts_plan *plan, const void *values, treesmith_type type,
                               size_t count, size_t feature, size_t step) {
    const ts_rules *rules = &plan->rules;
    if (type == TREESMITH_FLOAT32)
        return are_floats_valid(values, count, PLAN_TABLE(plan, float, rules->vectors32) + feature,
                                step, rules->vector_size);
    return are_doubles_valid(values, count, PLAN_TABLE(plan, double, rules->vectors64) + feature,
                             step, rules->vector_size);
}

TS_INLINE treesmith_status get_refusal_status(const ts_plan *plan, size_t feature) {
    const int is_number = PLAN_TABLE(plan, ts_feature, plan->features)[feature].kind == TS_NUMBER;
    return is_number ? TREESMITH_BAD_NUMBER : TREESMITH_BAD_CATEGORY;
}

TS_INLINE treesmith_status check_value(const ts_plan *plan, size_t feature, double value) {
    const double *rule = PLAN_TABLE(plan, double, plan->rules.vectors64) + feature;
    const size_t size = plan->rules.vector_size;
    if (value != value)
        return isnan(rule[NAN_VALUE * size]) ? TREESMITH_MISSING_VALUE : TREESMITH_OK;
    const int is_valid = value >= rule[LOW * size] && value <= rule[HIGH * size] &&
                         value != rule[EXCLUDED * size] &&
                         value + rule[ROUNDER * size] - rule[ROUNDER * size] == value;
    return is_valid ? TREESMITH_OK : get_refusal_status(plan, feature);
}

/* Whether vector code finds a column valid. Otherwise it may still be. */
TS_NOINLINE int is_column_valid(const ts_plan *plan, size_t feature, treesmith_column column,
                                size_t row_count) {
    if (column.stride != (ptrdiff_t)get_item_size(column.type)) return 0;
    if (column.type != TREESMITH_ENCODED)
        return are_values_valid(plan, column.data, column.type, row_count, feature, ONE_FEATURE);
    double values[TS_BLOCK_ROWS];
    read_codes(column.data, row_count, values);
    return are_values_valid(plan, values, TREESMITH_FLOAT64, row_count, feature, ONE_FEATURE);
}

TS_NOINLINE treesmith_status check_columns(const ts_plan *plan, const ts_job *job, size_t first_row,
                                           size_t row_count) {
    for (size_t i = 0; i < plan->rules.feature_count; i++) {
        const size_t feature = PLAN_TABLE(plan, uint32_t, plan->rules.features)[i];
        const treesmith_column column = get_column(job, feature, first_row);
        if (row_count > 1 && is_column_valid(plan, feature, column, row_count)) continue;
        for (size_t row = 0; row < row_count; row++) {
            const treesmith_status status = check_value(plan, feature, read_value(column, row));
            if (status) return status;
        }
    }
    return TREESMITH_OK;
}

/* Whether vector code finds the rows of a row-major matrix valid. Otherwise they may still be. */
TS_INLINE int is_matrix_valid(const ts_plan *plan, const ts_job *job, size_t first_row,
                              size_t row_count) {
    const size_t features = plan->feature_count, size = get_item_size(job->matrix.type);
    if (job->columns || job->feature_stride != (ptrdiff_t)size) return 0;
    const size_t tile = job->matrix.stride == (ptrdiff_t)(features * size) ? plan->rules.rows : 1;
    for (size_t row = 0; row < row_count; row += tile)
        if (!are_values_valid(plan, get_column(job, 0, first_row + row).data, job->matrix.type,
                              ts_min(tile, row_count - row) * features, 0, WHOLE_ROWS))
            return 0;
    return 1;
}

TS_NOINLINE treesmith_status check_value_sets(const ts_plan *plan, const ts_job *job,
                                              size_t first_row, size_t row_count) {
    const ts_quantizer *set = PLAN_TABLE(plan, ts_quantizer, plan->rules.sets);
    for (size_t left = plan->rules.set_count; left > 0; left--, set++) {
        const treesmith_column column = get_column(job, set->feature, first_row);
        const double *values = PLAN_TABLE(plan, double, set->bins);
        int is_valid = 1;
        for (size_t row = 0; row < row_count; row++) {
            const double value = read_value(column, row);
            is_valid &=
                (values[compute_rank(plan, set, AS_DOUBLE, value)] == value) | (value != value);
        }
        if (!is_valid) return get_refusal_status(plan, set->feature);
    }
    return TREESMITH_OK;
}

TS_NOINLINE treesmith_status check_rules(const ts_plan *plan, const ts_job *job, size_t first_row,
                                         size_t row_count) {
    treesmith_status status = TREESMITH_OK;
    if (!is_matrix_valid(plan, job, first_row, row_count))
        status = check_columns(plan, job, first_row, row_count);
    if (!status && plan->rules.set_count)
        status = check_value_sets(plan, job, first_row, row_count);
    return status;
}

TS_INLINE int needs_value_checks(const ts_plan *plan) {
    return !plan->accepts_missing || plan->has_integer_features;
}

/* Takes at most a block of rows. */
TS_INLINE treesmith_status check_rows(const ts_plan *plan, const ts_job *job, size_t first_row,
                                      size_t row_count) {
    treesmith_status status = TREESMITH_OK;
    if (plan->rules.feature_count) status = TS_PART(check_rules)(plan, job, first_row, row_count);
    if (status || !needs_value_checks(plan)) return status;
    return check_values(plan, job, first_row, row_count);
}
