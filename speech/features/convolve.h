/* Convolution with a long filter, such as a room's response, through the FFT. */
#ifndef NERV_CONVOLVE_H
#define NERV_CONVOLVE_H

#include "speech/features/audio.h"
#include "speech/features/fft.h"

/* The tables of the transforms that one thread has needed, by the logarithm of their size. Zeroed, it is ready. */
typedef struct {
    nerv_fft ffts[32];
} nerv_convolver;

/* out[i] is the sum of filter[j] * signal[i + origin - j], for each sample i of the signal, which is 0 beyond its ends.
 * So the tap `origin` has no delay. `out` is not the signal, and the filter has under 2^26 taps. */
bool nerv_convolve(float *out, const nerv_audio *signal, const nerv_audio *filter, int64_t origin,
                   nerv_convolver *convolver, nerv_error *err);

void nerv_convolver_free(nerv_convolver *convolver);

#endif
