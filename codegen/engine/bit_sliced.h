/* The bit-sliced kernel: evaluates every split for a block of rows, with one bit per row.
 *
 * A bit vector holds one boolean per row: row r is bit r / width of byte r % width. The width is
 * 64 bytes or, for a block that is at most half full, 32 if the variant has such vectors.
 *
 * The select instruction is `target = selector ? if_true : if_false`, where if_false implies
 * if_true. It evaluates the conditions, and then the boundaries between a tree's leaves:
 *
 *   bin >= min_bin      (low digit >= its limit) ? (high digit >= h) : (high digit >= h + 1)
 *   leaf >= boundary j  (split j goes right) ? (leaf >= its first leaf) : (leaf >= its end)
 *
 * Bit b of the leaf index is then the parity of the boundaries at multiples of 2^b. In an
 * oblivious tree, each level's condition already is such a bit.
 *
 * A select goes through memory. A tree may therefore end in fused subtrees, which are padded to
 * TS_FUSED_DEPTH complete levels and evaluated in registers. Their conditions give the low bits of
 * the index of a padded leaf, and the boundaries between them give the high bits. */

#pragma once

#include "bytes.h"

#define NARROW_WIDTH (VECTOR_BYTES > 32 ? TS_BIT_VECTOR_BYTES : TS_BIT_VECTOR_BYTES / 2)
#define MAX_PARTS (TS_BIT_VECTOR_BYTES / VECTOR_BYTES) /* the vectors in one bit vector */
/* One cache line more than needed, which spreads the trees' leaf indices over the cache sets. */
#define LEAF_INDEX_STRIDE (TS_BLOCK_ROWS + TS_ALIGNMENT)

/* A block's bit vectors. They are adjacent at either width, so narrow ones take half the cache. */
typedef struct {
    uint8_t *data;
    size_t width;
} ts_bit_vectors;

TS_INLINE ts_bit_vectors get_bit_vectors(uint8_t *data, size_t row_count) {
    return (ts_bit_vectors){data,
                            row_count > 8 * NARROW_WIDTH ? TS_BIT_VECTOR_BYTES : NARROW_WIDTH};
}

TS_INLINE uint8_t *locate_vector(ts_bit_vectors vectors, size_t index) {
    return vectors.data + index * vectors.width;
}

/* Returns a field of `word`, times a power of two above 1. */
TS_INLINE size_t extract_scaled(uint64_t word, size_t field, size_t field_bits, size_t scale) {
    const size_t scale_bits = (size_t)__builtin_ctzll(scale);
    const size_t rotation = (field * field_bits - scale_bits) % 64;
    uint64_t rotated = word >> rotation | word << (64 - rotation);
    TS_KEEP_SCALAR(rotated); /* Else it becomes a shift, which needs a copy of `word` first. */
    return (size_t)(rotated & ((UINT64_C(1) << field_bits) - 1) << scale_bits);
}

/* Locates the bit vector whose index is the 16-bit `field` of an instruction's `word`. */
TS_INLINE uint8_t *locate_operand(ts_bit_vectors vectors, uint64_t word, size_t field) {
    return vectors.data + extract_scaled(word, field, 16, vectors.width);
}

/* Calls `function(bit vectors, ...)` with a constant width, which specializes its loops. */
#define CALL_AT_WIDTH(function, vectors, ...)                                    \
    (NARROW_WIDTH < TS_BIT_VECTOR_BYTES && (vectors).width == NARROW_WIDTH       \
         ? function((ts_bit_vectors){(vectors).data, NARROW_WIDTH}, __VA_ARGS__) \
         : function((ts_bit_vectors){(vectors).data, TS_BIT_VECTOR_BYTES}, __VA_ARGS__))

