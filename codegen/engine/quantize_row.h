/* Quantizes one row: each value is replaced, once, by a bin index that decides every split on it.
 *
 * A value's rank is found in a static B+ tree, one digit per node of TS_SEARCH_WIDTH bin edges.
 * NaN reaches no edge. */

#pragma once

#include "values.h"

enum { AS_FLOAT, AS_DOUBLE }; /* the values of `as_double`: the type that is compared with edges */

/* Nodes are numbered level by level, as if every level but the last were full. */
enum { ROOT_NODE };
TS_INLINE size_t get_next_level(size_t first_node) { return first_node * TS_SEARCH_WIDTH + 1; }

TS_INLINE size_t add_digit(const ts_plan *plan, const ts_quantizer *quantizer, int as_double,
                           size_t first_node, size_t rank, double value) {
    const size_t offset = (first_node + rank) * TS_SEARCH_WIDTH;
    return rank * TS_SEARCH_WIDTH +
           (as_double
                ? count_doubles_up_to(PLAN_TABLE(plan, double, quantizer->nodes64) + offset, value)
                : count_floats_up_to(PLAN_TABLE(plan, float, quantizer->nodes32) + offset,
                                     (float)value));
}

TS_INLINE void look_up_words(const uint32_t *table, const uint32_t *indices, size_t count,
                            uint32_t *bins) {
    _Pragma("GCC unroll 4") for (size_t i = 0; i < count; i++) {
        size_t index = indices[i];
        TS_KEEP_SCALAR(index);
        bins[i] = table[index];
    }
}

/* Returns `missing_bin` for NaN. */
TS_INLINE uint32_t compute_rank(const ts_plan *plan, const ts_quantizer *quantizer, int as_double,
                                double value) {
    size_t rank = add_digit(plan, quantizer, as_double, ROOT_NODE, /* rank */ 0, value);
    if (quantizer->levels > 1)
        rank = add_digit(plan, quantizer, as_double, get_next_level(ROOT_NODE), rank, value);
    for (size_t level = 2, node = 1; __builtin_expect(level < quantizer->levels, 0); level++)
        rank = add_digit(plan, quantizer, as_double, node = get_next_level(node), rank, value);
    return (uint32_t)rank | (quantizer->missing_bin & -(uint32_t)(value != value));
}

/* A float32 value reaches an edge exactly if it reaches that edge rounded up to float32. */
TS_INLINE int needs_doubles(const ts_plan *plan, const ts_quantizer *quantizer,
                            treesmith_type type) {
    return quantizer->hashed || (plan->reads_float64 && type != TREESMITH_FLOAT32);
}

/* A signal's quantizer for a column of `type`. */
TS_INLINE const ts_quantizer *get_quantizer(const ts_plan *plan, treesmith_type type,
                                            size_t signal) {
    const ts_offset table = type == TREESMITH_FLOAT32 ? plan->float32_quantizers : plan->quantizers;
    return PLAN_TABLE(plan, ts_quantizer, table) + signal;
}

/* The rules have checked the code. The clamp only guards against a caller's concurrent writes. */
TS_INLINE uint32_t compute_code_rank(double code, uint32_t code_count) {
    const double rank = code > -1 ? code + 1 : 0;
    return (uint32_t)(int32_t)(rank < code_count ? rank : code_count);
}

typedef struct {
    const int32_t *first_rank, *end_rank, *inside_bin, *outside_bin, *nan_bin;
} ts_indicators;

TS_INLINE ts_indicators get_indicators(const ts_plan *plan, const ts_quantizer *quantizer) {
    const int32_t *table = PLAN_TABLE(plan, int32_t, quantizer->bins);
    const size_t size = quantizer->indicator_count + TS_INDICATOR_LANES;
    return (ts_indicators){table, table + size, table + 2 * size, table + 3 * size,
                           table + 4 * size};
}

TS_INLINE int32_t select_indicator_bin(ts_indicators indicators, size_t i, int32_t rank) {
    const int32_t is_inside = (rank >= indicators.first_rank[i]) & (rank < indicators.end_rank[i]);
    const int32_t bin = MUX(-is_inside, indicators.inside_bin[i], indicators.outside_bin[i]);
    return MUX(-(rank == 0), indicators.nan_bin[i], bin);
}

