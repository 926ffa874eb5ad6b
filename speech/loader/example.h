/* One utterance as training takes it: its features, read or computed, joined by key with its targets and checked.
 * Threads share the sources, and each has a reader of its own. */
#ifndef NERV_EXAMPLE_H
#define NERV_EXAMPLE_H

#include "speech/features/features.h"
#include "speech/features/transforms.h"
#include "speech/formats/cursor.h"

typedef struct {
    const nerv_index *index; /* NULL where the set has no such table */
    const char *name;        /* for messages */
    nerv_content content;    /* of an archive */
} nerv_table;

typedef enum { NERV_CMVN_NONE, NERV_CMVN_SPEAKER, NERV_CMVN_UTTERANCE } nerv_cmvn;

/* All of it is borrowed. Utterances are numbered as in `keys`. */
typedef struct {
    const nerv_names *keys;
    nerv_table features;             /* an archive; without one, `extractor` works on ... */
    nerv_table recordings, segments; /* ... these; without segments, each utterance is a whole recording */
    const nerv_features *extractor;
    nerv_table targets; /* alignments or posteriors; without them, every frame's label is ... */
    nerv_table words;   /* ... the number that the utterance's entry here has in `tokens` */
    const nerv_names *tokens;
    nerv_table weights, speakers;

    int64_t raw_dim, classes;
    nerv_cmvn cmvn;
    bool norm_vars;
    double *speaker_stats; /* CMVN statistics, one after another, for each value of `speakers` */
    nerv_delta_options deltas;
} nerv_sources;

static inline int64_t nerv_frame_dim(const nerv_sources *s) { return s->raw_dim * (s->deltas.order + 1); }
static inline int64_t nerv_stats_size(int64_t dim) { return 2 * (dim + 1); }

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
} nerv_flaw;

extern const char *const nerv_flaw_names[]; /* each completes "3 utterances ..." */

/* Zeroed, it is ready; its buffers are reused from one utterance to the next. */
typedef struct {
    int64_t frames;
    bool trimmed;         /* features and targets differed a little in length */
    int64_t width;        /* labels per frame */
    nerv_buffer features; /* float, frames x frame_dim */
    nerv_buffer labels;   /* int64_t, frames x width */
    nerv_buffer shares;   /* float, likewise, for posteriors only; a frame with fewer labels is filled up with zeros */
    nerv_buffer weights;  /* float, one per frame, if the set has them */
} nerv_example;

/* Zeroed, it is ready. */
typedef struct {
    nerv_cursor features, targets, weights;
    nerv_buffer raw, scratch;
} nerv_example_reader;

/* Only the features, before CMVN and deltas. `raw` lasts until the reader's next call. */
nerv_flaw nerv_read_raw(nerv_matrix *raw, nerv_example_reader *reader, const nerv_sources *sources, int64_t number,
                        uint64_t dither_key, nerv_error *err);

/* Messages leave out the utterance's key, which the caller knows. */
nerv_flaw nerv_read_example(nerv_example *example, nerv_example_reader *reader, const nerv_sources *sources,
                            int64_t number, uint64_t dither_key, nerv_error *err);

/* The statistics of an utterance's speaker, or NULL if it has none. */
double *nerv_speaker_stats(const nerv_sources *sources, int64_t number);

/* Gives `buffer` the statistics of these frames alone. */
bool nerv_own_stats(nerv_buffer *buffer, const nerv_matrix *frames, nerv_error *err);

void nerv_example_free(nerv_example *example);
void nerv_example_reader_free(nerv_example_reader *reader);

#endif
