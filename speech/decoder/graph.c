/* The arrays of a search graph. */
#include "speech/decoder/graph.h"

#include <stdlib.h>

static bool fail_memory(const nerv_graph *graph, nerv_error *err) {
    return nerv_fail(err, "out of memory for a graph of %d arcs", graph->arc_count);
}

bool nerv_graph_allocate(nerv_graph *graph, nerv_error *err) {
    if (graph->node_count < 1) return nerv_fail(err, "the graph has no node; it needs at least one");
    graph->arcs = calloc((size_t)graph->arc_count + 1, sizeof *graph->arcs);
    graph->first_arc = calloc((size_t)graph->node_count + 1, sizeof *graph->first_arc);
    graph->lookahead = calloc(graph->node_count, sizeof *graph->lookahead);
    graph->lm_words = calloc((size_t)graph->word_count + 1, sizeof *graph->lm_words);
    return (graph->arcs && graph->first_arc && graph->lookahead && graph->lm_words) || fail_memory(graph, err);
}

static bool is_valid(const nerv_graph *graph, const nerv_arc *arc) {
    return arc->from >= 0 && arc->from < graph->node_count && arc->to >= 0 && arc->to < graph->node_count &&
           arc->token >= NERV_BREAK && arc->token != NERV_BLANK && arc->token < graph->token_count &&
           arc->word >= NERV_LETTER && arc->word < graph->word_count;
}

/* A counting sort, which keeps the order of each node's arcs. */
bool nerv_graph_complete(nerv_graph *graph, nerv_error *err) {
    for (int32_t i = 0; i < graph->arc_count; i++) {
        if (!is_valid(graph, &graph->arcs[i]))
            return nerv_fail(err, "arc %d names a node, token or word that the graph lacks", i + 1);
        graph->first_arc[graph->arcs[i].from]++;
    }
    for (int32_t node = 0; node < graph->node_count; node++) graph->first_arc[node + 1] += graph->first_arc[node];
    nerv_arc *sorted = malloc(((size_t)graph->arc_count + 1) * sizeof *sorted);
    if (!sorted) return fail_memory(graph, err);
    for (int32_t i = graph->arc_count - 1; i >= 0; i--)
        sorted[--graph->first_arc[graph->arcs[i].from]] = graph->arcs[i];
    free(graph->arcs);
    graph->arcs = sorted;
    return true;
}

void nerv_graph_free(nerv_graph *graph) {
    free(graph->arcs);
    free(graph->first_arc);
    free(graph->lookahead);
    free(graph->lm_words);
    *graph = (nerv_graph){0};
}
