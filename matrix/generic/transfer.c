/* Uploads that overlap a device's work. */
#include "matrix/generic/transfer.h"

#include "matrix/generic/backend.h"

bool nerv_transfer_open(nerv_transfer *transfer, nerv_device *device, nerv_type type, int64_t nrow, int64_t ncol,
                        nerv_error *err) {
    nerv_matrix *arrived = &transfer->arrived;
    if (!nerv_alloc(arrived, device, type, nrow * ncol, 1, err)) return false; /* a column is never padded */
    arrived->nrow = nrow;
    arrived->ncol = arrived->stride = ncol;
    transfer->host = nerv_wrap(NULL, type, NULL, nrow, ncol);
    if (nerv_is_empty(arrived)) return true;
    int64_t bytes = nrow * ncol * nerv_type_size(type);
    transfer->host.data = nerv_is_host(device) ? arrived->data : device->backend->allocate_pinned(device, bytes);
    return transfer->host.data || nerv_fail_memory(err, "out of pinned memory: %.1f MB asked for", (double)bytes / 1e6);
}

bool nerv_transfer_send(const nerv_transfer *transfer, int64_t nrow, nerv_error *err) {
    const nerv_matrix *arrived = &transfer->arrived;
    nerv_device *device = arrived->device;
    if (device->recording) return nerv_fail(err, "data cannot be sent to the GPU while a step is being captured");
    int64_t bytes = nrow * arrived->ncol * nerv_type_size(arrived->type);
    if (bytes > 0 && !nerv_is_host(device)) device->backend->send(device, arrived->data, transfer->host.data, bytes);
    nerv_mark_written(arrived);
    return nerv_finish(device, err);
}

bool nerv_await_transfers(nerv_device *device, nerv_error *err) {
    if (!nerv_is_host(device)) device->backend->await_sent(device);
    return nerv_finish(device, err);
}

void nerv_transfer_close(nerv_transfer *transfer) {
    nerv_device *device = transfer->arrived.device;
    if (transfer->host.data && !nerv_is_host(device)) device->backend->release_pinned(device, transfer->host.data);
    nerv_release(&transfer->arrived);
    *transfer = (nerv_transfer){0};
}
