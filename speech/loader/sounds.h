/* A collection of recordings, such as noises or rooms' responses, that are taken at one rate whatever their own. The
 * first are held in memory, and the others read as they are needed. Threads may share one that no longer changes. */
#ifndef NERV_SOUNDS_H
#define NERV_SOUNDS_H

#include "speech/features/audio.h"

typedef struct {
    nerv_audio_source source; /* owns the name */
    int64_t count;            /* of samples, at least 1 */
    float *samples;           /* NULL unless it is held */
} nerv_sound;

/* Zeroed but for the first three members, it is empty. */
typedef struct {
    double rate;
    double most_seconds; /* the rest of a longer recording is left out */
    int64_t room;        /* bytes that are left for holding samples */
    nerv_buffer items;   /* nerv_sound */
    bool shared;         /* its user may set this, and then adds no more */
} nerv_sounds;

static inline int64_t nerv_sound_count(const nerv_sounds *s) { return s->items.size / (int64_t)sizeof(nerv_sound); }

static inline const nerv_sound *nerv_sound_at(const nerv_sounds *s, int64_t number) {
    return (const nerv_sound *)s->items.data + number;
}

/* A recording on its way into a collection. All but its `sound.source` starts zeroed. */
typedef struct {
    nerv_sound sound;
    bool held;
    const char *flaw; /* completes "3 files ...", unless it has been added */
    nerv_error err;
} nerv_sound_job;

/* Reads the recordings through, in parallel, and adds in order those that are whole and not silent. */
bool nerv_sounds_add(nerv_sounds *sounds, nerv_sound_job *jobs, int count, int threads, nerv_error *err);

/* Samples [first, first + count) of a sound's first channel, which lie within it. */
bool nerv_read_sound(float *out, const nerv_sounds *sounds, const nerv_sound *sound, int64_t first, int64_t count,
                     nerv_error *err);

void nerv_sounds_free(nerv_sounds *sounds);

#endif
