/* Sums, maxima and softmax. */
#include "matrix/generic/check.h"

static nerv_operand per_row(const char *name, const nerv_matrix *dst, const nerv_matrix *src) {
    return (nerv_operand){name, dst, NERV_WRITE, NERV_REAL_OF(src), src->nrow, 1, "a value per row"};
}

bool nerv_row_sum(const nerv_matrix *dst, const nerv_matrix *src, nerv_error *err) {
    const nerv_operand operands[] = {NERV_LEADER("the matrix", src, NERV_READ, NERV_FLOATING),
                                     per_row("the output", dst, src)};
    if (!NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(dst)) nerv_kernels_for(src)->row_sum(dst, src);
    return nerv_finish(src->device, err);
}

bool nerv_row_max(const nerv_matrix *dst, const nerv_matrix *index, const nerv_matrix *src, nerv_error *err) {
    const nerv_operand operands[] = {NERV_LEADER("the matrix", src, NERV_READ, NERV_FLOATING),
                                     per_row("the output", dst, src), per_row("the index", index, src)};
    if (!NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(dst)) nerv_kernels_for(src)->row_max(dst, index, src);
    return nerv_finish(src->device, err);
}

bool nerv_column_sum(const nerv_matrix *dst, const nerv_matrix *src, nerv_error *err) {
    const nerv_operand operands[] = {
        NERV_LEADER("the matrix", src, NERV_READ, NERV_FLOATING),
        {"the output", dst, NERV_WRITE, NERV_REAL_OF(src), 1, src->ncol, "a value per column"},
    };
    if (!NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(dst)) nerv_kernels_for(src)->column_sum(dst, src);
    return nerv_finish(src->device, err);
}

bool nerv_total(const nerv_matrix *dst, const nerv_matrix *src, bool squares, nerv_error *err) {
    const nerv_operand operands[] = {NERV_LEADER("the matrix", src, NERV_READ, NERV_FLOATING),
                                     {"the output", dst, NERV_WRITE, NERV_ONLY(NERV_DOUBLE), 1, 1, NULL}};
    if (!NERV_ADMIT(err, operands)) return false;
    if (nerv_is_empty(src)) return nerv_fill(dst, 0, err);
    nerv_kernels_for(src)->total(dst, src, squares);
    return nerv_finish(src->device, err);
}

bool nerv_softmax(const nerv_softmax_args *args, nerv_error *err) {
    const nerv_matrix *dst = args->dst;
    const nerv_operand operands[] = {
        NERV_LEADER("the output", dst, NERV_WRITE, NERV_FLOATING),
        NERV_LIKE("a", args->src, NERV_READ_IN_PLACE, dst, "the output"),
        per_row("the index", args->index, dst),
    };
    if (!NERV_ADMIT(err, operands)) return false;
    if (nerv_is_empty(dst)) return !args->index || nerv_fill(args->index, -1, err);
    nerv_kernels_for(dst)->softmax(args);
    return nerv_finish(dst->device, err);
}

bool nerv_softmax_grad(const nerv_matrix *dx, const nerv_matrix *dy, const nerv_matrix *y, nerv_error *err) {
    const nerv_operand operands[] = {
        NERV_LEADER("the output", dx, NERV_WRITE, NERV_FLOATING),
        NERV_LIKE("a", dy, NERV_READ_IN_PLACE, dx, "the output"),
        NERV_LIKE("b", y, NERV_READ_IN_PLACE, dx, "the output"),
    };
    if (!NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(dx)) nerv_kernels_for(dx)->softmax_grad(dx, dy, y);
    return nerv_finish(dx->device, err);
}
