/* The checks of the gated linear unit and the depthwise convolution. */
#include "matrix/generic/check.h"

#include <inttypes.h>

bool nerv_glu(const nerv_glu_args *args, nerv_error *err) {
    const nerv_matrix *x = args->x;
    const nerv_operand operands[] = {
        {"the input", x, NERV_READ, NERV_FLOATING, x->nrow, nerv_round_up(x->ncol, 2), "an even width"},
        {"the result", args->result, NERV_WRITE, NERV_ONLY(x->type), x->nrow, args->dy ? x->ncol : x->ncol / 2, NULL},
        {"the output's gradient", args->dy, NERV_READ, NERV_ONLY(x->type), x->nrow, x->ncol / 2, "half of the input"},
    };
    if (!NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(x)) nerv_kernels_for(x)->depthwise->glu(args);
    return nerv_finish(x->device, err);
}

bool nerv_depthwise(const nerv_depthwise_args *args, nerv_error *err) {
    enum { MAX_TAPS = 1 << 14 };
    const nerv_matrix *x = args->x, *weight = args->weight;
    int64_t width = weight->ncol, inputs = args->gated ? 2 * width : width;
    if (!args->dy && (!args->result || args->weight_gradient))
        return nerv_fail(err, "without dy it needs an output, and gives no gradient");
    if (weight->nrow > MAX_TAPS || args->left < 0 || args->left >= weight->nrow)
        return nerv_fail(err, "%" PRId64 " of %" PRId64 " taps are to the left; it needs fewer than all, of at most %d",
                         args->left, weight->nrow, MAX_TAPS);
    const nerv_operand operands[] = {
        NERV_PADDED("the input", x, NERV_READ, NERV_FLOATING, args->layout, inputs),
        NERV_PADDED("the result", args->result, NERV_WRITE, NERV_ONLY(x->type), args->layout,
                    args->dy ? inputs : width),
        NERV_PADDED("the output's gradient", args->dy, NERV_READ, NERV_ONLY(x->type), args->layout, width),
        NERV_LEADER("the weight", weight, NERV_READ, NERV_REAL_OF(x)),
        {"the bias", args->bias, NERV_READ, NERV_REAL_OF(x), 1, width, "a value per column"},
        NERV_LIKE("the weight's gradient", args->weight_gradient, NERV_WRITE, weight, "the weight"),
        NERV_LAYOUT(args->layout),
    };
    if (!NERV_ADMIT(err, operands)) return false;
    const nerv_depthwise_kernels *kernels = nerv_kernels_for(x)->depthwise;
    if (args->result && !nerv_is_empty(x)) kernels->filter(args);
    if (args->weight_gradient && width > 0) kernels->weight_gradient(args);
    return nerv_finish(x->device, err);
}
