/* Power spectra of several real signals at once, one in each lane of a vector. With a signal per lane the
 * butterflies need no shuffles, and any even size is vectorised alike. */
#ifndef NERV_FFT_H
#define NERV_FFT_H

#include <stdbool.h>

enum { NERV_FFT_LANES = 8 };

typedef float nerv_lanes __attribute__((vector_size(NERV_FFT_LANES * sizeof(float))));

typedef struct {
    float re, im;
} nerv_root;

typedef struct {
    int size;
    nerv_root *roots;      /* exp(-2 pi i k / half), for k < half = size / 2 */
    nerv_root *last_roots; /* exp(-2 pi i k / size), for k <= half / 2 */
    int *place;            /* where the half-size transform leaves frequency k, for k <= half */
} nerv_fft;

/* `size` is even. False when memory runs out. */
bool nerv_fft_init(nerv_fft *fft, int size);
void nerv_fft_free(nerv_fft *fft);

/* Destroys `signal`, and leaves the squared magnitudes of frequencies [0, size / 2) at the start of `power`.
 * Both have `size` elements. */
void nerv_power_spectrum(nerv_lanes *power, nerv_lanes *signal, const nerv_fft *fft);

#endif
