/* Matrix products. */
#include "matrix/generic/check.h"

#include <inttypes.h>

static bool check_taps(const nerv_product_args *args, nerv_error *err) {
    enum { REACH = 1 << 14 }; /* so that no shifted row leaves an int */
    const nerv_taps *taps = &args->taps;
    if (taps->count == 0) return true;
    if (taps->count < 0 || taps->count > REACH || taps->first < -REACH || taps->first > REACH || taps->step < -REACH ||
        taps->step > REACH)
        return nerv_fail(err, "the taps need a positive count, and it, the first and the step within %d of 0", REACH);
    if (args->transpose_a && args->transpose_b) return nerv_fail(err, "with taps, a and b cannot both be transposed");
    if (!args->transpose_a && args->b->nrow % taps->count != 0)
        return nerv_fail(err, "b has %" PRId64 " rows; it needs equally many for each of %" PRId64 " taps",
                         args->b->nrow, taps->count);
    return true;
}

/* The blocks of rows in b, and those in the result. */
static int64_t blocks_of_b(const nerv_product_args *args) {
    return args->transpose_a ? 1 : nerv_max(1, args->taps.count);
}
static int64_t blocks_of_c(const nerv_product_args *args) {
    return args->transpose_a ? nerv_max(1, args->taps.count) : 1;
}

bool nerv_check_product_sizes(const nerv_product_args *args, nerv_error *err) {
    const nerv_matrix *a = args->a, *b = args->b;
    int64_t inner = nerv_inner_size(args) * (args->transpose_b ? 1 : blocks_of_b(args));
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
    if (args->update && (args->c || args->sums || args->bias || args->activation != NERV_MAP_identity))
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
    if (!check_epilogue(args, err) || !check_taps(args, err) || !nerv_check_product_sizes(args, err)) return false;
    int64_t nrow = args->transpose_a ? a->ncol * blocks_of_c(args) : a->nrow;
    int64_t ncol = args->transpose_b ? b->nrow / blocks_of_b(args) : b->ncol;
    const nerv_operand operands[] = {
        NERV_LEADER("a", a, NERV_READ, NERV_FLOATING),
        NERV_LEADER("b", b, NERV_READ, NERV_ONLY(a->type)),
        {"the output", c, NERV_WRITE, NERV_ONLY(a->type) | NERV_REAL_OF(a), nrow, ncol, "the shape of the product"},
        {"the bias", args->bias, NERV_READ, NERV_REAL_OF(a), 1, ncol, "a value per column"},
        NERV_LIKE("the activation's second input", args->aux, NERV_READ, c, "the output"),
        NERV_LIKE("the matrix of sums", args->sums, NERV_WRITE, c, "the output"),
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

const nerv_product_args *nerv_tap_product(nerv_product_part *part, const nerv_product_args *whole, int64_t tap,
                                          const nerv_matrix *sums, int64_t row, int64_t col) {
    const nerv_matrix *a = whole->a, *b = whole->b;
    /* Rows [begin, end) of the shifted a lie inside it. The tap adds to rows [top, bottom) of the result. */
    int64_t shift = whole->taps.first + tap * whole->taps.step;
    int64_t begin = nerv_max(0, -shift), end = a->nrow - nerv_max(0, shift);
    int64_t top = nerv_max(row, whole->transpose_a ? tap * a->ncol : begin);
    int64_t bottom = nerv_min(row + sums->nrow, whole->transpose_a ? (tap + 1) * a->ncol : end);
    if (begin >= end || top >= bottom || a->ncol == 0) return NULL;
    if (whole->transpose_a) {
        part->a = nerv_block(a, begin + shift, end - begin, top - tap * a->ncol, bottom - top);
        part->b = nerv_block(b, begin, end - begin, col, sums->ncol);
    } else {
        int64_t height = b->nrow / whole->taps.count;
        nerv_matrix block = nerv_rows(b, tap * height, height);
        part->a = nerv_rows(a, top + shift, bottom - top);
        part->b = slice(&block, !whole->transpose_b, col, sums->ncol);
    }
    part->c = nerv_rows(sums, top - row, bottom - top);
    part->args = *whole;
    part->args.a = &part->a, part->args.b = &part->b, part->args.c = &part->c;
    part->args.taps.count = 0, part->args.beta = 1;
    return &part->args;
}
