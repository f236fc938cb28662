/* The checks of a pipeline's feature rules. */

#include "../rules.h"

TS_EXPORT(check_rules);
TS_EXPORT(is_column_valid);