/* Transposes one byte per row into `bit_count` bit vectors, at most 8, from `first_vector` on. */
TS_INLINE void store_as_bits(ts_bit_vectors vectors, const uint8_t *bytes, size_t first_vector,
                             size_t bit_count) {
    for (size_t offset = 0; offset < vectors.width; offset += VECTOR_BYTES) {
        vbytes eighths[8];
        TS_UNROLL for (size_t i = 0; i < 8; i++)
            eighths[i] = load(bytes + i * vectors.width + offset);
        transpose_bits(eighths);
        TS_UNROLL for (size_t bit = 0; bit < 8; bit++)
            if (bit < bit_count)
                store(locate_vector(vectors, first_vector + bit) + offset, eighths[bit]);
    }
}

TS_INLINE void narrow_bins(const uint32_t *restrict bins, size_t row_count, size_t shift,
                           uint8_t *restrict bytes) {
    for (size_t row = 0; row < row_count; row += TS_BIT_VECTOR_BYTES)
        for (size_t i = row; i < row + TS_BIT_VECTOR_BYTES; i++)
            bytes[i] = (uint8_t)(bins[i] >> shift);
}

TS_NOINLINE void slice_bins(ts_bit_vectors vectors, const ts_slice *slice, uint32_t *bins,
                            size_t row_count) {
    /* The padding rows of the last vector are looked up too, so they need valid bins. */
    if (slice->as_bytes)
        memset(bins + row_count, 0, -row_count % TS_BIT_VECTOR_BYTES * sizeof *bins);
    for (size_t bit = 0; bit < slice->bits; bit += 8) {
        const size_t first_vector = slice->first_vector + bit;
        _Alignas(TS_ALIGNMENT) uint8_t bytes[TS_BLOCK_ROWS];
        narrow_bins(bins, row_count, bit,
                    slice->as_bytes ? locate_vector(vectors, first_vector) : bytes);
        if (!slice->as_bytes) store_as_bits(vectors, bytes, first_vector, slice->bits - bit);
    }
}

/* Loads each row's entry, and transposes the entries to one array per byte, `stride` apart. */
TS_INLINE void load_wide_entries(const uint8_t *table, const uint8_t *low, const uint8_t *high,
                                 size_t byte_count, size_t stride, uint8_t *bytes) {
    vbytes parts[TS_WIDE_SET_BYTES];
    TS_UNROLL for (size_t i = 0; i < TS_WIDE_SET_BYTES; i++) {
        const void *entries[VECTOR_CHUNKS];
        TS_UNROLL for (size_t j = 0; j < VECTOR_CHUNKS; j++) {
            const size_t row = j * CHUNK_BYTES + i;
            entries[j] = table + (low[row] | (size_t)high[row] << 8) * TS_WIDE_SET_BYTES;
        }
        parts[i] = load_chunks(entries);
    }
    zip_vectors(parts, TS_WIDE_SET_BYTES, sizeof(uint8_t));
    for (size_t i = 0; i < byte_count; i++) store(bytes + i * stride, parts[i]);
}

/* Each byte of the rows' entries is written to its eight bit vectors, and transposed in place. */
TS_NOINLINE void evaluate_sets(const ts_plan *plan, ts_bit_vectors vectors, const ts_set_table *set,
                               size_t count, size_t row_count) {
    for (; count > 0; count--, set++) {
        const uint8_t *table = PLAN_TABLE(plan, uint8_t, set->table);
        const uint8_t *low = locate_vector(vectors, set->bin_vector);
        const uint8_t *high = locate_vector(vectors, set->bin_vector + 8);
        uint8_t *bytes = locate_vector(vectors, set->first_vector);
        const size_t bin_count = set->bin_count, stride = 8 * vectors.width;
        for (size_t row = 0; row < row_count; row += VECTOR_BYTES) {
            if (bin_count > TS_MAX_PAGED_BINS)
                load_wide_entries(table, low + row, high + row, set->byte_count, stride,
                                  bytes + row);
            else store(bytes + row, look_up_bytes(table, bin_count, low + row, high + row));
        }
        for (size_t i = 0; i < set->byte_count; i++)
            store_as_bits(vectors, bytes + i * stride, set->first_vector + 8 * i, 8);
    }
}

