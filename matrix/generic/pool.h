/* The pooled allocator behind matrices, and the recordings that can keep their storage alive. */
#ifndef NERV_POOL_H
#define NERV_POOL_H

#include "matrix/generic/backend.h"

/* Storage of at least `bytes`, with one reference. */
nerv_storage *nerv_pool_take(nerv_device *device, int64_t bytes, nerv_error *err);

/* Takes storage back if nothing refers to it any more. That may be the end of a device that is closing. */
void nerv_pool_offer(nerv_device *device, nerv_storage *storage);

/* Makes reusable what was released while side lanes were busy. */
void nerv_pool_lanes_joined(nerv_device *device);

/* Returns all unused storage to the system. */
void nerv_pool_trim(nerv_device *device);

/* Releases the copies that nerv_derived has made of matrices in this storage. */
void nerv_drop_derivations(nerv_storage *storage);

/* Keeps m's storage alive for as long as the recording in progress. */
bool nerv_recording_pin(const nerv_matrix *m, bool written, nerv_error *err);

#endif
