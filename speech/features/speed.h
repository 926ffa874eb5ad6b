/* Speed perturbation: audio played faster or slower, pitch included. Training does this to every utterance in every
 * epoch, so it takes a short filter, at a fraction of the cost of soxr's. That is flat to 0.84 of the lower Nyquist
 * frequency, and 60 dB down from 1.16 of it. */
#ifndef NERV_SPEED_H
#define NERV_SPEED_H

#include "speech/io/buffer.h"

/* The filter of one speed. Zeroed, it is ready; it is made on first use. */
typedef struct {
    int64_t taken, given; /* samples in a period, after which the filter's phases repeat */
    int64_t reach;        /* samples to either side of an output's time */
    int64_t span;         /* those that a vector of outputs reads */
    float *weights;       /* for each vector of a period, `span` vectors */
} nerv_speed_filter;

/* Speeds are from 0.5 to 2, and count to three decimals. */
int64_t nerv_samples_at_speed(int64_t count, double speed);

/* Replaces the floats in `samples` by nerv_samples_at_speed of them. `spare` is worked in. */
bool nerv_change_speed(nerv_buffer *samples, nerv_buffer *spare, nerv_speed_filter *filter, double speed,
                       nerv_error *err);

void nerv_speed_filter_free(nerv_speed_filter *filter);

#endif
