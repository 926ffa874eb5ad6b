/* Recordings: a back end's graph, and the storage that its launches refer to. */
#include "matrix/generic/pool.h"

#include <stdlib.h>

typedef struct {
    nerv_storage *storage;
    bool written;
} pin;

struct nerv_recording {
    nerv_device *device;
    void *graph;
    pin *pins;
    int64_t pin_count, pin_capacity;
    nerv_recording *next; /* in the device's `discarded` */
};

bool nerv_recording_pin(const nerv_matrix *m, bool written, nerv_error *err) {
    nerv_recording *recording = m->device->recording;
    if (!m->storage) return true;
    if (m->storage->pins > 0)
        for (int64_t i = recording->pin_count - 1; i >= 0; i--)
            if (recording->pins[i].storage == m->storage) {
                recording->pins[i].written |= written;
                return true;
            }
    if (recording->pin_count == recording->pin_capacity) {
        int64_t capacity = 2 * recording->pin_capacity + 64;
        pin *pins = realloc(recording->pins, (size_t)capacity * sizeof *pins);
        if (!pins) return nerv_fail_memory(err, "out of memory while capturing a step");
        recording->pins = pins;
        recording->pin_capacity = capacity;
    }
    recording->pins[recording->pin_count++] = (pin){m->storage, written};
    m->storage->pins++;
    return true;
}

void nerv_recording_free(nerv_recording *recording) {
    if (!recording) return;
    nerv_device *device = recording->device;
    if (device->recording) { /* a finalizer has interrupted another recording, which must survive it */
        recording->next = device->discarded;
        device->discarded = recording;
        return;
    }
    if (recording->graph) device->backend->free_graph(recording->graph);
    for (int64_t i = 0; i < recording->pin_count; i++) {
        recording->pins[i].storage->pins--;
        nerv_pool_offer(device, recording->pins[i].storage);
    }
    free(recording->pins);
    free(recording);
}

bool nerv_record_begin(nerv_device *device, nerv_error *err) {
    if (nerv_is_host(device)) return nerv_fail(err, "the device is the CPU; only a GPU's work can be captured");
    if (device->recording || device->busy_lanes)
        return nerv_fail(err, "a capture cannot begin inside another, or while side lanes are busy");
    nerv_recording *recording = calloc(1, sizeof *recording);
    if (!recording) return nerv_fail_memory(err, "out of memory while capturing a step");
    recording->device = device;
    device->recording = recording;
    device->backend->record_begin(device);
    if (nerv_finish(device, err)) return true;
    device->recording = NULL;
    free(recording);
    return false;
}

bool nerv_record_end(nerv_recording **result, nerv_device *device, nerv_error *err) {
    nerv_recording *recording = device->recording;
    if (!recording) return nerv_fail(err, "no capture has begun");
    bool ok = true;
    for (int lane = 1; lane < NERV_LANE_COUNT; lane++) ok &= nerv_join_lane(device, lane, err);
    recording->graph = device->backend->record_end(device);
    device->recording = NULL;
    while (device->discarded) {
        nerv_recording *discarded = device->discarded;
        device->discarded = discarded->next;
        nerv_recording_free(discarded);
    }
    if (nerv_finish(device, err) && ok) {
        *result = recording;
        return true;
    }
    nerv_recording_free(recording);
    return false;
}

bool nerv_replay(nerv_recording *recording, nerv_error *err) {
    nerv_device *device = recording->device;
    if (device->recording) return nerv_fail(err, "a captured step cannot be replayed inside another capture");
    uint64_t version = ++device->clock;
    for (int64_t i = 0; i < recording->pin_count; i++)
        if (recording->pins[i].written) recording->pins[i].storage->version = version;
    device->backend->replay(device, recording->graph);
    return nerv_finish(device, err);
}
