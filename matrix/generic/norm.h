/* Normalisation: of columns over a batch, and of a factorised layer's weights. The conventions are those of
 * ops.h. Every matrix that is not shaped like x is real, and all but the square one have a value per column of x. */
#ifndef NERV_NORM_H
#define NERV_NORM_H

#include "matrix/generic/layout.h"

#ifdef __cplusplus
extern "C" {
#endif

/* y = gain (x - mean) / sqrt(variance + epsilon) + bias or, given dy, its gradients. Padding is left out of all sums,
 * and written as zero. */
typedef struct {
    const nerv_layout *layout;
    const nerv_matrix *x, *gain, *bias;
    const nerv_matrix *mean, *variance;
    double epsilon;
    bool of_batch; /* the moments are those of x: written on the way forward, and differentiated on the way back */

    const nerv_matrix *result; /* y, or the optional dx */
    const nerv_matrix *dy, *gain_gradient, *bias_gradient;
    bool through_relu; /* dx is the gradient at the input of the ReLU that made x */

    /* A batch that is spread over ranks takes two calls in each direction. One without a result writes this part's
     * `sums`, and the gradients of the gain and the bias. Once the sums are those of all parts, one with a result
     * takes them for the batch's. They are double 1 x (1 + 2 columns): the frames, and two sums for each column. */
    const nerv_matrix *sums;
} nerv_batch_norm_args;
bool nerv_batch_norm(const nerv_batch_norm_args *args, nerv_error *err);

/* Moves running moments by `momentum` of the way to a batch's, whose variance is first made unbiased. */
typedef struct {
    const nerv_layout *layout;
    const nerv_matrix *running_mean, *running_variance, *mean, *variance;
    double momentum;
    const nerv_matrix *guard; /* optional; nothing moves if it is tripped */
    const nerv_matrix *sums;  /* optional, as in nerv_batch_norm; their count of frames replaces the layout's */
} nerv_track_moments_args;
bool nerv_track_moments(const nerv_track_moments_args *args, nerv_error *err);

/* Replaces the square P = W' W by the D for which W + W D is a step towards orthogonal columns of equal length, at
 * W's own scale. D is zero behind a tripped guard, which is optional. */
bool nerv_orthogonal_step(const nerv_matrix *square, const nerv_matrix *guard, nerv_error *err);

typedef struct {
    void (*batch_norm)(const nerv_batch_norm_args *args); /* x may have no rows */
    void (*track_moments)(const nerv_track_moments_args *args);
    void (*orthogonal_step)(const nerv_matrix *square, const nerv_matrix *guard);
} nerv_norm_kernels;

#ifdef __cplusplus
}
#endif
#endif
