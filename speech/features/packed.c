/* Features of utterances that lie end to end, on whichever device holds the frames. */
#include "matrix/generic/device.h"
#include "speech/features/features.h"

#include <stdlib.h>

static bool compute_on_gpu(const nerv_matrix *frames, const nerv_features *f, const nerv_packed_audio *audio,
                           nerv_error *err) {
    const nerv_feature_options *o = &f->options;
    const nerv_filterbank_args args = {
        .frames = *frames,
        .samples = audio->samples,
        .pcm = audio->pcm,
        .sample_count = audio->sample_count,
        .utterance_count = audio->utterance_count,
        .utterances = audio->utterances,
        .frame_length = f->frame_length,
        .frame_shift = f->frame_shift,
        .first_start = f->first_start,
        .dither_scale = f->dither_scale,
        .emphasis = (float)o->preemphasis_coefficient,
        .energy_floor = f->energy_floor,
        .remove_mean = o->remove_dc_offset,
        .raw_energy = o->raw_energy,
        .use_power = o->use_power,
        .use_log = o->use_log_fbank,
        .bins = o->num_mel_bins,
        .energy_column = f->energy_column,
        .first_mel_column = f->first_mel_column,
        .window = f->window,
        .mel_weights = f->mel_weights,
        .dct = f->dct,
        .mel_span = (const int(*)[2])f->mel_span,
        .fft = f->fft,
        .augmentation = audio->augmentation,
    };
    return nerv_filterbank(&args, err);
}

static bool compute_on_host(const nerv_matrix *frames, const nerv_features *f, const nerv_packed_audio *audio,
                            const nerv_utterance_span *u, nerv_error *err) {
    if (nerv_frame_count(f, u->sample_count) == 0) return true;
    float *widened = audio->pcm ? malloc(u->sample_count * sizeof *widened) : NULL;
    if (audio->pcm && !widened) return nerv_fail_memory(err, "out of memory for computing features");
    for (int64_t i = 0; widened && i < u->sample_count; i++)
        widened[i] = ((const int16_t *)audio->samples)[u->first_sample + i];
    const float *samples = widened ? widened : (const float *)audio->samples + u->first_sample;
    bool ok = nerv_compute_features(nerv_at(frames, u->first_row, 0), f, samples, u->sample_count, u->key,
                                    nerv_info(frames->device)->threads, err);
    free(widened);
    return ok;
}

bool nerv_compute_packed(const nerv_matrix *frames, const nerv_features *f, const nerv_packed_audio *audio,
                         nerv_error *err) {
    if (!nerv_is_host(frames->device)) return compute_on_gpu(frames, f, audio, err);
    for (int64_t i = 0; i < audio->utterance_count; i++)
        if (!compute_on_host(frames, f, audio, &audio->utterances[i], err)) return false;
    return true;
}
