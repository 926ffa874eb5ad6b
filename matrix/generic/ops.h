/* Operations on matrices. Each checks its operands, queues the work on their device and returns; on a GPU only
 * a copy to the host waits. Operands share one device and type unless a comment says otherwise, and an output
 * may not overlap an input unless it "may be" that input. `real` is nerv_real_type of the main operand.
 * A label or index that lies on a GPU is checked there, and a later call reports the fault. */
#ifndef NERV_OPS_H
#define NERV_OPS_H

#include "matrix/generic/matrix.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Moving elements; any type ---- */

bool nerv_fill(const nerv_matrix *dst, double value, nerv_error *err);

/* Copies between any devices and types; the two may overlap. Conversion to integers truncates and saturates. */
bool nerv_copy(const nerv_matrix *dst, const nerv_matrix *src, nerv_error *err);

bool nerv_transpose(const nerv_matrix *dst, const nerv_matrix *src, nerv_error *err);

/* Row i of dst is rows r - context .. r + context of src, side by side, where r = index[i]. Rows outside
 * [bounds[r][0], bounds[r][1]) repeat the nearest one inside. */
typedef struct {
    const nerv_matrix *dst, *src;
    const nerv_matrix *index;  /* a row or column of whole numbers, of any type; NULL for r = i */
    const nerv_matrix *bounds; /* integer, src->nrow x 2; NULL for the whole of src */
    int64_t context;
} nerv_gather_args;
bool nerv_gather(const nerv_gather_args *args, nerv_error *err);

/* Row index[i] of dst becomes row i of src; the last of equal indices wins. */
bool nerv_scatter(const nerv_matrix *dst, const nerv_matrix *src, const nerv_matrix *index, nerv_error *err);

/* Fails unless all of a host matrix's elements are whole numbers in [0, limit). */
bool nerv_check_indices(const nerv_matrix *index, int64_t limit, const char *what, nerv_error *err);

/* dst[i][j] = src[i][j / step + (j % step) * (ncol / step)]. */
bool nerv_rearrange(const nerv_matrix *dst, const nerv_matrix *src, int64_t step, nerv_error *err);

/* dst[i][j] = (labels[i] == j); labels is a column of any type. */
bool nerv_one_hot(const nerv_matrix *dst, const nerv_matrix *labels, nerv_error *err);

/* ---- Element-wise arithmetic ---- */

typedef enum {
#define MAP_OP(name, inputs, scalars, formula) NERV_MAP_##name,
#include "matrix/generic/map_ops.def"
#undef MAP_OP
    NERV_MAP_COUNT
} nerv_map_op;

typedef struct {
    const char *name;
    int inputs, scalars;
} nerv_map_signature;
extern const nerv_map_signature nerv_map_signatures[NERV_MAP_COUNT];

/* The text of each op's gradients at a and b, which tells what they read; NULL for an op that has none. */
extern const char *const nerv_map_gradients[NERV_MAP_COUNT][2];

typedef enum { NERV_SAME_SHAPE, NERV_ONE_ROW, NERV_ONE_COLUMN } nerv_broadcast;

/* dst = op(a, b); dst may be a or b. */
typedef struct {
    nerv_map_op op;
    const nerv_matrix *dst, *a, *b;
    nerv_broadcast broadcast; /* b's shape */
    double alpha, beta;
} nerv_map_args;
bool nerv_map(const nerv_map_args *args, nerv_error *err);

/* ---- Random numbers: each element is a function of the key and its row-major position ---- */

typedef enum { NERV_UNIFORM, NERV_NORMAL } nerv_distribution;

/* dst = offset + scale * x, with x uniform in [0, 1) or standard normal. */
typedef struct {
    const nerv_matrix *dst;
    nerv_distribution distribution;
    double offset, scale;
    uint64_t key;
} nerv_random_args;
bool nerv_random(const nerv_random_args *args, nerv_error *err);

/* Drops each element with probability `rate` and scales the others by 1 / (1 - rate); dst may be src.
 * Dropped elements are -0 and kept zeros +0, so that the output is its own mask. */
typedef struct {
    const nerv_matrix *dst, *src;
    double rate;
    uint64_t key;
    const nerv_matrix *counter; /* double 1 x 1, mixed into the key on the device so that replays differ */
} nerv_dropout_args;
bool nerv_dropout(const nerv_dropout_args *args, nerv_error *err);

/* The key of the n-th stream under `key`. */
uint64_t nerv_derive_key(uint64_t key, uint64_t n);

/* A uniform shuffle of 0 .. n - 1. */
void nerv_permutation(int64_t *order, int64_t n, uint64_t key);

/* ---- Reductions and softmax ---- */

bool nerv_row_sum(const nerv_matrix *dst /* real nrow x 1 */, const nerv_matrix *src, nerv_error *err);
bool nerv_column_sum(const nerv_matrix *dst /* real 1 x ncol */, const nerv_matrix *src, nerv_error *err);

/* Each row's largest element and, unless `index` is NULL, its first position; both are real nrow x 1.
 * NaN counts as largest. A row without elements gives -inf at -1. */
bool nerv_row_max(const nerv_matrix *dst, const nerv_matrix *index, const nerv_matrix *src, nerv_error *err);

/* The sum of all elements, or of their squares, into a double 1 x 1. */
bool nerv_total(const nerv_matrix *dst, const nerv_matrix *src, bool squares, nerv_error *err);

