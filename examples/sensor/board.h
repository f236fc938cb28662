/* The least that a Cortex-M image needs under QEMU: a reset handler, and a line to the host. */

#include <stdint.h>

enum { HOST_OPEN = 1, HOST_PRINT = 4, HOST_WRITE = 5, HOST_READ = 6, HOST_EXIT = 0x18 };

/* An Arm semihosting call. */
int call_host(int operation, const void *argument);
