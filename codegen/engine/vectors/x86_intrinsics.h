/* The intrinsics of the variant's instruction sets only. <immintrin.h> declares those of every
 * extension, which takes three times as long to parse as the whole engine. */

#pragma once

/* The headers below require the include guard of <immintrin.h>: GCC's, or Clang's. */
#define _IMMINTRIN_H_INCLUDED
#define __IMMINTRIN_H

/* Each depends on those before it. */
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <fmaintrin.h>
#ifdef __AVX512F__
#include <avx512fintrin.h>
#include <avx512vlintrin.h>
#include <avx512bwintrin.h>
#include <avx512dqintrin.h>
#include <avx512vlbwintrin.h>
#include <avx512vbmiintrin.h>
#include <avx512vbmivlintrin.h>
#endif
