/* Ops that place elements without computing with them. */
#include "matrix/generic/check.h"

#include <inttypes.h>

bool nerv_fill(const nerv_matrix *dst, double value, nerv_error *err) {
    const nerv_operand operands[] = {NERV_LEADER("the matrix", dst, NERV_WRITE, NERV_ANY_TYPE)};
    if (!NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(dst)) nerv_kernels_for(dst)->fill(dst, value);
    return nerv_finish(dst->device, err);
}

bool nerv_transpose(const nerv_matrix *dst, const nerv_matrix *src, nerv_error *err) {
    const nerv_operand operands[] = {
        NERV_LEADER("the source", src, NERV_READ, NERV_ANY_TYPE),
        {"the output", dst, NERV_WRITE, NERV_ONLY(src->type), src->ncol, src->nrow, "the source's shape transposed"},
    };
    if (!NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(dst)) nerv_kernels_for(dst)->transpose(dst, src);
    return nerv_finish(dst->device, err);
}

/* `count` indices, as a row or a column. */
static nerv_operand index_operand(const nerv_matrix *index, int64_t count, const char *reason) {
    bool column = index && index->ncol == 1 && index->nrow != 1;
    return (nerv_operand){"the index", index, NERV_READ, NERV_ANY_TYPE, column ? count : 1, column ? 1 : count, reason};
}

bool nerv_gather(const nerv_gather_args *args, nerv_error *err) {
    const nerv_matrix *dst = args->dst, *src = args->src;
    int64_t width;
    if (args->context < 0 || args->context > INT32_MAX ||
        __builtin_mul_overflow(src->ncol, 2 * args->context + 1, &width))
        return nerv_fail(err, "the context is %" PRId64 "; it needs to be a number of rows, from 0", args->context);
    const nerv_operand operands[] = {
        NERV_LEADER("the source", src, NERV_READ, NERV_ANY_TYPE),
        {"the output", dst, NERV_WRITE, NERV_ONLY(src->type), args->index ? dst->nrow : src->nrow, width,
         args->context ? "the source's width for each frame of context" : "as wide as the source"},
        index_operand(args->index, dst->nrow, "an entry per row of the output"),
        {"the bounds", args->bounds, NERV_READ, NERV_ONLY(NERV_INT), src->nrow, 2, "a range per row of the source"},
    };
    if (!NERV_ADMIT(err, operands) || !nerv_admit_indices(args->index, src->nrow, "index", err)) return false;
    if (!nerv_is_empty(dst)) nerv_kernels_for(dst)->gather(args);
    return nerv_finish(dst->device, err);
}

bool nerv_scatter(const nerv_matrix *dst, const nerv_matrix *src, const nerv_matrix *index, nerv_error *err) {
    const nerv_operand operands[] = {
        NERV_LEADER("the output", dst, NERV_WRITE, NERV_ANY_TYPE),
        {"the source", src, NERV_READ, NERV_ONLY(dst->type), src->nrow, dst->ncol, "as wide as the output"},
        index_operand(index, src->nrow, "an entry per row of the source"),
    };
    if (!NERV_ADMIT(err, operands) || !nerv_admit_indices(index, dst->nrow, "index", err)) return false;
    if (!nerv_is_empty(src)) nerv_kernels_for(dst)->scatter(dst, src, index);
    return nerv_finish(dst->device, err);
}

bool nerv_rearrange(const nerv_matrix *dst, const nerv_matrix *src, int64_t step, nerv_error *err) {
    if (step < 1 || src->ncol % step != 0)
        return nerv_fail(err, "the step is %" PRId64 "; it needs to be a positive divisor of the %" PRId64 " columns",
                         step, src->ncol);
    const nerv_operand operands[] = {
        NERV_LEADER("the output", dst, NERV_WRITE, NERV_ANY_TYPE),
        NERV_LIKE("the source", src, NERV_READ, dst, "the output"),
    };
    if (!NERV_ADMIT(err, operands)) return false;
    if (step == 1) return nerv_copy(dst, src, err);
    if (!nerv_is_empty(dst)) nerv_kernels_for(dst)->rearrange(dst, src, step);
    return nerv_finish(dst->device, err);
}

bool nerv_one_hot(const nerv_matrix *dst, const nerv_matrix *labels, nerv_error *err) {
    if (dst->ncol == 0 && dst->nrow > 0) return nerv_fail(err, "there are 0 classes; labels need at least one");
    const nerv_operand operands[] = {
        NERV_LEADER("the output", dst, NERV_WRITE, NERV_ANY_TYPE),
        {"the label matrix", labels, NERV_READ, NERV_ANY_TYPE, dst->nrow, 1, "a label per row"},
    };
    if (!NERV_ADMIT(err, operands) || !nerv_admit_indices(labels, dst->ncol, "the label of row", err)) return false;
    if (!nerv_is_empty(dst)) nerv_kernels_for(dst)->one_hot(dst, labels);
    return nerv_finish(dst->device, err);
}
