/* A change of one channel's rate, a piece at a time, through soxr. */
#ifndef NERV_RESAMPLER_H
#define NERV_RESAMPLER_H

#include "speech/io/buffer.h"

/* A zeroed one is closed. */
typedef struct {
    struct soxr *soxr;
    double ratio; /* of the new rate to the old */
} nerv_resampler;

bool nerv_resampler_open(nerv_resampler *resampler, double from, double to, nerv_error *err);
void nerv_resampler_close(nerv_resampler *resampler);

/* Appends the floats that are now certain, or after the `last` piece all that are left. */
bool nerv_resample(nerv_buffer *out, nerv_resampler *resampler, const float *samples, int64_t count, bool last,
                   nerv_error *err);

#endif
