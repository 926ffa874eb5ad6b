/* Power spectra of several real signals at once, one in each lane of a vector. With a signal per lane the
 * butterflies need no shuffles, and any even size is vectorised alike. */
#ifndef NERV_FFT_H
#define NERV_FFT_H

#include "matrix/generic/filterbank.h"

enum { NERV_FFT_LANES = 8 };

typedef float nerv_lanes __attribute__((vector_size(NERV_FFT_LANES * sizeof(float))));
typedef uint32_t nerv_lane_bits __attribute__((vector_size(sizeof(nerv_lanes))));

/* `size` is even. False when memory runs out. */
bool nerv_fft_init(nerv_fft *fft, int size);
void nerv_fft_free(nerv_fft *fft);

/* The complex transform, in place, of size / 2 points, a power of two, each a real part and then an imaginary one.
 * Frequency k is left at place[k]. */
void nerv_transform(nerv_lanes *points, const nerv_fft *fft);

/* Destroys `signal`, and leaves the squared magnitudes of frequencies [0, size / 2) at the start of `power`.
 * Both have `size` elements. */
void nerv_power_spectrum(nerv_lanes *power, nerv_lanes *signal, const nerv_fft *fft);

#endif
