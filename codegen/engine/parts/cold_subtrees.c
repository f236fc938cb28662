/* The traversal kernel for the cold subtrees of a block. */

#include "../traversal.h"

TS_EXPORT(traverse_cold_subtrees);
