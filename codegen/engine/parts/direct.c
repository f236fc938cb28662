/* The direct kernel. */

#include "../direct.h"

TS_EXPORT(traverse_directly);
