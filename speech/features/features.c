/* From samples to features, a group of frames at a time with one frame in each lane of a vector. */
#include "speech/features/features.h"

#include "matrix/generic/filterbank_steps.h"
#include "matrix/generic/ops.h"
#include "speech/simd.h"

#include <float.h>
#include <math.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

#include "matrix/host/vector_math.h"

enum { LANES = NERV_FFT_LANES, LEAST_SHARED_GROUPS = 64 };

typedef int32_t lane_integers __attribute__((vector_size(sizeof(nerv_lanes))));

typedef struct {
    const float *samples;
    int64_t sample_count, frame_count, skipped_frames;
    uint64_t key;
} utterance;

int64_t nerv_frame_count(const nerv_features *f, int64_t sample_count) {
    if (!f->options.snip_edges) return (sample_count + f->frame_shift / 2) / f->frame_shift;
    return sample_count < f->frame_length ? 0 : 1 + (sample_count - f->frame_length) / f->frame_shift;
}

/* Lanes past the last frame repeat it. */
NERV_INLINE void load_frames(nerv_lanes *signal, const nerv_features *f, const utterance *u, int64_t first_frame) {
    int64_t start[LANES];
    for (int lane = 0; lane < LANES; lane++)
        start[lane] = nerv_min(first_frame + lane, u->frame_count - 1) * f->frame_shift + f->first_start;
    if (start[0] < 0 || start[LANES - 1] + f->frame_length > u->sample_count) {
        for (int i = 0; i < f->frame_length; i++)
            for (int lane = 0; lane < LANES; lane++)
                signal[i][lane] = u->samples[mirrored(start[lane] + i, u->sample_count)];
        return;
    }
    for (int i = 0; i < f->frame_length; i++) {
        const float *x = u->samples + i;
        signal[i] = (nerv_lanes){x[start[0]], x[start[1]], x[start[2]], x[start[3]],
                                 x[start[4]], x[start[5]], x[start[6]], x[start[7]]};
    }
}

NERV_INLINE void add_dither(nerv_lanes *signal, const nerv_features *f, uint64_t key, int64_t first_frame) {
    nerv_lane_bits halves[2], noise;
    for (int lane = 0; lane < LANES; lane++) {
        uint64_t frame_key = nerv_derive_key(key, first_frame + lane);
        halves[0][lane] = (uint32_t)frame_key;
        halves[1][lane] = (uint32_t)(frame_key >> 32);
    }
    float scale = f->dither_scale;
    for (int i = 0; i < f->frame_length; i++) {
        dither_noise(&noise, halves, i);
        signal[i] += scale * __builtin_convertvector((lane_integers)noise - DITHER_MEAN, nerv_lanes);
    }
}

NERV_INLINE void remove_mean(nerv_lanes *signal, int length) {
    nerv_lanes sum = {0};
    for (int i = 0; i < length; i++) sum += signal[i];
    nerv_lanes mean = sum / (float)length;
    for (int i = 0; i < length; i++) signal[i] -= mean;
}

NERV_INLINE void take_logs(nerv_lanes *x, int count, float least) {
    float *values = (float *)x;
    for (int i = 0; i < count * LANES; i++) values[i] = logf(values[i] < least ? least : values[i]);
}

NERV_INLINE void log_energy(nerv_lanes *energy, const nerv_lanes *signal, const nerv_features *f) {
    nerv_lanes sum = {0};
    for (int i = 0; i < f->frame_length; i++) sum += signal[i] * signal[i];
    *energy = sum;
    take_logs(energy, 1, f->energy_floor);
}

/* Pre-emphasis, the window, and zeros up to the FFT's size. */
NERV_INLINE void shape_frames(nerv_lanes *signal, const nerv_features *f) {
    float emphasis = (float)f->options.preemphasis_coefficient;
    nerv_lanes previous = signal[0];
    for (int i = 0; i < f->frame_length; i++) {
        nerv_lanes current = signal[i];
        signal[i] = (current - emphasis * previous) * f->window[i];
        previous = current;
    }
    for (int i = f->frame_length; i < f->fft.size; i++) signal[i] = (nerv_lanes){0};
}

NERV_INLINE void mel_energies(nerv_lanes *mel, nerv_lanes *spectrum, const nerv_features *f) {
    const nerv_feature_options *o = &f->options;
    int64_t lines = f->fft.size / 2;
    float *values = (float *)spectrum;
    if (!o->use_power)
        for (int64_t i = 0; i < lines * LANES; i++) values[i] = sqrtf(values[i]);
    for (int bin = 0; bin < o->num_mel_bins; bin++)
        weighted_sum(&mel[bin], spectrum, f->mel_weights + bin * lines, f->mel_span[bin][0], f->mel_span[bin][1]);
    if (o->use_log_fbank) take_logs(mel, o->num_mel_bins, FLT_EPSILON);
}

