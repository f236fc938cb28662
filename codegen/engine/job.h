/* The arguments that the library's entry points pass to a variant of the engine. */

#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "../library/abi.h"
#include "plan.h"

#define TS_INLINE static inline __attribute__((always_inline, unused))
#define TS_NOINLINE static __attribute__((noinline, unused))
#define TS_UNROLL _Pragma("GCC unroll 16")
#define PLAN_TABLE(plan, type, offset) \
    ((const type *)(const void *)((const char *)(plan) + (offset)))
/* An optimization barrier, which prevents slower rewrites such as vector gathers. */
#define TS_KEEP_SCALAR(value) __asm__("" : "+r"(value))

#define TS_ALIGNMENT 64
/* A private result for self-checks: the ts_real inputs of a composite's expression. */
#define TS_ACCUMULATORS ((treesmith_result)7)

typedef struct {
    const treesmith_column *columns; /* one per feature, or NULL for a matrix */
    treesmith_column matrix;         /* the matrix's first column */
    ptrdiff_t feature_stride;
    size_t row_count;
    const double *offset;
    treesmith_result result;
    void *out;
    char *workspace; /* aligned, and large enough for `row_count` rows */
} ts_job;

typedef treesmith_status ts_engine(const ts_plan *plan, const ts_job *job);

TS_INLINE size_t ts_min(size_t a, size_t b) { return a < b ? a : b; }

TS_INLINE size_t get_item_size(treesmith_type type) {
    return type == TREESMITH_FLOAT64 ? sizeof(double) : sizeof(float);
}

TS_INLINE size_t get_output_size(const ts_plan *plan) {
    return plan->scores.has_float32_outputs ? sizeof(float) : sizeof(double);
}

/* A feature's values from `first_row` on. */
TS_INLINE treesmith_column get_column(const ts_job *job, size_t feature, size_t first_row) {
    treesmith_column column = job->columns ? job->columns[feature] : job->matrix;
    column.data = (const char *)column.data + (ptrdiff_t)feature * job->feature_stride +
                  (ptrdiff_t)first_row * column.stride;
    return column;
}
