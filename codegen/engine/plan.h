/* The layout of a Plan: one block of constant tables that the kernels run.
 *
 * The compiler parses this file to pack the tables, so it holds declarations only. A ts_offset is
 * the distance in bytes from the start of the plan to a table; its comment gives the item type.
 *
 * A signal is a quantity that splits or key tables read: a feature as a number or as a category, or
 * a statistic of several features. A value's rank is the number of a signal's sorted bin edges that
 * it reaches. Its bin is the small integer that the splits compare. For most numbers the two are
 * equal; otherwise a table maps ranks to bins. */

#pragma once

#include <stdint.h>

typedef uint64_t ts_offset;

#define TS_BLOCK_ROWS 512 /* rows scored together: one bit each in a bit vector */
#define TS_BIT_VECTOR_BYTES 64
#define TS_SEARCH_WIDTH 16         /* bin edges per node of a search tree */
#define TS_MAX_BISECTED_EDGES 2048 /* the most edges that any variant bisects */
#define TS_WINDOW_BYTES 64         /* of each row of a matrix, transposed together */
#define TS_WINDOW_PADDING_ROWS 16  /* after each transposed column */
#define TS_LANES 128               /* trees scored together for one row */
#define TS_LEAF_BITS 16            /* of a leaf index in the bit-sliced kernel */
#define TS_MIN_PLANE_ENTRIES 16    /* entries in a byte plane of leaf values */
#define TS_MAX_PAGED_BINS 64       /* of a set table that is looked up in registers */
#define TS_WIDE_SET_BYTES 16       /* per bin of a larger one, which is loaded row by row */
#define TS_MASKED_BIN_MULTIPLE 8   /* ts_traversal.masked_bin_count is a multiple of this */
#define TS_INDICATOR_LANES 16      /* padding after each array of a run of indicators */
#define TS_EXPRESSION_ROWS 64      /* rows that an expression evaluates together */
#define TS_MAX_ARGUMENTS 3         /* of an instruction other than a link */
#define TS_ZEROS_VECTOR 0
#define TS_ONES_VECTOR 1
#define TS_FUSED_DEPTH 3            /* levels of a fused subtree */
#define TS_FIRST_FUSED_BIT_VECTOR 2 /* the current tree's leaf within a fused subtree */
#define TS_FIRST_COUNT_BIT_VECTOR 5 /* TS_LEAF_BITS more: its count of boundaries */

enum ts_variant { TS_PORTABLE, TS_NEON, TS_AVX2, TS_AVX512, TS_VARIANTS };
enum ts_row_kernel { TS_KERNEL_TRAVERSAL, TS_KERNEL_TREE_PARALLEL, TS_KERNEL_DIRECT };
enum ts_method { TS_SUM, TS_MIN, TS_MAX, TS_MEDIAN };
enum ts_feature_kind { TS_NUMBER, TS_CATEGORY, TS_HASHED, TS_UNUSED };
enum ts_label_rule { TS_NO_LABEL, TS_ARGMAX, TS_ABOVE };

/* ---- Quantization: from input values to bins ---- */

/* Finds a value's rank among sorted bin edges, and maps the rank to a bin.
 *
 * An indicator, such as a one-hot column, has one bin for a range of ranks and one for all others.
 * Consecutive indicators of a feature share the first one's quantizer. Its `bins` are five padded
 * arrays: the range's first and end rank, and the bins inside it, outside it and for NaN. */
typedef struct {
    uint32_t feature, edge_count;
    uint32_t missing_bin; /* NaN's bin if the rank is the bin; else 0, which is NaN's rank */
    uint32_t indicator_count;
    uint8_t hashed;      /* the value is a category's 32-bit hash */
    uint8_t keeps_hash;  /* the hash is not quantized: it is the bin, for a key table to read */
    uint8_t reads_codes; /* the edges are 0, 1, 2 and so on, so the rank needs no search */
    uint8_t levels;      /* of the search tree */
    ts_offset bins;                     /* uint32_t per rank; 0 if the rank is the bin */
    ts_offset nodes32, nodes64;         /* float and double edges, TS_SEARCH_WIDTH per node */
    ts_offset eytzinger; /* the float edges as a breadth-first binary tree */
    ts_offset rounded_eytzinger; /* the same for doubles: rounded to the nearest float, not up */
    ts_offset edges;             /* minus infinity, then the double edges in order */
} ts_quantizer;

