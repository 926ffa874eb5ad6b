/* Uploads that overlap a device's work: they start from pinned memory and run on a queue of their own. */
#ifndef NERV_TRANSFER_H
#define NERV_TRANSFER_H

#include "matrix/generic/matrix.h"

/* Two dense matrices of one shape, which on the host device are the same memory. Zeroed, it is closed. */
typedef struct {
    nerv_matrix host;    /* any thread may write it, except between a send and the wait for that */
    nerv_matrix arrived; /* on the device; ops must not be issued on it between those two */
} nerv_transfer;

/* nerv_transfer_close is due whether or not this succeeds. */
bool nerv_transfer_open(nerv_transfer *transfer, nerv_device *device, nerv_type type, int64_t nrow, int64_t ncol,
                        nerv_error *err);

/* Queues a copy of the first rows. It follows the ops issued so far, and runs beside later ones. */
bool nerv_transfer_send(const nerv_transfer *transfer, int64_t nrow, nerv_error *err);

/* Waits for all that has been sent, and not for later ops. */
bool nerv_await_transfers(nerv_device *device, nerv_error *err);

void nerv_transfer_close(nerv_transfer *transfer);

#endif
