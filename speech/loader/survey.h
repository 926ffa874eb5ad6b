/* The first reading of a set: it finds the flawed utterances, the length of the others, and the statistics that
 * training needs. Utterances are read in parallel and summed in order, so the number of threads changes nothing. */
#ifndef NERV_SURVEY_H
#define NERV_SURVEY_H

#include "speech/loader/example.h"

enum { NERV_SURVEY_GROUP = 64, NERV_MAX_READERS = 16 };

typedef struct {
    int64_t number;
    nerv_flaw flaw;
    nerv_error err;
    nerv_example example;
    nerv_buffer stats;
    uint32_t checksum;
} nerv_finding;

/* What decides an utterance's length at another speed. */
typedef struct {
    int64_t samples, least_frames;
} nerv_duration;

/* Zeroed but for the first three members, it is ready for nerv_survey_begin. */
typedef struct {
    nerv_sources sources;
    struct {
        int64_t frames, bytes;
    } room; /* a set that fits either is kept, so that it need not be read again */
    uint64_t dither_key;

    int64_t count;               /* of utterances */
    int64_t speakers_done, done; /* CMVN by speaker takes a round of its own first */
    int64_t *lengths;            /* by utterance; 0 for a flawed one */
    nerv_duration *durations;    /* by utterance, if the sources have speeds */
    int64_t frames, trimmed;
    uint32_t checksum;    /* of the usable utterances' features and targets, in order */
    int64_t width;        /* the most labels in a row of targets */
    bool soft;            /* some frame's posterior is not simply one label */
    double *stats;        /* for CMVN, over frames with their deltas */
    double *class_counts; /* frames, times their weights and shares */
    nerv_buffer kept;     /* see nerv_kept_example */
    int64_t kept_bytes;   /* what that comes to once every speed has been read */

    int finding_count; /* from the last call of nerv_survey_more */
    nerv_finding findings[NERV_SURVEY_GROUP];
    nerv_example_reader readers[NERV_MAX_READERS]; /* by thread; a loader goes on to use them */
} nerv_survey;

/* nerv_survey_free is due whether or not this succeeds. */
bool nerv_survey_begin(nerv_survey *survey, nerv_error *err);

/* Reads the next group of utterances; the survey is complete when `done` reaches `count`. */
bool nerv_survey_more(nerv_survey *survey, int threads, nerv_error *err);

/* An utterance's frames at one of the sources' speeds; 0 if it cannot be used at that. */
int64_t nerv_surveyed_length(const nerv_survey *survey, int64_t number, int variant);

/* Where an utterance is kept at that speed, or NULL if the set is not. It has 0 frames until it is read into there. */
nerv_example *nerv_kept_example(const nerv_survey *survey, int64_t number, int variant);

/* Lets go of kept utterances, buffers and open files. */
void nerv_survey_rest(nerv_survey *survey);

void nerv_survey_free(nerv_survey *survey);

#endif
