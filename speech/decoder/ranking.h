/* The best few of many scores, in order, from a binary heap. Of equal scores the lower number wins. */
#ifndef NERV_RANKING_H
#define NERV_RANKING_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    double score;
    int64_t number;
} nerv_ranked;

typedef struct {
    nerv_ranked *items;
    int64_t count;
} nerv_ranking;

static inline bool nerv_outranks(nerv_ranked a, nerv_ranked b) {
    return a.score > b.score || (a.score == b.score && a.number < b.number);
}

static inline void nerv_ranking_sink(nerv_ranking *heap, int64_t place) {
    nerv_ranked *items = heap->items, item = items[place];
    for (int64_t child; (child = 2 * place + 1) < heap->count; place = child) {
        if (child + 1 < heap->count && nerv_outranks(items[child + 1], items[child])) child++;
        if (!nerv_outranks(items[child], item)) break;
        items[place] = items[child];
    }
    items[place] = item;
}

/* Due once the items are in. */
static inline void nerv_ranking_order(nerv_ranking *heap) {
    for (int64_t place = heap->count / 2 - 1; place >= 0; place--) nerv_ranking_sink(heap, place);
}

/* Removes the best; the heap must not be empty. */
static inline nerv_ranked nerv_ranking_take(nerv_ranking *heap) {
    nerv_ranked best = heap->items[0];
    heap->items[0] = heap->items[--heap->count];
    nerv_ranking_sink(heap, 0);
    return best;
}

#endif
