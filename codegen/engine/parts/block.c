/* Scores blocks of rows. */

#include "../block.h"

TS_EXPORT(score_block);
