/* Exits with 42 if the self-test passes on every variant that the processor runs. It needs no C
 * runtime, which zig would take minutes to build. */

#include "model.h"

static char workspace[1 << 22];

int mainCRTStartup(void) {
    static const char *const variants[] = {"avx512", "avx2", "portable"};
    int passed_count = 0;
    for (int i = 0; i < 3; i++) {
        if (model_use_variant(variants[i]) != TREESMITH_OK) continue;
        if (model_self_test(workspace, sizeof workspace) != TREESMITH_OK) return 1;
        passed_count++;
    }
    return passed_count ? 42 : 2;
}
