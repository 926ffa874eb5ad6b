/* The arithmetic of dither and the FFT, written once so that the host and a GPU round alike. The includer defines
 * nerv_lanes and nerv_lane_bits: float and uint32_t, or vectors of them with a signal in each lane.
 *
 * A real FFT is taken as a complex one of half the size, by decimation in frequency: split-radix for powers of two,
 * and mixed-radix otherwise. Rounding in a float FFT moves the log energy of a weak band by 1e-4, and that of an
 * empty one by 1e-2. To agree with Kaldi more closely than that, powers of two are rounded as it rounds them. */
#ifndef NERV_FILTERBANK_STEPS_H
#define NERV_FILTERBANK_STEPS_H

#include "matrix/generic/filterbank.h"

#include <math.h>

/* ---- Frames ---- */

/* Beyond its ends, a signal of `count` samples continues as its mirror image. */
NERV_INLINE int64_t mirrored(int64_t position, int64_t count) {
    while (position < 0 || position >= count) position = position < 0 ? -1 - position : 2 * count - 1 - position;
    return position;
}

enum { DITHER_MEAN = 2 * 255, DITHER_VARIANCE = 4 * (256 * 256 - 1) / 12 };

/* The noise for a frame's sample i is the sum of a hash's four bytes: bell-shaped at a fraction of the price of a true
 * normal, and no different once the FFT has summed a frame of it. `key` is the frame's, low half first. */
NERV_INLINE void dither_noise(nerv_lane_bits *noise, const nerv_lane_bits key[2], uint32_t i) {
    nerv_lane_bits counter = key[0] + i * 0x9e3779b9u;
    nerv_lane_bits bits = (counter ^ counter >> 16) * 0x85ebca6bu + key[1];
    bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
    bits ^= bits >> 16;
    bits = (bits & 0x00ff00ffu) + (bits >> 8 & 0x00ff00ffu);
    *noise = (bits & 0xffffu) + (bits >> 16);
}

/* ---- The FFT ---- */

typedef struct {
    nerv_lanes re, im;
} point;

NERV_INLINE point plus(const point *a, const point *b) { return (point){a->re + b->re, a->im + b->im}; }
NERV_INLINE point minus(const point *a, const point *b) { return (point){a->re - b->re, a->im - b->im}; }

NERV_INLINE point rotated(const point *a, nerv_root w) {
    return (point){a->re * w.re - a->im * w.im, a->re * w.im + a->im * w.re};
}

NERV_INLINE point rotated_by_three_products(const point *a, nerv_root w) {
    nerv_lanes shared = w.re * (a->re + a->im);
    return (point){shared - (w.re + w.im) * a->im, shared + (w.im - w.re) * a->re};
}

NERV_INLINE bool is_power_of_two(int n) { return (n & (n - 1)) == 0; }

NERV_INLINE int least_factor(int n) {
    int factor = 2;
    while (n % factor != 0) factor++;
    return factor;
}

/* Each stage of the split-radix transform cuts the points into equal blocks. One whose number ends in an odd run of
 * ones is already two transforms of half its length, and sits that stage out. */
NERV_INLINE bool is_split_already(unsigned block) { return ((block + 1) & ~block & 0xaaaaaaaau) != 0; }

/* Butterfly k of the `quarter` that turn a transform of 4 x quarter points into one of half that length and two of a
 * quarter, end to end. roots[step] is the first root of unity of the whole. */
NERV_INLINE void split_in_three(point *x, int64_t k, int64_t quarter, const nerv_root *roots, int64_t step) {
    point *a = x + k, *b = a + quarter, *c = b + quarter, *d = c + quarter;
    point even = minus(a, c), odd = {b->im - d->im, d->re - b->re}; /* b - d, times -i */
    point first = plus(&even, &odd), third = minus(&even, &odd);
    *a = plus(a, c);
    *b = plus(b, d);
    if (k == 0) {
        *c = first;
        *d = third;
    } else if (2 * k == quarter) { /* one and three eighths of a turn */
        const float side = (float)M_SQRT1_2;
        *c = (point){side * (first.re + first.im), side * (first.im - first.re)};
        *d = (point){side * (third.im - third.re), -side * (third.re + third.im)};
    } else {
        *c = rotated_by_three_products(&first, roots[k * step]);
        *d = rotated_by_three_products(&third, roots[3 * k * step]);
    }
}

NERV_INLINE void transform_pair(point *x) {
    point sum = plus(x, x + 1);
    x[1] = minus(x, x + 1);
    x[0] = sum;
}

/* Point k of transform q, where x, of radix x part points, is turned into `radix` transforms of `part` points. */
NERV_INLINE point split_point(const point *x, int64_t q, int64_t k, int64_t radix, int64_t part, const nerv_root *roots,
                              int64_t step) {
    point sum = x[k];
    for (int64_t j = 1, turn = 0; j < radix; j++) {
        turn += turn + q < radix ? q : q - radix; /* j q mod radix */
        point term = rotated(&x[k + j * part], roots[turn * part * step]);
        sum = plus(&sum, &term);
    }
    return rotated(&sum, roots[q * k * step]);
}

/* The power at frequencies k and half - k, for k <= half / 2, from the finished transform z. Even samples went in as
 * real parts and odd ones as imaginary parts; symmetry separates their spectra. */
NERV_INLINE void separate_powers(nerv_lanes *power, const point *z, int k, const nerv_fft *fft) {
    int half = fft->size / 2;
    const point *a = &z[fft->place[k]], *b = &z[fft->place[half - k]];
    point even = {a->re + b->re, a->im - b->im}, odd = {a->im + b->im, b->re - a->re};
    odd = rotated(&odd, fft->last_roots[k]);
    point low = plus(&even, &odd), high = minus(&even, &odd);
    power[half - k] = (high.re * high.re + high.im * high.im) / 4;
    power[k] = (low.re * low.re + low.im * low.im) / 4;
}

NERV_INLINE void weighted_sum(nerv_lanes *out, const nerv_lanes *x, const float *weights, int first, int end) {
    nerv_lanes sum = {0};
    for (int i = first; i < end; i++) sum += weights[i] * x[i];
    *out = sum;
}

#endif
