/* The vector types, and the operations that all instruction sets share.
 *
 * An instruction set's header defines VECTOR_BYTES, includes this one, and adds:
 *   vmask, compare_equal, compare_at_most, blend_bytes   byte comparisons, and selection by them
 *   saturate_bytes                             255 where a comparison is true
 *   min_bytes                                  the smaller of each pair of bytes
 *   count_floats_up_to, count_doubles_up_to    how many of TS_SEARCH_WIDTH edges a value reaches
 *   load_chunks                                a vector from chunks at any addresses
 *   zip_items                                  interleaves the low or high halves of chunks
 * and, unless PAGE_ENTRIES and PAGE_WORDS are 0:
 *   permute_words, permute_words_from   table[index] for 32-bit items, in the first or a later page
 *   permute_chunk_words                 the same for a table of one chunk, which may be faster
 *   look_up_page                        merges table[index] into `result` for the page at `first`
 *   look_up_last_page                   the same, where no index lies beyond that page, and the page
 *                                       starts at entry 128 or before
 *   order_for_zip                       the permutation that zipping into ts_real values undoes
 * Lookup by pages is faster than scalar loads up to LOOKUP_LIMIT entries, or PLANE_BYTES of leaf
 * values. Below BISECTION_LIMIT float edges, vector bisection is faster than a search per value.
 * HAS_BIT_SELECT says whether mux is one instruction. */

#define CHUNK_BYTES 16 /* the part of a vector within which items are zipped */
#define VECTOR_CHUNKS (VECTOR_BYTES / CHUNK_BYTES)
#define VECTOR_OF(type, bytes) type __attribute__((vector_size(bytes), aligned(1), may_alias))

typedef VECTOR_OF(uint8_t, VECTOR_BYTES) vbytes;
typedef VECTOR_OF(uint16_t, VECTOR_BYTES) vwords;
typedef VECTOR_OF(int32_t, VECTOR_BYTES) vints;
typedef VECTOR_OF(float, VECTOR_BYTES) vfloats;
typedef VECTOR_OF(double, VECTOR_BYTES) vdoubles;
typedef VECTOR_OF(uint64_t, VECTOR_BYTES) vbits;
typedef VECTOR_OF(ts_real, VECTOR_BYTES) vreals;

TS_INLINE vbytes load(const void *from) { return *(const vbytes *)from; }
TS_INLINE void store(void *to, vbytes bytes) { *(vbytes *)to = bytes; }
TS_INLINE vbytes splat(size_t byte) { return (vbytes){0} + (uint8_t)byte; }

TS_INLINE int has_any_bit(vbytes bytes) {
    uint64_t any = 0;
    TS_UNROLL for (size_t i = 0; i < VECTOR_BYTES / 8; i++) any |= ((vbits)bytes)[i];
    return any != 0;
}

/* Bit by bit: select ? one : zero. */
#define MUX(select, one, zero) ((zero) ^ ((select) & ((one) ^ (zero))))

TS_INLINE vbytes mux(vbytes select, vbytes one, vbytes zero) {
    return (vbytes)MUX((vbits)select, (vbits)one, (vbits)zero);
}
