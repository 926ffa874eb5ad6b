/* The checks of the normalising ops. */
#include "matrix/generic/check.h"

static nerv_operand per_column(const char *name, const nerv_matrix *m, bool written, const nerv_matrix *x) {
    return (nerv_operand){name, m, written ? NERV_WRITE : NERV_READ, NERV_REAL_OF(x), 1, x->ncol, "a value per column"};
}

static nerv_operand shared_sums(const nerv_matrix *m, bool written, const nerv_matrix *x) {
    nerv_role role = written ? NERV_WRITE : NERV_READ;
    return (nerv_operand){"the row of sums", m, role, NERV_ONLY(NERV_DOUBLE), 1, 1 + 2 * x->ncol, NULL};
}

bool nerv_batch_norm(const nerv_batch_norm_args *args, nerv_error *err) {
    const nerv_matrix *x = args->x;
    if (args->dy ? !args->gain_gradient || !args->bias_gradient : !args->result && !args->sums)
        return nerv_fail(err, "it needs either an output, or dy and room for the gradients of the gain and the bias");
    bool measures = args->of_batch && !args->dy;
    const nerv_operand operands[] = {
        NERV_PADDED("the input", x, NERV_READ, NERV_FLOATING, args->layout, x->ncol),
        NERV_LIKE("the result", args->result, NERV_WRITE, x, "the input"),
        NERV_LIKE("the output's gradient", args->dy, NERV_READ, x, "the input"),
        per_column("the gain", args->gain, false, x),
        per_column("the bias", args->bias, false, x),
        per_column("the mean", args->mean, measures, x),
        per_column("the variance", args->variance, measures, x),
        per_column("the gain's gradient", args->gain_gradient, true, x),
        per_column("the bias's gradient", args->bias_gradient, true, x),
        shared_sums(args->sums, !args->result, x),
        NERV_LAYOUT(args->layout),
    };
    if (!NERV_ADMIT(err, operands)) return false;
    if (x->ncol > 0) nerv_kernels_for(x)->norm->batch_norm(args);
    return nerv_finish(x->device, err);
}

bool nerv_track_moments(const nerv_track_moments_args *args, nerv_error *err) {
    const nerv_matrix *mean = args->mean;
    const nerv_operand operands[] = {
        {"the mean", mean, NERV_READ, NERV_REALS, 1, mean->ncol, "a value per column"},
        per_column("the variance", args->variance, false, mean),
        per_column("the running mean", args->running_mean, true, mean),
        per_column("the running variance", args->running_variance, true, mean),
        shared_sums(args->sums, false, mean),
        NERV_GUARD(args->guard, NERV_READ),
        NERV_LAYOUT(args->layout),
    };
    if (!NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(mean)) nerv_kernels_for(mean)->norm->track_moments(args);
    return nerv_finish(mean->device, err);
}

bool nerv_orthogonal_step(const nerv_matrix *square, const nerv_matrix *guard, nerv_error *err) {
    const nerv_operand operands[] = {
        {"the matrix", square, NERV_WRITE, NERV_REALS, square->nrow, square->nrow, "a square"},
        NERV_GUARD(guard, NERV_READ),
    };
    if (!NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(square)) nerv_kernels_for(square)->norm->orthogonal_step(square, guard);
    return nerv_finish(square->device, err);
}
