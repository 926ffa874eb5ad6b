/* Sparse matrices: their storage, their checks, and the cases that need no sparse kernel. */
#include "matrix/generic/sparse.h"

#include "matrix/generic/check.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* A dense product does about this many multiplications in the time that a sparse one takes for one. */
enum { DENSE_ADVANTAGE = 256 };

/* ---- Storage ---- */

void nerv_sparse_release(nerv_sparse *m) {
    nerv_release(&m->offsets);
    nerv_release(&m->columns);
    nerv_release(&m->values);
    *m = (nerv_sparse){0};
}

bool nerv_sparse_reserve(nerv_sparse *m, int64_t count) {
    nerv_device *device = m->offsets.device;
    if (count > INT32_MAX)
        nerv_device_fail(device, "the result has %" PRId64 " entries; a sparse matrix needs fewer than 2^31", count);
    if (device->failed) return false;
    m->count = count;
    device->failed = !nerv_alloc(&m->columns, device, NERV_FLOAT, 1, count, &device->failure) ||
                     !nerv_alloc(&m->values, device, m->values.type, 1, count, &device->failure);
    return !device->failed;
}

/* Returns the total, which the offsets hold only if it is below 2^31. */
static int64_t accumulate(int32_t *offsets, int64_t nrow) {
    int64_t total = offsets[0] = 0;
    for (int64_t i = 1; i <= nrow; i++) {
        total += offsets[i];
        offsets[i] = (int32_t)total;
    }
    return total;
}

bool nerv_sparse_reserve_rows(nerv_sparse *m) {
    nerv_device *device = m->offsets.device;
    if (nerv_is_host(device)) return nerv_sparse_reserve(m, accumulate(nerv_sparse_offsets(m), m->nrow));

    int32_t *offsets = calloc(m->nrow + 1, sizeof *offsets);
    if (!offsets) {
        nerv_device_fail(device, "out of host memory for the offsets of %" PRId64 " rows", m->nrow);
        return false;
    }
    device->backend->download(device, offsets + 1, nerv_sparse_offsets(m) + 1, m->nrow * sizeof *offsets);
    int64_t count = accumulate(offsets, m->nrow);
    device->backend->upload(device, m->offsets.data, offsets, (m->nrow + 1) * sizeof *offsets);
    free(offsets);
    return nerv_sparse_reserve(m, count);
}

/* Starts a matrix with the device and type of `like`; `end` must follow. */
static bool begin(nerv_sparse *m, const nerv_matrix *like, int64_t nrow, int64_t ncol, nerv_error *err) {
    if (like->device->recording) return nerv_fail(err, "a sparse matrix cannot be made while a step is being captured");
    if (nerv_max(nrow, ncol) >= INT32_MAX)
        return nerv_fail(err, "the shape is %" PRId64 "x%" PRId64 "; a sparse matrix needs sides below 2^31 - 1", nrow,
                         ncol);
    *m = (nerv_sparse){.nrow = nrow, .ncol = ncol, .values.type = like->type};
    return nerv_alloc(&m->offsets, like->device, NERV_FLOAT, 1, nrow + 1, err);
}

static void leave_empty(nerv_sparse *m) {
    if (nerv_sparse_reserve(m, 0)) nerv_kernels_for(&m->offsets)->fill(&m->offsets, 0);
}

static bool end(nerv_sparse *m, nerv_error *err) {
    if (nerv_finish(m->offsets.device, err)) return true;
    nerv_sparse_release(m);
    return false;
}

/* ---- Checks ---- */

static const nerv_sparse_kernels *kernels_for(const nerv_matrix *m) { return nerv_kernels_for(m)->sparse; }

/* The operands that stand for a sparse input. */
#define SPARSE_INPUT(name, m, types)                                                                                   \
    NERV_LEADER(name, &(m)->values, NERV_READ, types), NERV_LEADER(name, &(m)->offsets, NERV_READ, NERV_ANY_TYPE),     \
        NERV_LEADER(name, &(m)->columns, NERV_READ, NERV_ANY_TYPE)

static bool check_inner(int64_t a_ncol, int64_t b_nrow, nerv_error *err) {
    return a_ncol == b_nrow ||
           nerv_fail(err, "as multiplied, b has %" PRId64 " rows; it needs %" PRId64 ", one per column of a", b_nrow,
                     a_ncol);
}

/* ---- Conversions ---- */

bool nerv_sparse_from_dense(nerv_sparse *dst, const nerv_matrix *src, nerv_error *err) {
    const nerv_operand operands[] = {NERV_LEADER("the matrix", src, NERV_READ, NERV_REALS)};
    if (!NERV_ADMIT(err, operands) || !begin(dst, src, src->nrow, src->ncol, err)) return false;
    if (nerv_is_empty(src))
        leave_empty(dst);
    else
        kernels_for(src)->compress(dst, src);
    return end(dst, err);
}

bool nerv_sparse_to_dense(const nerv_matrix *dst, const nerv_sparse *src, nerv_error *err) {
    const nerv_operand operands[] = {
        SPARSE_INPUT("the source", src, NERV_REALS),
        {"the output", dst, NERV_WRITE, NERV_ONLY(src->values.type), src->nrow, src->ncol, "like the source"},
    };
    if (!NERV_ADMIT(err, operands)) return false;
    if (src->count == 0) return nerv_fill(dst, 0, err);
    kernels_for(dst)->expand(dst, src);
    return nerv_finish(dst->device, err);
}

