/* Vector operations for AVX2. */

#include "x86_intrinsics.h"

#define VECTOR_BYTES 32
#define PAGE_ENTRIES 16
#define PAGE_WORDS 8
#define BISECTION_LIMIT 128
#define LOOKUP_LIMIT 256
#define PLANE_BYTES 256
#define HAS_BIT_SELECT 0
#include "types.h"
#include "byte_masks.h"

TS_INLINE vbytes blend_bytes(vmask mask, vbytes yes, vbytes no) {
    return (vbytes)_mm256_blendv_epi8((__m256i)no, (__m256i)yes, (__m256i)mask);
}

TS_INLINE vbytes min_bytes(vbytes a, vbytes b) {
    return (vbytes)_mm256_min_epu8((__m256i)a, (__m256i)b);
}

/* The addition sets the top bit of an index outside the page, for which the shuffle gives zero. */
TS_INLINE vbytes look_up_page(vbytes result, const uint8_t *table, size_t first, vbytes index) {
    __m256i page = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(table + first)));
    __m256i within = _mm256_adds_epu8((__m256i)(index ^ splat(first)), _mm256_set1_epi8(0x70));
    result |= (vbytes)_mm256_shuffle_epi8(page, within);
    __asm__ volatile("" : "+x"(result)); /* Else GCC starts every look-up at once, and spills. */
    return result;
}

TS_INLINE vbytes look_up_last_page(vbytes result, const uint8_t *table, size_t first,
                                   vbytes index) {
    __m256i page = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(table + first)));
    result |= (vbytes)_mm256_shuffle_epi8(page, (__m256i)(index - splat(first)));
    __asm__ volatile("" : "+x"(result));
    return result;
}

TS_INLINE vints permute_words(const int32_t *table, vints index) {
    return (vints)_mm256_permutevar8x32_epi32((__m256i)load(table), (__m256i)index);
}

TS_INLINE vints permute_words_from(vints result, const int32_t *table, size_t first, vints index) {
    vbytes here = (vbytes)permute_words(table + first, index);
    return (vints)blend_bytes((vmask)(index > (int32_t)first - 1), here, (vbytes)result);
}

TS_INLINE vints permute_chunk_words(const int32_t *table, vints index) {
    __m256i chunk = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
    return (vints)_mm256_permutevar_ps((__m256)chunk, (__m256i)index);
}

TS_INLINE vbytes load_chunks(const void *const sources[VECTOR_CHUNKS]) {
    return (vbytes)_mm256_loadu2_m128i(sources[1], sources[0]);
}

TS_INLINE vbytes zip_items(vbytes a, vbytes b, size_t size, size_t high) {
#define ZIP(bits)                                             \
    (high ? _mm256_unpackhi_epi##bits((__m256i)a, (__m256i)b) \
          : _mm256_unpacklo_epi##bits((__m256i)a, (__m256i)b))
    return (vbytes)(size == 1 ? ZIP(8) : size == 2 ? ZIP(16) : size == 4 ? ZIP(32) : ZIP(64));
#undef ZIP
}

TS_INLINE vbytes order_for_zip(vbytes bytes) {
    if (sizeof(ts_real) == 4)
        return (vbytes)_mm256_permutevar8x32_epi32((__m256i)bytes,
                                                   _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
    __m128i even_first = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
    __m256i halves = _mm256_shuffle_epi8((__m256i)bytes, _mm256_broadcastsi128_si256(even_first));
    return (vbytes)_mm256_permute4x64_epi64(halves, 0xd8);
}

/* Packing keeps two bytes of each comparison; their order does not affect the count. */
TS_INLINE size_t count_passed(__m256i first, __m256i second) {
    return (size_t)__builtin_popcount(_mm256_movemask_epi8(_mm256_packs_epi32(first, second))) / 2;
}

TS_INLINE size_t count_floats_up_to(const float *edges, float value) {
    __m256 values = _mm256_set1_ps(value);
    return count_passed((__m256i)_mm256_cmp_ps(values, _mm256_loadu_ps(edges), _CMP_GE_OQ),
                        (__m256i)_mm256_cmp_ps(values, _mm256_loadu_ps(edges + 8), _CMP_GE_OQ));
}

TS_INLINE size_t count_doubles_up_to(const double *edges, double value) {
    __m256i passed[4];
    TS_UNROLL for (int i = 0; i < 4; i++)
        passed[i] = (__m256i)_mm256_cmp_pd(_mm256_set1_pd(value), _mm256_loadu_pd(edges + 4 * i),
                                           _CMP_GE_OQ);
    return count_passed(_mm256_blend_epi32(passed[0], passed[1], 0xaa),
                        _mm256_blend_epi32(passed[2], passed[3], 0xaa));
}
