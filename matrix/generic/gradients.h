/* Ops on all the gradients of a network at once, which take a GPU a few launches however many there are. */
#ifndef NERV_GRADIENTS_H
#define NERV_GRADIENTS_H

#include "matrix/generic/ops.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The gradients of an affine layer, or of a bias alone. They are real, and either is optional. */
typedef struct {
    const nerv_matrix *error;
    const nerv_matrix *input, *weight; /* both or neither: weight = input' error */
    const nerv_matrix *bias;           /* the column sums of the error */
} nerv_gradient_terms;

/* Many of those, on one device. No output may be another's operand. */
typedef struct {
    const nerv_gradient_terms *list;
    int64_t count;
    bool adds; /* to the outputs, which are otherwise overwritten */
    bool tf32; /* as in nerv_product_args */
} nerv_sum_gradients_args;
bool nerv_sum_gradients(const nerv_sum_gradients_args *args, nerv_error *err);

/* Clipping by global norm. With g = scale * factor * gradient, as in nerv_update, and n the norm of all the g together,
 * `clipped` receives factor * min(1, limit / n). A norm that is not finite trips the guard. */
typedef struct {
    const nerv_matrix *clipped;   /* double 1 x 1 */
    const nerv_matrix *gradients; /* `count` of them, of one real type */
    int64_t count;
    const nerv_matrix *factor; /* optional */
    const nerv_matrix *guard;
    double scale, limit;
} nerv_clip_args;
bool nerv_clip_gradients(const nerv_clip_args *args, nerv_error *err);

/* A parameter's step, with its gradient. */
typedef struct {
    nerv_update update;
    const nerv_matrix *gradient; /* like the weight */
    bool clears;                 /* zeroes the gradient afterwards, even if the guard has cancelled the step */
} nerv_pending_update;

/* The parameters must be distinct. */
bool nerv_apply_gradients(const nerv_pending_update *list, int64_t count, nerv_error *err);

#ifdef __cplusplus
}
#endif
#endif
