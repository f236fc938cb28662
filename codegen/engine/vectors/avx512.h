/* Vector operations for AVX-512 with VBMI. */

#include "x86_intrinsics.h"

#define VECTOR_BYTES 64
#define PAGE_ENTRIES 64
#define PAGE_WORDS 32
#define BISECTION_LIMIT TS_MAX_BISECTED_EDGES
#define LOOKUP_LIMIT 2048
#define PLANE_BYTES 2048
#define HAS_BIT_SELECT 1
#include "types.h"

typedef __mmask64 vmask;

TS_INLINE vmask compare_equal(vbytes a, vbytes b) {
    return _mm512_cmpeq_epi8_mask((__m512i)a, (__m512i)b);
}
TS_INLINE vmask compare_at_most(vbytes a, vbytes b) {
    return _mm512_cmple_epu8_mask((__m512i)a, (__m512i)b);
}

TS_INLINE vbytes blend_bytes(vmask mask, vbytes yes, vbytes no) {
    return (vbytes)_mm512_mask_mov_epi8((__m512i)no, mask, (__m512i)yes);
}

TS_INLINE vbytes saturate_bytes(vmask mask, vbytes bytes) {
    return blend_bytes(mask, splat(255), bytes);
}

TS_INLINE vbytes min_bytes(vbytes a, vbytes b) {
    return (vbytes)_mm512_min_epu8((__m512i)a, (__m512i)b);
}

/* Pages are visited in ascending order, so a later one overwrites the result for its indices. */
TS_INLINE vbytes look_up_page(vbytes result, const uint8_t *table, size_t first, vbytes index) {
    vbytes here = (vbytes)_mm512_permutexvar_epi8((__m512i)index, (__m512i)load(table + first));
    return first ? blend_bytes(compare_at_most(splat(first), index), here, result) : here;
}
#define look_up_last_page look_up_page

TS_INLINE vints permute_words(const int32_t *table, vints index) {
    return (vints)_mm512_permutex2var_epi32((__m512i)load(table), (__m512i)index,
                                            (__m512i)load(table + 16));
}

TS_INLINE vints permute_words_from(vints result, const int32_t *table, size_t first, vints index) {
    __mmask16 here = _mm512_cmpge_epi32_mask((__m512i)index, _mm512_set1_epi32((int)first));
    return (vints)_mm512_mask_mov_epi32((__m512i)result, here,
                                        (__m512i)permute_words(table + first, index));
}

#define permute_chunk_words permute_words

TS_INLINE vbytes load_chunks(const void *const sources[VECTOR_CHUNKS]) {
    __m512i all = _mm512_castsi128_si512(_mm_loadu_si128(sources[0]));
    all = _mm512_inserti32x4(all, _mm_loadu_si128(sources[1]), 1);
    all = _mm512_inserti32x4(all, _mm_loadu_si128(sources[2]), 2);
    return (vbytes)_mm512_inserti32x4(all, _mm_loadu_si128(sources[3]), 3);
}

TS_INLINE vbytes zip_items(vbytes a, vbytes b, size_t size, size_t high) {
#define ZIP(bits)                                             \
    (high ? _mm512_unpackhi_epi##bits((__m512i)a, (__m512i)b) \
          : _mm512_unpacklo_epi##bits((__m512i)a, (__m512i)b))
    return (vbytes)(size == 1 ? ZIP(8) : size == 2 ? ZIP(16) : size == 4 ? ZIP(32) : ZIP(64));
#undef ZIP
}

TS_INLINE vbytes order_for_zip(vbytes bytes) {
    if (sizeof(ts_real) == 4) {
        __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
        return (vbytes)_mm512_permutexvar_epi32(order, (__m512i)bytes);
    }
    const vwords order = {0, 4, 8,  12, 16, 20, 24, 28, 1, 5, 9,  13, 17, 21, 25, 29,
                          2, 6, 10, 14, 18, 22, 26, 30, 3, 7, 11, 15, 19, 23, 27, 31};
    return (vbytes)_mm512_permutexvar_epi16((__m512i)order, (__m512i)bytes);
}

TS_INLINE size_t count_floats_up_to(const float *edges, float value) {
    return (size_t)__builtin_popcountll(
        _mm512_cmp_ps_mask(_mm512_set1_ps(value), _mm512_loadu_ps(edges), _CMP_GE_OQ));
}

TS_INLINE size_t count_doubles_up_to(const double *edges, double value) {
    __m512d values = _mm512_set1_pd(value);
    return (size_t)__builtin_popcountll(
        _mm512_kunpackb(_mm512_cmp_pd_mask(values, _mm512_loadu_pd(edges + 8), _CMP_GE_OQ),
                        _mm512_cmp_pd_mask(values, _mm512_loadu_pd(edges), _CMP_GE_OQ)));
}
