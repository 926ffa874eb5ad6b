/* Devices: their memory, their queues of work, and recordings of that work.
 * A device and its matrices belong to one thread at a time. */
#ifndef NERV_DEVICE_H
#define NERV_DEVICE_H

#include "matrix/generic/matrix.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Opens the CPU. Each call gives a device of its own, whose matrices do not mix with another's. */
bool nerv_open_host(nerv_device **device, nerv_error *err);

/* Opens a GPU through the CUDA plug-in. Where there is no GPU, driver or plug-in, this succeeds with
 * *device NULL and the reason in err->message; a GPU that is present but unusable is a failure.
 * An index that `wraps` starts again at the first GPU after the last. */
bool nerv_open_cuda(nerv_device **device, int index, bool wraps, nerv_error *err);

/* A device whose matrices are still held closes when the last of them is released. */
void nerv_close(nerv_device *device);

/* CUDA keeps a current GPU for each thread. So this is due before any work on a thread that has not opened the device,
 * or that has used another since. */
void nerv_make_current(nerv_device *device);

bool nerv_is_host(const nerv_device *device);

typedef struct {
    char name[24];       /* "cpu" or "cuda:0" */
    char hardware[128];  /* the card, or the instruction set in use */
    char libraries[128]; /* what computes its products */
    char uuid[33];       /* of a GPU */
    bool fast_tf32, fast_bf16;
    int threads;         /* of host loops and products */
    int64_t live_bytes;  /* held by matrices */
    int64_t pool_bytes;  /* taken from the system: live, or kept for reuse */
    int64_t peak_bytes;  /* the most that pool_bytes has been */
    int64_t allocations; /* matrices made so far */
} nerv_device_info;

const nerv_device_info *nerv_info(const nerv_device *device);

enum { NERV_MAX_THREADS = 1024 };

void nerv_set_threads(nerv_device *device, int threads);

/* Waits for queued work, and reports any fault that it met, such as a label out of range. */
bool nerv_wait(nerv_device *device, nerv_error *err);

/* Names a span of work for a profiler (NVTX); NULL closes the innermost span. */
void nerv_mark_range(nerv_device *device, const char *name);

/* Lanes are queues that run side by side; ops go to lane 0 unless redirected. The host has only that one,
 * and there these calls do nothing. */
enum { NERV_LANE_COUNT = 4 };

/* Sends the ops that follow to `lane`. A side lane first waits for all that lane 0 has been given. */
bool nerv_use_lane(nerv_device *device, int lane, nerv_error *err);

/* Makes lane 0 wait for all that `lane` has been given. */
bool nerv_join_lane(nerv_device *device, int lane, nerv_error *err);

/* A sequence of GPU ops that replays in one launch (a CUDA graph). It keeps its operands alive. */
typedef struct nerv_recording nerv_recording;

/* Ops between these two are recorded and not run; none of them may read from the device.
 * nerv_record_end always leaves the device usable, with its lanes joined. */
bool nerv_record_begin(nerv_device *device, nerv_error *err);
bool nerv_record_end(nerv_recording **recording, nerv_device *device, nerv_error *err);

bool nerv_replay(nerv_recording *recording, nerv_error *err);
void nerv_recording_free(nerv_recording *recording);

#ifdef __cplusplus
}
#endif
#endif
