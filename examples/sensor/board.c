#include "board.h"

#define EXIT_SUCCEEDED 0x20026
#define EXIT_FAILED 0x20023
#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88)

int main(void);
extern char stack_top[];

int call_host(int operation, const void *argument) {
    register int r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static void fault(void) { call_host(HOST_EXIT, (const void *)EXIT_FAILED); }

/* There is no RAM to set up, since a model has no variables. */
void reset(void) {
#ifdef __ARM_FP
    COPROCESSOR_ACCESS |= 0xFu << 20;
    __asm__ volatile("dsb; isb");
#endif
    call_host(HOST_EXIT, (const void *)(main() == 0 ? EXIT_SUCCEEDED : EXIT_FAILED));
}

__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
