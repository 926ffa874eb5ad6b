/* Reverberation, noise and volume, and the margins of a clip. */
#include "speech/loader/acoustics.h"

#include "matrix/generic/ops.h"
#include "matrix/generic/scalar.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The streams under an utterance's key, with one for each noise from the last on; and the draws in each of those. */
enum { STREAM_VOLUME, STREAM_ROOM, STREAM_NOISE };
enum { DRAW_CHANCE, DRAW_LEVEL, DRAW_SOUND, DRAW_PLACE };

enum { NOISE_ATTEMPTS = 8 };
static const double SILENCE = 1e-6;     /* a power far below that of 16-bit rounding */
static const double DARKEST_POLE = 0.9; /* of synthetic noise, whose spectrum then falls by 26 dB */

static const double NEIGHBOUR_PROBABILITY = 0.7;
static const nerv_decibels NEIGHBOUR_LEVEL = {-6, 6};

static double uniform(uint64_t key, uint64_t n) { return (double)(nerv_random_bits(key, n) >> 11) * 0x1p-53; }

static double draw_power_ratio(nerv_decibels range, uint64_t key) {
    return pow(10, (range.least + (range.most - range.least) * uniform(key, DRAW_LEVEL)) / 10);
}

static const nerv_sound *draw_sound(const nerv_sounds *sounds, uint64_t key) {
    return nerv_sound_at(sounds, (int64_t)(nerv_random_bits(key, DRAW_SOUND) % nerv_sound_count(sounds)));
}

static float *new_samples(int64_t count, nerv_error *err) {
    float *samples = calloc(count, sizeof *samples);
    if (!samples) nerv_set_error(err, "out of memory for %" PRId64 " samples", count);
    return samples;
}

static double mean_of(const float *samples, int64_t count) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++) sum += samples[i];
    return sum / (double)count;
}

double nerv_power(const float *samples, int64_t count) {
    if (count == 0) return 0;
    double mean = mean_of(samples, count), sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++) sum += (samples[i] - mean) * (samples[i] - mean);
    return sum / (double)count;
}

static void amplify(const nerv_audio *audio, double power_ratio) {
    float gain = (float)sqrt(power_ratio);
    for (int64_t i = 0; i < audio->count; i++) audio->samples[i] *= gain;
}

/* ---- Rooms ---- */

/* Scales a response so that its strongest tap, the direct sound, is 1 in size, and returns where that lies. */
static int64_t normalize_response(const nerv_audio *response) {
    int64_t peak = 0;
    double strongest = 0;
    for (int64_t i = 0; i < response->count; i++)
        if (fabsf(response->samples[i]) > strongest) strongest = fabsf(response->samples[peak = i]);
    for (int64_t i = 0; strongest > 0 && i < response->count; i++) response->samples[i] *= (float)(1 / strongest);
    return peak;
}

static bool reverberate(const nerv_audio *audio, const nerv_sounds *rooms, uint64_t key, nerv_convolver *convolver,
                        nerv_error *err) {
    const nerv_sound *room = draw_sound(rooms, key);
    nerv_audio response = {new_samples(room->count, err), room->count, rooms->rate};
    nerv_audio wet = {new_samples(audio->count, err), audio->count, audio->rate};
    bool ok = response.samples && wet.samples && nerv_read_sound(response.samples, rooms, room, 0, room->count, err) &&
              nerv_convolve(wet.samples, audio, &response, normalize_response(&response), convolver, err);
    double power = ok ? nerv_power(wet.samples, wet.count) : 0;
    if (ok && power > SILENCE) {
        amplify(&wet, nerv_power(audio->samples, audio->count) / power);
        memcpy(audio->samples, wet.samples, audio->count * sizeof *wet.samples);
    }
    free(response.samples);
    free(wet.samples);
    return ok;
}

/* ---- Noise ---- */

/* White noise of a steady power through a low-pass filter, whose pole glides to a new draw each second. */
static void synthesize(float *out, int64_t count, double rate, uint64_t key) {
    enum { STEP = 64 }; /* samples that share a pole */
    uint64_t pole_key = nerv_derive_key(key, 0), sample_key = nerv_derive_key(key, 1);
    float last = 0;
    for (int64_t first = 0; first < count; first += STEP) {
        double second, part = modf((double)first / rate, &second);
        double from = uniform(pole_key, (uint64_t)second), to = uniform(pole_key, (uint64_t)second + 1);
        float pole = (float)(DARKEST_POLE * (from + part * (to - from))), share = sqrtf(1 - pole * pole);
        for (int64_t i = first; i < nerv_min(first + STEP, count); i++) {
            uint64_t bits = nerv_random_bits(sample_key, i); /* the sum of its quarters is nearly normal */
            int white = (int16_t)bits + (int16_t)(bits >> 16) + (int16_t)(bits >> 32) + (int16_t)(bits >> 48);
            out[i] = last = pole * last + share * (float)white;
        }
    }
}

