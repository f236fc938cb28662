/* links.h again, in the precision that the accumulators do not have, for an expression's links. */

#pragma once

#include "prelude.h"

#pragma push_macro("TS_MATH")
#undef TS_MATH
#if TS_ACCUMULATOR_BYTES == 4
typedef double ts_other_real;
#define TS_MATH(name) name
#else
typedef float ts_other_real;
#define TS_MATH(name) name##f
#endif

#define ts_real ts_other_real
#define ts_link_identity ts_other_link_identity
#define ts_link_sigmoid ts_other_link_sigmoid
#define ts_link_softmax ts_other_link_softmax
#define ts_link_exp ts_other_link_exp
#define ts_link_signed_square ts_other_link_signed_square
#define ts_link_softplus ts_other_link_softplus
#define ts_link_step ts_other_link_step
#define ts_link_sorted ts_other_link_sorted
#define ts_link_rising ts_other_link_rising
#define ts_link_mean_and_variance ts_other_link_mean_and_variance
#define ts_link_wide_exp ts_other_link_wide_exp
#define ts_link_softmax_zero ts_other_link_softmax_zero
#define ts_link_probit ts_other_link_probit
#include "../links.h"
#undef ts_link_identity
#undef ts_link_sigmoid
#undef ts_link_softmax
#undef ts_link_exp
#undef ts_link_signed_square
#undef ts_link_softplus
#undef ts_link_step
#undef ts_link_sorted
#undef ts_link_rising
#undef ts_link_mean_and_variance
#undef ts_link_wide_exp
#undef ts_link_softmax_zero
#undef ts_link_probit
#undef ts_real
#pragma pop_macro("TS_MATH")
