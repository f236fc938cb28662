/* One variant of the explainer: exact path-dependent TreeSHAP. quadrature.h gives the method. */

/* SHAP values are not promised bit for bit, so multiplications may fuse with additions. */
#ifdef __clang__
#pragma STDC FP_CONTRACT ON
#else
#pragma GCC optimize("fp-contract=fast")
#endif

#include "../engine/rules.h"
#include "../engine/statistics.h"
#include "block.h"
#include "lookup_tables.h"
#include "outcomes.h"
#include "row.h"

/* Fewer rows than this go faster one by one. */
#define MIN_BLOCK_ROWS 5

/* Writes zeros and the expected value. An offset belongs to no feature, so it shifts the latter. */
TS_INLINE void init_rows(const ts_plan *plan, const ts_shap *shap, const double *offset,
                         size_t rows, void *out) {
    const ts_scores *rule = &plan->scores;
    const size_t features = plan->feature_count, outputs = rule->outputs;
    const ts_real *start = PLAN_TABLE(plan, ts_real, rule->start) + rule->hidden;
    memset(out, 0, rows * outputs * (features + 1) * get_output_size(plan));
    for (size_t row = 0, at = features; row < rows; row++)
        for (size_t k = 0; k < outputs; k++, at += features + 1) {
            double shift = offset ? *offset++ : 0;
            if (offset && rule->offset_replaces_start)
                shift = (shift - start[k]) / rule->divisor * rule->scale;
            const double expected = PLAN_TABLE(plan, double, shap->expected)[k] + shift;
            if (rule->has_float32_outputs) ((float *)out)[at] = (float)expected;
            else ((double *)out)[at] = expected;
        }
}

/* Adds each group's contributions to its features, in one output of each row. */
TS_INLINE void attribute_to_features(const ts_plan *plan, const ts_shap *shap, const ts_work *work,
                                     ts_output_term term, int as_float32, void *out) {
    const size_t width = plan->feature_count + 1, row_stride = plan->scores.outputs * width;
    const ts_attribution *attribution = PLAN_TABLE(plan, ts_attribution, shap->attributions);
    for (size_t left = shap->attribution_count; left > 0; left--, attribution++) {
        const size_t at = term.output * width + attribution->feature;
        const ts_real weight = (ts_real)(attribution->weight * term.weight);
        const ts_real *contributions =
            work->contributions + attribution->group * count_contributions(work->rows);
        ts_real sum = 0;
        if (work->rows == 1) {
            TS_UNROLL for (size_t i = 0; i < POINT_LANES; i++) sum += contributions[i];
            contributions = &sum;
        }
        for (size_t row = 0; row < work->rows; row++) {
            const ts_real value = weight * contributions[row];
            if (as_float32) ((float *)out)[at + row * row_stride] += (float)value;
            else ((double *)out)[at + row * row_stride] += value;
        }
    }
}

TS_NOINLINE treesmith_status explain_rows(const ts_plan *plan, const ts_job *job, size_t first,
                                          size_t rows) {
    const ts_shap *shap = PLAN_TABLE(plan, ts_shap, plan->shap);
    const ts_shap_layout *layout = &shap->layout;
    treesmith_status status = check_rows(plan, job, first, rows);
    if (status) return status;
    uint32_t *bins = WORKSPACE_ARRAY(job, uint32_t, layout->bins);
    for (size_t row = 0; row < rows; row++)
        quantize_row(plan, job, first + row, bins + row, rows,
                     WORKSPACE_ARRAY(job, uint8_t, layout->low_bytes));
    quantize_statistics(plan, rows, bins, rows);
    find_outcomes(plan, &shap->outcomes, bins, rows,
                  WORKSPACE_ARRAY(job, ts_rows, layout->outcomes));

    const size_t width = plan->feature_count + 1, outputs = plan->scores.outputs;
    void *out = (char *)job->out + first * outputs * width * get_output_size(plan);
    init_rows(plan, shap, job->offset ? job->offset + first * outputs : NULL, rows, out);

    const ts_work work = {rows, WORKSPACE_ARRAY(job, ts_rows, layout->outcomes),
                          WORKSPACE_ARRAY(job, ts_real, layout->contributions),
                          WORKSPACE_ARRAY(job, ts_rows, layout->edges),
                          WORKSPACE_ARRAY(job, void, layout->frames)};
    work.edges[0] = ~(ts_rows)0;
    const ts_stage *stage = PLAN_TABLE(plan, ts_stage, shap->stages);
    const ts_quadrature_tree *quadrature_tree =
        PLAN_TABLE(plan, ts_quadrature_tree, shap->quadrature_trees);
    const ts_table_tree *table_tree = PLAN_TABLE(plan, ts_table_tree, shap->table_trees);
    for (size_t left = shap->stage_count; left > 0; left--, stage++) {
        memset(work.contributions, 0,
               shap->group_count * count_contributions(rows) * sizeof(ts_real));
        for (size_t i = 0; i < stage->quadrature_trees; i++) {
            const ts_tree tree = load_tree(plan, shap, quadrature_tree++);
            if (rows > 1) explain_block(&work, &tree);
            else explain_row(&work, &tree);
        }
        for (size_t i = 0; i < stage->table_trees; i++) {
            if (rows > 1) look_up_block(plan, &work, table_tree++);
            else look_up_row(plan, &work, table_tree++);
        }
        const uint32_t *term_start =
            PLAN_TABLE(plan, uint32_t, shap->term_start) + stage->accumulator;
        for (size_t i = term_start[0]; i < term_start[1]; i++) {
            const ts_output_term term = PLAN_TABLE(plan, ts_output_term, shap->terms)[i];
            if (plan->scores.has_float32_outputs)
                attribute_to_features(plan, shap, &work, term, 1, out);
            else attribute_to_features(plan, shap, &work, term, 0, out);
        }
    }
    return TREESMITH_OK;
}

treesmith_status TS_ENTRY(const ts_plan *plan, const ts_job *job) {
    /* An isolation forest is explained before its power of two, where an offset has no meaning. */
    if (job->offset && plan->scores.uses_exp2) return TREESMITH_BAD_ARGUMENT;
    treesmith_status status = TREESMITH_OK;
    for (size_t row = 0, rows; row < job->row_count && !status; row += rows) {
        rows = ts_min(job->row_count - row, TS_SHAP_ROWS);
        if (rows < MIN_BLOCK_ROWS) rows = 1;
        status = explain_rows(plan, job, row, rows);
    }
    return status;
}