TS_INLINE void run_select(ts_bit_vectors vectors, ts_select select) {
    uint8_t *target = locate_operand(vectors, select, 0);
    const uint8_t *selector = locate_operand(vectors, select, 1);
    const uint8_t *if_true = locate_operand(vectors, select, 2);
    const uint8_t *if_false = locate_operand(vectors, select, 3);
    TS_UNROLL for (size_t offset = 0; offset < vectors.width; offset += VECTOR_BYTES)
        store(target + offset,
              (load(selector + offset) & load(if_true + offset)) | load(if_false + offset));
}

/* Loading several selects first resolves their store addresses early. */
TS_INLINE void run_selects_at_width(ts_bit_vectors vectors, const ts_select *selects,
                                    size_t count) {
    enum { LOOKAHEAD = 8 };
    for (; count >= LOOKAHEAD; count -= LOOKAHEAD, selects += LOOKAHEAD) {
        ts_select next[LOOKAHEAD];
        TS_UNROLL for (size_t i = 0; i < LOOKAHEAD; i++)
            next[i] = ((const volatile ts_select *)selects)[i];
        TS_UNROLL for (size_t i = 0; i < LOOKAHEAD; i++) run_select(vectors, next[i]);
    }
    for (size_t i = 0; i < count; i++) run_select(vectors, selects[i]);
}

TS_NOINLINE void run_selects(ts_bit_vectors vectors, const ts_select *selects, size_t count) {
    CALL_AT_WIDTH(run_selects_at_width, vectors, selects, count);
}

/* Each split divides the rows that reach it, and those that go right set their level's bit. */
TS_INLINE void run_fused_subtrees(ts_bit_vectors vectors, const ts_fused_subtree *subtree,
                                  size_t count) {
    const size_t part_count = vectors.width / VECTOR_BYTES;
    vbytes bits[MAX_PARTS][TS_FUSED_DEPTH] = {{{0}}};
    for (; count > 0; count--, subtree++) {
        uint64_t words[2];
        memcpy(words, subtree, sizeof words);
        const uint8_t *operands[8], *end = locate_vector(vectors, subtree->end_boundary);
        TS_UNROLL for (size_t i = 0; i < 8; i++)
            operands[i] = locate_operand(vectors, words[i / 4], i % 4);
        TS_UNROLL for (size_t part = 0; part < part_count; part++) {
            /* Nodes are numbered as in a binary heap, like the conditions among the operands. */
            vbytes reached[16];
            reached[1] = load(operands[0] + part * VECTOR_BYTES) ^ load(end + part * VECTOR_BYTES);
            TS_UNROLL for (size_t node = 1; node < 8; node++) {
                reached[2 * node + 1] = reached[node] & load(operands[node] + part * VECTOR_BYTES);
                reached[2 * node] = reached[node] ^ reached[2 * node + 1];
                bits[part][node < 2 ? 2 : node < 4 ? 1 : 0] |= reached[2 * node + 1];
            }
        }
    }
    TS_UNROLL for (size_t part = 0; part < part_count; part++)
        TS_UNROLL for (size_t bit = 0; bit < TS_FUSED_DEPTH; bit++)
            store(locate_vector(vectors, TS_FIRST_FUSED_BIT_VECTOR + bit) + part * VECTOR_BYTES,
                  bits[part][bit]);
}

/* XORs each boundary into the bit of its index's lowest set digit, which gives the Gray code of
 * the number of boundaries that a row passes, and decodes that. Boundary 0 is not stored, and the
 * others are padded with zeros to a multiple of eight. */