/* A pipeline's rules for its features; see rules.h. */
typedef struct {
    uint32_t feature_count, set_count;
    uint32_t rows, vector_size;     /* the vectors repeat each feature's rule for so many rows */
    ts_offset features;             /* uint32_t: those that have a rule */
    ts_offset vectors32, vectors64; /* float and double (fields, vector_size) */
    ts_offset sets; /* ts_quantizer for a set of allowed values, whose `bins` are those doubles */
} ts_rules;

/* A bucket's entries run from `start` to the next bucket's; `multiplier` separates its keys. */
typedef struct {
    uint32_t start, multiplier;
} ts_bucket;

/* Finds the entry for a combination of bins, and gives the bins of its statistics. */
typedef struct {
    uint32_t part_count, statistic_count, entry_count;
    uint32_t bucket_shift;
    ts_offset part_signals; /* uint32_t per part */
    ts_offset buckets;      /* 0 if the entry is the first part, followed by the others as bits */
    ts_offset keys; /* uint64_t per entry. Entry 0, like any unused one, is for unseen keys */
    ts_offset bins; /* uint32_t (statistics, entries) */
} ts_key_table;

/* A number that linear leaves multiply. */
typedef struct {
    uint32_t feature;
    double missing;
} ts_factor;

/* A signal's bin as one family of conditions reads it: (bin & mask) - base. */
typedef struct {
    uint32_t signal, mask, base;
} ts_masked_bin;

/* ---- The bit-sliced kernel ---- */

typedef struct {
    uint32_t first_vector;
    uint32_t bits;     /* numbers: one bit vector per bit of the bin; 0 if no split reads it */
    uint32_t as_bytes; /* categories: the low bytes of all rows, then the high bytes */
} ts_slice;

/* Evaluates many sets at once: bit i of a bin's entry goes to bit vector `first_vector + i`. An
 * entry is one byte or, for more than TS_MAX_PAGED_BINS, TS_WIDE_SET_BYTES. */
typedef struct {
    uint32_t bin_vector, bin_count, first_vector;
    uint32_t byte_count; /* the bytes of an entry that are used */
    ts_offset table;     /* an entry per bin */
} ts_set_table;

/* Four 16-bit indices of bit vectors, from the low bits: target, selector, if_true, if_false. */
typedef uint64_t ts_select;

/* Indices of bit vectors. The rows that reach it pass its start boundary but not its end. */
typedef struct {
    uint16_t start_boundary, conditions[7], end_boundary; /* the conditions are in heap order */
} ts_fused_subtree;

/* Its leaves are the padded ones, where it has fused subtrees. */
typedef struct {
    uint16_t leaf_bits[TS_LEAF_BITS]; /* the bit vector of each bit of the leaf index */
    uint32_t tree, output;            /* its index in the model, and its first accumulator */
    uint32_t leaf_count, subtree_count;
    uint32_t first_boundary, boundary_count; /* none in an oblivious tree */
    uint32_t cold_depth; /* enough for most descents in its cold subtrees; 0 if it has none */
    uint32_t run_length; /* trees, from this one on, that may share a tree group */
    ts_offset subtrees;
    ts_offset leaf_map; /* uint32_t per leaf: the model's leaf or, with cold subtrees, a traversal
                           node; 0 if the leaves are the model's */
    ts_offset values;   /* ts_real per leaf, where there is a map to leaves of one value; else 0 */
    ts_offset group_values; /* a small tree's byte planes, or parts of vectors; else 0 */
} ts_sliced_tree;

/* Consumes the next set tables and selects, then the next trees. */
typedef struct {
    uint32_t set_tables, selects, trees;
} ts_segment;

