/* The lifetime of matrices and the versions of their storage. */
#include "matrix/generic/pool.h"

#include <inttypes.h>

const char *const nerv_type_names[NERV_TYPE_COUNT + 1] = {"float", "double", "bf16", "int", NULL};

/* Far beyond any memory, yet low enough that sizes and offsets never overflow. */
#define MAX_ELEMENTS (INT64_C(1) << 48)

bool nerv_alloc(nerv_matrix *m, nerv_device *device, nerv_type type, int64_t nrow, int64_t ncol, nerv_error *err) {
    int64_t elements;
    if (nrow < 0 || ncol < 0 || __builtin_mul_overflow(nrow | !nrow, ncol | !ncol, &elements) ||
        elements > MAX_ELEMENTS)
        return nerv_fail(err, "the shape is %" PRId64 "x%" PRId64 "; it needs sizes from 0 and at most 2^48 elements",
                         nrow, ncol);
    int64_t stride = device->backend->stride ? device->backend->stride(type, ncol) : ncol;
    nerv_storage *storage = nerv_pool_take(device, nrow * stride * nerv_type_size(type), err);
    if (!storage) return false;
    *m = (nerv_matrix){storage->data, nrow, ncol, stride, type, device, storage};
    return true;
}

void nerv_retain(const nerv_matrix *m) {
    if (m->storage) m->storage->references++;
}

void nerv_release(nerv_matrix *m) {
    if (m->storage) {
        m->storage->references--;
        nerv_pool_offer(m->device, m->storage);
    }
    *m = (nerv_matrix){0};
}

int64_t nerv_reference_count(const nerv_matrix *m) { return m->storage ? m->storage->references : 0; }

uint64_t nerv_version(const nerv_matrix *m) {
    return m->storage && !m->storage->exposed ? m->storage->version : ++m->device->clock;
}

void nerv_mark_written(const nerv_matrix *m) {
    if (!m->storage) return;
    m->storage->version = ++m->device->clock;
    if (m->storage->derivations) nerv_drop_derivations(m->storage);
}

void nerv_mark_exposed(const nerv_matrix *m) {
    if (m->storage) m->storage->exposed = true;
}
