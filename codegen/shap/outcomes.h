/* Computes, from bins, the set of rows that each condition sends left. */

#pragma once

#include "work.h"

TS_NOINLINE void find_outcomes(const ts_plan *plan, const ts_outcomes *outcomes,
                               const uint32_t *bins, size_t rows, ts_rows *restrict left) {
    const uint32_t *changes = PLAN_TABLE(plan, uint32_t, outcomes->changes);
    const size_t conditions = outcomes->condition_count;
    memset(left, 0, (conditions + 1) * sizeof *left);
    for (size_t i = 0; i < outcomes->signal_count; i++) {
        const uint32_t *current = bins + PLAN_TABLE(plan, uint32_t, outcomes->signals)[i] * rows;
        const uint32_t *start = PLAN_TABLE(plan, uint32_t, outcomes->change_start) +
                                PLAN_TABLE(plan, uint32_t, outcomes->first_bin)[i];
        for (size_t row = 0; row < rows; row++)
            for (size_t at = start[current[row]], end = start[current[row] + 1]; at < end; at++)
                left[changes[at]] ^= (ts_rows)1 << row;
    }
    ts_rows running = 0;
    for (size_t condition = 0; condition < conditions; condition++)
        left[condition] = running ^= left[condition];
}
