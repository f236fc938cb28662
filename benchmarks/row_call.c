/* Usage: row_call ROUNDS. Times each call of model_predict_row on the float32 rows of the standard
 * input, ROUNDS times after one warm-up round. Writes the microseconds as doubles. */

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "model.h"

enum { MAX_ROWS = 10000 };
static float rows[MAX_ROWS][MODEL_FEATURES];
static double durations[MAX_ROWS];

static long long read_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

int main(int argument_count, char **arguments) {
    if (argument_count != 2) return 2;
    const size_t row_count = fread(rows, sizeof rows[0], MAX_ROWS, stdin);
    for (int round = 0; round <= atoi(arguments[1]); round++) {
        for (size_t row = 0; row < row_count; row++) {
            model_output_t out[MODEL_OUTPUTS];
            const long long start = read_nanoseconds();
            model_predict_row(rows[row], out);
            durations[row] = (read_nanoseconds() - start) / 1e3;
        }
        if (round) fwrite(durations, sizeof durations[0], row_count, stdout);
    }
    return 0;
}
