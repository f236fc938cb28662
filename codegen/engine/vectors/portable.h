/* Vector operations for any processor: the compiler maps them to what it has. */

#define VECTOR_BYTES 16
#define PAGE_ENTRIES 0
#define PAGE_WORDS 0
#define BISECTION_LIMIT 0
#define LOOKUP_LIMIT 0
#define PLANE_BYTES 0
#define HAS_BIT_SELECT 0
#include "types.h"
#include "byte_masks.h"

TS_INLINE vbytes blend_bytes(vmask mask, vbytes yes, vbytes no) { return mux(mask, yes, no); }

TS_INLINE vbytes min_bytes(vbytes a, vbytes b) { return blend_bytes(compare_at_most(a, b), a, b); }

TS_INLINE vbytes load_chunks(const void *const sources[VECTOR_CHUNKS]) { return load(sources[0]); }

#ifdef __clang__
#define SHUFFLE_BYTES(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE_BYTES(a, b, ...) __builtin_shuffle(a, b, (vbytes){__VA_ARGS__})
#endif

/* Only for items of 1, 4 or 8 bytes. */
TS_INLINE vbytes zip_items(vbytes a, vbytes b, size_t size, size_t high) {
    if (size == 1 && high)
        return SHUFFLE_BYTES(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    if (size == 1)
        return SHUFFLE_BYTES(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    if (size == 8) return (vbytes)(vbits){((vbits)a)[high], ((vbits)b)[high]};
    const vints x = (vints)a, y = (vints)b;
    return (vbytes)(vints){x[2 * high], y[2 * high], x[2 * high + 1], y[2 * high + 1]};
}

/* The last edge is not compared: a value that reached it would have gone to the next node. */
#define COUNT_UP_TO(name, type)                                            \
    TS_INLINE size_t name(const type *edges, type value) {                 \
        size_t count = 0;                                                  \
        TS_UNROLL for (size_t half = TS_SEARCH_WIDTH / 2; half; half /= 2) \
            count += (value >= edges[count + half - 1]) * half;            \
        return count;                                                      \
    }

COUNT_UP_TO(count_floats_up_to, float)
COUNT_UP_TO(count_doubles_up_to, double)