typedef struct {
    uint32_t slice_count;       /* one per signal */
    uint32_t bin_stride;        /* 0 if a signal's bins are not needed once they are sliced */
    uint32_t has_cold_subtrees; /* whether any tree continues in the traversal kernel */
    ts_offset slices, segments, set_tables, selects, trees;
} ts_bit_sliced;

/* ---- The tree-parallel kernel ---- */

typedef struct {
    uint32_t first_step, steps, first_set_row;
} ts_pass;

typedef struct {
    uint32_t signal;
    ts_offset table; /* uint8_t (bins, set_rows, TS_LANES): one bit per step */
} ts_lane_sets;

typedef struct {
    uint32_t masked_bin_count, set_signals, set_rows;
    uint32_t identity_count; /* leading masked bins that are the low bytes of the signals' bins */
    uint32_t oblivious;
    uint32_t has_fast_path; /* one accumulator, constant leaves, one pass and no sets */
    uint32_t leaf_bytes;    /* passes for each TS_LANES trees, low byte first */
    ts_offset masked_bins, passes, sets;
    ts_offset index_low, index_high, max_left_bin, first_leaf; /* uint8_t (steps, TS_LANES) */
} ts_tree_parallel;

/* ---- The traversal and direct kernels ---- */

/* A node is one 32- or 64-bit word. From the low bits: the index of its masked bin, its
 * condition, and the distance to its left child. A leaf has index 0, whose masked bin is always
 * zero, its leaf index as its condition, and distance 0. */
typedef struct {
    uint32_t masked_bin_count, index_bits, condition_bits, node_bytes;
    uint32_t signal_count;  /* masked bins 1..signal_count are the signals' bins, in order */
    uint32_t initial_depth; /* enough for most descents */
    ts_offset masked_bins;
    ts_offset nodes;    /* tree by tree, each root first */
    ts_offset outcomes; /* with sets: bit `condition + bin` says whether to go right; else 0 */
} ts_traversal;

/* A direct node is a float edge, then 32 bits that hold, from the low ones: its feature, the
 * distance to its first child, and a sign to apply to the feature's value. A value that reaches
 * the edge goes to the second child. A leaf's edge is a NaN that holds its leaf index. */
#define TS_DIRECT_LEAF_MASK 0x3fffff
typedef struct {
    uint32_t feature_bits, initial_depth;
    ts_offset nodes;      /* in the same order as the traversal's */
    ts_offset wide_nodes; /* for a pipeline's float64 input: a double edge follows each node */
} ts_direct;

/* ---- Leaves and scores ---- */

typedef struct {
    uint32_t width;
    uint32_t float32_count;  /* leading double accumulators whose additions round to float */
    uint32_t interleave;     /* adjacent accumulators per row in a block: see ts_accumulators */
    uint32_t is_round_robin; /* tree t adds to accumulator t modulo their number, which is small */
    uint32_t has_member_runs; /* a composite's trees add to their own member's accumulators */
    ts_offset offsets;       /* uint32_t per tree, and one more: its first leaf */
    ts_offset output;        /* uint32_t per tree: its first accumulator */
    ts_offset values;    /* ts_real (leaves, width), or the distinct ones where there is a map */
    ts_offset value_map; /* uint32_t per leaf, or 0 */
    ts_offset ids;       /* int32_t per leaf */

    uint32_t factor_count;
    ts_offset factors;
    ts_offset constants;                 /* ts_real per leaf; 0 unless leaves are linear */
    ts_offset term_start;                /* uint32_t per leaf, and one more */
    ts_offset term_factor, coefficients; /* uint32_t and ts_real per term */

    ts_offset sorted_index; /* for the median: uint32_t per leaf, its rank by value */
    ts_offset sorted_values, sorted_weights; /* ts_real and double per rank */
} ts_leaves;

typedef struct {
    uint32_t method, accumulators, hidden, outputs;
    uint32_t has_float32_outputs; /* in a composite, this may differ from the accumulators' type */
    uint32_t offset_replaces_start, uses_exp2, link;
    uint32_t label_rule, labels_follow_link;
    double divisor, scale;
    double link_divisor, link_scale, link_shift;
    double label_threshold;
    ts_offset start, bias; /* ts_real per accumulator; bias may be 0 */
} ts_scores;

