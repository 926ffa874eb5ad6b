/* Log-mel filterbanks and MFCC, equal to Kaldi's. A nerv_features never changes once made, so threads share it. */
#ifndef NERV_FEATURES_H
#define NERV_FEATURES_H

#include "speech/features/audio.h"
#include "speech/features/fft.h"

typedef enum { NERV_POVEY, NERV_HAMMING, NERV_HANNING, NERV_SINE, NERV_BLACKMAN, NERV_RECTANGULAR } nerv_window;

extern const char *const nerv_window_names[]; /* ends in NULL */

typedef struct { /* NOLINT(clang-analyzer-optin.performance.Padding): grouped by subject */
    bool mfcc;
#define FEATURE_OPTION(type, name, fallback, applies) type name;
#include "speech/features/options.def"
#undef FEATURE_OPTION
} nerv_feature_options;

nerv_feature_options nerv_default_feature_options(bool mfcc);

/* The options and everything that follows from them, as flat arrays that a GPU takes as they are. */
typedef struct {
    nerv_feature_options options;
    int frame_length, frame_shift; /* in samples */
    int first_start;               /* the sample at which frame 0 starts */
    float dither_scale, energy_floor;
    int dim;              /* columns of the result */
    int energy_column;    /* where the log energy goes, or -1 */
    int first_mel_column; /* fbank: where the bins start */
    float *window;        /* frame_length */
    float *mel_weights;   /* num_mel_bins x fft.size / 2 */
    int (*mel_span)[2];   /* each bin's weights are zero outside [first, end) */
    float *dct;           /* MFCC: dim x num_mel_bins, with the lifter and HTK's order worked in */
    nerv_fft fft;
} nerv_features;

/* Checks the options and computes the tables. nerv_features_free is due whether or not that succeeds. */
bool nerv_features_init(nerv_features *features, const nerv_feature_options *options, nerv_error *err);
void nerv_features_free(nerv_features *features);

int64_t nerv_frame_count(const nerv_features *features, int64_t sample_count);

/* Fills `frames`, nerv_frame_count x dim. Dither is a function of the key, the frame and the sample, so the
 * result does not depend on `threads`. */
bool nerv_compute_features(float *frames, const nerv_features *features, const float *samples, int64_t sample_count,
                           uint64_t key, int threads, nerv_error *err);

/* The same for a part of an utterance that starts `skipped` frame shifts into it, with the dither of the whole. */
bool nerv_compute_part(float *frames, const nerv_features *features, const float *samples, int64_t sample_count,
                       int64_t skipped, uint64_t key, int threads, nerv_error *err);

/* Utterances end to end. */
typedef struct {
    const void *samples; /* floats on the device of the frames or, if `pcm`, int16_t on the host */
    bool pcm;
    int64_t sample_count, utterance_count;
    const nerv_utterance_span *utterances;
    nerv_augmentation augmentation; /* only on a GPU */
} nerv_packed_audio;

/* The same for each utterance, into a float matrix: dense on the host, or on a GPU. */
bool nerv_compute_packed(const nerv_matrix *frames, const nerv_features *features, const nerv_packed_audio *audio,
                         nerv_error *err);

static inline nerv_audio_options nerv_audio_needed(const nerv_features *features) {
    const nerv_feature_options *o = &features->options;
    return (nerv_audio_options){o->sample_frequency, o->channel, o->allow_downsample, o->allow_upsample};
}

typedef struct {
    nerv_audio_source source;
    uint64_t key;
    bool only_reads; /* `frames` and `frame_count` are then the samples and their number */
    /* The results, which start zeroed. */
    float *frames; /* frame_count x dim */
    int64_t frame_count;
    double seconds;
    bool failed; /* there are then no frames */
    nerv_error err;
} nerv_feature_job;

void nerv_feature_job_free(nerv_feature_job *job);

/* Reads and computes the jobs in parallel; each succeeds or fails by itself. */
void nerv_run_feature_jobs(nerv_feature_job *jobs, int64_t count, const nerv_features *features, int threads);

#endif
