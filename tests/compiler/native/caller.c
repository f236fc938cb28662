/* A user's program. It knows only the generated headers of two models, `first` and `second`.
 * It reads float32 rows, and writes their raw scores as each kind of call gives them. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "first.h"
#include "second.h"

#define REQUIRE(condition) \
    if (!(condition)) return fprintf(stderr, "failed: %s\n", #condition), 1

enum { MOST_ROWS = 1000 };
static float rows[MOST_ROWS][FIRST_FEATURES];
static first_output_t scores[MOST_ROWS];

int main(void) {
    const size_t count = fread(rows, sizeof rows[0], MOST_ROWS, stdin);
    const size_t size = first_workspace_size(count);
    char *workspace = (char *)malloc(size + 1) + 1;
    REQUIRE(first_self_test(workspace, size) == TREESMITH_OK);
    REQUIRE(strstr(first_describe(), "\"prefix\": \"first\""));

    for (size_t row = 0; row < count; row++) first_predict_raw_row(rows[row], &scores[row]);
    fwrite(scores, sizeof scores[0], count, stdout);

    REQUIRE(first_predict_matrix(rows, TREESMITH_FLOAT32, sizeof rows[0], sizeof(float), count, NULL,
                                 TREESMITH_RAW, scores, workspace, size) == TREESMITH_OK);
    fwrite(scores, sizeof scores[0], count, stdout);

    treesmith_column columns[FIRST_FEATURES];
    for (size_t i = 0; i < FIRST_FEATURES; i++) {
        columns[i].data = &rows[0][i];
        columns[i].stride = sizeof rows[0];
        columns[i].type = TREESMITH_FLOAT32;
    }
#define PREDICT(result, size) first_predict(columns, count, NULL, result, scores, workspace, size)
    REQUIRE(PREDICT(TREESMITH_RAW, size) == TREESMITH_OK);
    fwrite(scores, sizeof scores[0], count, stdout);

    REQUIRE(PREDICT(TREESMITH_RAW, size - 1) == TREESMITH_SMALL_WORKSPACE);
    REQUIRE(PREDICT(TREESMITH_CLASS_INDEX, size) == TREESMITH_BAD_ARGUMENT);
    REQUIRE(PREDICT(TREESMITH_CONTRIBUTIONS, size) == TREESMITH_BAD_ARGUMENT);
    columns[0].type = TREESMITH_ENCODED;
    REQUIRE(PREDICT(TREESMITH_RAW, size) == TREESMITH_BAD_ARGUMENT);
    REQUIRE(first_predict_one(NULL, TREESMITH_FLOAT32, TREESMITH_RAW, scores) == TREESMITH_BAD_ARGUMENT);

    int32_t code;
    const size_t kind = SECOND_FEATURES - 2;
    REQUIRE(second_encode(kind, "Z\xc3\xbcrich", 7, &code) == TREESMITH_OK && code == 1);
    REQUIRE(second_encode(kind, "ab", 2, &code) == TREESMITH_OK && code == 2);
    REQUIRE(second_encode(kind, "a", 1, &code) == TREESMITH_OK && code == -1);
    REQUIRE(second_encode(0, "ab", 2, &code) == TREESMITH_BAD_ARGUMENT);
    REQUIRE(second_encode(SECOND_FEATURES, "ab", 2, &code) == TREESMITH_BAD_ARGUMENT);
    free(workspace - 1);
    return 0;
}
