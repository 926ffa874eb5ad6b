/* A real FFT as a complex one of half the size: mixed radix, in place, by decimation in frequency. */
#include "speech/features/fft.h"

#include "matrix/generic/matrix.h"
#include "speech/simd.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    nerv_lanes re, im;
} point;

NERV_INLINE point plus(const point *a, const point *b) { return (point){a->re + b->re, a->im + b->im}; }
NERV_INLINE point minus(const point *a, const point *b) { return (point){a->re - b->re, a->im - b->im}; }

NERV_INLINE point rotated(const point *a, nerv_root w) {
    return (point){a->re * w.re - a->im * w.im, a->re * w.im + a->im * w.re};
}

/* The number of parts into which a pass splits a transform of `length` points. */
static int radix_of(int length) {
    if (length % 4 == 0) return 4;
    int radix = 2;
    while (length % radix != 0) radix++;
    return radix;
}

bool nerv_fft_init(nerv_fft *fft, int size) {
    *fft = (nerv_fft){size, calloc(size, sizeof *fft->roots), calloc(size / 2 + 1, sizeof *fft->place)};
    if (!fft->roots || !fft->place) return false;
    for (int k = 0; k < size; k++)
        fft->roots[k] = (nerv_root){(float)cos(2 * M_PI * k / size), (float)-sin(2 * M_PI * k / size)};
    for (int k = 0; k < size / 2; k++)
        for (int length = size / 2, digits = k; length > 1;) {
            int radix = radix_of(length);
            length /= radix;
            fft->place[k] += digits % radix * length;
            digits /= radix;
        }
    return true;
}

void nerv_fft_free(nerv_fft *fft) {
    free(fft->roots);
    free(fft->place);
}

/* Both splits turn a transform of radix x part points into `radix` transforms of `part` points, end to end.
 * roots[step] is the first root of unity of the whole. */
NERV_INLINE void split_in_four(point *x, int64_t part, const nerv_root *roots, int64_t step) {
    for (int64_t k = 0; k < part; k++) {
        point *a = x + k, *b = a + part, *c = b + part, *d = c + part;
        point even_sum = plus(a, c), even_difference = minus(a, c), odd_sum = plus(b, d);
        point odd_difference = {b->im - d->im, d->re - b->re}; /* times -i */
        *a = plus(&even_sum, &odd_sum);
        *b = plus(&even_difference, &odd_difference);
        *c = minus(&even_sum, &odd_sum);
        *d = minus(&even_difference, &odd_difference);
        if (k == 0) continue;
        *b = rotated(b, roots[k * step]);
        *c = rotated(c, roots[2 * k * step]);
        *d = rotated(d, roots[3 * k * step]);
    }
}

NERV_INLINE void split(point *x, int64_t radix, int64_t part, const nerv_root *roots, int64_t step, point *spare) {
    for (int64_t k = 0; k < part; k++) {
        for (int64_t j = 0; j < radix; j++) spare[j] = x[k + j * part];
        for (int64_t q = 0; q < radix; q++) {
            point sum = spare[0];
            for (int64_t j = 1, turn = q; j < radix; j++, turn += turn + q < radix ? q : q - radix) {
                point term = rotated(&spare[j], roots[turn * part * step]);
                sum = plus(&sum, &term);
            }
            x[k + q * part] = rotated(&sum, roots[q * k * step]);
        }
    }
}

NERV_SIMD_TARGETS static void power_spectrum(nerv_lanes *power, point *z, const nerv_fft *fft) {
    int half = fft->size / 2;
    for (int length = half, radix; length > 1; length /= radix) {
        radix = radix_of(length);
        int part = length / radix, step = fft->size / length;
        for (point *x = z; x < z + half; x += length)
            if (radix == 4)
                split_in_four(x, part, fft->roots, step);
            else
                split(x, radix, part, fft->roots, step, (point *)power);
    }
    /* Even samples went in as real parts and odd ones as imaginary parts; symmetry separates their spectra. */
    for (int k = 0; k <= half / 2; k++) {
        const point *a = &z[fft->place[k]], *b = &z[fft->place[half - k]];
        point even = {a->re + b->re, a->im - b->im}, odd = {a->im + b->im, b->re - a->re};
        odd = rotated(&odd, fft->roots[k]);
        point low = plus(&even, &odd), high = minus(&even, &odd);
        power[k] = 0.25f * (low.re * low.re + low.im * low.im);
        power[half - k] = 0.25f * (high.re * high.re + high.im * high.im);
    }
}

void nerv_power_spectrum(nerv_lanes *power, nerv_lanes *signal, const nerv_fft *fft) {
    power_spectrum(power, (point *)signal, fft);
}
