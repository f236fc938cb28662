/* Quantizes a block of rows, one feature at a time.
 *
 * The feature's values are first made contiguous. Then, if its bin edges fit in registers, each
 * lane of a vector finds one row's rank by bisection. */

#pragma once

#include "bytes.h"
#include "quantize_row.h"

#define SEARCHES (VECTOR_BYTES == 64 ? 8 : 4) /* vectors whose steps overlap */

/* The padding spreads the columns over the cache sets. */
#define WINDOW_COLUMN_ROWS (TS_BLOCK_ROWS + TS_WINDOW_PADDING_ROWS)

/* Features `first` up to `end` of a matrix's block, transposed to columns. */
typedef struct {
    size_t first, end;
    char *columns;
} ts_window;

TS_INLINE void transpose_items(size_t size, treesmith_column from, size_t row_count, size_t chunks,
                               char *restrict columns) {
    const size_t items = CHUNK_BYTES / size, lanes = VECTOR_BYTES / size;
    for (size_t next = 0; next < row_count; next += lanes) {
        const size_t row = ts_min(next, row_count - lanes);
        const char *start = (const char *)from.data + (ptrdiff_t)row * from.stride;
        /* The hardware prefetcher does not follow the stride between rows. */
        TS_UNROLL for (size_t i = 0; i < lanes; i++)
            __builtin_prefetch(start + (ptrdiff_t)i * from.stride + 2 * TS_WINDOW_BYTES, 0, 2);
        for (size_t chunk = 0; chunk < chunks; chunk++, start += CHUNK_BYTES) {
            vbytes parts[4];
            TS_UNROLL for (size_t i = 0; i < items; i++) {
                const void *sources[VECTOR_CHUNKS];
                TS_UNROLL for (size_t j = 0; j < VECTOR_CHUNKS; j++)
                    sources[j] = start + (ptrdiff_t)(j * items + i) * from.stride;
                parts[i] = load_chunks(sources);
            }
            zip_vectors(parts, items, size);
            TS_UNROLL for (size_t i = 0; i < items; i++)
                store(columns + ((chunk * items + i) * WINDOW_COLUMN_ROWS + row) * size, parts[i]);
        }
    }
}

TS_NOINLINE void move_window(const ts_plan *plan, const ts_job *job, size_t first_row,
                             size_t row_count, size_t feature, ts_window *window) {
    const size_t size = get_item_size(job->matrix.type), items = CHUNK_BYTES / size;
    const size_t remaining = plan->feature_count - feature;
    const size_t chunks =
        ts_min((remaining + items - 1) / items,
               ts_min(TS_WINDOW_BYTES / CHUNK_BYTES, plan->feature_count / items));
    window->end = ts_min(feature + chunks * items, plan->feature_count);
    window->first = window->end - chunks * items;
    const treesmith_column from = get_column(job, window->first, first_row);
    if (size == sizeof(float))
        transpose_items(sizeof(float), from, row_count, chunks, window->columns);
    else transpose_items(sizeof(double), from, row_count, chunks, window->columns);
}

/* Whether the input is a row-major matrix, of which the model reads enough to transpose it. */
TS_INLINE int uses_window(const ts_plan *plan, const ts_job *job, size_t row_count) {
    const size_t size = get_item_size(job->matrix.type);
    return !job->columns && job->feature_stride == (ptrdiff_t)size &&
           row_count * size >= VECTOR_BYTES && plan->feature_count * size >= CHUNK_BYTES &&
           plan->feature_count <= 8 * plan->quantizer_count;
}

TS_INLINE treesmith_column get_window_column(const ts_plan *plan, const ts_job *job,
                                             size_t first_row, size_t row_count, size_t feature,
                                             ts_window *window) {
    if (!uses_window(plan, job, row_count)) return get_column(job, feature, first_row);
    const size_t size = get_item_size(job->matrix.type);
    if (feature < window->first || feature >= window->end)
        move_window(plan, job, first_row, row_count, feature, window);
    const char *values = window->columns + (feature - window->first) * WINDOW_COLUMN_ROWS * size;
    return (treesmith_column){values, (ptrdiff_t)size, job->matrix.type};
}

