/* The base of every kernel header. The compiler defines:
 *   TS_ACCUMULATOR_BYTES  4 or 8: whether the model accumulates in float or in double
 *   TS_VARIANT            the variant's enum ts_variant
 *   TS_VECTORS            its header of vector operations
 *   TS_PREFIX             the prefix of its symbols */

#pragma once

#include <float.h>
#include <math.h>

#include "job.h"

#ifdef __MINGW32__ /* Its macros call functions, in the innermost loops. */
#undef isnan
#undef isinf
#undef isfinite
#define isnan __builtin_isnan
#define isinf __builtin_isinf
#define isfinite __builtin_isfinite
#endif

#if FLT_EVAL_METHOD > 0 && FLT_EVAL_METHOD < 16
#error "this target computes in excess precision, so it cannot give the source library's bits"
#endif

#if TS_ACCUMULATOR_BYTES == 4
typedef float ts_real;
#define TS_MATH(name) name##f
#else
typedef double ts_real;
#define TS_MATH(name) name
#endif

/* The platform's own functions, which the source libraries call too. */
#define ts_exp TS_MATH(exp)
#define ts_log TS_MATH(log)
#define ts_log1p TS_MATH(log1p)
#define ts_pow TS_MATH(pow)
#define ts_sqrt TS_MATH(sqrt)

#include TS_VECTORS

#define WORKSPACE_ARRAY(job, type, offset) ((type *)(void *)((job)->workspace + (offset)))

/* The arrays of a job's workspace. */
typedef struct {
    char *window;
    uint32_t *bins;
    ts_real *factors, *accumulators, *scores;
    void *masked_bins; /* bytes for the tree-parallel kernel, and words for the traversal kernel */
    uint8_t *bit_vectors;
    uint64_t *leaf_bitmap;
    double *registers;
} ts_scratch;

TS_INLINE ts_scratch get_scratch(const ts_job *job, const ts_layout *layout) {
    return (ts_scratch){
        .window = WORKSPACE_ARRAY(job, char, layout->window),
        .bins = WORKSPACE_ARRAY(job, uint32_t, layout->bins),
        .factors = WORKSPACE_ARRAY(job, ts_real, layout->factors),
        .accumulators = WORKSPACE_ARRAY(job, ts_real, layout->accumulators),
        .scores = WORKSPACE_ARRAY(job, ts_real, layout->scores),
        .masked_bins = WORKSPACE_ARRAY(job, void, layout->masked_bins),
        .bit_vectors = WORKSPACE_ARRAY(job, uint8_t, layout->bit_vectors),
        .leaf_bitmap = WORKSPACE_ARRAY(job, uint64_t, layout->leaf_bitmap),
        .registers = WORKSPACE_ARRAY(job, double, layout->registers),
    };
}

/* The engine is split into translation units, parts/<name>.c, which are compiled in parallel and
 * only if the plan uses them. One unit exports a function, and the others call TS_PART(function).
 * The pointer of a part that a library omits is null. */
#define TS_JOIN(prefix, name) prefix##_##name
#define TS_SYMBOL(prefix, name) TS_JOIN(prefix, name)
#define TS_POINTER(function) __typeof__(function) *const TS_SYMBOL(TS_PREFIX, function)
#define TS_EXPORT(function) TS_POINTER(function) = function
#define TS_PART(function)                                                  \
    __extension__({                                                        \
        extern TS_POINTER(function) __attribute__((visibility("hidden"))); \
        TS_SYMBOL(TS_PREFIX, function);                                    \
    })
