/* The past of a search's hypotheses: a tree of the tokens that they have passed, pruned as they die. */
#ifndef NERV_TRAIL_H
#define NERV_TRAIL_H

#include "speech/io/buffer.h"

#include <stddef.h>

enum { NERV_NO_MARK = -1 };

/* A token on a path. */
typedef struct {
    uint64_t history;    /* a hash of the words up to here */
    int64_t start, stop; /* its frames */
    int32_t token, word; /* of its arc */
    int32_t previous;    /* a place in the trail, or NERV_NO_MARK */
    float peak;          /* its highest log-posterior */
} nerv_mark;

/* A zeroed trail is empty. */
typedef struct {
    nerv_buffer marks;  /* each after its `previous` */
    nerv_buffer places; /* int32_t, for collecting */
    int64_t survivors;  /* of the last collection */
    uint64_t settled;   /* the history at which every path stops, since what lies before has been handed out */
} nerv_trail;

bool nerv_trail_add(int32_t *place, nerv_trail *trail, const nerv_mark *mark, nerv_error *err);

static inline bool nerv_ends_word(const nerv_mark *mark, uint64_t history) {
    return mark->word >= 0 && mark->history == history;
}

/* `mark`, or NULL if it is settled. */
static inline const nerv_mark *nerv_unsettled(const nerv_trail *trail, const nerv_mark *mark) {
    return nerv_ends_word(mark, trail->settled) ? NULL : mark;
}

/* The unsettled mark before an unsettled one, or NULL. */
static inline const nerv_mark *nerv_mark_before(const nerv_trail *trail, const nerv_mark *mark) {
    if (mark->previous == NERV_NO_MARK) return NULL;
    return nerv_unsettled(trail, (const nerv_mark *)trail->marks.data + mark->previous);
}

/* On the path that ends in `last`, the latest unsettled mark that ends a word by frame `stop`; or NULL. */
const nerv_mark *nerv_last_word(const nerv_trail *trail, const nerv_mark *last, int64_t stop);

/* Appends the unsettled marks of the path that ends in `last`, in the order of time. */
bool nerv_trail_read(nerv_buffer *marks, const nerv_trail *trail, const nerv_mark *last, nerv_error *err);

/* Once the trail has doubled, drops the marks that lead to none of `count` ends, which lie `stride` bytes apart. */
bool nerv_trail_collect(nerv_trail *trail, nerv_mark *ends, int64_t count, int64_t stride, nerv_error *err);

void nerv_trail_free(nerv_trail *trail);

#endif
