/* Deltas and mean and variance normalisation, over one utterance's frames. The matrices are host memory whose
 * device is not used; features are float, and the caller has checked the shapes given here. */
#ifndef NERV_TRANSFORMS_H
#define NERV_TRANSFORMS_H

#include "matrix/generic/matrix.h"

enum { NERV_MAX_DELTA_ORDER = 4, NERV_MAX_DELTA_WINDOW = 100 };

/* Kaldi applies one long filter to the features for each order. HTK takes deltas of the order before, and so
 * repeats that one's edge frames; the two differ only near the edges. */
typedef struct {
    int order;
    int windows[NERV_MAX_DELTA_ORDER]; /* frames to each side, for each order */
    bool htk;
} nerv_delta_options;

/* dst is nrow x (order + 1) ncol: src, then each order of deltas. */
void nerv_add_deltas(const nerv_matrix *dst, const nerv_matrix *src, const nerv_delta_options *options);

/* Statistics are Kaldi's: double 2 x (ncol + 1), with the sums and the count above the sums of squares and 0. */
void nerv_accumulate_cmvn(const nerv_matrix *stats, const nerv_matrix *frames);

/* Normalises in place. */
bool nerv_apply_cmvn(const nerv_matrix *frames, const nerv_matrix *stats, bool norm_vars, nerv_error *err);

#endif