TS_NOINLINE void expand_indicators(const ts_plan *plan, const ts_quantizer *quantizer,
                                   uint32_t rank, uint32_t *restrict bins, size_t stride,
                                   uint8_t *restrict low_bytes) {
    const ts_indicators indicators = get_indicators(plan, quantizer);
    const size_t count = quantizer->indicator_count;
    for (size_t i = 0; stride != 1 && i < count; i++)
        bins[i * stride] = (uint32_t)select_indicator_bin(indicators, i, (int32_t)rank);
    /* Whole vectors overwrite the bins of later signals, or padding. */
    for (size_t first = 0; stride == 1 && first < count; first += TS_INDICATOR_LANES)
        for (size_t i = first; i < first + TS_INDICATOR_LANES; i++) {
            bins[i] = (uint32_t)select_indicator_bin(indicators, i, (int32_t)rank);
            low_bytes[i] = (uint8_t)bins[i];
        }
}

/* Writes the bin of one signal, or those of a run of indicators. Returns their number. */
TS_INLINE size_t write_bins(const ts_plan *plan, const ts_quantizer *quantizer, uint32_t rank,
                            uint32_t *restrict bins, size_t stride, uint8_t *restrict low_bytes) {
    if (quantizer->indicator_count) {
        expand_indicators(plan, quantizer, rank, bins, stride, low_bytes);
        return quantizer->indicator_count;
    }
    *bins = quantizer->bins ? PLAN_TABLE(plan, uint32_t, quantizer->bins)[rank] : rank;
    *low_bytes = (uint8_t)*bins;
    return 1;
}

TS_NOINLINE size_t quantize_value(const ts_plan *plan, const ts_quantizer *quantizer,
                                  treesmith_column column, uint32_t *restrict bins, size_t stride,
                                  uint8_t *restrict low_bytes) {
    if (quantizer->keeps_hash) {
        *low_bytes = (uint8_t)(*bins = (uint32_t)read_hash(column, 0));
        return 1;
    }
    const double value = quantizer->hashed ? read_hash(column, 0) : read_value(column, 0);
    const uint32_t rank =
        quantizer->reads_codes
            ? compute_code_rank(value, quantizer->edge_count)
            : compute_rank(plan, quantizer, needs_doubles(plan, quantizer, column.type), value);
    return write_bins(plan, quantizer, rank, bins, stride, low_bytes);
}

TS_INLINE void quantize_numbers(const ts_plan *plan, const ts_job *job, size_t row,
                                treesmith_type type, int as_double, uint32_t *restrict bins,
                                size_t stride, uint8_t *restrict low_bytes) {
    const treesmith_column values = {get_column(job, 0, row).data, job->feature_stride, type};
    const ts_quantizer *quantizer = get_quantizer(plan, type, 0);
    for (const ts_quantizer *end = quantizer + plan->quantizer_count; quantizer < end;) {
        const double value = read_value(values, quantizer->feature);
        size_t count = 1;
        if (__builtin_expect(!quantizer->bins, 1)) {
            *low_bytes = (uint8_t)(*bins = compute_rank(plan, quantizer, as_double, value));
        } else if (quantizer->hashed) {
            const treesmith_column column = get_column(job, quantizer->feature, row);
            quantize_value(plan, quantizer, column, bins, stride, low_bytes);
        } else {
            const uint32_t rank = quantizer->reads_codes
                                      ? compute_code_rank(value, quantizer->edge_count)
                                      : compute_rank(plan, quantizer, as_double, value);
            count = write_bins(plan, quantizer, rank, bins, stride, low_bytes);
        }
        quantizer += count, bins += count * stride, low_bytes += count;
    }
}

/* Writes signal s to bins[s * stride], and to low_bytes[s] for the tree-parallel kernel. Constant
 * arguments specialize the loop for each common case. */
TS_INLINE void quantize_row(const ts_plan *plan, const ts_job *job, size_t row,
                            uint32_t *restrict bins, size_t stride, uint8_t *restrict low_bytes) {
    if (job->columns) {
        for (size_t i = 0; i < plan->quantizer_count;) {
            const size_t feature = get_quantizer(plan, TREESMITH_FLOAT64, i)->feature;
            const treesmith_column column = get_column(job, feature, row);
            i += quantize_value(plan, get_quantizer(plan, column.type, i), column,
                                bins + i * stride, stride, low_bytes + i);
        }
    } else if (job->matrix.type == TREESMITH_FLOAT32) {
        quantize_numbers(plan, job, row, TREESMITH_FLOAT32, AS_FLOAT, bins, stride, low_bytes);
    } else if (plan->reads_float64) {
        quantize_numbers(plan, job, row, TREESMITH_FLOAT64, AS_DOUBLE, bins, stride, low_bytes);
    } else {
        quantize_numbers(plan, job, row, TREESMITH_FLOAT64, AS_FLOAT, bins, stride, low_bytes);
    }
}
