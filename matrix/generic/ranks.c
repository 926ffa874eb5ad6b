/* Sums over ranks: their checks, and the choice between MPI and a GPU's links. */
#include "matrix/generic/check.h"

enum { ALIGNMENT = 256 };

bool nerv_load_links(nerv_device *device, nerv_error *err) {
    if (!device->backend->links) return nerv_fail(err, "this copy of nerv has no NCCL for %s", device->info.name);
    device->backend->links->load(device);
    return nerv_finish(device, err);
}

bool nerv_link_gpus(const nerv_ranks *ranks, nerv_device *device, nerv_error *err) {
    if (device->linked) return true;
    if (!nerv_load_links(device, err)) return false;
    char id[NERV_LINK_ID_BYTES] = "";
    if (ranks->rank == 0) device->backend->links->make_id(device, id);
    if (!nerv_finish(device, err) || !ranks->broadcast(id, sizeof id, 0, err)) return false;
    device->backend->links->connect(device, id, ranks->rank, ranks->size);
    device->linked = nerv_finish(device, err);
    return device->linked;
}

bool nerv_sum_ranks(const nerv_ranks *ranks, const nerv_matrix *m, bool waits, nerv_error *err) {
    nerv_device *device = m->device;
    const nerv_operand operands[] = {NERV_LEADER("the matrix", m, NERV_WRITE, NERV_REALS)};
    if (!NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_dense(m)) return nerv_fail(err, "the matrix has gaps between its rows; it needs to be dense");
    if (nerv_is_empty(m)) return true;
    if (nerv_is_host(device)) return ranks->sum(m, waits, err);
    if (!device->linked) return nerv_fail(err, "the matrix is on a GPU without NCCL; it needs to be on the host");
    device->backend->links->sum(m, waits ? 1U << device->lane : 1U | device->busy_lanes);
    if (waits) device->backend->links->join(device);
    return nerv_finish(device, err);
}

bool nerv_await_sums(const nerv_ranks *ranks, nerv_device *device, nerv_error *err) {
    if (!device->linked) return ranks->await_sums(err);
    device->backend->links->join(device);
    return nerv_finish(device, err);
}

nerv_matrix nerv_carve(const nerv_matrix *row, int64_t *offset, int64_t nrow, int64_t ncol) {
    const nerv_backend *backend = row->device->backend;
    nerv_matrix m = *row;
    m.data = row->data ? nerv_at(row, 0, *offset) : NULL;
    m.nrow = nrow, m.ncol = ncol, m.stride = backend->stride ? backend->stride(row->type, ncol) : ncol;
    *offset += nerv_round_up(nrow * m.stride, ALIGNMENT / nerv_type_size(row->type));
    return m;
}
