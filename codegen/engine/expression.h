/* Interprets a composite's expression. Each instruction runs on a tile of rows, so that decoding
 * it costs little per row. Registers hold doubles; a float32 result is rounded after each step. */

#pragma once

#include "other_links.h"
#include "scores.h"
#include "values.h"

/* Counts the `edges` that are at most `value`, by branch-free bisection. NaN follows them all. */
TS_INLINE size_t find_interval(const double *edges, size_t count, double value) {
    size_t first = 0;
    for (; count > 1; count -= count / 2) first += value < edges[first + count / 2] ? 0 : count / 2;
    return first + !(value < edges[first]);
}

TS_INLINE size_t clamp_index(double index, size_t count) {
    return index >= (double)count ? count - 1 : index > 0 ? (size_t)(int64_t)index : 0;
}

/* A link reads and then writes one register per score; `scores` is scratch space for one row. */
TS_NOINLINE void run_link(const ts_plan *plan, const ts_instruction *instruction, size_t row_count,
                          size_t stride, double *registers, void *scores) {
    const size_t count = instruction->count;
    const uint32_t *arguments = PLAN_TABLE(plan, uint32_t, instruction->table),
                   *targets = arguments + count;
#define RUN_LINK(type, function)                                          \
    for (size_t row = 0; row < row_count; row++) {                             \
        for (size_t k = 0; k < count; k++)                                \
            ((type *)scores)[k] = (type)registers[arguments[k] * stride + row]; \
        function(scores, count);                                          \
        for (size_t k = 0; k < count; k++)                                \
            registers[targets[k] * stride + row] = ((type *)scores)[k];   \
    }                                                                     \
    break;
#define SAME_CASE(name) case LINK_##name: RUN_LINK(ts_real, ts_link_##name)
#define OTHER_CASE(name) case LINK_##name: RUN_LINK(ts_other_real, ts_other_link_##name)
    if (instruction->is_float32 == (sizeof(ts_real) == sizeof(float)))
        switch (instruction->link) { TS_LINKS(SAME_CASE) }
    else switch (instruction->link) { TS_LINKS(OTHER_CASE) }
}

/* An instruction's target is none of its arguments. */
TS_INLINE void run_instruction(const ts_plan *plan, const ts_instruction *instruction,
                               size_t row_count, double *restrict out, const double *restrict a,
                               const double *restrict b, const double *restrict c) {
    const double *constants = PLAN_TABLE(plan, double, instruction->table);
#define EACH_ROW(result) for (size_t i = 0; i < row_count; i++) out[i] = (result)
#define ROUNDED(result)                                      \
    if (instruction->is_float32) EACH_ROW((float)(result));  \
    else EACH_ROW(result);                                   \
    break
/* The source libraries call the float functions, whose rounding differs from the double ones'. */
#define CALL(function)                                                 \
    if (instruction->is_float32) EACH_ROW(function##f((float)a[i]));   \
    else EACH_ROW(function(a[i]));                                     \
    break
    switch ((enum ts_operator)instruction->operator_code) {
    case TS_OP_CONSTANT: EACH_ROW(instruction->constant); break;
    case TS_OP_ROUND: ROUNDED(a[i]);
    case TS_OP_ADD: ROUNDED(a[i] + b[i]);
    case TS_OP_SUBTRACT: ROUNDED(a[i] - b[i]);
    case TS_OP_MULTIPLY: ROUNDED(a[i] * b[i]);
    case TS_OP_DIVIDE: ROUNDED(a[i] / b[i]);
    case TS_OP_GREATER: EACH_ROW(a[i] > b[i] ? 1.0 : 0.0); break;
    case TS_OP_SELECT: ROUNDED(select_double(a[i] != 0, b[i], c[i]));
    case TS_OP_SQRT: ROUNDED(sqrt(a[i]));
    case TS_OP_EXP: CALL(exp);
    case TS_OP_EXPM1: CALL(expm1);
    case TS_OP_LOG: CALL(log);
    case TS_OP_LOG1P: CALL(log1p);
    case TS_OP_POWER:
        if (instruction->is_float32) EACH_ROW(powf((float)a[i], (float)b[i]));
        else EACH_ROW(pow(a[i], b[i]));
        break;
    case TS_OP_FIND_INTERVAL:
        ROUNDED((double)(int64_t)find_interval(constants, instruction->count, a[i]));
    case TS_OP_LOOK_UP: ROUNDED(constants[clamp_index(a[i], instruction->count)]);
    case TS_OP_LINK: break;
    }
#undef CALL
#undef ROUNDED
#undef EACH_ROW
}

/* Register r of row i is `registers[r * stride + i]`. The first registers take the accumulators. */
TS_INLINE void run_program(const ts_plan *plan, const ts_job *job, size_t first_row,
                           size_t row_count, size_t stride, ts_accumulators accumulators,
                           double *registers) {
    const ts_program *program = plan->expression.programs + job->result;
    for (size_t k = 0; k < plan->scores.accumulators; k++) {
        const ts_real *sums = locate_accumulator(accumulators, k);
        for (size_t row = 0; row < row_count; row++)
            registers[k * stride + row] = sums[row * accumulators.interleave];
    }
    const ts_instruction *instruction = PLAN_TABLE(plan, ts_instruction, program->instructions);
    for (size_t left = program->instruction_count; left > 0; left--, instruction++) {
        const uint32_t *arguments = instruction->arguments;
        if (instruction->operator_code == TS_OP_LINK)
            run_link(plan, instruction, row_count, stride, registers,
                     registers + plan->expression.register_count * stride);
        else
            run_instruction(plan, instruction, row_count, registers + instruction->target * stride,
                            registers + arguments[0] * stride, registers + arguments[1] * stride,
                            registers + arguments[2] * stride);
    }
    const size_t width = program->result_count;
    for (size_t k = 0; k < width; k++) {
        const double *values = registers + PLAN_TABLE(plan, uint32_t, program->results)[k] * stride;
        for (size_t row = 0, index = first_row * width + k; row < row_count;
             row++, index += width) {
            if (job->result == TREESMITH_CLASS_INDEX)
                ((int32_t *)job->out)[index] = (int32_t)clamp_index(values[row], INT32_MAX);
            else if (plan->scores.has_float32_outputs)
                ((float *)job->out)[index] = (float)values[row];
            else ((double *)job->out)[index] = values[row];
        }
    }
}

TS_INLINE int needs_expression(const ts_plan *plan, const ts_job *job) {
    return plan->expression.register_count && job->result <= TREESMITH_CLASS_INDEX;
}

TS_NOINLINE void evaluate_row(const ts_plan *plan, const ts_job *job, size_t row, ts_real *sums) {
    const ts_scratch scratch = get_scratch(job, &plan->row_layout);
    run_program(plan, job, row, /* row_count */ 1, /* stride */ 1, get_row_accumulators(sums),
                scratch.registers);
}

TS_NOINLINE void evaluate_block(const ts_plan *plan, const ts_job *job, size_t first_row,
                                size_t row_count, ts_accumulators accumulators) {
    const ts_scratch scratch = get_scratch(job, &plan->block_layout);
    for (size_t row = 0; row < row_count; row += TS_EXPRESSION_ROWS)
        run_program(plan, job, first_row + row, ts_min(TS_EXPRESSION_ROWS, row_count - row),
                    TS_EXPRESSION_ROWS, skip_rows(accumulators, row), scratch.registers);
}
