/* Packing decoded audio for a GPU, and having it compute a buffer's features. */
#include "speech/loader/gpu_features.h"

#include "matrix/generic/device.h"
#include "speech/simd.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool nerv_suits_gpu_features(const nerv_schedule *schedule, const nerv_device *device) {
    const nerv_sources *s = &schedule->survey->sources;
    return !nerv_is_host(device) && !s->features.index && schedule->survey->kept.size == 0 &&
           s->targeting != NERV_TARGET_FRAMES && !s->acoustics && s->margin == 0 && s->cmvn != NERV_CMVN_SPEAKER &&
           s->deltas.order == 0 && s->extractor->fft.size <= NERV_MAX_GPU_FFT;
}

/* More samples than utterances with so many frames can have. */
static int64_t room_for(const nerv_features *f, int64_t frames, int64_t utterances) {
    return frames * f->frame_shift + utterances * (f->frame_length + f->frame_shift);
}

bool nerv_gpu_features_open(nerv_gpu_features *g, const nerv_schedule *schedule, nerv_device *device, nerv_error *err) {
    const nerv_sources *s = g->sources = &schedule->survey->sources;
    int64_t utterances = schedule->target_capacity, samples = room_for(s->extractor, schedule->capacity, utterances);
    double fastest = 1;
    for (int variant = 1; variant <= s->speed_count; variant++) {
        if (!nerv_design_speed_filter(&g->filters[variant], s->speeds[variant], err)) return false;
        fastest = fmax(fastest, (double)g->filters[variant].taken / fmax(1, g->filters[variant].given));
    }
    g->spans = calloc(utterances + 1, sizeof *g->spans);
    g->decoded = calloc(utterances + 1, sizeof *g->decoded);
    if (!g->spans || !g->decoded) return nerv_fail_memory(err, "out of memory for %" PRId64 " utterances", utterances);
    return nerv_transfer_open(&g->audio, device, NERV_FLOAT, (int64_t)ceil(fastest * (double)samples), 1, err) &&
           nerv_alloc(&g->samples, device, NERV_FLOAT, samples, 1, err);
}

NERV_SIMD_TARGETS static bool fits_16_bits(const float *samples, int64_t count) {
    int fits = 1;
    for (int64_t i = 0; i < count; i++)
        fits &= (samples[i] >= INT16_MIN) & (samples[i] <= INT16_MAX) & (samples[i] == rintf(samples[i]));
    return fits;
}

NERV_SIMD_TARGETS static void narrow_samples(int16_t *pcm, const float *samples, int64_t count) {
    for (int64_t i = 0; i < count; i++) pcm[i] = (int16_t)samples[i];
}

/* Where the audio comes to lie depends on the threads, and nothing else does on that. */
void nerv_gpu_features_add(nerv_gpu_features *g, const nerv_placement *at, const nerv_buffer *audio,
                           uint64_t dither_key, uint64_t mask_key) {
    const float *samples = (const float *)audio->data;
    int64_t count = audio->size / (int64_t)sizeof *samples;
    bool pcm = fits_16_bits(samples, count);
    int64_t first = atomic_fetch_add(&g->used_words, pcm ? nerv_ceil_div(count, 2) : count);
    void *place = nerv_at(&g->audio.host, first, 0);
    if (pcm)
        narrow_samples(place, samples, count);
    else
        memcpy(place, samples, audio->size);
    g->decoded[at->target_row] = (nerv_decoded){first, count, mask_key, at->turn.variant, pcm};
    g->spans[at->target_row] =
        (nerv_utterance_span){room_for(g->sources->extractor, at->row, at->target_row),
                              nerv_samples_at_speed(count, g->sources->speeds[at->turn.variant]), at->row, dither_key};
}

bool nerv_gpu_features_send(const nerv_gpu_features *g, nerv_error *err) {
    return nerv_transfer_send(&g->audio, g->used_words, err);
}

bool nerv_gpu_features_compute(const nerv_matrix *frames, const nerv_gpu_features *g, int64_t utterances,
                               const nerv_masking *masking, const float *means, nerv_error *err) {
    const nerv_sources *s = g->sources;
    const nerv_packed_audio audio = {
        .samples = g->samples.data,
        .sample_count = g->samples.nrow,
        .utterance_count = utterances,
        .utterances = g->spans,
        .augmentation = {g->audio.arrived.data, g->decoded, g->filters, 1 + s->speed_count,
                         s->cmvn == NERV_CMVN_UTTERANCE, s->norm_vars, *masking, means},
    };
    return nerv_compute_packed(frames, s->extractor, &audio, err);
}

void nerv_gpu_features_close(nerv_gpu_features *g) {
    nerv_transfer_close(&g->audio);
    nerv_release(&g->samples);
    free(g->spans);
    free(g->decoded);
    for (int i = 0; i <= NERV_MAX_SPEEDS; i++) nerv_speed_filter_free(&g->filters[i]);
    *g = (nerv_gpu_features){0};
}
