/* The arithmetic of layer_norm.h, for all back ends and types. They include element.h and define MATH(function)
 * first. `normal` is s at mean 0 and deviation 1. */
#ifndef NERV_LAYER_NORM_STEPS_H
#define NERV_LAYER_NORM_STEPS_H

#include "matrix/generic/norm_steps.h"

/* A nerv_layer_norm_args by value, fit to hand to a kernel. Absent matrices have NULL data. */
typedef struct {
    nerv_matrix x, result, bypass, sum, dy, gain_terms, bias_terms;
    const real *gain, *bias;
    const double *counter;
    uint64_t key;
    real epsilon, scale, bypass_scale; /* the second makes up for dropout too */
    float rate;
    bool silu;
} layer_norm_job;

NERV_INLINE layer_norm_job layer_norm_job_of(const nerv_layer_norm_args *args) {
    layer_norm_job job = {*args->x,
                          optional(args->result),
                          optional(args->bypass),
                          optional(args->sum),
                          optional(args->dy),
                          optional(args->gain_terms),
                          optional(args->bias_terms),
                          real_row_of(args->gain, 0),
                          real_row_of(args->bias, 0),
                          (const double *)optional(args->counter).data,
                          args->key,
                          (real)args->epsilon,
                          (real)(args->scale / (1 - args->rate)),
                          (real)args->bypass_scale,
                          (float)args->rate,
                          args->silu};
    return job;
}

NERV_INLINE real layer_norm_output(real normal, real gain, real bias, bool silu) {
    return map_formula(silu ? NERV_MAP_silu : NERV_MAP_identity, gain * normal + bias, 0, 0, 0);
}

/* The gradient before the activation. */
NERV_INLINE real layer_norm_error(real dy, real normal, real gain, real bias, bool silu) {
    return map_formula(silu ? NERV_MAP_silu_grad : NERV_MAP_identity, dy, gain * normal + bias, 0, 0);
}

/* The gradient at s, where u is the gain times that error, and the two means are over the row. */
NERV_INLINE real layer_norm_gradient(real normal, real u, real inverse, real mean_u, real mean_u_normal) {
    return inverse * (u - mean_u - normal * mean_u_normal);
}

#endif