/* ---- A composite's expression ---- */

/* As in treesmith.model.expression. */
enum ts_operator {
    TS_OP_CONSTANT, TS_OP_ROUND, TS_OP_ADD, TS_OP_SUBTRACT, TS_OP_MULTIPLY, TS_OP_DIVIDE,
    TS_OP_POWER, TS_OP_GREATER, TS_OP_SELECT, TS_OP_SQRT, TS_OP_EXP, TS_OP_EXPM1, TS_OP_LOG,
    TS_OP_LOG1P, TS_OP_FIND_INTERVAL, TS_OP_LOOK_UP, TS_OP_LINK
};

typedef struct {
    uint8_t operator_code, is_float32, link;
    uint32_t target, arguments[TS_MAX_ARGUMENTS]; /* registers */
    uint32_t count;                               /* of constants, or of a link's scores */
    double constant;
    ts_offset table; /* double constants; for a link, uint32_t arguments and then targets */
} ts_instruction;

typedef struct {
    uint32_t instruction_count, result_count;
    ts_offset instructions;
    ts_offset results; /* uint32_t registers */
} ts_program;

typedef struct {
    uint32_t register_count; /* 0 if the model has no expression */
    ts_program programs[3];  /* by treesmith_result: predictions, raw scores and class indices */
} ts_expression;

/* ---- The plan ---- */

typedef struct {
    uint32_t kind;
    uint32_t first_name, names;     /* its categories, sorted; if hashed, its missing text */
    uint32_t first_number, numbers; /* those that numbers denote, or its known hashes; sorted */
    uint32_t has_numeric_names, refuses_unseen, integers_only;
    uint32_t respells; /* whether unseen text is checked for padding and for another case */
    int32_t unseen_code, null_code; /* -1 if such a value is missing */
    uint32_t is_misreadable; /* whether a float column would misread an encoded value */
} ts_feature;

typedef struct {
    double value;
    int32_t code;
} ts_number;

typedef struct {
    uint32_t text_start;
    uint32_t text_size;
    int32_t code;
} ts_name;

/* The kernel for each batch size. */
typedef struct {
    uint32_t row_kernel;  /* enum ts_row_kernel */
    uint32_t block_from;  /* fewer rows are scored one by one */
    uint32_t sliced_from; /* a block of fewer rows takes the direct kernel */
} ts_dispatch;

/* The offset of each scratch array in the workspace. */
typedef struct {
    uint64_t window, bins, factors, accumulators, scores, masked_bins, bit_vectors, leaf_bitmap,
        registers, size;
} ts_layout;

typedef struct {
    uint32_t feature_count, tree_count, quantizer_count, key_table_count;
    uint32_t reads_float64, accepts_missing, has_integer_features;
    uint32_t has_misreadable_codes, codes_unconfirmed;
    double zero_band;
    ts_dispatch any_input[TS_VARIANTS];
    ts_dispatch float_rows[TS_VARIANTS]; /* for input that the direct kernel can read */
    ts_offset features, key_tables;
    ts_offset quantizers, float32_quantizers; /* a transform's steps may depend on the input type */
    ts_rules rules;
    ts_layout row_layout, block_layout;
    ts_tree_parallel tree_parallel;
    ts_traversal traversal;
    ts_direct direct;
    ts_leaves leaves;
    ts_scores scores;
    ts_expression expression;
    ts_bit_sliced bit_sliced;
    ts_offset shap; /* see shap/plan.h; 0 unless the library was built to explain */
    uint64_t shap_workspace_size;

    ts_offset names, texts, numbers;
    uint32_t type_group_count;
    ts_offset type_group_start, type_group_features; /* uint32_t */
    ts_offset description; /* JSON, ending in a zero byte */
    uint32_t test_vector_count, float32_test_count; /* the float32 rows come first */
    ts_offset test_rows;   /* 8 bytes per value: a float or double, or an int32_t hash */
    ts_offset test_scores; /* double: each row's raw scores, or a composite's accumulators */
} ts_plan;
