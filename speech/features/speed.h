/* Speed perturbation: audio played faster or slower, pitch included. Training does this to every utterance in every
 * epoch, so it takes a short filter, at a fraction of the cost of soxr's. That is flat to 0.84 of the lower Nyquist
 * frequency, and 60 dB down from 1.16 of it. */
#ifndef NERV_SPEED_H
#define NERV_SPEED_H

#include "matrix/generic/augmentation.h"
#include "speech/io/buffer.h"

/* Speeds are from 0.5 to 2, and count to three decimals. */
int64_t nerv_samples_at_speed(int64_t count, double speed);

/* Makes a zeroed filter that of a speed, and leaves one that is so already. */
bool nerv_design_speed_filter(nerv_speed_filter *filter, double speed, nerv_error *err);

/* Replaces the floats in `samples` by nerv_samples_at_speed of them. `spare` is worked in; `filter` is as above. */
bool nerv_change_speed(nerv_buffer *samples, nerv_buffer *spare, nerv_speed_filter *filter, double speed,
                       nerv_error *err);

void nerv_speed_filter_free(nerv_speed_filter *filter);

#endif
