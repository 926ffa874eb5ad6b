/* What all devices share: failures, scratch memory and lanes. */
#include "matrix/generic/pool.h"

#include <stdarg.h>
#include <stdio.h>

bool nerv_is_host(const nerv_device *device) { return !device->backend->wait; }

const nerv_device_info *nerv_info(const nerv_device *device) { return &device->info; }

void nerv_set_threads(nerv_device *device, int threads) {
    device->info.threads = (int)nerv_max(1, nerv_min(threads, NERV_MAX_THREADS));
}

void nerv_close(nerv_device *device) {
    if (!device) return;
    nerv_recording *unfinished;
    nerv_error ignored;
    if (device->recording && nerv_record_end(&unfinished, device, &ignored)) nerv_recording_free(unfinished);
    for (int lane = 0; lane < NERV_LANE_COUNT; lane++) nerv_release(&device->scratch[lane]);
    device->closing = device->info.live_bytes > 0;
    if (device->closing) return;
    nerv_pool_lanes_joined(device);
    nerv_pool_trim(device);
    device->backend->close(device);
}

void nerv_make_current(nerv_device *device) {
    if (device->backend->make_current) device->backend->make_current(device);
}

void nerv_device_fail(nerv_device *device, const char *format, ...) {
    if (device->failed) return;
    va_list args;
    va_start(args, format);
    vsnprintf(device->failure.message, sizeof device->failure.message, format, args);
    va_end(args);
    device->failure.out_of_memory = false;
    device->failed = true;
}

bool nerv_finish(nerv_device *device, nerv_error *err) {
    if (device->backend->poll && !device->recording && !device->failed) device->backend->poll(device);
    if (!device->failed) return true;
    device->failed = false;
    *err = device->failure;
    return false;
}

void *nerv_scratch(nerv_device *device, int64_t bytes) {
    nerv_matrix *scratch = &device->scratch[device->lane];
    if (device->failed) return NULL;
    if (!scratch->storage || scratch->storage->bytes < bytes) {
        nerv_release(scratch);
        if (!nerv_alloc(scratch, device, NERV_DOUBLE, nerv_ceil_div(bytes, sizeof(double)), 1, &device->failure))
            device->failed = true;
    }
    if (device->recording && scratch->storage && !nerv_recording_pin(scratch, true, &device->failure))
        device->failed = true;
    return device->failed ? NULL : scratch->data;
}

bool nerv_wait(nerv_device *device, nerv_error *err) {
    if (device->recording) return nerv_fail(err, "the GPU cannot be waited for while a step is being captured");
    if (device->backend->wait) device->backend->wait(device);
    return nerv_finish(device, err);
}

void nerv_mark_range(nerv_device *device, const char *name) {
    if (device->backend->mark_range) device->backend->mark_range(name);
}

static bool check_lane(int lane, nerv_error *err) {
    if (lane >= 0 && lane < NERV_LANE_COUNT) return true;
    return nerv_fail(err, "the lane is %d; it needs to be from 0 to %d", lane, NERV_LANE_COUNT - 1);
}

bool nerv_use_lane(nerv_device *device, int lane, nerv_error *err) {
    if (!check_lane(lane, err)) return false;
    if (nerv_is_host(device)) return true;
    device->lane = lane;
    if (lane == 0) return true;
    device->backend->order_lanes(device, 0, lane);
    device->busy_lanes |= 1U << lane;
    return nerv_finish(device, err);
}

bool nerv_join_lane(nerv_device *device, int lane, nerv_error *err) {
    if (!check_lane(lane, err)) return false;
    if (!(device->busy_lanes & 1U << lane)) return true;
    if (device->lane == lane) device->lane = 0;
    device->backend->order_lanes(device, lane, 0);
    device->busy_lanes &= ~(1U << lane);
    if (!device->busy_lanes) nerv_pool_lanes_joined(device);
    return nerv_finish(device, err);
}
