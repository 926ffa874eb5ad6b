/* nerv: speech models inside your program. Open a model, push audio, end the utterance, read the words.
 * The manual is docs/embedding.md. This header is C99 and C++.
 *
 * Ownership  Whatever you pass is read during the call only. Whatever you are given belongs to the recognizer:
 *            never free or change it. Each function says how long it lasts.
 * Threads    Recognizers share nothing. One may pass from thread to thread, but serves one call at a time.
 * Errors     They come back as a status. Nothing prints or exits, or touches your signals, locale or environment.
 * Versions   Structs come only by pointer, and a later release may add fields at their ends, except to nerv_word. */
#ifndef NERV_H
#define NERV_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A model at work on one source of audio, an utterance at a time. */
typedef struct nerv_recognizer nerv_recognizer;

typedef enum nerv_status {
    NERV_OK = 0,
    NERV_REFUSED = 1, /* the call made no sense, and has changed nothing */
    NERV_FAILED = 2   /* the work went wrong. The utterance is lost, and the next push begins another */
} nerv_status;

typedef enum nerv_model_kind {
    NERV_TRANSCRIBER = 0, /* gives a sequence of words */
    NERV_DETECTOR = 1,    /* gives each wake word that it hears */
    NERV_CLASSIFIER = 2,  /* gives one word for an utterance */
    NERV_SCORER = 3       /* gives outputs but no words, as a hybrid system's acoustic model does */
} nerv_model_kind;

typedef struct nerv_model_info {
    nerv_model_kind kind;
    double sample_rate;        /* Hz of the audio to push; 0 if the model takes only features */
    size_t feature_dim;        /* values in a frame of features, before normalisation, deltas and context */
    size_t output_dim;         /* values in a row of outputs */
    double output_period;      /* seconds from one row to the next; 0 if an utterance has a single row */
    const char *const *tokens; /* the names of a row's values, or NULL for a NERV_SCORER */
    const char *why_whole;     /* why results come only at an utterance's end; NULL if they come on the way */
    const char *device;        /* "cpu" or "cuda:N" */
    const char *warnings;      /* lines that opening the model has given rise to, or "" */
} nerv_model_info;

typedef struct nerv_word {
    const char *text;  /* in the encoding of the transcripts that it was trained on */
    double start, end; /* seconds from the utterance's start */
    double confidence; /* from 0 to 1 */
} nerv_word;

typedef struct nerv_transcript {
    const char *text; /* the words, with spaces between them */
    const nerv_word *words;
    size_t word_count;
    double score;
    const struct nerv_transcript *next; /* the next best, with the option nbest and after the end; or NULL */
} nerv_transcript;

typedef struct nerv_outputs {
    const float *values; /* rows x columns, row after row */
    size_t rows, columns;
} nerv_outputs;

/* Such as "0.1.0". It lasts for ever. */
const char *nerv_library_version(void);

/* ---- Opening and closing ---- */

/* Opens a model file. `options` is NULL, or a list that ends in NULL, such as {"threads=2", "beam=16", NULL}.
 * Close *recognizer whether or not this succeeds; after a failure it serves only to give the error. */
nerv_status nerv_recognizer_open(nerv_recognizer **recognizer, const char *model, const char *const *options);

/* Frees the recognizer and all that it has given you. It takes NULL too. */
void nerv_recognizer_close(nerv_recognizer *recognizer);

/* Why the last call that returned a status was refused or failed, or "" if it was not. It is never NULL, even for a
 * NULL recognizer, and lasts until the next such call. */
const char *nerv_recognizer_error(const nerv_recognizer *recognizer);

/* What the model takes and gives; NULL if it did not open. It lasts until the recognizer is closed. */
const nerv_model_info *nerv_recognizer_info(const nerv_recognizer *recognizer);

/* ---- Input, in pieces of any size. An utterance is either audio or features. ---- */

/* `count` samples of one channel. */
nerv_status nerv_recognizer_push_pcm16(nerv_recognizer *recognizer, const int16_t *samples, size_t count);

/* The same, with a full scale of -1 to 1. */
nerv_status nerv_recognizer_push_float(nerv_recognizer *recognizer, const float *samples, size_t count);

/* `count` frames of feature_dim values, frame after frame. */
nerv_status nerv_recognizer_push_features(nerv_recognizer *recognizer, const float *frames, size_t count);

/* Ends the utterance. Its results can be read until the next push, end or reset, which begins another. */
nerv_status nerv_recognizer_end(nerv_recognizer *recognizer);

/* Drops the utterance and its results. */
nerv_status nerv_recognizer_reset(nerv_recognizer *recognizer);

/* ---- Results. Each lasts until the same function is called again, or the recognizer is closed. ----
 * ---- The pointer is set to NULL unless the status is NERV_OK.                                  ---- */

/* The utterance's words, less those that have been taken. Before its end they are the best so far, and may change. */
nerv_status nerv_recognizer_words(nerv_recognizer *recognizer, const nerv_transcript **transcript);

/* Removes and gives the words that can no longer change; after the end, all of the best. Only `text`, `words` and
 * `word_count` are set. An endless utterance needs this, to stay in bounded memory. */
nerv_status nerv_recognizer_take_words(nerv_recognizer *recognizer, const nerv_transcript **transcript);

/* Removes and gives the rows that the network has made so far. They are kept only for a NERV_SCORER, or with the
 * option outputs, which also says what they are. */
nerv_status nerv_recognizer_take_outputs(nerv_recognizer *recognizer, const nerv_outputs **outputs);

#ifdef __cplusplus
}
#endif

#endif
