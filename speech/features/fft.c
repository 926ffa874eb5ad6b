/* The FFT's tables, and the host's loops over the butterflies of filterbank_steps.h. As in Kaldi, the angles of a
 * power of two are floats, and the roots of the last step come from repeated multiplication. */
#include "speech/features/fft.h"

#include "matrix/generic/filterbank_steps.h"
#include "speech/simd.h"

#include <stdlib.h>
#include <string.h>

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

NERV_INLINE void split_radix_transform(point *z, int count, const nerv_root *roots) {
    for (int64_t length = count, blocks = 1; length > 1; length /= 2, blocks *= 2)
        for (int block = 0; block < blocks; block++) {
            if (is_split_already(block)) continue;
            point *x = z + block * length;
            if (length == 2) transform_pair(x);
            for (int64_t k = 0; k < length / 4; k++) split_in_three(x, k, length / 4, roots, blocks);
        }
}

NERV_INLINE void mixed_radix_transform(point *z, int count, const nerv_root *roots, point *spare) {
    for (int length = count, part; length > 1; length = part) {
        int radix = least_factor(length);
        part = length / radix;
        point *next = spare;
        for (const point *x = z; x < z + count; x += length)
            for (int q = 0; q < radix; q++)
                for (int k = 0; k < part; k++) *next++ = split_point(x, q, k, radix, part, roots, count / length);
        memcpy(z, spare, count * sizeof *z);
    }
}

NERV_SIMD_TARGETS static void transform(point *z, const nerv_fft *fft) {
    split_radix_transform(z, fft->size / 2, fft->roots);
}

void nerv_transform(nerv_lanes *points, const nerv_fft *fft) { transform((point *)points, fft); }

NERV_SIMD_TARGETS static void power_spectrum(nerv_lanes *power, point *z, const nerv_fft *fft) {
    int half = fft->size / 2;
    if (is_power_of_two(half))
        transform(z, fft);
    else
        mixed_radix_transform(z, half, fft->roots, (point *)power);
    for (int k = 0; k <= half / 2; k++) separate_powers(power, z, k, fft);
}

void nerv_power_spectrum(nerv_lanes *power, nerv_lanes *signal, const nerv_fft *fft) {
    power_spectrum(power, (point *)signal, fft);
}
