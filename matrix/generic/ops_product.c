/* Matrix products. */
#include "matrix/generic/check.h"

#include <inttypes.h>

static bool check_sizes(const nerv_product_args *args, nerv_error *err) {
    const nerv_matrix *a = args->a, *b = args->b;
    int64_t inner = nerv_inner_size(args);
    if (inner != (args->transpose_b ? b->ncol : b->nrow))
        return nerv_fail(err,
                         "a is %" PRId64 "x%" PRId64 " and b is %" PRId64 "x%" PRId64 "; b needs %" PRId64
                         " %s, one per %s of a",
                         a->nrow, a->ncol, b->nrow, b->ncol, inner, args->transpose_b ? "columns" : "rows",
                         args->transpose_a ? "row" : "column");
    const nerv_matrix *c = args->update ? args->update->weight : args->c;
    int64_t largest = nerv_max(nerv_max(a->nrow, b->nrow), nerv_max(c->stride, nerv_max(a->stride, b->stride)));
    if (largest > INT32_MAX) /* BLAS counts in int */
        return nerv_fail(err, "a matrix has a side of %" PRId64 "; a product needs sides below 2^31", largest);
    return true;
}

static bool check_epilogue(const nerv_product_args *args, nerv_error *err) {
    const nerv_map_signature *activation = &nerv_map_signatures[args->activation];
    if (args->update && (args->c || args->bias || args->activation != NERV_MAP_identity))
        return nerv_fail(err, "a product that is applied as a gradient has no output, bias or activation");
    if (nerv_has_epilogue(args) && !args->update && args->c->type != args->a->type)
        return nerv_fail(err, "a product with a bias or an activation needs an output of its inputs' type");
    if (activation->scalars > 0 || (activation->inputs == 2) != (args->aux != NULL))
        return nerv_fail(err, "the activation %s takes %d inputs and %d scalars; it is given %d and 0",
                         activation->name, activation->inputs, activation->scalars, args->aux ? 2 : 1);
    return true;
}

bool nerv_product(const nerv_product_args *args, nerv_error *err) {
    const nerv_matrix *a = args->a, *b = args->b, *c = args->update ? args->update->weight : args->c;
    if (!check_epilogue(args, err) || !check_sizes(args, err)) return false;
    int64_t nrow = args->transpose_a ? a->ncol : a->nrow, ncol = args->transpose_b ? b->nrow : b->ncol;
    const nerv_operand operands[] = {
        NERV_LEADER("a", a, NERV_READ, NERV_FLOATING),
        NERV_LEADER("b", b, NERV_READ, NERV_ONLY(a->type)),
        {"the output", c, NERV_WRITE, NERV_ONLY(a->type) | NERV_REAL_OF(a), nrow, ncol, "the shape of the product"},
        {"the bias", args->bias, NERV_READ, NERV_REAL_OF(a), 1, ncol, "a value per column"},
        NERV_LIKE("the activation's second input", args->aux, NERV_READ, c, "the output"),
    };
    if (!NERV_ADMIT(err, operands) || (args->update && !nerv_admit_update(args->update, a, b, err))) return false;
    if (!nerv_is_empty(c)) nerv_kernels_for(a)->product(args);
    return nerv_finish(a->device, err);
}

static nerv_matrix slice(const nerv_matrix *m, bool columns, int64_t start, int64_t count) {
    return columns ? nerv_block(m, 0, m->nrow, start, count) : nerv_rows(m, start, count);
}

const nerv_product_args *nerv_slice_product(nerv_product_part *part, const nerv_product_args *whole, nerv_axis axis,
                                            int64_t start, int64_t count) {
    bool inner = axis == NERV_AXIS_INNER;
    part->a = axis == NERV_AXIS_COLUMNS ? *whole->a : slice(whole->a, whole->transpose_a != inner, start, count);
    part->b = axis == NERV_AXIS_ROWS ? *whole->b : slice(whole->b, whole->transpose_b == inner, start, count);
    part->c = inner ? *whole->c : slice(whole->c, axis == NERV_AXIS_COLUMNS, start, count);
    part->args = *whole;
    part->args.a = &part->a, part->args.b = &part->b, part->args.c = &part->c;
    if (inner && start > 0) part->args.beta = 1;
    return &part->args;
}
