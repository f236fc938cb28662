/* Vector operations for Arm64. */

#include <arm_neon.h>

#define VECTOR_BYTES 16
#define PAGE_ENTRIES 64
#define PAGE_WORDS 16
#define BISECTION_LIMIT 128
#define LOOKUP_LIMIT 256
#define PLANE_BYTES 512
#define HAS_BIT_SELECT 1
#include "types.h"
#include "byte_masks.h"

TS_INLINE vbytes blend_bytes(vmask mask, vbytes yes, vbytes no) { return mux(mask, yes, no); }

TS_INLINE vbytes min_bytes(vbytes a, vbytes b) {
    return (vbytes)vminq_u8((uint8x16_t)a, (uint8x16_t)b);
}

TS_INLINE vbytes look_up_page(vbytes result, const uint8_t *table, size_t first, vbytes index) {
    uint8x16x4_t page = vld1q_u8_x4(table + first);
    if (first == 0) return (vbytes)vqtbl4q_u8(page, (uint8x16_t)index);
    return (vbytes)vqtbx4q_u8((uint8x16_t)result, page, (uint8x16_t)(index ^ splat(first)));
}
#define look_up_last_page look_up_page

TS_INLINE vbytes to_byte_indices(vints index) {
    return (vbytes)vmlaq_n_u32(vdupq_n_u32(0x03020100), (uint32x4_t)index, 0x04040404);
}

TS_INLINE vints permute_words(const int32_t *table, vints index) {
    return (vints)look_up_page((vbytes){0}, (const uint8_t *)table, 0, to_byte_indices(index));
}

TS_INLINE vints permute_words_from(vints result, const int32_t *table, size_t first, vints index) {
    return (vints)look_up_page((vbytes)result, (const uint8_t *)table, 4 * first,
                               to_byte_indices(index));
}

#define permute_chunk_words permute_words

TS_INLINE vbytes load_chunks(const void *const sources[VECTOR_CHUNKS]) { return load(sources[0]); }

TS_INLINE vbytes zip_items(vbytes a, vbytes b, size_t size, size_t high) {
#define ZIP(bits, type) \
    (vbytes)(high ? vzip2q_u##bits((type)a, (type)b) : vzip1q_u##bits((type)a, (type)b))
    return size == 1   ? ZIP(8, uint8x16_t)
           : size == 2 ? ZIP(16, uint16x8_t)
           : size == 4 ? ZIP(32, uint32x4_t)
                       : ZIP(64, uint64x2_t);
#undef ZIP
}

TS_INLINE vbytes order_for_zip(vbytes bytes) { return bytes; }

TS_INLINE size_t count_floats_up_to(const float *edges, float value) {
    uint32x4_t counts = vdupq_n_u32(0);
    TS_UNROLL for (int i = 0; i < TS_SEARCH_WIDTH; i += 4)
        counts = vsubq_u32(counts, vcgeq_f32(vdupq_n_f32(value), vld1q_f32(edges + i)));
    return vaddvq_u32(counts);
}

TS_INLINE size_t count_doubles_up_to(const double *edges, double value) {
    uint64x2_t counts = vdupq_n_u64(0);
    TS_UNROLL for (int i = 0; i < TS_SEARCH_WIDTH; i += 2)
        counts = vsubq_u64(counts, vcgeq_f64(vdupq_n_f64(value), vld1q_f64(edges + i)));
    return vaddvq_u64(counts);
}
