/* The tree of marks, and its mark-and-compact collector. */
#include "speech/decoder/trail.h"

enum { LEAST_COLLECTED = 4096 };

static int64_t mark_count(const nerv_buffer *marks) { return marks->size / (int64_t)sizeof(nerv_mark); }

bool nerv_trail_add(int32_t *place, nerv_trail *trail, const nerv_mark *mark, nerv_error *err) {
    if (mark_count(&trail->marks) == INT32_MAX) return nerv_fail(err, "the search holds too many tokens");
    *place = (int32_t)mark_count(&trail->marks);
    return nerv_buffer_append(&trail->marks, mark, sizeof *mark, err);
}

const nerv_mark *nerv_last_word(const nerv_trail *trail, const nerv_mark *last, int64_t stop) {
    last = nerv_unsettled(trail, last);
    while (last && (last->word < 0 || last->stop > stop)) last = nerv_mark_before(trail, last);
    return last;
}

bool nerv_trail_read(nerv_buffer *marks, const nerv_trail *trail, const nerv_mark *last, nerv_error *err) {
    int64_t bytes = 0;
    last = nerv_unsettled(trail, last);
    for (const nerv_mark *mark = last; mark; mark = nerv_mark_before(trail, mark)) bytes += sizeof *mark;
    if (!nerv_buffer_reserve(marks, bytes, err)) return false;
    marks->size += bytes;
    nerv_mark *out = (nerv_mark *)(marks->data + marks->size);
    for (const nerv_mark *mark = last; mark; mark = nerv_mark_before(trail, mark)) *--out = *mark;
    return true;
}

static void relink(nerv_mark *mark, const int32_t *places) {
    if (mark->previous != NERV_NO_MARK) mark->previous = places[mark->previous];
}

bool nerv_trail_collect(nerv_trail *trail, nerv_mark *ends, int64_t count, int64_t stride, nerv_error *err) {
    int64_t total = mark_count(&trail->marks);
    if (total < 2 * trail->survivors + LEAST_COLLECTED) return true;
    if (!nerv_buffer_reserve(&trail->places, total * (int64_t)sizeof(int32_t), err)) return false;
    nerv_mark *marks = (nerv_mark *)trail->marks.data;
    int32_t *places = (int32_t *)trail->places.data, kept = 0;
    for (int64_t i = 0; i < total; i++) places[i] = NERV_NO_MARK;
    for (int64_t i = 0; i < count; i++) {
        const nerv_mark *mark = nerv_unsettled(trail, (nerv_mark *)((char *)ends + i * stride));
        while (mark && (mark = nerv_mark_before(trail, mark)) && places[mark - marks] == NERV_NO_MARK)
            places[mark - marks] = 0;
    }
    for (int64_t i = 0; i < total; i++) {
        if (places[i] == NERV_NO_MARK) continue;
        relink(&marks[i], places);
        places[i] = kept;
        marks[kept++] = marks[i];
    }
    for (int64_t i = 0; i < count; i++) relink((nerv_mark *)((char *)ends + i * stride), places);
    trail->survivors = kept;
    trail->marks.size = kept * (int64_t)sizeof *marks;
    return true;
}

void nerv_trail_free(nerv_trail *trail) {
    nerv_buffer_free(&trail->marks);
    nerv_buffer_free(&trail->places);
}
