/* Reads rows of doubles, and writes each one's predictions as float32 input and as float64 input.
 * The model is a composite of random_composites.RAW_FEATURES, with the type group 0, 1, 2. */

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

int main(void) {
    const size_t size = model_workspace_size(1);
    void *workspace = malloc(size);
    assert(model_self_test(workspace, size) == TREESMITH_OK);
    int32_t code;
    assert(model_encode(5, "new", 3, &code) == TREESMITH_OK && code == 7);
    assert(model_encode(6, "new", 3, &code) == TREESMITH_BAD_CATEGORY);
    assert(model_encode(2, "new", 3, &code) == TREESMITH_OK);

    double wide[MODEL_FEATURES], offset[MODEL_OUTPUTS] = {0};
    model_output_t out[MODEL_OUTPUTS];
    while (fread(wide, sizeof wide, 1, stdin)) {
        float narrow[MODEL_FEATURES];
        treesmith_column columns[MODEL_FEATURES];
        for (size_t i = 0; i < MODEL_FEATURES; i++) {
            narrow[i] = (float)wide[i];
            columns[i] = (treesmith_column){wide + i, 0, TREESMITH_FLOAT64};
        }
        model_predict_row(narrow, out);
        fwrite(out, sizeof out, 1, stdout);

#define PREDICT(offset) model_predict(columns, 1, offset, TREESMITH_PREDICTION, out, workspace, size)
        columns[2] = (treesmith_column){NULL, 0, TREESMITH_FLOAT32};
        assert(PREDICT(NULL) == TREESMITH_OK);
        fwrite(out, sizeof out, 1, stdout);
        assert(PREDICT(offset) == TREESMITH_BAD_ARGUMENT);
        columns[0] = (treesmith_column){narrow, 0, TREESMITH_FLOAT32};
        assert(PREDICT(NULL) == TREESMITH_MIXED_TYPES);

        narrow[1] = 9;
        assert(model_predict_one(narrow, TREESMITH_FLOAT32, TREESMITH_RAW, out) ==
               TREESMITH_BAD_NUMBER);
        model_predict_row(narrow, out);
        assert(out[MODEL_OUTPUTS - 1] != out[MODEL_OUTPUTS - 1]);
    }
    free(workspace);
    return 0;
}
