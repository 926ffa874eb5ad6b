/* One utterance as training takes it: its features, read or computed, joined by key with its targets and checked.
 * Threads share the sources, and each has a reader of its own. */
#ifndef NERV_EXAMPLE_H
#define NERV_EXAMPLE_H

#include "speech/features/features.h"
#include "speech/features/speed.h"
#include "speech/features/transforms.h"
#include "speech/formats/cursor.h"
#include "speech/loader/acoustics.h"

typedef struct {
    const nerv_index *index; /* NULL where the set has no such table */
    const char *name;        /* for messages */
    nerv_content content;    /* of an archive */
} nerv_table;

typedef enum { NERV_CMVN_NONE, NERV_CMVN_SPEAKER, NERV_CMVN_UTTERANCE } nerv_cmvn;

/* What an utterance has: a target for each frame, one label, or a sequence of labels for CTC. */
typedef enum { NERV_TARGET_FRAMES, NERV_TARGET_UTTERANCE, NERV_TARGET_SEQUENCE } nerv_targeting;

/* Zeroed, it is empty. */
typedef struct {
    nerv_buffer labels; /* int32_t, end to end */
    nerv_buffer ends;   /* int64_t, by utterance */
} nerv_transcripts;

/* Its tables are borrowed. Utterances are numbered as in `keys`. */
typedef struct {
    const nerv_names *keys;
    nerv_table features;             /* an archive; without one, `extractor` works on ... */
    nerv_table recordings, segments; /* ... these; without segments, each utterance is a whole recording */
    const nerv_features *extractor;
    const nerv_acoustics *acoustics; /* or NULL; drawn with the dither */
    int64_t margin;                  /* frames of class 0 that are added to each end of the audio, ... */
    const nerv_sounds *neighbours;   /* ... in which these may be heard; or NULL */
    nerv_targeting targeting;
    nerv_table targets; /* alignments, posteriors or sequences; without them, the utterance's entry in ... */
    nerv_table words;   /* ... this has its label's number in `tokens`, or has been spelt in `transcripts` */
    const nerv_names *tokens;
    nerv_transcripts transcripts;
    nerv_table refusals; /* for each entry that could not be spelt, why */
    nerv_table weights, speakers;

    int64_t raw_dim, classes;
    int64_t stride;     /* the network gives a row for each so many frames, or part of that */
    int64_t max_frames; /* in an utterance */
    int speed_count;
    double speeds[1 + NERV_MAX_SPEEDS]; /* by variant: 1, and then those that training draws from */
    nerv_cmvn cmvn;
    bool norm_vars;
    double *speaker_stats; /* CMVN statistics, one after another, for each value of `speakers` */
    nerv_delta_options deltas;
} nerv_sources;

static inline int64_t nerv_frame_dim(const nerv_sources *s) { return s->raw_dim * (s->deltas.order + 1); }
static inline int64_t nerv_stats_size(int64_t dim) { return 2 * (dim + 1); }

static inline int64_t nerv_margin_samples(const nerv_sources *s) { return s->margin * s->extractor->frame_shift; }

static inline int64_t nerv_target_rows(const nerv_sources *s, int64_t frames) {
    return s->targeting == NERV_TARGET_FRAMES ? frames : 1;
}

/* Why an utterance cannot be used. */
typedef enum {
    NERV_FLAW_NONE,
    NERV_FLAW_UNREADABLE,
    NERV_FLAW_MISSING,
    NERV_FLAW_EMPTY,
    NERV_FLAW_WIDTH,
    NERV_FLAW_VALUE,
    NERV_FLAW_LENGTH,
    NERV_FLAW_LABEL,
    NERV_FLAW_SPELLING,
    NERV_FLAW_SHORT,
    NERV_FLAW_LONG,
} nerv_flaw;

extern const char *const nerv_flaw_names[]; /* each completes "3 utterances ..." */

/* Zeroed, it is ready; its buffers are reused from one utterance to the next. */
typedef struct {
    int64_t frames;
    int64_t least_frames; /* that its targets need */
    int64_t samples;      /* of its audio at its own speed, if it comes from that */
    bool trimmed;         /* features and targets differed a little in length */
    int64_t width;        /* labels in a row of targets */
    nerv_buffer features; /* float, frames x frame_dim */
    nerv_buffer labels;   /* int64_t, nerv_target_rows x width */
    nerv_buffer shares;   /* float, likewise, for posteriors only; a frame with fewer labels is filled up with zeros */
    nerv_buffer weights;  /* float, one per frame, if the set has them */
} nerv_example;

/* Zeroed, it is ready. */
typedef struct {
    nerv_cursor features, targets, weights;
    nerv_buffer audio, raw, scratch;
    nerv_speed_filter filters[1 + NERV_MAX_SPEEDS]; /* by variant */
    nerv_convolver convolver;
    int64_t samples; /* in the last audio that it read */
} nerv_example_reader;

/* One reading of an utterance. */
typedef struct {
    int64_t number;
    int variant; /* in the sources' speeds */
    uint64_t dither_key;
    bool only_decodes; /* the example gets no features, and the reader keeps its `audio` at speed 1 */
} nerv_reading;

/* Only the features, before CMVN and deltas. `raw` lasts until the reader's next call. */
nerv_flaw nerv_read_raw(nerv_matrix *raw, nerv_example_reader *reader, const nerv_sources *sources,
                        nerv_reading reading, nerv_error *err);

/* Messages leave out the utterance's key, which the caller knows. */
nerv_flaw nerv_read_example(nerv_example *example, nerv_example_reader *reader, const nerv_sources *sources,
                            nerv_reading reading, nerv_error *err);

/* The statistics of an utterance's speaker, or NULL if it has none. */
double *nerv_speaker_stats(const nerv_sources *sources, int64_t number);

/* Gives `buffer` the statistics of these frames alone. */
bool nerv_own_stats(nerv_buffer *buffer, const nerv_matrix *frames, nerv_error *err);

void nerv_example_free(nerv_example *example);
void nerv_example_reader_free(nerv_example_reader *reader);

#endif
