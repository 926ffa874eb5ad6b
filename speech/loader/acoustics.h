/* What the way to a microphone does to speech: a room, noises and a volume, all drawn from a key. The speech keeps its
 * timing. Threads share a nerv_acoustics, and each has a convolver of its own. */
#ifndef NERV_ACOUSTICS_H
#define NERV_ACOUSTICS_H

#include "speech/features/convolve.h"
#include "speech/loader/sounds.h"

enum { NERV_MAX_NOISES = 8 };

typedef struct {
    double least, most;
} nerv_decibels;

typedef struct {
    const nerv_sounds *sounds; /* NULL for synthetic noise */
    double probability;
    nerv_decibels snr;
} nerv_noise;

/* Its collections are borrowed, not empty, and have the rate of the speech. */
typedef struct {
    const nerv_sounds *rooms;
    double room_probability; /* 0 without rooms */
    int noise_count;
    nerv_noise noises[NERV_MAX_NOISES];
    nerv_decibels volume;
} nerv_acoustics;

/* The mean square about the mean. */
double nerv_power(const float *samples, int64_t count);

/* Works in place. Noise is scaled against `speech_power`. */
bool nerv_apply_acoustics(const nerv_audio *audio, double speech_power, const nerv_acoustics *acoustics, uint64_t key,
                          nerv_convolver *convolver, nerv_error *err);

/* Lengthens float `samples` by `margin` at each end: silence, and mostly then a part of one of the `neighbours`, about
 * as loud as `speech_power`. */
bool nerv_add_margins(nerv_buffer *samples, int64_t margin, double speech_power, const nerv_sounds *neighbours,
                      uint64_t key, nerv_error *err);

#endif
