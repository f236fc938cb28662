/* Explains a block of rows with one row per lane. The traversal is depth first, so only one
 * path's frames are live, and they stay in the L1 cache. */

#pragma once

#include "quadrature.h"

#define EACH_POINT(q) TS_UNROLL for (size_t q = 0; q < points; q++)

/* A node's path weight until it is closed, and then its value. */
typedef struct {
    vreals at[BLOCK_VECTORS][TS_SHAP_POINTS];
} ts_node;

/* One per depth: the two siblings there, and what is needed to close the open one. */
typedef struct {
    ts_node sides[2];
    vreals deviation[BLOCK_VECTORS];
    _Alignas(TS_ALIGNMENT) ts_real present[TS_ALIGNMENT / sizeof(ts_real)];
    ts_real slope[TS_ALIGNMENT / sizeof(ts_real)];
    size_t open;
} ts_frame;

static const _Alignas(TS_ALIGNMENT) ts_node leaf_node;

TS_INLINE vreals compute_deviation(ts_rows lighter, ts_rows heavier, size_t vector,
                                   ts_real fraction) {
    const size_t first = vector * REAL_LANES;
    return (
        vreals)((expand_mask(lighter >> first, sizeof(ts_real)) &
                 (vquads)splat_real(1 - fraction)) |
                (expand_mask(heavier >> first, sizeof(ts_real)) & (vquads)splat_real(-fraction)));
}

TS_INLINE void close_split(const ts_work *work, const ts_tree *tree, ts_frame *frame, size_t points,
                           size_t vectors) {
    const ts_split_node *split = tree->splits + frame->open;
    const ts_real fraction = tree->weights[frame->open].fraction,
                  gap = tree->weights[frame->open].gap;
    const ts_node *lighter = split->child[0] ? &frame[1].sides[0] : &leaf_node;
    const ts_node *heavier = split->child[1] ? &frame[1].sides[1] : &leaf_node;
    ts_node *node = &frame->sides[split->position & 1];
    vreals *contributions = get_contributions(work, split->group);
    ts_real present[TS_SHAP_POINTS], slope[TS_SHAP_POINTS];
    EACH_POINT(q) present[q] = frame->present[q], slope[q] = frame->slope[q];
    for (size_t v = 0; v < vectors; v++) {
        const vreals deviation = frame->deviation[v];
        vreals sum = -(vreals){0};
        EACH_POINT(q) {
            const vreals base = heavier->at[v][q], difference = gap + lighter->at[v][q] - base;
            sum += node->at[v][q] * slope[q] * difference;
            node->at[v][q] = base + (fraction + present[q] * deviation) * difference;
        }
        contributions[v] += sum * deviation;
    }
}

TS_INLINE void explain_points(const ts_work *shared, const ts_tree *shared_tree, size_t first_point,
                              size_t points) {
    const ts_work work = *shared;
    const ts_tree tree = *shared_tree;
    const size_t vectors = (work.rows + REAL_LANES - 1) / REAL_LANES;
    ts_frame *const frames = work.frames;
    for (size_t v = 0; v < vectors; v++)
        EACH_POINT(q) frames->sides[0].at[v][q] = splat_real(tree.weight[first_point + q]);

    for (size_t i = 1; i <= tree.split_count; i++) {
        const ts_split_node *split = tree.splits + i;
        const ts_split_weights weights = tree.weights[i];
        const ts_rows *edges = update_edges(&work, split, i), lighter = edges[0],
                      heavier = edges[1];
        ts_frame *frame = frames + split->position / 2;
        ts_node *node = &frame->sides[split->position & 1];
        for (size_t q = 0; q < points; q += POINT_LANES) {
            const ts_presence at = compute_presence(load_points(tree.t + first_point + q),
                                                    load_points(tree.complement + first_point + q),
                                                    weights.path_fraction);
            *(vpoints *)(frame->present + q) = at.present;
            *(vpoints *)(frame->slope + q) = at.slope;
        }
        ts_real present[TS_SHAP_POINTS], slope[TS_SHAP_POINTS];
        EACH_POINT(q) present[q] = frame->present[q], slope[q] = frame->slope[q];

        if (split->child[0] | split->child[1]) {
            frame->open = i;
            for (size_t v = 0; v < vectors; v++) {
                const vreals deviation = frame->deviation[v] =
                    compute_deviation(lighter, heavier, v, weights.fraction);
                EACH_POINT(q) {
                    const vreals path_weight = node->at[v][q];
                    const vreals taken = path_weight * (weights.fraction + present[q] * deviation);
                    frame[1].sides[0].at[v][q] = taken;
                    frame[1].sides[1].at[v][q] = path_weight - taken;
                }
            }
            continue;
        }

        /* Between two leaves the difference is the gap, so the split closes at once. */
        vreals *contributions = get_contributions(&work, split->group);
        for (size_t v = 0; v < vectors; v++) {
            const vreals change =
                compute_deviation(lighter, heavier, v, weights.fraction) * weights.gap;
            vreals sum = -(vreals){0};
            EACH_POINT(q) {
                sum += node->at[v][q] * slope[q];
                node->at[v][q] = weights.fraction * weights.gap + present[q] * change;
            }
            contributions[v] += sum * change;
        }
        const ts_frame *next = frames + (i < tree.split_count ? split[1].position / 2 : 0);
        while (frame > next) close_split(&work, &tree, --frame, points, vectors);
    }
}

/* A constant number of points keeps their values in registers. */
TS_NOINLINE void explain_block(const ts_work *work, const ts_tree *tree) {
    for (size_t point = 0; point < tree->points; point += TS_SHAP_POINTS) {
        const size_t left = tree->points - point;
        if (left == 1) explain_points(work, tree, point, 1);
        else if (left == 2) explain_points(work, tree, point, 2);
        else if (left == 3) explain_points(work, tree, point, 3);
        else explain_points(work, tree, point, 4);
    }
}
