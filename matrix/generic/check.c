/* Checks of operands and indices, and their messages. */
#include "matrix/generic/check.h"

#include "matrix/generic/pool.h"
#include "matrix/generic/scalar.h"

#include <inttypes.h>
#include <stdio.h>

bool nerv_overlap(const nerv_matrix *a, const nerv_matrix *b) {
    if (a->storage != b->storage || nerv_is_empty(a) || nerv_is_empty(b)) return false;
    if ((uintptr_t)a->data > (uintptr_t)b->data) return nerv_overlap(b, a);
    if ((uintptr_t)b->data >= (uintptr_t)nerv_at(a, a->nrow - 1, a->ncol)) return false;
    if (a->stride != b->stride || a->type != b->type) return true;
    /* Two windows on one grid, b starting within a's rows: its columns may still lie beside a's. */
    int64_t offset = ((char *)b->data - (char *)a->data) / nerv_type_size(a->type);
    int64_t col = offset % a->stride;
    return col < a->ncol || col + b->ncol > a->stride;
}

static bool reject_device(const nerv_operand *operand, const nerv_operand *first, nerv_error *err) {
    const char *here = operand->m->device->info.name, *there = first->m->device->info.name;
    bool alike = nerv_is_host(operand->m->device) && nerv_is_host(first->m->device);
    return nerv_fail(err, "%s is on %s and %s is on %s%s; they need to be on one device", operand->name, here,
                     first->name, there, alike ? " (one as an MMatrix, one as a CuMatrix)" : "");
}

static bool reject_type(const nerv_operand *operand, nerv_error *err) {
    char needed[64];
    int length = 0;
    for (int type = 0; type < NERV_TYPE_COUNT; type++)
        if (operand->types & NERV_ONLY(type))
            length += snprintf(needed + length, sizeof needed - (size_t)length, "%s%s", length ? " or " : "",
                               nerv_type_names[type]);
    return nerv_fail(err, "%s holds %s; it needs to hold %s", operand->name, nerv_type_names[operand->m->type], needed);
}

static bool reject_shape(const nerv_operand *operand, nerv_error *err) {
    return nerv_fail(err, "%s is %" PRId64 "x%" PRId64 "; it needs to be %" PRId64 "x%" PRId64 "%s%s", operand->name,
                     operand->m->nrow, operand->m->ncol, operand->nrow, operand->ncol, operand->reason ? ", " : "",
                     operand->reason ? operand->reason : "");
}

static bool clashes(const nerv_operand *output, const nerv_operand *other) {
    const nerv_matrix *a = output->m, *b = other->m;
    if (!b || a->storage != b->storage || other == output) return false;
    return !(other->role == NERV_READ_IN_PLACE && nerv_is_same_window(a, b)) && nerv_overlap(a, b);
}

bool nerv_admit_list(const nerv_operand *operands, int count, nerv_error *err) {
    const nerv_operand *end = operands + count;
    nerv_device *device = operands->m->device;
    for (const nerv_operand *operand = operands; operand < end; operand++) {
        const nerv_matrix *m = operand->m;
        if (!m) continue;
        if (m->device != device) return reject_device(operand, operands, err);
        if (!(operand->types & NERV_ONLY(m->type))) return reject_type(operand, err);
        if (m->nrow != operand->nrow || m->ncol != operand->ncol) return reject_shape(operand, err);
        if (device->recording && !nerv_recording_pin(m, operand->role == NERV_WRITE, err)) return false;
    }
    for (const nerv_operand *operand = operands; operand < end; operand++) {
        if (operand->role != NERV_WRITE || !operand->m) continue;
        for (const nerv_operand *other = operands; other < end; other++)
            if (clashes(operand, other))
                return nerv_fail(err, "%s overlaps %s, which is written; it needs to be a separate matrix", other->name,
                                 operand->name);
        nerv_mark_written(operand->m);
    }
    return true;
}

void nerv_describe_bad_index(nerv_error *err, const char *what, double value, int64_t position, int64_t least,
                             int64_t limit) {
    nerv_set_error(err, "%s %" PRId64 " is %.15g; it needs to be a whole number from %" PRId64 " to %" PRId64, what,
                   position, value, least, limit - 1);
}

bool nerv_check_indices(const nerv_matrix *index, int64_t limit, const char *what, nerv_error *err) {
    if (nerv_is_empty(index)) return true;
    for (int64_t i = 0; i < index->nrow; i++)
        for (int64_t j = 0; j < index->ncol; j++) {
            double value = nerv_read(index, i, j);
            if (nerv_is_index(value, limit)) continue;
            nerv_describe_bad_index(err, what, value, i * index->ncol + j, 0, limit);
            return false;
        }
    return true;
}
