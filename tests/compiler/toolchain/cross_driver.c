/* Reads rows of doubles from standard input. Writes their raw scores, found one row at a time,
 * as a batch, and as a batch of floats; and names the variant on standard error. */

#include <stdio.h>
#include <stdlib.h>

#include "model.h"

enum { MOST_ROWS = 1024 };

static double rows[MOST_ROWS][MODEL_FEATURES];
static float floats[MOST_ROWS][MODEL_FEATURES];
static model_output_t scores[MOST_ROWS][MODEL_OUTPUTS];

int main(void) {
    size_t count = fread(rows, sizeof *rows, MOST_ROWS, stdin), size = model_workspace_size(count);
    void *workspace = malloc(size);
    int failed = model_self_test(workspace, size);
    for (size_t i = 0; i < count; i++)
        failed |= model_predict_one(rows[i], TREESMITH_FLOAT64, TREESMITH_RAW, scores[i]);
    fwrite(scores, sizeof *scores, count, stdout);
    failed |= model_predict_matrix(rows, TREESMITH_FLOAT64, sizeof *rows, sizeof **rows, count,
                                   NULL, TREESMITH_RAW, scores, workspace, size);
    fwrite(scores, sizeof *scores, count, stdout);
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < MODEL_FEATURES; j++) floats[i][j] = (float)rows[i][j];
    failed |= model_predict_matrix(floats, TREESMITH_FLOAT32, sizeof *floats, sizeof **floats, count,
                                   NULL, TREESMITH_RAW, scores, workspace, size);
    fwrite(scores, sizeof *scores, count, stdout);
    fprintf(stderr, "%s\n", model_variant());
    return failed;
}
