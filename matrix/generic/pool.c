/* The pooled allocator: released blocks wait in lists by size class. All of a device's work is ordered on
 * lane 0, so a block can be handed out again at once, without waiting for the GPU. */
#include "matrix/generic/pool.h"

#include <stdlib.h>

enum { SMALLEST_BLOCK = 256, SPARE_BYTES = 256 << 20 };

/* Eight sizes per power of two, so at most an eighth of a block is wasted. */
static int64_t block_size(int64_t bytes) {
    if (bytes <= SMALLEST_BLOCK) return SMALLEST_BLOCK;
    int64_t step = INT64_C(1) << (60 - __builtin_clzll((uint64_t)bytes));
    return (bytes + step - 1) & -step;
}

static nerv_storage **unused_list(nerv_device *device, int64_t block_bytes) {
    int octave = 63 - __builtin_clzll((uint64_t)block_bytes);
    return &device->pool.unused[8 * octave + ((block_bytes >> (octave - 3)) & 7)];
}

static void push(nerv_storage **list, nerv_storage *storage) {
    storage->next = *list;
    *list = storage;
}

static nerv_storage *pop(nerv_storage **list) {
    nerv_storage *storage = *list;
    if (storage) *list = storage->next;
    return storage;
}

void nerv_pool_trim(nerv_device *device) {
    if (device->recording) return; /* freeing GPU memory waits, which a recording cannot */
    for (int size = 0; size < NERV_SIZE_CLASS_COUNT; size++)
        for (nerv_storage *storage; (storage = pop(&device->pool.unused[size]));) {
            device->backend->release(device, storage->data);
            device->info.pool_bytes -= storage->bytes;
            free(storage);
        }
}

static nerv_storage *grow(nerv_device *device, int64_t bytes) {
    nerv_device_info *info = &device->info;
    /* Sizes that are never asked for again must not pile up. */
    if (info->pool_bytes - info->live_bytes > nerv_max(SPARE_BYTES, info->live_bytes / 2)) nerv_pool_trim(device);
    nerv_storage *storage = malloc(sizeof *storage);
    if (!storage) return NULL;
    storage->data = device->backend->allocate(device, bytes);
    if (!storage->data) {
        nerv_pool_trim(device);
        storage->data = device->backend->allocate(device, bytes);
    }
    if (!storage->data) {
        free(storage);
        return NULL;
    }
    info->pool_bytes += bytes;
    info->peak_bytes = nerv_max(info->peak_bytes, info->pool_bytes);
    return storage;
}

nerv_storage *nerv_pool_take(nerv_device *device, int64_t bytes, nerv_error *err) {
    int64_t size = block_size(bytes);
    nerv_storage *storage = pop(unused_list(device, size));
    if (!storage) storage = grow(device, size);
    if (!storage) {
        (void)nerv_fail_memory(err, "out of memory on %s: %.1f MB asked for, with %.1f MB in use", device->info.name,
                               (double)bytes / 1e6, (double)device->info.live_bytes / 1e6);
        return NULL;
    }
    *storage = (nerv_storage){.data = storage->data, .bytes = size, .references = 1, .version = ++device->clock};
    device->info.live_bytes += size;
    device->info.allocations++;
    return storage;
}

void nerv_pool_offer(nerv_device *device, nerv_storage *storage) {
    if (storage->references > 0 || storage->pins > 0) return;
    nerv_drop_derivations(storage);
    device->info.live_bytes -= storage->bytes;
    push(device->busy_lanes ? &device->pool.cooling : unused_list(device, storage->bytes), storage);
    if (device->closing && device->info.live_bytes == 0) nerv_close(device);
}

void nerv_pool_lanes_joined(nerv_device *device) {
    for (nerv_storage *storage; (storage = pop(&device->pool.cooling));)
        push(unused_list(device, storage->bytes), storage);
}