/* Returns the values contiguously: in `scratch`, unless they already are and `may_overread`. */
TS_INLINE const void *make_contiguous(const ts_quantizer *quantizer, treesmith_column column,
                                      size_t row_count, int as_double, int may_overread,
                                      void *restrict scratch) {
    float *floats = scratch;
    double *doubles = scratch;
    const treesmith_type target_type = as_double ? TREESMITH_FLOAT64 : TREESMITH_FLOAT32;
    const int is_contiguous = column.stride == (ptrdiff_t)get_item_size(column.type);
    const size_t bytes = row_count * get_item_size(target_type);
    if (quantizer->hashed)
        for (size_t row = 0; row < row_count; row++) doubles[row] = read_hash(column, row);
    else if (is_contiguous && column.type == target_type && may_overread) return column.data;
    else if (is_contiguous && column.type == target_type && bytes >= VECTOR_BYTES)
        for (size_t next = 0; next < bytes; next += VECTOR_BYTES) {
            const size_t offset = ts_min(next, bytes - VECTOR_BYTES);
            store((char *)scratch + offset, load((const char *)column.data + offset));
        }
    else if (is_contiguous && column.type == TREESMITH_FLOAT64 && !as_double)
        for (size_t row = 0; row < row_count; row++)
            floats[row] = (float)((const double *)column.data)[row];
    else if (as_double)
        for (size_t row = 0; row < row_count; row++) doubles[row] = read_value(column, row);
    else
        for (size_t row = 0; row < row_count; row++) floats[row] = (float)read_value(column, row);
    return scratch;
}

#if PAGE_WORDS
/* Rounding to float preserves order, but a value may round to an edge that it does not reach. */
TS_NOINLINE void correct_ties(const double *edges_from_one, const double *values, size_t count,
                              uint32_t *ranks) {
    for (size_t i = 0; i < count; i++) {
        if (isnan(values[i])) continue;
        size_t rank = ranks[i] - (values[i] < edges_from_one[ranks[i]]);
        while (values[i] < edges_from_one[rank]) rank--;
        ranks[i] = (uint32_t)rank;
    }
}

TS_INLINE vfloats load_as_floats(const void *values, size_t row, int as_double) {
    typedef VECTOR_OF(double, 2 * VECTOR_BYTES) vwide;
    if (!as_double) return (vfloats)load((const float *)values + row);
    return __builtin_convertvector(*(const vwide *)((const double *)values + row), vfloats);
}

/* Descends the Eytzinger tree, whose first three levels each fit in a chunk. Doubles are compared
 * as floats, with twice the lanes. That is exact unless a value then equals an edge on its path. */
TS_INLINE void rank_by_bisection(const ts_plan *plan, const ts_quantizer *quantizer, int as_double,
                                 const void *values, size_t row_count, uint32_t *restrict ranks) {
    enum { LANES = VECTOR_BYTES / sizeof(float) };
    const size_t steps = 64 - (size_t)__builtin_clzll(quantizer->edge_count | 1);
    const int32_t *eytzinger =
        PLAN_TABLE(plan, int32_t, as_double ? quantizer->rounded_eytzinger : quantizer->eytzinger);
    const vints root = (vints){0} + eytzinger[1];
    const int32_t missing_bin = (int32_t)quantizer->missing_bin;
#define EACH_SEARCH TS_UNROLL for (size_t i = 0; i < SEARCHES; i++)
#define DESCEND(node)                                      \
    EACH_SEARCH {                                          \
        const vfloats edge = (vfloats)(node);              \
        if (as_double) ties |= value[i] == edge;           \
        index[i] += index[i] - (vints)(value[i] >= edge);  \
    }
    for (size_t row = 0; row < row_count; row += SEARCHES * LANES) {
        vfloats value[SEARCHES];
        vints index[SEARCHES] = {{0}}, nodes[SEARCHES], ties = {0};
        EACH_SEARCH value[i] = load_as_floats(values, row + i * LANES, as_double);
        DESCEND(root)
        size_t step = 1;
        for (; step < ts_min(steps, 3); step++)
            DESCEND(permute_chunk_words(eytzinger + (1 << step), index[i]))
        for (; step < steps; step++) {
            const int32_t *level = eytzinger + (1 << step);
            const size_t node_count = (quantizer->edge_count >> (steps - step)) + 1;
            EACH_SEARCH nodes[i] = permute_words(level, index[i]);
            for (size_t page = PAGE_WORDS; page < node_count; page += PAGE_WORDS)
                EACH_SEARCH nodes[i] = permute_words_from(nodes[i], level, page, index[i]);
            DESCEND(nodes[i])
        }
        EACH_SEARCH store(ranks + row + i * LANES,
                          (vbytes)(index[i] | ((vints)(value[i] != value[i]) & missing_bin)));
        if (as_double && has_any_bit((vbytes)ties))
            correct_ties(PLAN_TABLE(plan, double, quantizer->edges), (const double *)values + row,
                         ts_min(SEARCHES * LANES, row_count - row), ranks + row);
    }
#undef DESCEND
#undef EACH_SEARCH
}
#endif

