/* The Conformer's convolution: a gated linear unit, and a filter for each column, under the conventions of ops.h. */
#ifndef NERV_DEPTHWISE_H
#define NERV_DEPTHWISE_H

#include "matrix/generic/layout.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The result is the left half of x times the sigmoid of its right half or, given dy, the gradient at x. */
typedef struct {
    const nerv_matrix *x, *result, *dy;
} nerv_glu_args;
bool nerv_glu(const nerv_glu_args *args, nerv_error *err);

/* y[t] = bias + the sum over k of weight[k] x[t + k - left], column by column, where x is zero outside its utterance;
 * or, given dy, its gradients. Padding is not read, and is written as zero. */
typedef struct {
    const nerv_layout *layout;
    const nerv_matrix *x;
    const nerv_matrix *weight, *bias; /* real; the bias is optional */
    int64_t left;
    bool gated; /* x is twice as wide, and first passes through nerv_glu */

    const nerv_matrix *result;               /* y, or the optional dx */
    const nerv_matrix *dy, *weight_gradient; /* the second is optional too */
} nerv_depthwise_args;
bool nerv_depthwise(const nerv_depthwise_args *args, nerv_error *err);

typedef struct {
    void (*glu)(const nerv_glu_args *args);
    void (*filter)(const nerv_depthwise_args *args); /* writes the result */
    void (*weight_gradient)(const nerv_depthwise_args *args);
} nerv_depthwise_kernels;

#ifdef __cplusplus
}
#endif
#endif
