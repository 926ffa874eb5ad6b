/* Ordering a pass, and cutting it into buffers and batches. */
#include "speech/loader/schedule.h"

#include "matrix/generic/ops.h"
#include "matrix/generic/scalar.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BATCHES_PER_BUFFER = 8 };

static bool fail_memory(const nerv_schedule *s, nerv_error *err) {
    return nerv_fail_memory(err, "out of memory for the order of %" PRId64 " utterances", s->survey->count);
}

/* ---- Sizes ---- */

typedef struct {
    int64_t utterances, frames, shortest, longest;
} extremes;

/* What no draw of speeds goes beyond. */
static extremes measure(const nerv_survey *survey) {
    extremes e = {.shortest = INT64_MAX};
    for (int64_t number = 0; number < survey->count; number++) {
        int64_t most = 0;
        for (int variant = 0; variant <= survey->sources.speed_count; variant++) {
            int64_t frames = nerv_surveyed_length(survey, number, variant);
            most = nerv_max(most, frames);
            if (frames > 0) e.shortest = nerv_min(e.shortest, frames);
        }
        e.utterances += most > 0;
        e.frames += most;
        e.longest = nerv_max(e.longest, most);
    }
    return e;
}

bool nerv_schedule_open(nerv_schedule *s, const nerv_survey *survey, const nerv_batching *b, nerv_error *err) {
    extremes set = measure(survey);
    if (set.longest > INT32_MAX)
        return nerv_fail(err, "an utterance has %" PRId64 " frames; it needs fewer than 2^31", set.longest);
    *s = (nerv_schedule){.survey = survey, .batching = *b};
    int64_t buffer_frames = b->buffer_frames, buffer_utterances = set.utterances, budget = set.frames;
    s->most_utterances = nerv_min(b->batch_utterances, set.utterances);
    s->longest = b->cutting == NERV_CUT_CHUNKS ? nerv_min(b->batch_frames, set.longest) : set.longest;
    if (b->cutting == NERV_CUT_UTTERANCES) {
        s->most_utterances = nerv_min(s->most_utterances, nerv_max(1, b->batch_frames / set.shortest));
        budget = nerv_min(budget, nerv_min(b->batch_frames, s->most_utterances * s->longest));
        buffer_frames = BATCHES_PER_BUFFER * budget;
        buffer_utterances = nerv_min(buffer_utterances, BATCHES_PER_BUFFER * s->most_utterances);
    }
    s->most_frames = nerv_max(s->longest, nerv_min(budget, s->most_utterances * s->longest));
    s->capacity = s->span = nerv_min(set.frames, nerv_max(buffer_frames, set.longest));
    if (b->cutting == NERV_CUT_CHUNKS) {
        s->most_frames = nerv_min(s->most_frames, nerv_ceil_div(s->most_utterances, b->ranks) * s->longest);
    } else if (b->cutting == NERV_CUT_UTTERANCES) {
        s->most_frames = nerv_min(s->most_frames, s->most_frames / b->ranks + s->longest);
        s->capacity = nerv_min(s->span, BATCHES_PER_BUFFER * s->most_frames);
    }
    s->target_capacity = survey->sources.targeting == NERV_TARGET_FRAMES ? s->capacity : buffer_utterances;
    s->turns = calloc(survey->count + 1, sizeof *s->turns);
    return s->turns || fail_memory(s, err);
}

void nerv_schedule_close(nerv_schedule *s) {
    free(s->turns);
    nerv_buffer_free(&s->placements);
    nerv_buffer_free(&s->pieces);
    nerv_buffer_free(&s->totals);
    *s = (nerv_schedule){0};
}

/* ---- The order of a pass ---- */

static uint64_t draw(uint64_t key, int purpose, int64_t number) {
    return nerv_random_bits(nerv_derive_key(key, purpose), number);
}

/* An utterance that cannot be used at the speed it draws keeps its own. */
static nerv_turn turn_of(const nerv_schedule *s, int64_t number, const uint64_t *key) {
    const nerv_sources *sources = &s->survey->sources;
    int variant = 0;
    if (key && sources->speed_count > 0)
        variant = 1 + (int)(draw(*key, NERV_DRAW_SPEED, number) % sources->speed_count);
    if (sources->speeds[variant] == 1 || nerv_surveyed_length(s->survey, number, variant) == 0) variant = 0;
    int64_t frames = nerv_surveyed_length(s->survey, number, variant);
    double shift = key ? s->batching.jitter * (double)(draw(*key, NERV_DRAW_RANK, number) >> 11) * 0x1p-53 : 0;
    return (nerv_turn){(int32_t)number, (int32_t)frames, (float)(log((double)frames) + shift), (uint8_t)variant, false};
}

/* 0 .. count - 1, shuffled if there is a key; the caller frees it. */
static int64_t *new_order(int64_t count, const uint64_t *key) {
    int64_t *order = calloc(count + 1, sizeof *order);
    if (order && key) nerv_permutation(order, count, nerv_derive_key(*key, NERV_DRAW_ORDER));
    for (int64_t i = 0; order && !key && i < count; i++) order[i] = i;
    return order;
}

