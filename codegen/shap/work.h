/* The types that the explainer's kernels share. */

#pragma once

#include "../engine/prelude.h"
#include "plan.h"

typedef uint64_t ts_rows; /* a set of a block's rows, one bit each */

enum {
    REAL_LANES = VECTOR_BYTES / sizeof(ts_real),
    BLOCK_VECTORS = TS_SHAP_ROWS / REAL_LANES,
    POINT_LANES = REAL_LANES < 8 ? REAL_LANES : 8 /* few trees need more points */
};

typedef VECTOR_OF(ts_real, POINT_LANES * sizeof(ts_real)) vpoints;
typedef VECTOR_OF(uint32_t, VECTOR_BYTES) vquads;

/* What the trees of a stage read and write. */
typedef struct {
    size_t rows;
    const ts_rows *left;    /* one per condition */
    ts_real *contributions; /* (groups, count_contributions(rows)) */
    ts_rows *edges;
    void *frames;
} ts_work;

/* A group has a contribution for each row of a block, or for each point of a single row. */
TS_INLINE size_t count_contributions(size_t rows) { return rows > 1 ? TS_SHAP_ROWS : POINT_LANES; }

TS_INLINE vreals *get_contributions(const ts_work *work, size_t group) {
    return (vreals *)(work->contributions + group * TS_SHAP_ROWS);
}

TS_INLINE vreals splat_real(ts_real value) { return value - (vreals){0}; }

/* All ones in each item, of `item_bytes`, whose bit is set in the low bits of `rows`. */
TS_INLINE vquads expand_mask(ts_rows rows, size_t item_bytes) {
    vquads bits;
    TS_UNROLL for (size_t i = 0; i < VECTOR_BYTES / 4; i++) bits[i] = 1u << i * 4 / item_bytes;
    return (vquads)((bits & (uint32_t)rows) == bits);
}
