/* Layer norm, with what surrounds it in a residual network. The conventions are those of ops.h. */
#ifndef NERV_LAYER_NORM_H
#define NERV_LAYER_NORM_H

#include "matrix/generic/matrix.h"

#ifdef __cplusplus
extern "C" {
#endif

/*   s = scale dropout(x) + bypass_scale bypass
 *   y = gain (s - mean) / sqrt(variance + epsilon) + bias, with the moments of each row, and then perhaps SiLU.
 * Given dy it gives the gradients. Then x holds s, and `bypass` and `sum` are gradients and so trade roles. */
typedef struct {
    const nerv_matrix *x;
    const nerv_matrix *gain, *bias; /* real rows */
    double epsilon;
    bool silu;
    const nerv_matrix *result; /* y, or the optional dx */

    const nerv_matrix *bypass, *sum; /* optional; without the second, which receives s, s is just x */
    double scale, bypass_scale;
    double rate; /* this and the next two are nerv_dropout's; 0 drops nothing */
    uint64_t key;
    const nerv_matrix *counter;

    const nerv_matrix *dy;
    /* Real, with any number of rows, each for an equal share of x's. Their column sums are the two gradients. */
    const nerv_matrix *gain_terms, *bias_terms;
} nerv_layer_norm_args;
bool nerv_layer_norm(const nerv_layer_norm_args *args, nerv_error *err);

typedef struct {
    void (*forward)(const nerv_layer_norm_args *args);
    void (*backward)(const nerv_layer_norm_args *args);
} nerv_layer_norm_kernels;

#ifdef __cplusplus
}
#endif
#endif
