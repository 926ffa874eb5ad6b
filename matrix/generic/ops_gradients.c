/* Clipping and applying all the gradients of a network. */
#include "matrix/generic/check.h"

#include <inttypes.h>

static bool admit_terms(const nerv_gradient_terms *terms, const nerv_matrix *first, nerv_error *err) {
    const nerv_matrix *error = terms->error, *input = terms->input;
    if (!input != !terms->weight) return nerv_fail(err, "an input and its weight's gradient need each other");
    int64_t inputs = input ? input->ncol : 0;
    const nerv_operand operands[] = {
        NERV_LEADER("the first error", first, NERV_READ, NERV_FLOATING),
        NERV_LEADER("another error", error, NERV_READ, NERV_FLOATING),
        {"its input", input, NERV_READ, NERV_ONLY(error->type), error->nrow, inputs, "as high as the error"},
        {"the weight's gradient", terms->weight, NERV_WRITE, NERV_REAL_OF(error), inputs, error->ncol, NULL},
        {"the bias's gradient", terms->bias, NERV_WRITE, NERV_REAL_OF(error), 1, error->ncol, "a value per column"},
    };
    if (!NERV_ADMIT(err, operands)) return false;
    nerv_product_args product = {.c = terms->weight, .a = input, .b = error, .transpose_a = true};
    return !input || nerv_check_product_sizes(&product, err);
}

bool nerv_sum_gradients(const nerv_sum_gradients_args *args, nerv_error *err) {
    if (args->count == 0) return true;
    const nerv_matrix *first = args->list->error;
    for (int64_t i = 0; i < args->count; i++)
        if (!admit_terms(&args->list[i], first, err)) return false;
    for (int type = 0; type < NERV_TYPE_COUNT; type++)
        if (NERV_FLOATING & NERV_ONLY(type)) first->device->kernels[type]->sum_gradients(args);
    if (nerv_finish(first->device, err)) return true;
    err->out_of_memory &= !args->adds; /* a second attempt would add some of them again */
    return false;
}

bool nerv_clip_gradients(const nerv_clip_args *args, nerv_error *err) {
    const nerv_matrix *first = args->gradients;
    if (args->count < 1) return nerv_fail(err, "there are %" PRId64 " gradients; it needs at least 1", args->count);
    if (!(args->limit > 0)) return nerv_fail(err, "the limit is %g; it needs to be above 0", args->limit);
    for (const nerv_matrix *gradient = first; gradient < first + args->count; gradient++) {
        const nerv_operand operands[] = {
            NERV_LEADER("the first gradient", first, NERV_READ, NERV_REALS),
            NERV_LEADER("another gradient", gradient, NERV_READ, NERV_ONLY(first->type)),
            {"the result", args->clipped, NERV_WRITE, NERV_ONLY(NERV_DOUBLE), 1, 1, NULL},
            {"the factor", args->factor, NERV_READ, NERV_ONLY(NERV_DOUBLE), 1, 1, NULL},
            NERV_GUARD(args->guard, NERV_WRITE),
        };
        if (!NERV_ADMIT(err, operands)) return false;
    }
    nerv_kernels_for(first)->clip_gradients(args);
    return nerv_finish(first->device, err);
}

static bool admit_pending(const nerv_pending_update *pending, nerv_error *err) {
    const nerv_matrix *weight = pending->update.weight, *gradient = pending->gradient;
    const nerv_operand operands[] = {
        NERV_LEADER("the weight", weight, NERV_READ, NERV_REALS),
        NERV_LIKE("the gradient", gradient, pending->clears ? NERV_WRITE : NERV_READ, weight, "the weight"),
    };
    return NERV_ADMIT(err, operands) && nerv_admit_update(&pending->update, gradient, gradient, err);
}

bool nerv_apply_gradients(const nerv_pending_update *list, int64_t count, nerv_error *err) {
    for (int64_t i = 0; i < count; i++)
        if (!admit_pending(&list[i], err)) return false;
    /* A kernel takes a run of one device and type. */
    for (int64_t begin = 0, end = 0; begin < count; begin = end) {
        const nerv_matrix *first = list[begin].gradient;
        while (end < count && list[end].gradient->device == first->device && list[end].gradient->type == first->type)
            end++;
        nerv_kernels_for(first)->apply_gradients(list + begin, end - begin);
        if (!nerv_finish(first->device, err)) return false;
    }
    return true;
}
