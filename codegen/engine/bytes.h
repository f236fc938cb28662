/* Operations on vectors of bytes that the kernels share. */

#pragma once

#include "prelude.h"

/* Transposes 8x8 bits at each byte position: bit j of vector i becomes bit i of vector j. */
TS_INLINE void transpose_bits(vbytes vectors[8]) {
    /* In this order, much of the work is dead code where only the first vectors are used. */
    TS_UNROLL for (int round = 0; round < 3; round++) {
        const int distance = 4 >> round;
        vbytes stays = splat(distance == 4 ? 0x0f : distance == 2 ? 0x33 : 0x55);
        TS_UNROLL for (int i = 0; i < 8; i++) {
            if (i & distance) continue;
            vbytes low = vectors[i], high = vectors[i + distance];
            if (HAS_BIT_SELECT) {
                vectors[i] = mux(stays, low, (vbytes)((vwords)high << distance));
                vectors[i + distance] = mux(stays, (vbytes)((vwords)low >> distance), high);
            } else {
                const vbytes changes = ((vbytes)((vwords)low >> distance) ^ high) & stays;
                vectors[i] = low ^ (vbytes)((vwords)changes << distance);
                vectors[i + distance] = high ^ changes;
            }
        }
    }
}

/* Interleaves the items of `count` vectors, chunk by chunk: the first item of each, then the
 * second. If a chunk has `count` items, that is a transposition. `count` is a power of two. */
TS_INLINE void zip_vectors(vbytes *vectors, size_t count, size_t item_size) {
    const size_t round_count = (size_t)__builtin_ctzll(count);
    TS_UNROLL for (size_t round = 0; round < round_count; round++) {
        vbytes zipped[CHUNK_BYTES];
        TS_UNROLL for (size_t i = 0; i < count; i++)
            zipped[i] = zip_items(vectors[i / 2], vectors[i / 2 + count / 2], item_size, i % 2);
        TS_UNROLL for (size_t i = 0; i < count; i++) vectors[i] = zipped[i];
    }
}

#if PAGE_ENTRIES
/* table[index] for each byte. The table has at most 256 entries, and is padded to whole pages. */
TS_INLINE vbytes look_up_pages(const uint8_t *table, size_t entry_count, vbytes index) {
    vbytes result = {0};
    if (entry_count <= PAGE_ENTRIES) return look_up_last_page(result, table, 0, index);
    result = look_up_page(result, table, 0, index);
    size_t first = PAGE_ENTRIES;
#pragma GCC unroll 4
    for (; first + PAGE_ENTRIES < entry_count; first += PAGE_ENTRIES)
        result = look_up_page(result, table, first, index);
    if (first > 128) return look_up_page(result, table, first, index);
    return look_up_last_page(result, table, first, index);
}
#endif

TS_NOINLINE vbytes look_up_large(const uint8_t *table, size_t entry_count, const uint8_t *low,
                                 const uint8_t *high) {
    vbytes result = {0};
#if LOOKUP_LIMIT > 256
    if (entry_count <= LOOKUP_LIMIT) {
        for (size_t first = 0; first < entry_count; first += 256) {
            vbytes part = look_up_pages(table + first, ts_min(entry_count - first, 256), load(low));
            result = blend_bytes(compare_equal(load(high), splat(first / 256)), part, result);
        }
        return result;
    }
#endif
    (void)entry_count;
    vbits words = (vbits)result;
    TS_UNROLL for (size_t word = 0; word < VECTOR_BYTES / 8; word++) {
        uint64_t bytes = 0;
        TS_UNROLL for (size_t i = 8 * word; i < 8 * word + 8; i++)
            bytes |= (uint64_t)table[low[i] | high[i] << 8] << i % 8 * 8;
        words[word] = bytes;
    }
    return (vbytes)words;
}

/* table[low + 256 * high] for one vector of indices. */
TS_INLINE vbytes look_up_bytes(const uint8_t *table, size_t entry_count, const uint8_t *low,
                               const uint8_t *high) {
#if PAGE_ENTRIES
    if (entry_count <= 256) return look_up_pages(table, entry_count, load(low));
#endif
    return look_up_large(table, entry_count, low, high);
}
