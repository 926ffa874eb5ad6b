/* The checks of layer norm. */
#include "matrix/generic/check.h"

bool nerv_layer_norm(const nerv_layer_norm_args *args, nerv_error *err) {
    const nerv_matrix *x = args->x, *terms = args->gain_terms;
    if (args->dy ? !terms || !args->bias_terms : !args->result)
        return nerv_fail(err, "it needs either an output, or dy and room for the terms of both parameters' gradients");
    if (!args->dy && !args->sum && (args->bypass || args->scale != 1 || args->rate != 0))
        return nerv_fail(err, "with a bypass, a scale or dropout it needs room for the sum");
    if (!nerv_check_rate(args->rate, err)) return false;
    int64_t shares = terms ? nerv_max(1, terms->nrow) : 0;
    const nerv_operand operands[] = {
        NERV_LEADER("the input", x, NERV_READ, NERV_FLOATING),
        NERV_LIKE("the result", args->result, NERV_WRITE, x, "the input"),
        NERV_LIKE("the output's gradient", args->dy, NERV_READ, x, "the input"),
        NERV_LIKE("the bypass", args->bypass, args->dy ? NERV_WRITE : NERV_READ, x, "the input"),
        NERV_LIKE("the sum", args->sum, args->dy ? NERV_READ : NERV_WRITE, x, "the input"),
        {"the gain", args->gain, NERV_READ, NERV_REAL_OF(x), 1, x->ncol, "a value per column"},
        {"the bias", args->bias, NERV_READ, NERV_REAL_OF(x), 1, x->ncol, "a value per column"},
        {"the matrix of the gain's terms", terms, NERV_WRITE, NERV_REAL_OF(x), shares, x->ncol, NULL},
        {"the matrix of the bias's terms", args->bias_terms, NERV_WRITE, NERV_REAL_OF(x), shares, x->ncol, NULL},
        {"the counter", args->counter, NERV_READ, NERV_ONLY(NERV_DOUBLE), 1, 1, NULL},
    };
    if (!NERV_ADMIT(err, operands)) return false;
    if (args->dy && x->ncol > 0) nerv_kernels_for(x)->layer_norm->backward(args);
    if (!args->dy && !nerv_is_empty(x)) nerv_kernels_for(x)->layer_norm->forward(args);
    return nerv_finish(x->device, err);
}
