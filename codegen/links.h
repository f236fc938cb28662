/* Link functions: each turns one row's `count` scores into predictions, in place.
 * They repeat their source libraries operation for operation, so do not simplify them.
 *
 * The includer defines `ts_real` (float or double) and, for that type, ts_exp and ts_log1p. */

static inline void ts_link_identity(ts_real *scores, size_t count) { (void)scores, (void)count; }

static inline void ts_link_sigmoid(ts_real *scores, size_t count) {
    for (size_t i = 0; i < count; i++) {
        ts_real exponent = -scores[i];
        if (sizeof(ts_real) == 4 && exponent > (ts_real)88.7) exponent = (ts_real)88.7;
        scores[i] = 1 / (1 + ts_exp(exponent));
    }
}

static inline void ts_link_softmax(ts_real *scores, size_t count) {
    ts_real greatest = scores[0];
    double total = 0;
    for (size_t i = 1; i < count; i++) greatest = scores[i] > greatest ? scores[i] : greatest;
    for (size_t i = 0; i < count; i++) scores[i] = ts_exp(scores[i] - greatest);
    for (size_t i = 0; i < count; i++) total += (double)scores[i];
    for (size_t i = 0; i < count; i++) scores[i] /= (ts_real)total;
}

static inline void ts_link_exp(ts_real *scores, size_t count) {
    for (size_t i = 0; i < count; i++) scores[i] = ts_exp(scores[i]);
}

static inline void ts_link_signed_square(ts_real *scores, size_t count) {
    for (size_t i = 0; i < count; i++) scores[i] *= scores[i] < 0 ? -scores[i] : scores[i];
}

static inline void ts_link_softplus(ts_real *scores, size_t count) {
    for (size_t i = 0; i < count; i++) scores[i] = ts_log1p(ts_exp(scores[i]));
}

static inline void ts_link_step(ts_real *scores, size_t count) {
    for (size_t i = 0; i < count; i++) scores[i] = (ts_real)(scores[i] > 0);
}

static inline void ts_link_sorted(ts_real *scores, size_t count) {
    for (size_t i = 1; i < count; i++) {
        ts_real score = scores[i];
        size_t index = i;
        for (; index > 0 && scores[index - 1] > score; index--) scores[index] = scores[index - 1];
        scores[index] = score;
    }
}

static inline void ts_link_rising(ts_real *scores, size_t count) {
    for (size_t i = 1; i < count; i++) {
        ts_real score = scores[i];
        ts_real softplus = score > 0 ? score + ts_log1p(ts_exp(-score)) : ts_log1p(ts_exp(score));
        scores[i] = scores[i - 1] + ((ts_real)1e-6 + softplus);
    }
}

static inline void ts_link_mean_and_variance(ts_real *scores, size_t count) {
    for (size_t i = 1; i < count; i++) scores[i] = ts_exp(2 * scores[i]);
}

/* XGBoost's survival:aft works in double and narrows. Needs <math.h>; edge builds use exp. */
static inline void ts_link_wide_exp(ts_real *scores, size_t count) {
    for (size_t i = 0; i < count; i++) scores[i] = (ts_real)exp((double)scores[i]);
}

/* ONNX's softmax, in which a score of zero stays zero. */
static inline void ts_link_softmax_zero(ts_real *scores, size_t count) {
    ts_real greatest = scores[0];
    double total = 0;
    for (size_t i = 1; i < count; i++) greatest = scores[i] > greatest ? scores[i] : greatest;
    for (size_t i = 0; i < count; i++) {
        int is_zero = scores[i] <= (ts_real)1e-7f && scores[i] >= (ts_real)-1e-7f;
        scores[i] = is_zero ? scores[i] * ts_exp(-greatest) : ts_exp(scores[i] - greatest);
        total += (double)scores[i];
    }
    for (size_t i = 0; i < count; i++) scores[i] /= (ts_real)total;
}

/* ONNX Runtime's approximation, always in float. Needs <math.h>; edge builds refuse it. */
static inline void ts_link_probit(ts_real *scores, size_t count) {
    for (size_t i = 0; i < count; i++) {
        float centred = 2 * (float)scores[i] - 1;
        float logarithm = (float)log((double)((1 - centred) * (1 + centred)));
        float middle = 2 / (3.14159265f * 0.147f) + logarithm / 2;
        float size = sqrtf(sqrtf(middle * middle - 1 / 0.147f * logarithm) - middle);
        scores[i] = (ts_real)(1.41421356f * (centred < 0 ? -size : size));
    }
}

/* Every link, in the order of treesmith.model.links.LINKS. */
#define TS_LINKS(X)                                                                         \
    X(identity) X(sigmoid) X(softmax) X(exp) X(signed_square) X(softplus) X(step) X(sorted) \
    X(rising) X(mean_and_variance) X(wide_exp) X(softmax_zero) X(probit)