static int64_t workspace_size(const nerv_features *f) { return 2 * f->fft.size + f->options.num_mel_bins + f->dim; }

NERV_SIMD_TARGETS static void compute_group(float *frames, const nerv_features *f, const utterance *u,
                                            int64_t first_frame, nerv_lanes *workspace) {
    const nerv_feature_options *o = &f->options;
    nerv_lanes *signal = workspace, *spectrum = signal + f->fft.size, *mel = spectrum + f->fft.size;
    nerv_lanes *columns = mel + o->num_mel_bins, energy = {0};

    load_frames(signal, f, u, first_frame);
    if (o->dither != 0) add_dither(signal, f, u->key, u->skipped_frames + first_frame);
    if (o->remove_dc_offset) remove_mean(signal, f->frame_length);
    if (o->use_energy && o->raw_energy) log_energy(&energy, signal, f);
    shape_frames(signal, f);
    if (o->use_energy && !o->raw_energy) log_energy(&energy, signal, f);
    nerv_power_spectrum(spectrum, signal, &f->fft);
    mel_energies(o->mfcc ? mel : columns + f->first_mel_column, spectrum, f);
    for (int64_t column = 0; o->mfcc && column < f->dim; column++)
        weighted_sum(&columns[column], mel, f->dct + column * o->num_mel_bins, 0, o->num_mel_bins);
    if (o->use_energy) columns[f->energy_column] = energy;

    for (int lane = 0; lane < nerv_min(LANES, u->frame_count - first_frame); lane++)
        for (int column = 0; column < f->dim; column++)
            frames[(first_frame + lane) * f->dim + column] = columns[column][lane];
}

bool nerv_compute_part(float *frames, const nerv_features *f, const float *samples, int64_t sample_count,
                       int64_t skipped, uint64_t key, int threads, nerv_error *err) {
    utterance u = {samples, sample_count, nerv_frame_count(f, sample_count), skipped, key};
    int64_t groups = nerv_ceil_div(u.frame_count, LANES), size = workspace_size(f);
    if (groups < LEAST_SHARED_GROUPS) threads = 1; /* or all, since OpenMP ends those that a team leaves out */
    nerv_lanes *workspaces = aligned_alloc(sizeof(nerv_lanes), threads * size * sizeof(nerv_lanes));
    if (!workspaces) return nerv_fail_memory(err, "out of memory for computing features");
#pragma omp parallel for num_threads(threads) schedule(static)
    for (int64_t group = 0; group < groups; group++)
        compute_group(frames, f, &u, group * LANES, workspaces + omp_get_thread_num() * size);
    free(workspaces);
    return true;
}

bool nerv_compute_features(float *frames, const nerv_features *f, const float *samples, int64_t sample_count,
                           uint64_t key, int threads, nerv_error *err) {
    return nerv_compute_part(frames, f, samples, sample_count, 0, key, threads, err);
}

static bool run_job(nerv_feature_job *job, const nerv_features *f, int threads, nerv_error *err) {
    nerv_audio_options needed = nerv_audio_needed(f);
    nerv_audio audio;
    if (!nerv_read_audio(&audio, &job->source, &needed, err)) return false;
    job->seconds = (double)audio.count / audio.rate;
    if (job->only_reads) {
        job->frames = audio.samples;
        job->frame_count = audio.count;
        return true;
    }
    int64_t frame_count = nerv_frame_count(f, audio.count);
    job->frames = malloc((frame_count * f->dim + 1) * sizeof(float));
    bool ok = job->frames ? nerv_compute_features(job->frames, f, audio.samples, audio.count, job->key, threads, err)
                          : nerv_fail(err, "%s: out of memory for its features", job->source.name);
    job->frame_count = ok ? frame_count : 0;
    nerv_audio_free(&audio);
    return ok;
}

void nerv_feature_job_free(nerv_feature_job *job) { free(job->frames); }

void nerv_run_feature_jobs(nerv_feature_job *jobs, int64_t count, const nerv_features *f, int threads) {
    if (count == 1) { /* the threads share its frames instead */
        jobs->failed = !run_job(jobs, f, threads, &jobs->err);
        return;
    }
#pragma omp parallel for num_threads(threads) schedule(dynamic)
    for (int64_t i = 0; i < count; i++) jobs[i].failed = !run_job(&jobs[i], f, 1, &jobs[i].err);
}
