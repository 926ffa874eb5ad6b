/* Overlap-save on the FFT of the features. That transforms a signal in each lane, so a block that lies in the lanes as
 * it lies in memory gives the spectra of its eight phases; a product per frequency mixes those as the filter does. The
 * filter is real, so the real and the imaginary parts carry a block each. */
#include "speech/features/convolve.h"

#include "matrix/generic/filterbank_steps.h"
#include "speech/simd.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { LANES = NERV_FFT_LANES, LEAST_ORDER = 4 };

/* The filter's phases at one frequency, delayed by a whole point and then as they are. The LANES values that end q
 * before the last are thus those of a delay by q samples. */
typedef struct {
    float re[2 * LANES], im[2 * LANES];
} phases;

typedef struct {
    const nerv_fft *fft;
    int64_t points;
    point *block, *product;
    phases *filter; /* by frequency */
} workspace;

/* The samples from `first` on, which are 0 beyond the signal's ends. */
static void load(nerv_lanes *lanes, const nerv_audio *signal, int64_t first) {
    if (first >= 0 && first + LANES <= signal->count) {
        memcpy(lanes, signal->samples + first, sizeof *lanes);
        return;
    }
    for (int i = 0; i < LANES; i++)
        (*lanes)[i] = first + i >= 0 && first + i < signal->count ? signal->samples[first + i] : 0;
}

static void transform_filter(const workspace *w, const nerv_audio *filter) {
    for (int64_t m = 0; m < w->points; m++) {
        load(&w->block[m].re, filter, m * LANES);
        w->block[m].re /= (float)w->points; /* for the inverse transform */
        w->block[m].im = (nerv_lanes){0};
    }
    nerv_transform(&w->block->re, w->fft);
    for (int64_t k = 0; k < w->points; k++) {
        const point *own = &w->block[w->fft->place[k]], delayed = rotated(own, w->fft->roots[k]);
        memcpy(w->filter[k].re, (nerv_lanes[]){delayed.re, own->re}, sizeof w->filter[k].re);
        memcpy(w->filter[k].im, (nerv_lanes[]){delayed.im, own->im}, sizeof w->filter[k].im);
    }
}

/* Real and imaginary parts change places, which turns the next transform into the inverse. */
NERV_SIMD_TARGETS static void multiply(const workspace *w) {
    for (int64_t k = 0; k < w->points; k++) {
        const point *x = &w->block[w->fft->place[k]];
        point sum = {0}, h;
        for (int q = 0; q < LANES; q++) {
            memcpy(&h.re, w->filter[k].re + LANES - q, sizeof h.re);
            memcpy(&h.im, w->filter[k].im + LANES - q, sizeof h.im);
            point term = rotated(&h, (nerv_root){x->re[q], x->im[q]});
            sum = plus(&sum, &term);
        }
        w->product[k] = (point){sum.im, sum.re};
    }
}

/* Filters the two blocks that start at `first` and `hop` samples later. Their last `hop` samples have not wrapped
 * around, and go to `out`, which has room for `left`. */
static void filter_blocks(float *out, int64_t left, const workspace *w, const nerv_audio *signal, int64_t first,
                          int64_t hop) {
    for (int64_t m = 0; m < w->points; m++) {
        load(&w->block[m].re, signal, first + m * LANES);
        load(&w->block[m].im, signal, first + m * LANES + hop);
    }
    nerv_transform(&w->block->re, w->fft);
    multiply(w);
    nerv_transform(&w->product->re, w->fft);
    for (int64_t i = 0, m = w->points - hop / LANES; i < nerv_min(hop, left); i += LANES, m++) {
        const point *y = &w->product[w->fft->place[m]];
        memcpy(out + i, &y->im, nerv_min(LANES, left - i) * sizeof *out);
        if (hop + i < left) memcpy(out + hop + i, &y->re, nerv_min(LANES, left - hop - i) * sizeof *out);
    }
}

static const nerv_fft *tables_for(nerv_convolver *convolver, int order) {
    nerv_fft *fft = &convolver->ffts[order];
    if (fft->size > 0 || nerv_fft_init(fft, 2 << order)) return fft;
    nerv_fft_free(fft);
    *fft = (nerv_fft){0};
    return NULL;
}

bool nerv_convolve(float *out, const nerv_audio *signal, const nerv_audio *filter, int64_t origin,
                   nerv_convolver *convolver, nerv_error *err) {
    int64_t skipped = nerv_max(0, origin - signal->count); /* taps that reach no output */
    nerv_audio taps = {filter->samples + skipped, nerv_min(filter->count, origin + signal->count) - skipped, 0};
    int64_t overlap = (taps.count + LANES - 1) / LANES * LANES;
    int order = LEAST_ORDER;
    while ((LANES << order) <= overlap + nerv_min(signal->count / 2, 2 * overlap)) order++;

    workspace w = {.fft = tables_for(convolver, order), .points = 1 << order};
    w.block = w.fft ? aligned_alloc(sizeof(point), w.points * (2 * sizeof(point) + sizeof(phases))) : NULL;
    if (!w.block) return nerv_fail(err, "out of memory for a filter of %" PRId64 " taps", taps.count);
    w.product = w.block + w.points;
    w.filter = (phases *)(w.product + w.points);
    transform_filter(&w, &taps);
    for (int64_t done = 0, hop = w.points * LANES - overlap; done < signal->count; done += 2 * hop)
        filter_blocks(out + done, signal->count - done, &w, signal, done + origin - skipped - overlap, hop);
    free(w.block);
    return true;
}

void nerv_convolver_free(nerv_convolver *convolver) {
    for (size_t i = 0; i < sizeof convolver->ffts / sizeof *convolver->ffts; i++) nerv_fft_free(&convolver->ffts[i]);
    *convolver = (nerv_convolver){0};
}
