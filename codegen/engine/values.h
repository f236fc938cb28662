/* Reads the caller's values, and rejects those that the source library rejects. */

#pragma once

#include "../cityhash.h"
#include "prelude.h"

TS_INLINE double select_double(int condition, double if_true, double if_false) {
    union { double value; uint64_t bits; } one = {if_true}, zero = {if_false};
    zero.bits = MUX(-(uint64_t)condition, one.bits, zero.bits);
    return zero.value;
}

TS_INLINE double read_value(treesmith_column column, size_t row) {
    const void *data = (const char *)column.data + (ptrdiff_t)row * column.stride;
    if (column.type == TREESMITH_FLOAT32) return *(const float *)data;
    if (column.type == TREESMITH_FLOAT64) return *(const double *)data;
    return *(const int32_t *)data < 0 ? (double)NAN : *(const int32_t *)data;
}

/* As read_value for a contiguous encoded column. Selecting by a mask lets the loop vectorize. */
TS_INLINE void read_codes(const int32_t *codes, size_t count, double *restrict values) {
    for (size_t i = 0; i < count; i++) values[i] = select_double(codes[i] < 0, NAN, codes[i]);
}

TS_NOINLINE int32_t hash_number(double number) { return (int32_t)ts_hash_integer((int64_t)number); }

TS_INLINE int32_t read_hash(treesmith_column column, size_t row) {
    if (column.type != TREESMITH_ENCODED) return hash_number(read_value(column, row));
    return *(const int32_t *)(const void *)((const char *)column.data +
                                            (ptrdiff_t)row * column.stride);
}

TS_NOINLINE int has_missing(treesmith_column column, size_t count) {
    int missing = 0;
    if (column.type == TREESMITH_FLOAT32 && column.stride == sizeof(float))
        for (size_t i = 0; i < count; i++) missing |= isnan(((const float *)column.data)[i]);
    else if (column.type == TREESMITH_FLOAT64 && column.stride == sizeof(double))
        for (size_t i = 0; i < count; i++) missing |= isnan(((const double *)column.data)[i]);
    else
        for (size_t i = 0; i < count; i++) missing |= isnan(read_value(column, i));
    return missing;
}

TS_NOINLINE treesmith_status check_values(const ts_plan *plan, const ts_job *job, size_t first_row,
                                          size_t row_count) {
    const ptrdiff_t row_bytes = (ptrdiff_t)plan->feature_count * job->feature_stride;
    if (!plan->has_integer_features && !job->columns &&
        (row_count == 1 || job->matrix.stride == row_bytes)) {
        treesmith_column all = get_column(job, 0, first_row);
        all.stride = job->feature_stride;
        return has_missing(all, row_count * plan->feature_count) ? TREESMITH_MISSING_VALUE
                                                            : TREESMITH_OK;
    }
    const ts_feature *features = PLAN_TABLE(plan, ts_feature, plan->features);
    int missing = 0, fractional = 0;
    for (size_t feature = 0; feature < plan->feature_count; feature++) {
        if (features[feature].kind == TS_UNUSED) continue;
        treesmith_column column = get_column(job, feature, first_row);
        if (features[feature].kind != TS_HASHED) {
            missing |= !plan->accepts_missing && has_missing(column, row_count);
            for (size_t row = 0; features[feature].integers_only && row < row_count; row++) {
                const double value = read_value(column, row);
                fractional |= fabs(value) < 0x1p63 && value != (double)(int64_t)value;
            }
        } else if (column.type != TREESMITH_ENCODED) {
            for (size_t row = 0; row < row_count; row++) {
                double value = read_value(column, row);
                fractional |= !(fabs(value) < 0x1p63) || value != (double)(int64_t)value;
            }
        }
    }
    return missing ? TREESMITH_MISSING_VALUE : fractional ? TREESMITH_BAD_CATEGORY : TREESMITH_OK;
}

/* Reads the numbers that linear leaves multiply, in the same layout as bins. */
TS_NOINLINE void read_factors(const ts_plan *plan, const ts_job *job, size_t first_row,
                              size_t row_count, ts_real *restrict values, size_t stride) {
    const ts_factor *factor = PLAN_TABLE(plan, ts_factor, plan->leaves.factors);
    for (size_t left = plan->leaves.factor_count; left > 0; left--, factor++, values += stride) {
        treesmith_column column = get_column(job, factor->feature, first_row);
        for (size_t row = 0; row < row_count; row++) {
            double value = read_value(column, row);
            if (!plan->reads_float64) value = (float)value;
            if (plan->zero_band > 0 && fabs(value) <= plan->zero_band) value = 0;
            values[row] = value == factor->missing ? (ts_real)NAN : (ts_real)value;
        }
    }
}
