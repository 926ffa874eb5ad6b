/* What a search may spell: an automaton over tokens, some of whose arcs complete a word. A lexicon's tree, an open
 * vocabulary and a transcript to align are all such graphs. Paths start at node 0, and blanks and repeats are the
 * search's business. Threads may share a graph. */
#ifndef NERV_DECODER_GRAPH_H
#define NERV_DECODER_GRAPH_H

#include "speech/decoder/ngrams.h"

/* In place of an arc's token. NERV_END ends a path, and is taken after the last frame. NERV_BREAK takes no frame: it is
 * crossed together with an arc that leaves its end with a real token. */
enum { NERV_BLANK = 0, NERV_END = -1, NERV_BREAK = -2 };

/* In place of a word or NERV_NO_WORD: the token is a letter of a word that the graph does not list, so that paths
 * which differ in it stay apart. */
enum { NERV_LETTER = -2 };

typedef struct {
    int32_t from, token, to, word;
} nerv_arc;

/* A zeroed graph may be freed. */
typedef struct {
    int32_t token_count, node_count, word_count, arc_count;
    nerv_arc *arcs;
    int32_t *first_arc; /* node n has the arcs from first_arc[n] up to first_arc[n + 1] */
    float *lookahead;   /* by node: a guess at the log-probability of the word under way, which guides pruning */
    int32_t *lm_words;  /* by word: its number in the language model */
} nerv_graph;

/* Makes zeroed arrays for the four counts, which the caller has set. It then fills in all but `first_arc`. */
bool nerv_graph_allocate(nerv_graph *graph, nerv_error *err);

/* Checks the arcs and groups them by node. */
bool nerv_graph_complete(nerv_graph *graph, nerv_error *err);

void nerv_graph_free(nerv_graph *graph);

#endif
