/* Detects the processor's instruction sets, and controls its floating-point mode. */

#pragma once

#include "../engine/plan.h"

#if defined(__x86_64__)
#include <cpuid.h>

static inline int ts_can_run(enum ts_variant variant) {
    enum { AVX_STATE = 0x06, AVX512_STATE = 0xe6 };
    const unsigned required = bit_OSXSAVE | bit_AVX | bit_POPCNT | bit_FMA;
    const unsigned avx2 = bit_AVX2 | bit_BMI | bit_BMI2;
    const unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
    unsigned a, b, c, d, saved_state;
    if (variant == TS_PORTABLE) return 1;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & required) != required) return 0;
    __asm__ volatile("xgetbv" : "=a"(saved_state), "=d"(d) : "c"(0));
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 0;
    if ((saved_state & AVX_STATE) != AVX_STATE || (b & avx2) != avx2) return 0;
    if (variant == TS_AVX2) return 1;
    return (saved_state & AVX512_STATE) == AVX512_STATE && (b & avx512) == avx512 &&
           (c & bit_AVX512VBMI);
}

/* Flush-to-zero, denormals-are-zero and the rounding mode; and the masks of the traps. */
#define TS_MODE_OFF 0xe040u
#define TS_MODE_ON 0x1f80u

static inline uint64_t ts_get_float_mode(void) { return __builtin_ia32_stmxcsr(); }
static inline void ts_set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }

#elif defined(__aarch64__)

static inline int ts_can_run(enum ts_variant variant) { return (void)variant, 1; }

/* Flush-to-zero, the rounding mode and the traps. */
#define TS_MODE_OFF 0x1c09f00u
#define TS_MODE_ON 0u

static inline uint64_t ts_get_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void ts_set_float_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" ::"r"(mode));
}

#else

static inline int ts_can_run(enum ts_variant variant) { return (void)variant, 1; }

#define TS_MODE_OFF 0u
#define TS_MODE_ON 0u

static inline uint64_t ts_get_float_mode(void) { return 0; }
static inline void ts_set_float_mode(uint64_t mode) { (void)mode; }

#endif