bool nerv_sparse_transpose(nerv_sparse *dst, const nerv_sparse *src, nerv_error *err) {
    if (!begin(dst, &src->values, src->ncol, src->nrow, err)) return false;
    if (src->count == 0)
        leave_empty(dst);
    else
        kernels_for(&src->values)->transpose(dst, src);
    return end(dst, err);
}

/* ---- Products ---- */

/* Transposed operands are copied first: a kernel that read `a` by columns would need atomic sums, whose order
 * varies from run to run. */
static bool transpose_and_multiply(nerv_sparse_product_args args, nerv_error *err) {
    nerv_sparse a = {0};
    nerv_matrix b = {0};
    bool ok = !args.transpose_a || nerv_sparse_transpose(&a, args.a, err);
    if (ok && args.transpose_b)
        ok = nerv_alloc(&b, args.b->device, args.b->type, args.b->ncol, args.b->nrow, err) &&
             nerv_transpose(&b, args.b, err);
    if (ok) {
        args.a = args.transpose_a ? &a : args.a;
        args.b = args.transpose_b ? &b : args.b;
        kernels_for(args.c)->times_dense(&args);
        ok = nerv_finish(args.c->device, err);
    }
    nerv_sparse_release(&a);
    nerv_release(&b);
    return ok;
}

bool nerv_sparse_times_dense(const nerv_sparse_product_args *args, nerv_error *err) {
    const nerv_sparse *a = args->a;
    const nerv_matrix *b = args->b, *c = args->c;
    int64_t nrow = args->transpose_a ? a->ncol : a->nrow, ncol = args->transpose_b ? b->nrow : b->ncol;
    const nerv_operand operands[] = {
        SPARSE_INPUT("a", a, NERV_REALS),
        NERV_LEADER("b", b, NERV_READ, NERV_ONLY(a->values.type)),
        {"the output", c, NERV_WRITE, NERV_ONLY(a->values.type), nrow, ncol, "the shape of the product"},
    };
    if (!check_inner(args->transpose_a ? a->nrow : a->ncol, args->transpose_b ? b->ncol : b->nrow, err) ||
        !NERV_ADMIT(err, operands))
        return false;
    if (a->count > 0 && !nerv_is_empty(c)) return transpose_and_multiply(*args, err);
    if (args->beta == 0) return nerv_fill(c, 0, err);
    return nerv_map(&(nerv_map_args){.op = NERV_MAP_scale, .dst = c, .a = c, .alpha = args->beta}, err);
}

static double density(const nerv_sparse *m) { return (double)m->count / (double)(m->nrow * m->ncol); }

/* Sets *finite to false unless the sum of the entries is finite, as it can be only if they all are. */
static bool check_finite(bool *finite, const nerv_sparse *m, nerv_error *err) {
    nerv_device *device = m->values.device;
    nerv_matrix total = {0};
    double sum = 0;
    bool ok = nerv_alloc(&total, device, NERV_DOUBLE, 1, 1, err) && nerv_total(&total, &m->values, false, err);
    if (ok && nerv_is_host(device)) sum = *(double *)total.data;
    if (ok && !nerv_is_host(device)) device->backend->download(device, &sum, total.data, sizeof sum);
    nerv_release(&total);
    *finite &= isfinite(sum) != 0;
    return ok && nerv_finish(device, err);
}

static bool expand_copy(nerv_matrix *dst, const nerv_sparse *src, nerv_error *err) {
    return nerv_alloc(dst, src->values.device, src->values.type, src->nrow, src->ncol, err) &&
           nerv_sparse_to_dense(dst, src, err);
}

static bool multiply_as_dense(nerv_sparse *dst, const nerv_sparse *a, const nerv_sparse *b, nerv_error *err) {
    nerv_matrix left = {0}, right = {0}, product = {0};
    bool ok = expand_copy(&left, a, err) && expand_copy(&right, b, err) &&
              nerv_alloc(&product, left.device, left.type, a->nrow, b->ncol, err) &&
              nerv_product(&(nerv_product_args){.c = &product, .a = &left, .b = &right, .alpha = 1}, err);
    nerv_release(&left);
    nerv_release(&right);
    ok = ok && nerv_sparse_from_dense(dst, &product, err);
    nerv_release(&product);
    return ok;
}

bool nerv_sparse_times_sparse(nerv_sparse *dst, const nerv_sparse *a, const nerv_sparse *b, nerv_error *err) {
    const nerv_operand operands[] = {SPARSE_INPUT("a", a, NERV_REALS), SPARSE_INPUT("b", b, NERV_ONLY(a->values.type))};
    if (!check_inner(a->ncol, b->nrow, err) || !NERV_ADMIT(err, operands)) return false;
    bool empty = a->count == 0 || b->count == 0;

    /* Crowded operands are quicker as dense ones, unless an infinity would then meet a zero that is not stored. */
    bool as_dense = !empty && density(a) * density(b) * DENSE_ADVANTAGE > 1 && !a->values.device->recording;
    if (as_dense && !(check_finite(&as_dense, a, err) && check_finite(&as_dense, b, err))) return false;
    if (as_dense) return multiply_as_dense(dst, a, b, err);

    if (!begin(dst, &a->values, a->nrow, b->ncol, err)) return false;
    if (empty)
        leave_empty(dst);
    else
        kernels_for(&a->values)->times_sparse(dst, a, b);
    return end(dst, err);
}
