/* SHAP values of any tree, as the integral of a derivative (Owen's multilinear extension).
 *
 * Let each feature group be present with probability t. A row follows its own outcome at a split
 * on a present group, and the cover fractions at one on an absent group. A group's Shapley value
 * is the integral, over t from 0 to 1, of the expected leaf value's derivative by that group's t.
 * With u groups on a path that is a polynomial of degree u - 1, which ceil(u / 2) Gauss-Legendre
 * points integrate exactly.
 *
 * At a split, let `path_fraction` be the product of the cover fractions on the same group's edges
 * above it. If the row agrees with all those edges, then
 *
 *   present   = t / (t + (1 - t) * path_fraction)   P(the group is present | the path)
 *   deviation = (1 if the row takes the lighter side, else 0) - fraction
 *
 * and otherwise the group is absent, and the deviation is 0. One pass down and one up follow:
 *
 *   probability = fraction + present * deviation         of taking the lighter side
 *   lighter child's path_weight = path_weight * probability   (the root's is the point's weight)
 *   value = heavier value + probability * difference     difference = lighter - heavier value
 *   contribution = path_weight * (d present / dt) * deviation * difference
 *
 * A node's value is relative to the leaf at the end of its heavier sides, so a leaf's is 0. No
 * step divides by a fraction, so sides without cover need no special case. */

#pragma once

#include "work.h"

typedef struct {
    ts_real path_fraction;
    ts_real fraction; /* of the split's cover that took the lighter side */
    ts_real gap;      /* between the leaves that the two children's values are relative to */
} ts_split_weights;

typedef struct {
    const ts_split_node *splits; /* both count from 1 */
    const ts_split_weights *weights;
    size_t split_count, points;
    const ts_real *t, *complement, *weight;
} ts_tree;

TS_INLINE ts_tree load_tree(const ts_plan *plan, const ts_shap *shap,
                            const ts_quadrature_tree *tree) {
    const ts_real *rule = PLAN_TABLE(plan, ts_real, shap->rules) + tree->rule;
    const size_t padded = tree->points + TS_RULE_PADDING;
    return (ts_tree){PLAN_TABLE(plan, ts_split_node, shap->splits) + tree->first_split - 1,
                     PLAN_TABLE(plan, ts_split_weights, shap->weights) + tree->first_split - 1,
                     tree->splits,
                     tree->points,
                     rule,
                     rule + padded,
                     rule + 2 * padded};
}

/* Records, for both edges of a split, the rows that agree with it and with its group's above. */
TS_INLINE const ts_rows *update_edges(const ts_work *work, const ts_split_node *split,
                                      size_t number) {
    const ts_rows agree = work->edges[split->previous];
    const ts_rows lighter = work->left[split->condition / 2] ^ -(ts_rows)(split->condition & 1);
    ts_rows *edges = work->edges + 2 * number;
    edges[0] = agree & lighter;
    edges[1] = agree & ~lighter;
    return edges;
}

TS_INLINE vpoints load_points(const ts_real *from) { return *(const vpoints *)from; }

typedef struct {
    vpoints present, slope;
} ts_presence;

TS_INLINE ts_presence compute_presence(vpoints t, vpoints complement, ts_real path_fraction) {
    const vpoints inverse = 1 / (t + complement * path_fraction);
    return (ts_presence){t * inverse, path_fraction * inverse * inverse};
}
