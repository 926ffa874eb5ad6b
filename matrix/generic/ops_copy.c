/* Copies: within a device, between overlapping views, and between the host and a GPU. */
#include "matrix/generic/check.h"

/* Rows that cannot cross as they lie are packed, this many bytes at a time. */
enum { STAGING_BYTES = 16 << 20 };

static void convert(const nerv_matrix *dst, const nerv_matrix *src) { nerv_kernels_for(dst)->convert(dst, src); }

static int64_t dense_bytes(const nerv_matrix *m) { return m->nrow * m->ncol * nerv_type_size(m->type); }

/* `m` itself if it is dense and of `type`, or else scratch memory that is; NULL data if there is none. */
static nerv_matrix staging_for(const nerv_matrix *m, nerv_type type) {
    if (nerv_is_dense(m) && m->type == type) return *m;
    nerv_matrix staging = nerv_wrap(m->device, type, NULL, m->nrow, m->ncol);
    staging.data = nerv_scratch(m->device, dense_bytes(&staging));
    return staging;
}

/* What crosses the bus is dense and of the host's type; the GPU converts. */
static void cross(const nerv_matrix *dst, const nerv_matrix *src) {
    bool down = nerv_is_host(dst->device);
    nerv_type type = down ? dst->type : src->type;
    nerv_matrix from = staging_for(src, type), to = staging_for(dst, type);
    if (!from.data || !to.data) return;
    if (from.data != src->data) convert(&from, src);
    if (down)
        src->device->backend->download(src->device, to.data, from.data, dense_bytes(&to));
    else
        dst->device->backend->upload(dst->device, to.data, from.data, dense_bytes(&to));
    if (to.data != dst->data) convert(dst, &to);
}

static bool copy_across(const nerv_matrix *dst, const nerv_matrix *src, nerv_error *err) {
    if (dst->device->recording || src->device->recording)
        return nerv_fail(err, "the host and the GPU cannot exchange data while a step is being captured");
    int64_t step = nerv_max(1, STAGING_BYTES / (dst->ncol * (int64_t)sizeof(double)));
    for (int64_t row = 0; row < dst->nrow && !dst->device->failed && !src->device->failed; row += step) {
        int64_t count = nerv_min(step, dst->nrow - row);
        nerv_matrix to = nerv_rows(dst, row, count), from = nerv_rows(src, row, count);
        cross(&to, &from);
    }
    bool ok = nerv_finish(src->device, err);
    return nerv_finish(dst->device, err) && ok;
}

static bool copy_overlapping(const nerv_matrix *dst, const nerv_matrix *src, nerv_error *err) {
    if (nerv_is_same_window(dst, src) && dst->type == src->type) return true;
    nerv_matrix snapshot;
    if (!nerv_alloc(&snapshot, src->device, src->type, src->nrow, src->ncol, err)) return false;
    bool ok = nerv_copy(&snapshot, src, err) && nerv_copy(dst, &snapshot, err);
    nerv_release(&snapshot);
    return ok;
}

bool nerv_copy(const nerv_matrix *dst, const nerv_matrix *src, nerv_error *err) {
    const nerv_operand input[] = {NERV_LEADER("the source", src, NERV_READ, NERV_ANY_TYPE)};
    const nerv_operand output[] = {
        {"the destination", dst, NERV_WRITE, NERV_ANY_TYPE, src->nrow, src->ncol, "like the source"}};
    if (!NERV_ADMIT(err, input) || !NERV_ADMIT(err, output)) return false;
    if (nerv_is_empty(dst)) return true;
    if (nerv_is_host(dst->device) != nerv_is_host(src->device)) return copy_across(dst, src, err);
    if (!nerv_is_host(dst->device) && dst->device != src->device)
        return nerv_fail(err, "the matrices are on two GPUs; the copy needs to go through the host");
    if (nerv_overlap(dst, src)) return copy_overlapping(dst, src, err);
    convert(dst, src);
    return nerv_finish(dst->device, err);
}
