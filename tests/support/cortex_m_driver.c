/* Passes each row of rows.bin to PREDICT(row, out), on an emulated board. For each, results.bin
 * gets OUT_BYTES of output and then the bytes of stack that the call used. */

#include "board.h"
#include "model.h"

#define PAINT 0xA5C3E187u
#define PAINTED_WORDS 2048

/* These two stand out in QEMU's trace. */
__attribute__((noipa)) static void begin_count(void) {}
__attribute__((noipa)) static void end_count(void) {}

static int host(int operation, uintptr_t first, uintptr_t second, uintptr_t third) {
    const uintptr_t arguments[] = {first, second, third};
    return call_host(operation, arguments);
}

int main(void) {
    enum { READ_BINARY = 1, WRITE_BINARY = 5 };
    int rows = host(HOST_OPEN, (uintptr_t) "rows.bin", READ_BINARY, 8);
    int results = host(HOST_OPEN, (uintptr_t) "results.bin", WRITE_BINARY, 11);
    uint64_t row[ROW_BYTES / 8 + 1], out[OUT_BYTES / 8 + 1];
    volatile uint32_t *stack;
    __asm__ volatile("mov %0, sp" : "=r"(stack));

    while (host(HOST_READ, rows, (uintptr_t)row, ROW_BYTES) == 0) {
        int words = MEASURE_STACK ? PAINTED_WORDS : 0;
        for (int i = 1; i <= words; i++) stack[-i] = PAINT;
        begin_count();
        PREDICT((void *)row, (void *)out);
        end_count();
        while (words > 0 && stack[-words] == PAINT) words--;
        uint32_t used = 4 * words;
        host(HOST_WRITE, results, (uintptr_t)out, OUT_BYTES);
        host(HOST_WRITE, results, (uintptr_t)&used, sizeof used);
    }
    return 0;
}
