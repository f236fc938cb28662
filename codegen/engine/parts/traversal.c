/* The traversal kernel for one row. */

#include "../traversal.h"

TS_EXPORT(traverse_trees);
