/* The loader's way for audio that a GPU trains on faster than the host could turn it into features: threads only
 * decode, and the GPU does the rest to a whole buffer at once. */
#ifndef NERV_GPU_FEATURES_H
#define NERV_GPU_FEATURES_H

#include "matrix/generic/transfer.h"
#include "speech/loader/schedule.h"

#include <stdatomic.h>

/* Zeroed, it is closed. */
typedef struct {
    const nerv_sources *sources; /* NULL while closed */
    nerv_transfer audio;         /* a column of words */
    atomic_llong used_words;     /* of the buffer that is being filled */
    nerv_matrix samples;         /* at their speeds */
    nerv_utterance_span *spans;  /* this and the next are by placement */
    nerv_decoded *decoded;
    nerv_speed_filter filters[1 + NERV_MAX_SPEEDS];
} nerv_gpu_features;

/* Whether a schedule's set is read in each pass, and needs nothing that only the host can do. */
bool nerv_suits_gpu_features(const nerv_schedule *schedule, const nerv_device *device);

/* nerv_gpu_features_close is due whether or not this succeeds. */
bool nerv_gpu_features_open(nerv_gpu_features *g, const nerv_schedule *schedule, nerv_device *device, nerv_error *err);

/* Takes the decoded floats of an utterance that has its placement's frames. Threads may call it at once. */
void nerv_gpu_features_add(nerv_gpu_features *g, const nerv_placement *at, const nerv_buffer *audio,
                           uint64_t dither_key, uint64_t mask_key);

/* Sends the audio that has been added, as nerv_transfer_send does. */
bool nerv_gpu_features_send(const nerv_gpu_features *g, nerv_error *err);

/* Queues the work on it, once it has arrived. `means` are what masks leave behind. */
bool nerv_gpu_features_compute(const nerv_matrix *frames, const nerv_gpu_features *g, int64_t utterances,
                               const nerv_masking *masking, const float *means, nerv_error *err);

void nerv_gpu_features_close(nerv_gpu_features *g);

#endif
