/* Usage: driver PLAN ROWS... Runs a plan on rows of doubles with the kernel-only library.
 *
 * Every buffer has its exact size on the heap, so that ASan sees any access outside it. For each
 * file of rows, writes the raw scores and then the SHAP values. */

#include <stdio.h>

#include "library.c"

static void *allocate_aligned(size_t size) {
    void *memory;
    return posix_memalign(&memory, TS_ALIGNMENT, size) ? NULL : memory;
}

static void *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    fseek(file, 0, SEEK_END);
    *size = (size_t)ftell(file);
    rewind(file);
    void *content = allocate_aligned(*size);
    if (fread(content, 1, *size, file) != *size) exit(2);
    fclose(file);
    return content;
}

static void write_result(const void *matrix, size_t rows, treesmith_result result, size_t width) {
    const size_t size = kernels_workspace_size(rows);
    const size_t out_size = rows * width * get_output_size(plan);
    void *workspace = malloc(size), *out = malloc(out_size);
    if (kernels_predict_matrix(matrix, TREESMITH_FLOAT64, plan->feature_count * sizeof(double),
                               sizeof(double), rows, NULL, result, out, workspace, size))
        exit(3);
    fwrite(out, 1, out_size, stdout);
    free(workspace), free(out);
}

int main(int count, char **paths) {
    size_t size;
    kernels_attach(read_file(paths[1], &size));
    for (int index = 2; index < count; index++) {
        void *matrix = read_file(paths[index], &size);
        const size_t rows = size / sizeof(double) / plan->feature_count;
        write_result(matrix, rows, TREESMITH_RAW, count_outputs());
        if (plan->shap)
            write_result(matrix, rows, TREESMITH_CONTRIBUTIONS,
                         count_outputs() * (plan->feature_count + 1));
        free(matrix);
    }
    return 0;
}
