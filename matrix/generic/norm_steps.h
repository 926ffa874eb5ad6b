/* The arithmetic of norm.h, for all back ends and types. They include element.h and define MATH(function) first. */
#ifndef NERV_NORM_STEPS_H
#define NERV_NORM_STEPS_H

#include "matrix/generic/formulas.h"

NERV_INLINE real inverse_deviation(real variance, real epsilon) { return 1 / MATH(sqrt)(variance + epsilon); }

/* ---- Batch norm ----
 * Both directions first sum u and u (x - centre) down each column, with u = x - centre on the way forward and u = dy
 * on the way back. Their results then lie on a line in x and dy. */

/* A nerv_batch_norm_args by value, fit to hand to a kernel. Absent matrices have NULL data. */
typedef struct {
    nerv_matrix x, dy, result;
    const int32_t *owner, *frames;
    const elem *first_frame; /* NULL where there are no rows */
    const real *gain, *bias;
    real *mean, *variance, *gain_gradient, *bias_gradient;
    double *sums;
    real epsilon;
    bool of_batch, through_relu;
} batch_norm_job;

NERV_INLINE batch_norm_job batch_norm_job_of(const nerv_batch_norm_args *args) {
    batch_norm_job job = {*args->x,
                          optional(args->dy),
                          optional(args->result),
                          args->layout->owner,
                          args->layout->frames,
                          args->x->nrow ? row_of(args->x, nerv_min(args->layout->gap, args->x->nrow - 1)) : NULL,
                          real_row_of(args->gain, 0),
                          real_row_of(args->bias, 0),
                          real_row_of(args->mean, 0),
                          real_row_of(args->variance, 0),
                          (real *)optional(args->gain_gradient).data,
                          (real *)optional(args->bias_gradient).data,
                          (double *)optional(args->sums).data,
                          (real)args->epsilon,
                          args->of_batch,
                          args->through_relu};
    return job;
}

NERV_INLINE bool is_given_sums(const batch_norm_job *job) { return job->sums && job->result.data; }
NERV_INLINE bool needs_sums(const batch_norm_job *job) {
    return (job->of_batch || job->dy.data) && !is_given_sums(job);
}

/* Squares about a value from the column itself keep their digits, however far its mean is from zero. */
NERV_INLINE real centre_of(const batch_norm_job *job, int64_t col) {
    return job->dy.data ? job->mean[col] : job->first_frame ? widen(job->first_frame[col]) : 0;
}

typedef struct {
    real by_x, by_dy, shift;
} column_line;

/* Each part of a batch has a centre of its own, so on the way forward it shares the sums of x and of its squares. */
NERV_INLINE void share_sums(const batch_norm_job *job, int64_t col, double sum, double cross_sum) {
    double frames = *job->frames, centre = job->dy.data ? 0 : centre_of(job, col);
    if (col == 0) job->sums[0] = frames;
    job->sums[1 + 2 * col] = sum + frames * centre;
    job->sums[2 + 2 * col] = cross_sum + centre * (2 * sum + frames * centre);
}

/* Turns a column's sums into its line. Whoever `records` also writes the moments, or the parameters' gradients. */
NERV_INLINE column_line line_of(const batch_norm_job *job, int64_t col, real sum, real cross_sum, bool records) {
    real frames = (real)*job->frames, centre = centre_of(job, col), mean, variance;
    bool given = is_given_sums(job);
    if (given) {
        double all = job->sums[0], total = job->sums[1 + 2 * col], cross_total = job->sums[2 + 2 * col];
        if (!job->dy.data && all > 0) centre = (real)(total / all), cross_total -= total * total / all, total = 0;
        frames = (real)all, sum = (real)total, cross_sum = (real)cross_total;
    } else if (job->sums && records) {
        share_sums(job, col, sum, cross_sum);
    }
    real share = frames > 0 ? 1 / frames : 0;
    if (job->of_batch && !job->dy.data) {
        mean = centre + share * sum;
        variance = share * (cross_sum - share * sum * sum);
        variance = variance < 0 ? 0 : variance;
        if (records) job->mean[col] = mean, job->variance[col] = variance;
    } else {
        mean = job->mean[col], variance = job->variance[col];
    }
    real inverse = inverse_deviation(variance, job->epsilon), slope = job->gain[col] * inverse;
    column_line line = {slope, 0, job->bias[col]};
    if (job->dy.data) {
        if (records && !given) job->gain_gradient[col] = inverse * cross_sum, job->bias_gradient[col] = sum;
        real pull = job->of_batch ? -slope * share : 0;
        line.by_x = pull * inverse * inverse * cross_sum, line.by_dy = slope, line.shift = pull * sum;
    }
    line.shift -= line.by_x * mean;
    return line;
}

/* The result for one element. On the way forward dy is not read. */
NERV_INLINE real line_at(real by_x, real by_dy, real shift, real x, real dy, bool backward, bool through_relu) {
    real y = by_x * x + shift;
    return !backward ? y : through_relu && !(x > 0) ? 0 : by_dy * dy + y;
}

/* A single frame says nothing about the variance. */
NERV_INLINE void track_column(real *running_mean, real *running_variance, real mean, real variance, real momentum,
                              const int32_t *own_frames, const double *sums) {
    real frames = sums ? (real)*sums : (real)*own_frames;
    if (frames > 0) *running_mean += momentum * (mean - *running_mean);
    if (frames > 1) *running_variance += momentum * (variance * frames / (frames - 1) - *running_variance);
}

/* ---- The semi-orthogonal constraint, as in Kaldi's factorised TDNN ---- */

typedef struct {
    real diagonal, slope; /* D = diagonal I + slope P */
} orthogonal_rule;

/* From the trace of P and the sum of its squares. A step at full speed converges quadratically, but only from near. */
NERV_INLINE orthogonal_rule orthogonal_rule_of(double trace, double squares, int64_t size, const double *guard) {
    orthogonal_rule rule = {0, 0};
    if (is_tripped(guard) || !(squares > 0)) return rule;
    double unevenness = squares * (double)size / (trace * trace);
    double speed = unevenness > 1.1 ? 0.125 : unevenness > 1.02 ? 0.25 : 0.5;
    rule.diagonal = (real)speed, rule.slope = (real)(-speed * trace / squares);
    return rule;
}

#endif