TS_INLINE void count_boundaries(ts_bit_vectors vectors, size_t first_boundary, size_t count) {
    const size_t part_count = vectors.width / VECTOR_BYTES;
    const size_t bit_count = 64 - (size_t)__builtin_clzll((count - 1) | 7);
    vbytes *gray = (vbytes *)locate_vector(vectors, TS_FIRST_COUNT_BIT_VECTOR);
    const vbytes *eight = (const vbytes *)locate_vector(vectors, first_boundary);
    vbytes low[3][MAX_PARTS] = {{{0}}}, above[MAX_PARTS] = {{0}};
#define EACH_PART TS_UNROLL for (size_t part = 0; part < part_count; part++)
#define PART(array, index) (array)[(index) * part_count + part]
    for (size_t next = 8;; next += 8, eight += 8 * part_count) {
        EACH_PART {
            low[0][part] ^= PART(eight, 1) ^ PART(eight, 3) ^ PART(eight, 5) ^ PART(eight, 7);
            low[1][part] ^= PART(eight, 2) ^ PART(eight, 6);
            low[2][part] ^= PART(eight, 4);
        }
        if (next >= count) break;
        /* A power of two is the first boundary of its bit. */
        const size_t bit = (size_t)__builtin_ctzll(next);
        const vbytes *before =
            next & (next - 1) ? gray + bit * part_count
                              : (const vbytes *)locate_vector(vectors, TS_ZEROS_VECTOR);
        EACH_PART PART(gray, bit) = before[part] ^ PART(eight, 8);
    }
    for (size_t bit = bit_count; bit-- > 3;)
        EACH_PART PART(gray, bit) = above[part] ^= PART(gray, bit);
    TS_UNROLL for (size_t bit = 3; bit-- > 0;)
        EACH_PART PART(gray, bit) = above[part] ^= low[bit][part];
#undef PART
#undef EACH_PART
}

/* Gathers one byte of the leaf index, for the first `eighth_count` eighths of the rows. */
TS_INLINE void gather_bits(ts_bit_vectors vectors, const uint16_t leaf_bits[8], size_t eighth_count,
                           uint8_t *bytes) {
    uint64_t words[2];
    memcpy(words, leaf_bits, sizeof words);
    for (size_t offset = 0; offset < vectors.width; offset += VECTOR_BYTES) {
        vbytes bits[8];
        TS_UNROLL for (size_t i = 0; i < 8; i++)
            bits[i] = load(locate_operand(vectors, words[i / 4], i % 4) + offset);
        transpose_bits(bits);
        TS_UNROLL for (size_t i = 0; i < eighth_count; i++)
            store(bytes + i * vectors.width + offset, bits[i]);
    }
}

TS_INLINE void find_leaves_at_width(ts_bit_vectors vectors, const ts_plan *plan,
                                    const ts_sliced_tree *tree, size_t tree_count, size_t row_count,
                                    uint8_t *bytes) {
    for (; tree_count > 0; tree_count--, tree++) {
        if (tree->subtree_count)
            run_fused_subtrees(vectors, PLAN_TABLE(plan, ts_fused_subtree, tree->subtrees),
                               tree->subtree_count);
        if (tree->boundary_count > 1)
            count_boundaries(vectors, tree->first_boundary, tree->boundary_count);
        const uint16_t *leaf_bits = tree->leaf_bits;
        for (size_t rest = tree->leaf_count - 1;; leaf_bits += 8) {
            if (vectors.width == NARROW_WIDTH && row_count <= 4 * NARROW_WIDTH)
                gather_bits(vectors, leaf_bits, 4, bytes);
            else gather_bits(vectors, leaf_bits, 8, bytes);
            bytes += LEAF_INDEX_STRIDE;
            if (!(rest >>= 8)) break;
        }
    }
}

/* Writes each row's index among the padded leaves of each tree. That takes one array of bytes for
 * a tree of at most 256, and else two, low bytes first. The arrays are LEAF_INDEX_STRIDE apart. */
TS_NOINLINE void find_bit_sliced_leaves(const ts_plan *plan, ts_bit_vectors vectors,
                                    const ts_sliced_tree *trees, size_t tree_count,
                                    size_t row_count, uint8_t *bytes) {
    CALL_AT_WIDTH(find_leaves_at_width, vectors, plan, trees, tree_count, row_count, bytes);
}
