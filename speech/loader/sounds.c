/* Checking, holding and reading the recordings of a collection. */
#include "speech/loader/sounds.h"

#include "matrix/generic/matrix.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double PIECE_SECONDS = 10;

/* Reads a recording at its own rate, a piece at a time. */
static bool read_through(double *seconds, bool *audible, const nerv_audio_source *source, double most_seconds,
                         nerv_error *err) {
    nerv_audio_reader *reader;
    bool ok = nerv_audio_open(&reader, source, &(nerv_audio_options){0}, err);
    for (int64_t count = 0; ok && nerv_audio_seconds_left(reader) > 0 && *seconds < most_seconds;) {
        nerv_audio piece;
        ok = nerv_audio_next(&piece, reader, fmin(PIECE_SECONDS, most_seconds - *seconds), err);
        for (int64_t i = 0; i < piece.count && !*audible; i++) *audible = piece.samples[i] != 0;
        count += piece.count;
        *seconds = (double)count / piece.rate;
        free(piece.samples);
    }
    nerv_audio_close(reader);
    return ok;
}

static void examine(nerv_sound_job *job, const nerv_sounds *sounds) {
    double seconds = 0;
    bool audible = false;
    float first;
    bool ok = read_through(&seconds, &audible, &job->sound.source, sounds->most_seconds, &job->err);
    job->sound.count = nerv_max(1, llround(seconds * sounds->rate));
    if (ok && !audible) {
        nerv_set_error(&job->err, "%s: it has no sample but 0", job->sound.source.name);
        job->flaw = "silent";
    } else if (!ok || !nerv_read_sound(&first, sounds, &job->sound, 0, 1, &job->err)) { /* which tries the rate */
        job->flaw = "unreadable";
    }
}

static void hold(nerv_sound_job *job, const nerv_sounds *sounds) {
    float *samples = malloc(job->sound.count * sizeof *samples);
    if (!samples) nerv_set_error(&job->err, "%s: out of memory for holding it", job->sound.source.name);
    if (samples && nerv_read_sound(samples, sounds, &job->sound, 0, job->sound.count, &job->err)) {
        job->sound.samples = samples;
        return;
    }
    free(samples);
    job->flaw = "unreadable";
}

bool nerv_sounds_add(nerv_sounds *sounds, nerv_sound_job *jobs, int count, int threads, nerv_error *err) {
    if (!nerv_buffer_reserve(&sounds->items, count * (int64_t)sizeof(nerv_sound), err)) return false;
#pragma omp parallel for num_threads(threads) schedule(dynamic)
    for (int i = 0; i < count; i++) examine(&jobs[i], sounds);
    for (nerv_sound_job *job = jobs; job < jobs + count; job++) {
        int64_t bytes = job->sound.count * (int64_t)sizeof(float);
        job->held = !job->flaw && bytes <= sounds->room;
        sounds->room -= job->held ? bytes : 0;
    }
#pragma omp parallel for num_threads(threads) schedule(dynamic)
    for (int i = 0; i < count; i++)
        if (jobs[i].held) hold(&jobs[i], sounds);

    bool ok = true;
    for (nerv_sound_job *job = jobs; job < jobs + count; job++) {
        if (job->flaw) continue;
        nerv_sound sound = job->sound;
        sound.source.name = strdup(sound.source.name);
        if (sound.source.name && nerv_buffer_append(&sounds->items, &sound, sizeof sound, err)) continue;
        ok = nerv_fail(err, "out of memory for a list of recordings");
        free((char *)sound.source.name);
        free(sound.samples);
    }
    return ok;
}

bool nerv_read_sound(float *out, const nerv_sounds *sounds, const nerv_sound *sound, int64_t first, int64_t count,
                     nerv_error *err) {
    if (sound->samples) {
        memcpy(out, sound->samples + first, count * sizeof *out);
        return true;
    }
    nerv_audio_source part = sound->source;
    part.start += (double)first / sounds->rate;
    part.stop = part.start + (double)count / sounds->rate;
    nerv_audio_options options = {.sample_frequency = sounds->rate, .allow_downsample = true, .allow_upsample = true};
    nerv_audio audio;
    if (!nerv_read_audio(&audio, &part, &options, err)) return false;
    for (int64_t i = 0; i < count; i++) out[i] = i < audio.count ? audio.samples[i] : 0; /* resampling rounds */
    free(audio.samples);
    return true;
}

void nerv_sounds_free(nerv_sounds *sounds) {
    for (int64_t i = 0; i < nerv_sound_count(sounds); i++) {
        free((char *)nerv_sound_at(sounds, i)->source.name);
        free(nerv_sound_at(sounds, i)->samples);
    }
    nerv_buffer_free(&sounds->items);
}
