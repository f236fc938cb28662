/* In an oblivious tree a row's leaf determines every outcome, so its SHAP values are looked up. */

#pragma once

#include "work.h"

TS_INLINE void look_up_row(const ts_plan *plan, const ts_work *work, const ts_table_tree *tree) {
    size_t leaf = 0;
    for (size_t bit = 0; bit < tree->depth; bit++)
        leaf |= (~work->left[tree->condition[bit]] & 1) << bit;
    const ts_real *values = PLAN_TABLE(plan, ts_real, tree->values) + leaf;
    for (size_t i = 0; i < tree->groups; i++)
        work->contributions[tree->group[i] * POINT_LANES] += values[i << tree->depth];
}

TS_INLINE void look_up_block(const ts_plan *plan, const ts_work *work, const ts_table_tree *tree) {
    enum { QUADS = VECTOR_BYTES / 4 };
    const size_t rows = work->rows;
    _Alignas(TS_ALIGNMENT) uint32_t leaves[TS_SHAP_ROWS];
    for (size_t row = 0; row < rows; row += QUADS) {
        vquads leaf = {0};
        for (size_t bit = tree->depth; bit-- > 0;)
            leaf += leaf - expand_mask(~work->left[tree->condition[bit]] >> row, 4);
        *(vquads *)(leaves + row) = leaf;
    }
    const ts_real *values = PLAN_TABLE(plan, ts_real, tree->values);
    for (size_t i = 0; i < tree->groups; i++, values += (size_t)1 << tree->depth) {
        vreals *contributions = get_contributions(work, tree->group[i]);
        for (size_t row = 0; row < rows; row += REAL_LANES) {
            vreals result;
            TS_UNROLL for (size_t lane = 0; lane < REAL_LANES; lane++)
                result[lane] = values[leaves[row + lane]];
            contributions[row / REAL_LANES] += result;
        }
    }
}