/* From any place in a drawn sound. One that is too short goes round. */
static bool cut_noise(float *out, int64_t count, const nerv_sounds *sounds, uint64_t key, nerv_error *err) {
    const nerv_sound *sound = draw_sound(sounds, key);
    int64_t places = sound->count >= count ? sound->count - count + 1 : sound->count;
    int64_t first = (int64_t)(nerv_random_bits(key, DRAW_PLACE) % places);
    int64_t tail = nerv_min(count, sound->count - first), head = nerv_min(count - tail, first);
    if (!nerv_read_sound(out, sounds, sound, first, tail, err)) return false;
    if (head > 0 && !nerv_read_sound(out + tail, sounds, sound, 0, head, err)) return false;
    for (int64_t i = sound->count; i < count; i++) out[i] = out[i - sound->count];
    return true;
}

/* A stretch of silence is drawn again, a few times. */
static bool add_noise(const nerv_audio *audio, double wanted_power, const nerv_sounds *sounds, uint64_t key,
                      nerv_error *err) {
    float *noise = new_samples(audio->count, err);
    bool ok = noise != NULL;
    double power = 0;
    for (int attempt = 0; ok && power <= SILENCE && attempt < NOISE_ATTEMPTS; attempt++) {
        uint64_t own_key = nerv_derive_key(key, DRAW_SOUND + attempt);
        if (sounds)
            ok = cut_noise(noise, audio->count, sounds, own_key, err);
        else
            synthesize(noise, audio->count, audio->rate, own_key);
        power = ok ? nerv_power(noise, audio->count) : 0;
    }
    if (power > SILENCE) {
        float mean = (float)mean_of(noise, audio->count), gain = (float)sqrt(wanted_power / power);
        for (int64_t i = 0; i < audio->count; i++) audio->samples[i] += gain * (noise[i] - mean);
    }
    free(noise);
    return ok;
}

bool nerv_apply_acoustics(const nerv_audio *audio, double speech_power, const nerv_acoustics *acoustics, uint64_t key,
                          nerv_convolver *convolver, nerv_error *err) {
    if (audio->count == 0) return true;
    uint64_t room_key = nerv_derive_key(key, STREAM_ROOM);
    if (uniform(room_key, DRAW_CHANCE) < acoustics->room_probability &&
        !reverberate(audio, acoustics->rooms, room_key, convolver, err))
        return false;
    for (int i = 0; i < acoustics->noise_count; i++) {
        const nerv_noise *noise = &acoustics->noises[i];
        uint64_t noise_key = nerv_derive_key(key, STREAM_NOISE + i);
        if (uniform(noise_key, DRAW_CHANCE) < noise->probability &&
            !add_noise(audio, speech_power / draw_power_ratio(noise->snr, noise_key), noise->sounds, noise_key, err))
            return false;
    }
    amplify(audio, draw_power_ratio(acoustics->volume, nerv_derive_key(key, STREAM_VOLUME)));
    return true;
}

/* ---- Margins ---- */

/* The end of a neighbour and then a pause, or for the margin `after` the speech, a pause and then a neighbour's start.
 */
static bool fill_margin(float *out, int64_t margin, bool after, double speech_power, const nerv_sounds *neighbours,
                        uint64_t key, nerv_error *err) {
    memset(out, 0, margin * sizeof *out);
    if (!neighbours || uniform(key, DRAW_CHANCE) >= NEIGHBOUR_PROBABILITY) return true;
    const nerv_sound *sound = draw_sound(neighbours, key);
    nerv_audio part = {.count = nerv_min(sound->count, 2 * margin)}; /* more than is heard, to tell its level */
    part.samples = new_samples(part.count, err);
    bool ok = part.samples &&
              nerv_read_sound(part.samples, neighbours, sound, after ? 0 : sound->count - part.count, part.count, err);
    double power = ok ? nerv_power(part.samples, part.count) : 0;
    if (power > SILENCE) {
        int64_t pause = (int64_t)(nerv_random_bits(key, DRAW_PLACE) % margin);
        int64_t heard = nerv_min(part.count, margin - pause);
        amplify(&part, draw_power_ratio(NEIGHBOUR_LEVEL, key) * speech_power / power);
        memcpy(after ? out + pause : out + margin - pause - heard, part.samples + (after ? 0 : part.count - heard),
               heard * sizeof *out);
    }
    free(part.samples);
    return ok;
}

bool nerv_add_margins(nerv_buffer *samples, int64_t margin, double speech_power, const nerv_sounds *neighbours,
                      uint64_t key, nerv_error *err) {
    if (margin == 0) return true;
    int64_t count = samples->size / (int64_t)sizeof(float), added = 2 * margin * (int64_t)sizeof(float);
    if (!nerv_buffer_reserve(samples, added, err)) return false;
    float *all = (float *)samples->data;
    memmove(all + margin, all, samples->size);
    samples->size += added;
    return fill_margin(all, margin, false, speech_power, neighbours, nerv_derive_key(key, 0), err) &&
           fill_margin(all + margin + count, margin, true, speech_power, neighbours, nerv_derive_key(key, 1), err);
}
