/* Deltas and CMVN. */
#include "speech/features/transforms.h"

#include "matrix/generic/augmentation.h"

#include <string.h>

enum { MAX_TAPS = 2 * NERV_MAX_DELTA_ORDER * NERV_MAX_DELTA_WINDOW + 1, COLUMN_BLOCK = 256 };

typedef struct {
    int reach;            /* frames to each side */
    float taps[MAX_TAPS]; /* from -reach to reach */
} filter;

static const filter identity = {0, {1}};

/* The filter that applies `before` and then takes the least-squares slope over `window` frames to each side. */
static filter then_slope(const filter *before, int window) {
    filter after = {before->reach + window, {0}};
    double sum_of_squares = window * (window + 1) * (2 * window + 1) / 3.0;
    for (int lag = -window; lag <= window; lag++)
        for (int i = 0; i <= 2 * before->reach; i++)
            after.taps[i + lag + window] += (float)(lag / sum_of_squares * before->taps[i]);
    return after;
}

/* Edge frames repeat. */
static void apply_filter(const nerv_matrix *dst, const nerv_matrix *src, const filter *f) {
    for (int64_t row = 0; row < src->nrow; row++) {
        float *out = nerv_at(dst, row, 0);
        memset(out, 0, src->ncol * sizeof *out);
        for (int lag = -f->reach; lag <= f->reach; lag++) {
            const float *in = nerv_at(src, nerv_min(nerv_max(row + lag, 0), src->nrow - 1), 0);
            float tap = f->taps[lag + f->reach];
            for (int64_t j = 0; j < src->ncol; j++) out[j] += tap * in[j];
        }
    }
}

void nerv_add_deltas(const nerv_matrix *dst, const nerv_matrix *src, const nerv_delta_options *options) {
    if (nerv_is_empty(src)) return;
    filter f = identity;
    nerv_matrix previous = *src;
    for (int64_t row = 0; row < src->nrow; row++)
        memcpy(nerv_at(dst, row, 0), nerv_at(src, row, 0), src->ncol * sizeof(float));
    for (int order = 1; order <= options->order; order++) {
        nerv_matrix part = nerv_block(dst, 0, src->nrow, order * src->ncol, src->ncol);
        f = then_slope(options->htk ? &identity : &f, options->windows[order - 1]);
        apply_filter(&part, options->htk ? &previous : src, &f);
        previous = part;
    }
}

void nerv_accumulate_cmvn(const nerv_matrix *stats, const nerv_matrix *frames) {
    double *sums = nerv_at(stats, 0, 0), *squares = nerv_at(stats, 1, 0);
    for (int64_t row = 0; row < frames->nrow; row++) {
        const float *x = nerv_at(frames, row, 0);
        for (int64_t j = 0; j < frames->ncol; j++) {
            sums[j] += x[j];
            squares[j] += (double)x[j] * x[j];
        }
    }
    sums[frames->ncol] += (double)frames->nrow;
}

bool nerv_apply_cmvn(const nerv_matrix *frames, const nerv_matrix *stats, bool norm_vars, nerv_error *err) {
    if (nerv_is_empty(frames)) return true;
    const double *sums = nerv_at(stats, 0, 0), *squares = nerv_at(stats, 1, 0);
    double count = sums[frames->ncol];
    if (!(count >= 1)) return nerv_fail(err, "the statistics cover %g frames; at least one is needed", count);
    for (int64_t col = 0; col < frames->ncol; col += COLUMN_BLOCK) {
        int64_t width = nerv_min(COLUMN_BLOCK, frames->ncol - col);
        float mean[COLUMN_BLOCK], scale[COLUMN_BLOCK];
        for (int64_t j = 0; j < width; j++) {
            nerv_column_norm norm = nerv_norm_of(sums[col + j], squares[col + j], count, norm_vars);
            mean[j] = norm.mean;
            scale[j] = norm.scale;
        }
        for (int64_t row = 0; row < frames->nrow; row++) {
            float *x = nerv_at(frames, row, col);
            for (int64_t j = 0; j < width; j++) x[j] = (x[j] - mean[j]) * scale[j];
        }
    }
    return true;
}