static bool list_turns(nerv_schedule *s, const uint64_t *key) {
    int64_t *order = new_order(s->survey->count, key);
    if (!order) return false;
    for (int64_t i = 0; i < s->survey->count; i++) {
        if (s->survey->lengths[order[i]] == 0) continue;
        s->turns[s->count] = turn_of(s, order[i], key);
        s->frames += s->turns[s->count++].frames;
    }
    free(order);
    return true;
}

static int compare(int64_t a, int64_t b) { return (a > b) - (a < b); }

static int by_falling_rank(const void *left, const void *right) {
    const nerv_turn *a = left, *b = right;
    return a->rank != b->rank ? (a->rank < b->rank) - (a->rank > b->rank) : compare(a->number, b->number);
}

/* Notes each batch's first turn in `starts`, and after those the end of the last. */
static void cut_batches(int64_t *starts, nerv_schedule *s) {
    for (int64_t i = 0, frames = 0; i < s->count; i++) {
        frames += s->turns[i].frames;
        s->turns[i].ends_batch = i + 1 == s->count || i + 1 - starts[s->batches] == s->most_utterances ||
                                 frames + s->turns[i + 1].frames > s->batching.batch_frames;
        if (!s->turns[i].ends_batch) continue;
        starts[++s->batches] = i + 1;
        frames = 0;
    }
}

static bool group_by_length(nerv_schedule *s, const uint64_t *key) {
    int64_t *starts = calloc(s->count + 1, sizeof *starts);
    if (!starts) return false;
    qsort(s->turns, s->count, sizeof *s->turns, by_falling_rank);
    cut_batches(starts, s);
    int64_t *order = new_order(s->batches, key);
    nerv_turn *sorted = calloc(s->count + 1, sizeof *sorted);
    bool ok = order && sorted;
    if (ok) memcpy(sorted, s->turns, s->count * sizeof *sorted);
    for (int64_t batch = 0, placed = 0; ok && batch < s->batches; batch++)
        for (int64_t i = starts[order[batch]]; i < starts[order[batch] + 1]; i++) s->turns[placed++] = sorted[i];
    free(sorted);
    free(order);
    free(starts);
    return ok;
}

bool nerv_schedule_rewind(nerv_schedule *s, const uint64_t *key, nerv_error *err) {
    s->count = s->next = s->frames = s->batches = 0;
    if (list_turns(s, key) && (s->batching.cutting != NERV_CUT_UTTERANCES || group_by_length(s, key))) return true;
    s->count = 0;
    return fail_memory(s, err);
}

/* ---- One buffer ---- */

/* The turn at which the next buffer ends. It holds whole batches, if there are any yet. */
static int64_t buffer_end(const nerv_schedule *s) {
    int64_t end = s->next;
    for (int64_t i = s->next, rows = 0, batches = 0; i < s->count && batches < BATCHES_PER_BUFFER; i++) {
        rows += s->turns[i].frames;
        if (rows > s->span) break;
        batches += s->turns[i].ends_batch;
        if (s->turns[i].ends_batch || s->batching.cutting != NERV_CUT_UTTERANCES) end = i + 1;
    }
    return end;
}

static bool list_utterances(nerv_schedule *s, nerv_error *err) {
    for (int64_t i = 0, batch = 0, slot = 0; i < nerv_placement_count(s); i++) {
        const nerv_turn *turn = &nerv_placement_at(s, i)->turn;
        nerv_piece piece = {batch, slot, i, 0, turn->frames};
        if (!nerv_buffer_append(&s->pieces, &piece, sizeof piece, err)) return false;
        batch += turn->ends_batch;
        slot = turn->ends_batch ? 0 : slot + 1;
    }
    return true;
}

/* Gives each utterance to the stream that has the fewest chunks so far. */
static bool deal_chunks(int64_t *chunks, nerv_schedule *s, nerv_error *err) {
    for (int64_t i = 0; i < nerv_placement_count(s); i++) {
        int64_t frames = nerv_placement_at(s, i)->turn.frames, size = s->batching.batch_frames, stream = 0;
        for (int64_t other = 1; other < s->most_utterances; other++)
            if (chunks[other] < chunks[stream]) stream = other;
        for (int64_t first = 0; first < frames; first += size) {
            nerv_piece piece = {chunks[stream]++, stream, i, first, nerv_min(size, frames - first)};
            if (!nerv_buffer_append(&s->pieces, &piece, sizeof piece, err)) return false;
        }
    }
    return true;
}

static int by_batch_and_slot(const void *left, const void *right) {
    const nerv_piece *a = left, *b = right;
    return a->batch != b->batch ? compare(a->batch, b->batch) : compare(a->slot, b->slot);
}

