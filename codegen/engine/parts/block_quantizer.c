/* Quantizes and bit-slices blocks of rows. */

#include "../block.h"

TS_EXPORT(quantize_block);