/* Searches one level for every row before the next, so that many rows' loads overlap. */
TS_INLINE void rank_by_digits(const ts_plan *plan, const ts_quantizer *shared, int as_double,
                              const void *values, size_t row_count, uint32_t *restrict ranks) {
    const ts_quantizer quantizer = *shared;
#define VALUE (as_double ? ((const double *)values)[row] : ((const float *)values)[row])
    for (size_t row = 0; row < row_count; row++) {
        TS_KEEP_SCALAR(row);
        ranks[row] =
            (uint32_t)add_digit(plan, &quantizer, as_double, ROOT_NODE, /* rank */ 0, VALUE);
    }
    for (size_t level = 1, node = 1; level < quantizer.levels; level++, node = get_next_level(node))
        for (size_t row = 0; row < row_count; row++)
            ranks[row] = (uint32_t)add_digit(plan, &quantizer, as_double, node, ranks[row], VALUE);
    for (size_t row = 0; row < row_count; row++)
        ranks[row] |= quantizer.missing_bin & -(uint32_t)(VALUE != VALUE);
#undef VALUE
}

TS_INLINE void rank_rows(const ts_plan *plan, const ts_quantizer *quantizer, int as_double,
                         const void *values, size_t row_count, uint32_t *ranks) {
#if PAGE_WORDS
    if (quantizer->edge_count < BISECTION_LIMIT) {
        rank_by_bisection(plan, quantizer, as_double, values, row_count, ranks);
        return;
    }
#endif
    rank_by_digits(plan, quantizer, as_double, values, row_count, ranks);
}

TS_INLINE void rank_codes(treesmith_column column, size_t row_count, uint32_t code_count,
                          uint32_t *restrict ranks) {
#define RANK_CODES(item_type, item_stride)                                                \
    for (size_t row = 0; row < row_count; row++)                                          \
        ranks[row] = compute_code_rank(                                                   \
            *(const item_type *)((const char *)column.data + (ptrdiff_t)row * (item_stride)), \
            code_count)
#define RANK_COLUMN(item_type)                                                               \
    if (column.stride == sizeof(item_type)) RANK_CODES(item_type, (ptrdiff_t)sizeof(item_type)); \
    else RANK_CODES(item_type, column.stride)
    if (column.type == TREESMITH_FLOAT32) RANK_COLUMN(float);
    else if (column.type == TREESMITH_FLOAT64) RANK_COLUMN(double);
    else RANK_COLUMN(int32_t);
#undef RANK_COLUMN
#undef RANK_CODES
}

/* May overwrite `bins` past `row_count`, up to the size of a block. */
TS_NOINLINE void quantize_indicator(const ts_plan *plan, const ts_quantizer *quantizer,
                                    size_t index, const uint32_t *restrict ranks, size_t row_count,
                                    uint32_t *restrict bins) {
    const ts_indicators indicators = get_indicators(plan, quantizer);
    for (size_t first = 0; first < row_count; first += TS_INDICATOR_LANES)
        for (size_t row = first; row < first + TS_INDICATOR_LANES; row++)
            bins[row] = (uint32_t)select_indicator_bin(indicators, index, (int32_t)ranks[row]);
}

/* Writes bins or, for a run of indicators, ranks. May overwrite a whole block of `bins`. */
TS_NOINLINE void quantize_column(const ts_plan *plan, const ts_quantizer *quantizer,
                                 treesmith_column column, size_t row_count, int may_overread,
                                 uint32_t *restrict bins) {
    if (quantizer->keeps_hash) {
        for (size_t row = 0; row < row_count; row++) bins[row] = (uint32_t)read_hash(column, row);
        return;
    }
    if (quantizer->reads_codes) {
        rank_codes(column, row_count, quantizer->edge_count, bins);
    } else {
        _Alignas(TS_ALIGNMENT) double scratch[TS_BLOCK_ROWS];
        const int as_double = needs_doubles(plan, quantizer, column.type);
        const void *values =
            make_contiguous(quantizer, column, row_count, as_double, may_overread, scratch);
        if (as_double) rank_rows(plan, quantizer, AS_DOUBLE, values, row_count, bins);
        else rank_rows(plan, quantizer, AS_FLOAT, values, row_count, bins);
    }
    if (quantizer->bins && !quantizer->indicator_count)
        look_up_words(PLAN_TABLE(plan, uint32_t, quantizer->bins), bins, row_count, bins);
}

/* As quantize_column, for the quantizer's feature. A broadcast value is quantized once. */
TS_INLINE void quantize_feature(const ts_plan *plan, const ts_job *job, size_t first_row,
                                size_t row_count, const ts_quantizer *quantizer, ts_window *window,
                                uint32_t *restrict bins) {
    const treesmith_column column =
        get_window_column(plan, job, first_row, row_count, quantizer->feature, window);
    const int may_overread = row_count == TS_BLOCK_ROWS || window->end;
    quantize_column(plan, quantizer, column, column.stride ? row_count : 1, may_overread, bins);
    if (column.stride) return;
    const uint32_t bin = bins[0];
    for (size_t row = 0; row < row_count; row++) bins[row] = bin;
}
