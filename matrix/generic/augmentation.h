/* What training does around the filterbank: a change of speed before it, and CMVN by utterance and SpecAugment after
 * it. These are the types and formulas that speech/ and a GPU share. */
#ifndef NERV_AUGMENTATION_H
#define NERV_AUGMENTATION_H

#include "matrix/generic/matrix.h"
#include "matrix/generic/scalar.h"

#include <math.h>

/* ---- Speed ---- */

enum { NERV_MAX_SPEEDS = 16, NERV_SPEED_GROUP = 8 /* outputs that read the same inputs */ };

/* A polyphase filter. Without weights it leaves the speed as it is. */
typedef struct {
    int32_t taken, given; /* samples in a period, after which the phases repeat */
    int32_t reach;        /* samples to either side of an output's time */
    int32_t span;         /* those that a group reads */
    float *weights;       /* by group of a period, input, and output */
} nerv_speed_filter;

/* The last input at or before an output, both counted from the start of a period. */
NERV_INLINE int32_t nerv_input_at(const nerv_speed_filter *f, int32_t output) { return output * f->taken / f->given; }

/* ---- CMVN ---- */

typedef struct {
    float mean, scale;
} nerv_column_norm;

NERV_INLINE nerv_column_norm nerv_norm_of(double sum, double squares, double count, bool norm_vars) {
    const double least_variance = 1e-20; /* Kaldi's */
    double mean = sum / count, variance = squares / count - mean * mean;
    nerv_column_norm norm = {(float)mean, norm_vars ? (float)(1 / sqrt(fmax(variance, least_variance))) : 1};
    return norm;
}

/* ---- SpecAugment ---- */

/* Each mask's width is drawn evenly from 0 to its limit, and then its place. */
typedef struct {
    int64_t freq_masks, freq_width;
    int64_t time_masks, time_width;
    double time_share; /* a second limit on a time mask, as a part of the utterance */
} nerv_masking;

typedef struct {
    int64_t first, count;
} nerv_mask;

/* Mask n of an utterance: the first `freq_masks` are of columns, and the others of frames. */
NERV_INLINE nerv_mask nerv_draw_mask(const nerv_masking *m, uint64_t key, int64_t n, int64_t frames, int64_t columns) {
    int64_t size = n < m->freq_masks ? columns : frames;
    int64_t widest =
        n < m->freq_masks ? m->freq_width : nerv_min(m->time_width, (int64_t)(m->time_share * (double)frames));
    int64_t count = (int64_t)(nerv_random_bits(key, 2 * n) % (nerv_min(widest, size) + 1));
    nerv_mask mask = {(int64_t)(nerv_random_bits(key, 2 * n + 1) % (size - count + 1)), count};
    return mask;
}

/* ---- All three, on a GPU ---- */

/* An utterance as it was decoded. */
typedef struct {
    int64_t first_word, count; /* its place among the 4-byte words of `audio`, and its samples */
    uint64_t mask_key;
    int32_t filter;
    bool pcm; /* they are int16_t rather than float */
} nerv_decoded;

typedef struct {
    const float *audio;          /* on the GPU; NULL where there is no augmentation */
    const nerv_decoded *decoded; /* by utterance */
    const nerv_speed_filter *filters;
    int filter_count;
    bool normalizes, norm_vars;
    nerv_masking masking;
    const float *means; /* by column: what masks leave behind */
} nerv_augmentation;

#endif
