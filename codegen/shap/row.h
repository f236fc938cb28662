/* Explains one row, with one quadrature point per lane and no branch. */

#pragma once

#include "quadrature.h"

typedef struct {
    vpoints down; /* the path weight, and then the factor of the difference */
    vpoints up;   /* the probability, and then the value */
} ts_row_node;

TS_NOINLINE void explain_row(const ts_work *shared, const ts_tree *tree) {
    const ts_work work = *shared;
    const ts_split_node *splits = tree->splits;
    const ts_split_weights *weights = tree->weights;
    const size_t count = tree->split_count;
    ts_row_node *nodes = work.frames; /* node 0 stands for every leaf */
    nodes[0].up = (vpoints){0};
    for (size_t point = 0; point < tree->points; point += POINT_LANES) {
        const vpoints t = load_points(tree->t + point),
                      complement = load_points(tree->complement + point);
        nodes[1].down = load_points(tree->weight + point);
        for (size_t i = 1; i <= count; i++) {
            static const ts_real as_real[2] = {0, 1};
            const ts_rows *edges = update_edges(&work, splits + i, i);
            const ts_real fraction = weights[i].fraction;
            const ts_real deviation =
                as_real[edges[0] & 1] - fraction * as_real[(edges[0] | edges[1]) & 1];
            const ts_presence at = compute_presence(t, complement, weights[i].path_fraction);
            const vpoints path_weight = nodes[i].down,
                          probability = fraction + at.present * deviation;
            nodes[splits[i].child[0]].down = path_weight * probability;
            nodes[splits[i].child[1]].down = path_weight - path_weight * probability;
            nodes[i].down = path_weight * (at.slope * deviation);
            nodes[i].up = probability;
        }
        for (size_t i = count; i > 0; i--) {
            const vpoints heavier = nodes[splits[i].child[1]].up;
            const vpoints difference = weights[i].gap + nodes[splits[i].child[0]].up - heavier;
            nodes[i].up = heavier + nodes[i].up * difference;
            ((vpoints *)work.contributions)[splits[i].group] += nodes[i].down * difference;
        }
    }
}