/* The streams that end first take the last slots, so that a batch's slots have no holes. */
static bool list_chunks(nerv_schedule *s, nerv_error *err) {
    int64_t streams = s->most_utterances, *chunks = calloc(2 * streams, sizeof *chunks);
    if (!chunks) return fail_memory(s, err);
    bool ok = deal_chunks(chunks, s, err);
    int64_t *slots = chunks + streams;
    for (int64_t i = 0; i < streams; i++)
        for (int64_t j = 0; j < i; j++) slots[chunks[j] < chunks[i] ? j : i]++;
    nerv_piece *pieces = (nerv_piece *)s->pieces.data;
    for (int64_t i = 0; i < nerv_piece_count(s); i++) pieces[i].slot = slots[pieces[i].slot];
    if (ok) qsort(pieces, nerv_piece_count(s), sizeof *pieces, by_batch_and_slot);
    free(chunks);
    return ok;
}

/* ---- One rank's part of it ---- */

static bool total_batches(nerv_schedule *s, nerv_error *err) {
    const nerv_piece *pieces = (const nerv_piece *)s->pieces.data;
    for (int64_t i = 0, count = nerv_piece_count(s), frames = 0; i < count; i++) {
        frames += pieces[i].frames;
        if (i + 1 < count && pieces[i + 1].batch == pieces[i].batch) continue;
        if (!nerv_buffer_append(&s->totals, &frames, sizeof frames, err)) return false;
        frames = 0;
    }
    return true;
}

/* Streams go to the ranks in turn. A batch of utterances is cut into equal spans of frames, and each utterance goes
 * where its middle lies; `before` is the batch's frames ahead of it. */
static int64_t owner_of(const nerv_schedule *s, const nerv_piece *piece, int64_t before) {
    int64_t ranks = s->batching.ranks, total = ((const int64_t *)s->totals.data)[piece->batch];
    if (s->batching.cutting == NERV_CUT_CHUNKS) return piece->slot % ranks;
    return (2 * before + piece->frames) * ranks / (2 * total);
}

/* Drops the other ranks' pieces and placements, and closes the gaps. */
static bool keep_own(nerv_schedule *s, nerv_error *err) {
    int64_t placed = nerv_placement_count(s), listed = nerv_piece_count(s), own_pieces = 0, own_placements = 0;
    int64_t *moved_to = calloc(placed + 1, sizeof *moved_to);
    if (!moved_to) return fail_memory(s, err);
    nerv_piece *pieces = (nerv_piece *)s->pieces.data;
    for (int64_t i = 0, before = 0, slot = 0; i < listed; i++) {
        nerv_piece piece = pieces[i];
        if (piece.slot == 0) before = slot = 0;
        bool own = owner_of(s, &piece, before) == s->batching.rank;
        moved_to[piece.placement] = own ? 0 : -1;
        before += piece.frames;
        if (own) piece.slot = slot++, pieces[own_pieces++] = piece;
    }
    nerv_placement *placements = (nerv_placement *)s->placements.data;
    for (int64_t i = 0; i < placed; i++)
        if (moved_to[i] == 0) placements[moved_to[i] = own_placements++] = placements[i];
    for (int64_t i = 0; i < own_pieces; i++) pieces[i].placement = moved_to[pieces[i].placement];
    s->pieces.size = own_pieces * (int64_t)sizeof *pieces;
    s->placements.size = own_placements * (int64_t)sizeof *placements;
    free(moved_to);
    return true;
}

bool nerv_schedule_advance(nerv_schedule *s, nerv_error *err) {
    s->placements.size = s->pieces.size = s->totals.size = s->rows = s->target_rows = 0;
    for (int64_t end = buffer_end(s); s->next < end; s->next++) {
        nerv_placement placement = {.turn = s->turns[s->next]};
        if (!nerv_buffer_append(&s->placements, &placement, sizeof placement, err)) return false;
    }
    if (s->batching.cutting != NERV_CUT_FRAMES && nerv_placement_count(s) > 0) {
        bool listed = s->batching.cutting == NERV_CUT_UTTERANCES ? list_utterances(s, err) : list_chunks(s, err);
        if (!listed || !total_batches(s, err) || !keep_own(s, err)) return false;
    }
    for (int64_t i = 0; i < nerv_placement_count(s); i++) {
        nerv_placement *at = (nerv_placement *)s->placements.data + i;
        at->row = s->rows, at->target_row = s->target_rows;
        s->rows += at->turn.frames;
        s->target_rows += nerv_target_rows(&s->survey->sources, at->turn.frames);
    }
    return true;
}

bool nerv_schedule_skip(nerv_schedule *s, int64_t *count, nerv_error *err) {
    while (*count > 0 && s->next < s->count) {
        int64_t first = s->next;
        if (!nerv_schedule_advance(s, err)) return false;
        int64_t held = s->batching.cutting == NERV_CUT_FRAMES ? s->rows : nerv_batch_count(s);
        if (held > *count) {
            s->next = first;
            break;
        }
        *count -= held;
    }
    return true;
}