/* By row; dst may be src. */
typedef struct {
    const nerv_matrix *dst, *src;
    const nerv_matrix *index; /* optional, as in nerv_row_max */
    bool log;
} nerv_softmax_args;
bool nerv_softmax(const nerv_softmax_args *args, nerv_error *err);

/* dx = y (dy - sum(dy y)) by row; dx may be dy or y. */
bool nerv_softmax_grad(const nerv_matrix *dx, const nerv_matrix *dy, const nerv_matrix *y, nerv_error *err);

/* ---- Training ---- */

/* A guard is a double 1 x NERV_GUARD_SIZE matrix on the device. A loss trips it when it is not finite or meets
 * a bad label, and the updates of that step then do nothing. */
enum {
    NERV_GUARD_TRIPPED,
    NERV_GUARD_STEPS,    /* steps that were applied */
    NERV_GUARD_SKIPPED,  /* steps that were not */
    NERV_GUARD_IN_A_ROW, /* skipped since the last that was applied */
    NERV_GUARD_SIZE
};

/* Counts the step that has ended and resets the guard for the next. */
bool nerv_guard_advance(const nerv_matrix *guard, nerv_error *err);

/* Books a real column of losses as nerv_cross_entropy does its own, none as correct. The guard is optional, as is
 * a column of weights. */
bool nerv_tally(const nerv_matrix *tally, const nerv_matrix *guard, const nerv_matrix *losses,
                const nerv_matrix *weights, nerv_error *err);

/* Distributions from sparse posteriors: dst[i][j] is the sum of shares[i][k] over the k with labels[i][k] = j. Labels
 * are integers, and those outside dst add nothing. Without `shares`, each counts 1. */
bool nerv_spread_labels(const nerv_matrix *dst, const nerv_matrix *labels, const nerv_matrix *shares, nerv_error *err);

/* Softmax and cross-entropy by row, with any of its results. */
typedef struct {
    const nerv_matrix *logits;
    const nerv_matrix *labels;         /* a column of any type, or NULL ... */
    const nerv_matrix *targets;        /* ... and real distributions, shaped like the logits */
    const nerv_matrix *weights;        /* optional real column that scales the gradient */
    const nerv_matrix *log_likelihood; /* optional real column */
    const nerv_matrix *gradient;       /* optional: softmax - target; may be the logits */
    const nerv_matrix *tally;          /* optional double nrow x 3; row i gains its loss, 1 if correct, and 1 */
    const nerv_matrix *guard;          /* optional; a row that trips it is not tallied */
    const char *site;                  /* names the caller in the message about a bad label */
    bool weighs_tally;                 /* the weights also scale what each row adds to the tally */
    double smoothing;                  /* the share of each target that is spread evenly over the classes */
} nerv_cross_entropy_args;
bool nerv_cross_entropy(const nerv_cross_entropy_args *args, nerv_error *err);

/* Optimizer settings are a double 1 x NERV_SETTING_COUNT matrix on the device, so that replays see changes. */
enum { NERV_LRATE, NERV_MOMENTUM, NERV_WCOST, NERV_BETA2, NERV_EPSILON, NERV_SETTING_COUNT };

/* One step on one parameter, with g = scale * factor * gradient.
 *   SGD:   first = momentum first + g;  weight = (weight - lrate (1 - momentum) first) (1 - lrate wcost)
 *   AdamW: where `second` is given; momentum is its beta1. */
typedef struct {
    const nerv_matrix *weight, *first, *second; /* real */
    const nerv_matrix *rounded;                 /* optional: receives the new weights as bf16 */
    const nerv_matrix *settings;
    const nerv_matrix *guard;  /* optional */
    const nerv_matrix *factor; /* optional double 1 x 1, for what changes between replays */
    double scale;
    int64_t steps; /* taken before this one, beyond those that the guard has counted */
    bool decays;   /* whether wcost applies */
} nerv_update;

/* The gradient is shaped like the weight or, for a weight of one row, has any number of rows to be summed. */
bool nerv_apply_gradient(const nerv_update *update, const nerv_matrix *gradient, nerv_error *err);

/* ---- Products ---- */

/* Turns a product into a convolution down the rows of `a`, which are never copied. With a_t[r] = a[r + first + t step]
 * (zero outside a), and b_t and c_t the t-th of `count` equal blocks of rows, op(a) op(b) stands for
 *   the sum of a_t op(b_t)   or, if a is transposed (b then is not),   c_t = a_t' b. */
typedef struct {
    int64_t count; /* 0 for a plain product */
    int64_t first, step;
} nerv_taps;

/* c = activation(alpha op(a) op(b) + beta c + bias, aux). With beta 0, c is not read. */
typedef struct {
    const nerv_matrix *c; /* of a's type or, without bias and activation, real */
    const nerv_matrix *a, *b;
    bool transpose_a, transpose_b;
    nerv_taps taps;
    double alpha, beta;
    const nerv_matrix *bias;   /* optional real row */
    nerv_map_op activation;    /* one without scalars */
    const nerv_matrix *aux;    /* its second input, like c */
    const nerv_matrix *sums;   /* optional, like c: receives the activation's first input */
    const nerv_update *update; /* replaces c and all that follows it: op(a) op(b) is applied as a gradient */
    bool tf32;                 /* lets a GPU round float inputs to 10 bits */
    bool steady;               /* b is to be used often before it is written, which repays a host's packed copy */
    int64_t margin;            /* rows at each end of c that are padding, and may get zeros in place of results */
} nerv_product_args;
bool nerv_product(const nerv_product_args *args, nerv_error *err);

#ifdef __cplusplus
}
#endif
#endif
