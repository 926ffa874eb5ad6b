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
} nerv_finding;

/* Zeroed but for the first three members, it is ready for nerv_survey_begin. */
typedef struct {
    nerv_sources sources;
    int64_t buffer_frames; /* a set of no more than this is kept, so that it need not be read again */
    uint64_t dither_key;

    int64_t count;               /* of utterances */
    int64_t speakers_done, done; /* CMVN by speaker takes a round of its own first */
    int64_t *lengths;            /* by utterance; 0 for a flawed one */
    int64_t frames, longest, trimmed;
    int64_t width;        /* the most labels that a frame has */
    bool soft;            /* some frame's posterior is not simply one label */
    double *stats;        /* for CMVN, over frames with their deltas */
    double *class_counts; /* frames, times their weights and shares */
    nerv_buffer kept;     /* a nerv_example for each utterance, or none at all */

    int finding_count; /* from the last call of nerv_survey_more */
    nerv_finding findings[NERV_SURVEY_GROUP];
    nerv_example_reader readers[NERV_MAX_READERS]; /* by thread; a loader goes on to use them */
} nerv_survey;

/* nerv_survey_free is due whether or not this succeeds. */
bool nerv_survey_begin(nerv_survey *survey, nerv_error *err);

/* Reads the next group of utterances; the survey is complete when `done` reaches `count`. */
bool nerv_survey_more(nerv_survey *survey, int threads, nerv_error *err);

/* Lets go of kept utterances, buffers and open files. */
void nerv_survey_rest(nerv_survey *survey);

void nerv_survey_free(nerv_survey *survey);

#endif
