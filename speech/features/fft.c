/* A real FFT as a complex one of half the size, in place, by decimation in frequency: split-radix for powers of
 * two, and mixed-radix otherwise.
 *
 * Rounding in a float FFT moves the log energy of a weak band by 1e-4, and that of an empty one by 1e-2. To agree
 * with Kaldi more closely than that, powers of two are rounded as it rounds them: rotations take three products,
 * angles are floats, and the roots of the last step come from repeated multiplication. */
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

NERV_INLINE point rotated_by_three_products(const point *a, nerv_root w) {
    nerv_lanes shared = w.re * (a->re + a->im);
    return (point){shared - (w.re + w.im) * a->im, shared + (w.im - w.re) * a->re};
}

static bool is_power_of_two(int n) { return (n & (n - 1)) == 0; }

static int least_factor(int n) {
    int factor = 2;
    while (n % factor != 0) factor++;
    return factor;
}

static nerv_root root_at(double angle) { return (nerv_root){(float)cos(angle), (float)-sin(angle)}; }

bool nerv_fft_init(nerv_fft *fft, int size) {
    int half = size / 2;
    *fft = (nerv_fft){size, calloc(half, sizeof(nerv_root)), calloc(half / 2 + 1, sizeof(nerv_root)),
                      calloc(half + 1, sizeof(int))};
    if (!fft->roots || !fft->last_roots || !fft->place) return false;
    for (int k = 0; k < half; k++) {
        double angle = 2 * M_PI * k / half;
        fft->roots[k] = root_at(is_power_of_two(size) ? (float)angle : angle);
        for (int length = half, digits = k, radix; length > 1; digits /= radix) {
            radix = least_factor(length);
            length /= radix;
            fft->place[k] += digits % radix * length;
        }
    }
    nerv_root w = {1, 0}, step = root_at((float)(2 * M_PI / size));
    for (int k = 0; k <= half / 2; k++) {
        fft->last_roots[k] = w;
        w = (nerv_root){w.re * step.re - w.im * step.im, w.re * step.im + w.im * step.re};
    }
    return true;
}

void nerv_fft_free(nerv_fft *fft) {
    free(fft->roots);
    free(fft->last_roots);
    free(fft->place);
}

/* Turns a transform of 4 x quarter points into one of half that length and two of a quarter, end to end.
 * roots[step] is the first root of unity of the whole. */
NERV_INLINE void split_in_three(point *x, int64_t quarter, const nerv_root *roots, int64_t step) {
    for (int64_t k = 0; k < quarter; k++) {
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
}

NERV_INLINE void split_radix_transform(point *z, int count, const nerv_root *roots) {
    for (int length = count, blocks = 1; length > 1; length /= 2, blocks *= 2)
        for (int block = 0; block < blocks; block++) {
            /* A block whose number ends in an odd run of ones is already two transforms of half its length. */
            if (__builtin_ctz(~block) % 2 != 0) continue;
            point *x = z + block * length;
            if (length > 2) {
                split_in_three(x, length / 4, roots, blocks);
            } else {
                point sum = plus(x, x + 1);
                x[1] = minus(x, x + 1);
                x[0] = sum;
            }
        }
}

/* Turns a transform of radix x part points into `radix` transforms of `part` points, end to end. */
NERV_INLINE void split(point *x, int64_t radix, int64_t part, const nerv_root *roots, int64_t step, point *spare) {
    for (int64_t k = 0; k < part; k++) {
        for (int64_t j = 0; j < radix; j++) spare[j] = x[k + j * part];
        for (int64_t q = 0; q < radix; q++) {
            point sum = spare[0];
            for (int64_t j = 1, turn = 0; j < radix; j++) {
                turn += turn + q < radix ? q : q - radix; /* j q mod radix */
                point term = rotated(&spare[j], roots[turn * part * step]);
                sum = plus(&sum, &term);
            }
            x[k + q * part] = rotated(&sum, roots[q * k * step]);
        }
    }
}

NERV_INLINE void mixed_radix_transform(point *z, int count, const nerv_root *roots, point *spare) {
    for (int length = count, radix; length > 1; length /= radix) {
        radix = least_factor(length);
        for (point *x = z; x < z + count; x += length) split(x, radix, length / radix, roots, count / length, spare);
    }
}

NERV_SIMD_TARGETS static void power_spectrum(nerv_lanes *power, point *z, const nerv_fft *fft) {
    int half = fft->size / 2;
    if (is_power_of_two(half))
        split_radix_transform(z, half, fft->roots);
    else
        mixed_radix_transform(z, half, fft->roots, (point *)power);
    /* Even samples went in as real parts and odd ones as imaginary parts; symmetry separates their spectra. */
    for (int k = 0; k <= half / 2; k++) {
        const point *a = &z[fft->place[k]], *b = &z[fft->place[half - k]];
        point even = {a->re + b->re, a->im - b->im}, odd = {a->im + b->im, b->re - a->re};
        odd = rotated(&odd, fft->last_roots[k]);
        point low = plus(&even, &odd), high = minus(&even, &odd);
        power[half - k] = (high.re * high.re + high.im * high.im) / 4;
        power[k] = (low.re * low.re + low.im * low.im) / 4;
    }
}

void nerv_power_spectrum(nerv_lanes *power, nerv_lanes *signal, const nerv_fft *fft) {
    power_spectrum(power, (point *)signal, fft);
}
