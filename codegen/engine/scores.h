/* Initializes the accumulators, and turns them into raw scores, predictions and labels. */

#pragma once

#include "leaves.h"
#include "../links.h"

#define LINK_NUMBER(name) LINK_##name,
enum { TS_LINKS(LINK_NUMBER) };

TS_INLINE void init_accumulators(const ts_plan *plan, const ts_job *job, size_t first_row,
                                 size_t row_count, ts_accumulators accumulators) {
    const ts_scores *rule = &plan->scores;
    const size_t outputs = rule->outputs;
    for (size_t k = 0; k < rule->accumulators; k++) {
        ts_real *sum = locate_accumulator(accumulators, k),
                start = PLAN_TABLE(plan, ts_real, rule->start)[k];
        if (job->offset && rule->offset_replaces_start && k >= rule->hidden) {
            const double *offset = job->offset + first_row * outputs + (k - rule->hidden);
            for (size_t row = 0; row < row_count; row++)
                sum[row * accumulators.interleave] = (ts_real)offset[row * outputs];
        } else if (accumulators.interleave == 1) {
            for (size_t row = 0; row < row_count; row++) sum[row] = start;
        } else {
            for (size_t row = 0; row < row_count; row++) sum[row * accumulators.interleave] = start;
        }
    }
}

/* Writes the raw scores of the accumulators from `first_sum` on, row by row. */
TS_INLINE void write_raw(const ts_plan *plan, const ts_job *job, size_t first_row, size_t row_count,
                         ts_accumulators accumulators, size_t first_sum, ts_real *restrict raw) {
    const ts_scores *rule = &plan->scores;
    const size_t width = rule->accumulators - first_sum, outputs = rule->outputs;
    const ts_real divisor = (ts_real)rule->divisor, scale = (ts_real)rule->scale;
    for (size_t k = first_sum; k < rule->accumulators; k++, raw++) {
        ts_real *sum = locate_accumulator(accumulators, k);
#define EACH_SUM(change) \
    for (size_t row = 0, index = 0; row < row_count; row++, index += accumulators.interleave) change
        if (divisor != 1) EACH_SUM(sum[index] /= divisor);
        if (rule->uses_exp2) EACH_SUM(sum[index] = ts_pow(2, sum[index]));
        /* Adding a negative zero changes nothing, not even the sign of a zero. */
        const ts_real bias = rule->bias ? PLAN_TABLE(plan, ts_real, rule->bias)[k] : (ts_real)-0.0;
        if (width == 1 && accumulators.interleave == 1)
            EACH_SUM(raw[row] = sum[row] * scale + bias);
        else EACH_SUM(raw[row * width] = sum[index] * scale + bias);
#undef EACH_SUM
        if (job->offset && !rule->offset_replaces_start && k >= rule->hidden) {
            const double *offset = job->offset + first_row * outputs + (k - rule->hidden);
            for (size_t row = 0; row < row_count; row++)
                raw[row * width] += (ts_real)offset[row * outputs];
        }
    }
}

TS_NOINLINE void apply_link(const ts_scores *rule, ts_real *scores, size_t row_count,
                            size_t width) {
    if (rule->link_divisor != 1 || rule->link_scale != 1 || rule->link_shift != 0) {
        const ts_real divisor = (ts_real)rule->link_divisor, scale = (ts_real)rule->link_scale;
        const ts_real shift = (ts_real)(rule->link_shift != 0 ? rule->link_shift : -0.0);
        for (size_t i = 0; i < row_count * width; i++)
            scores[i] = scores[i] / divisor * scale + shift;
    }
    /* The most common link takes each score by itself, so one call serves all rows. */
    if (rule->link == LINK_sigmoid) width *= row_count, row_count = 1;
#define LINK_CASE(name)                                                                      \
    case LINK_##name:                                                                        \
        for (size_t row = 0; row < row_count; row++) ts_link_##name(scores + row * width, width); \
        break;
    switch (rule->link) { TS_LINKS(LINK_CASE) }
}

TS_NOINLINE void select_classes(const ts_scores *rule, const ts_real *scores, size_t first_row,
                                size_t row_count, int32_t *out) {
    const size_t width = rule->accumulators;
    if (rule->label_rule == TS_ABOVE) {
        for (size_t i = 0; i < row_count * width; i++)
            out[first_row * width + i] = scores[i] > rule->label_threshold;
        return;
    }
    for (size_t row = 0; row < row_count; row++, scores += width) {
        size_t best = 0;
        for (size_t k = 1; k < width; k++) best = scores[k] > scores[best] ? k : best;
        out[first_row + row] = (int32_t)best;
    }
}

TS_INLINE void write_result(const ts_plan *plan, const ts_job *job, size_t first_row,
                            size_t row_count, ts_accumulators accumulators, ts_real *scratch) {
    const ts_scores *rule = &plan->scores;
    const int labels = job->result == TREESMITH_CLASS_INDEX;
    const size_t first_sum = labels ? 0 : rule->hidden, width = rule->accumulators - first_sum;
    ts_real *scores = labels ? scratch : (ts_real *)job->out + first_row * width;
    write_raw(plan, job, first_row, row_count, accumulators, first_sum, scores);
    if (labels ? rule->labels_follow_link : job->result == TREESMITH_PREDICTION)
        TS_PART(apply_link)(rule, scores, row_count, width);
    if (labels) select_classes(rule, scores, first_row, row_count, job->out);
}
