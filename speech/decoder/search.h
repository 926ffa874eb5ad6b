/* CTC prefix beam search through a graph, a frame at a time. A hypothesis scores
 *
 *     log P(its tokens | frames) + lm_weight * log P(its words) + word_bonus * (number of words),
 *
 * where the first term sums over all alignments and spellings; its times are those of the best of them. A beam of 1
 * on a graph that allows every token is greedy decoding, and a graph of one transcript gives forced alignment.
 * How the frames are cut into chunks changes nothing. */
#ifndef NERV_SEARCH_H
#define NERV_SEARCH_H

#include "speech/decoder/graph.h"
#include "speech/decoder/trail.h"

typedef struct {
    int32_t beam;      /* the most hypotheses that are kept */
    int32_t rivals;    /* the most of those that differ only in what no longer affects their future */
    double threshold;  /* how far below the best one may score */
    int64_t max_delay; /* frames after which the best one's words are settled; 0 for never */
    double lm_weight, word_bonus;
    double unknown_penalty; /* taken from the log-probability of <unk> */
} nerv_search_options;

/* A prefix that ends in a blank and the same one that ends in its last token are two hypotheses. */
typedef struct {
    double score, best_path; /* over all its alignments, and of the best one */
    nerv_mark mark;          /* the last token of that one */
    nerv_ngram_context context;
    int32_t node, last; /* `last` is the class of the last frame */
} nerv_hypothesis;

/* A zeroed search may be freed. After a failure, that is all that it is good for. */
typedef struct {
    const nerv_graph *graph; /* these two are borrowed */
    const nerv_ngrams *lm;   /* or NULL */
    nerv_search_options options;
    int64_t frame;
    nerv_buffer beam;    /* nerv_hypothesis, best first */
    nerv_buffer results; /* likewise, from nerv_search_conclude, until the next frame */
    nerv_buffer settled; /* nerv_mark: whole words that can no longer change. The caller empties it */
    nerv_trail trail;
    double floor;                                    /* under which a candidate is dropped */
    nerv_buffer log_probs, candidates, slots, ranks; /* working space */
} nerv_search;

bool nerv_search_start(nerv_search *search, const nerv_graph *graph, const nerv_ngrams *lm,
                       const nerv_search_options *options, nerv_error *err);

/* Takes host floats, a row of logits or log-posteriors for each frame. */
bool nerv_search_advance(nerv_search *search, const nerv_matrix *scores, nerv_error *err);

/* Fills `results` with the hypotheses that can end here, which may be none, or if not `ended` with all as they stand.
 * The search may go on afterwards. */
bool nerv_search_conclude(nerv_search *search, bool ended, nerv_error *err);

static inline int64_t nerv_hypothesis_count(const nerv_buffer *list) {
    return list->size / (int64_t)sizeof(nerv_hypothesis);
}

static inline nerv_hypothesis *nerv_hypotheses(const nerv_buffer *list) { return (nerv_hypothesis *)list->data; }

void nerv_search_free(nerv_search *search);

#endif
