/* How long an audio file's header says that it is. libsndfile takes what there is of most formats for the whole. */
#ifndef NERV_AUDIO_LENGTH_H
#define NERV_AUDIO_LENGTH_H

#include "matrix/generic/error.h"

#include <stdint.h>

typedef struct {
    int64_t size;
    bool (*read)(void *context, void *bytes, int64_t position, int64_t count); /* false unless all are there */
    void *context;
} nerv_audio_file;

/* Fails if a WAV, RF64, W64, AIFF, CAF, AU or SPHERE file is shorter than its header says; other files pass.
 * `frames` is the number that libsndfile has found. */
bool nerv_check_audio_length(const nerv_audio_file *file, int64_t frames, nerv_error *err);

bool nerv_fail_few_samples(int64_t found, int64_t needed, nerv_error *err);

#endif
