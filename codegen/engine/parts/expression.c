/* The interpreter of a composite's expression. */

#include "../expression.h"

TS_EXPORT(evaluate_row);
TS_EXPORT(evaluate_block);
