/* The tables for SHAP values. Like engine/plan.h, this holds declarations only.
 *
 * Splits are attributed to feature groups. A group is one input column of the trees, or the
 * categorical columns of a statistic, which share its value equally. A feature gets the sum over
 * the columns derived from it. Every tree here has one accumulator. */

#pragma once

#include "../engine/plan.h"

#define TS_SHAP_ROWS 64   /* rows explained together: one bit each in a word */
#define TS_SHAP_POINTS 4  /* quadrature points that a block takes through a tree at once */
#define TS_RULE_PADDING 8 /* points of zero weight, so that whole vectors can be loaded */
#define TS_TABLE_DEPTH 10 /* of the deepest tree that has a table */

/* In the order of the conditions, a row's outcome flips at the indices listed for its bins. */
typedef struct {
    uint32_t condition_count, signal_count;
    ts_offset signals;      /* uint32_t: the signals that conditions read */
    ts_offset first_bin;    /* uint32_t per signal */
    ts_offset change_start; /* uint32_t per bin, and one more */
    ts_offset changes;      /* uint32_t: a condition */
} ts_outcomes;

/* Side 0 of a split is the lighter one: that with less cover. A tree's splits are in preorder and
 * count from 1. Side s of split i is edge 2i + s. */
typedef struct {
    uint32_t condition; /* twice its index, plus 1 if the lighter side is the right */
    uint32_t group;
    uint32_t previous; /* the nearest edge above that leaves a split of the same group, or 0 */
    uint32_t position; /* twice the depth, plus the side of its parent that it is on */
    uint32_t child[2]; /* 0 for a leaf */
} ts_split_node;

typedef struct {
    uint32_t first_split, splits;
    uint32_t points;
    uint32_t rule; /* in `rules`: the padded points t, then 1 - t, then their weights */
} ts_quadrature_tree;

/* An oblivious tree, whose SHAP values are precomputed for each leaf. */
typedef struct {
    uint32_t depth, groups;
    uint32_t condition[TS_TABLE_DEPTH]; /* one per bit of the leaf index */
    uint32_t group[TS_TABLE_DEPTH];
    ts_offset values; /* ts_real (groups, leaves) */
} ts_table_tree;

/* Consumes the next trees of each kind. Summing stage by stage keeps rounding errors small. */
typedef struct {
    uint32_t accumulator; /* not counting hidden ones */
    uint32_t quadrature_trees, table_trees;
} ts_stage;

/* An accumulator's weight in an output. Only in a composite is it other than 1 in its own. */
typedef struct {
    uint32_t output;
    double weight;
} ts_output_term;

typedef struct {
    uint32_t group, feature;
    double weight;
} ts_attribution;

typedef struct {
    uint64_t bins, low_bytes, outcomes, contributions, edges, frames;
} ts_shap_layout;

typedef struct {
    uint32_t group_count, attribution_count, stage_count;
    ts_shap_layout layout;
    ts_outcomes outcomes;
    ts_offset stages, quadrature_trees, table_trees, attributions;
    ts_offset term_start, terms; /* uint32_t per accumulator and one more; ts_output_term */
    ts_offset splits;
    ts_offset weights;  /* ts_split_weights per split; see quadrature.h */
    ts_offset rules;    /* ts_real */
    ts_offset expected; /* double per output */
} ts_shap;
