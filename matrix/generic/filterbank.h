/* Filterbanks and MFCC of a batch of utterances on a GPU. speech/features makes the tables, and computes the same
 * on the host; filterbank_steps.h holds the arithmetic that the two share. */
#ifndef NERV_FILTERBANK_H
#define NERV_FILTERBANK_H

#include "matrix/generic/augmentation.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    float re, im;
} nerv_root;

typedef struct {
    int size;
    nerv_root *roots;      /* exp(-2 pi i k / half), for k < half = size / 2 */
    nerv_root *last_roots; /* exp(-2 pi i k / size), for k <= half / 2 */
    int *place;            /* where the half-size transform leaves frequency k, for k <= half */
} nerv_fft;

typedef struct {
    int64_t first_sample, sample_count;
    int64_t first_row; /* of its frames, which end where the next utterance's begin */
    uint64_t key;      /* of its dither */
} nerv_utterance_span;

/* A frame lies in a GPU's shared memory twice over. */
enum { NERV_MAX_GPU_FFT = 4096 };

typedef struct {
    nerv_matrix frames;  /* float */
    const void *samples; /* float, or int16_t if `pcm` */
    bool pcm;
    int64_t sample_count, utterance_count;
    const nerv_utterance_span *utterances;

    int frame_length, frame_shift, first_start; /* frame i starts at sample first_start + i * frame_shift */
    float dither_scale, emphasis, energy_floor;
    bool remove_mean, raw_energy, use_power, use_log;
    int bins, energy_column, first_mel_column; /* these and the tables are as in nerv_features */
    const float *window, *mel_weights, *dct;
    const int (*mel_span)[2];
    nerv_fft fft;
    nerv_augmentation augmentation; /* with it, float samples are first written from its audio */
} nerv_filterbank_args;

/* `frames` is on a GPU, and so are float samples and the augmentation's audio. All else is host memory, which has been
 * read when this returns. */
bool nerv_filterbank(const nerv_filterbank_args *args, nerv_error *err);

#ifdef __cplusplus
}
#endif
#endif
