/* The order of one pass over a surveyed set: each utterance's turn and speed, the batches, and where it all lies in
 * each buffer. This follows from the survey's lengths and a key alone, and reads no data. */
#ifndef NERV_SCHEDULE_H
#define NERV_SCHEDULE_H

#include "speech/loader/survey.h"

typedef enum {
    NERV_CUT_FRAMES,     /* the caller cuts batches of single frames */
    NERV_CUT_UTTERANCES, /* whole utterances of like length */
    NERV_CUT_CHUNKS,     /* the next chunk of each of several streams */
} nerv_cutting;

typedef struct {
    nerv_cutting cutting;
    int64_t buffer_frames;    /* not for whole utterances, whose buffers hold a few batches */
    int64_t batch_frames;     /* the budget of whole utterances, or the length of a chunk */
    int64_t batch_utterances; /* the most in a batch, or the number of streams */
    double jitter;            /* of the logarithms of the lengths by which utterances are sorted */
    int64_t rank, ranks; /* batches of utterances or chunks are divided among the ranks, and only one part is kept */
} nerv_batching;

typedef struct {
    int32_t number, frames;
    float rank;
    uint8_t variant; /* in the sources' speeds */
    bool ends_batch;
} nerv_turn;

/* An utterance's first rows in a buffer. */
typedef struct {
    nerv_turn turn;
    int64_t row, target_row;
} nerv_placement;

/* What one slot of one batch takes from a buffer. */
typedef struct {
    int64_t batch, slot, placement;
    int64_t first, frames;
} nerv_piece;

/* Zeroed, it is closed. */
typedef struct {
    const nerv_survey *survey;
    nerv_batching batching;
    int64_t most_frames, most_utterances, longest; /* in any batch; the frames are those of one rank's part */
    int64_t capacity, target_capacity;             /* rows of a buffer */
    int64_t span;                                  /* the frames that the buffers of all ranks hold together */

    /* The pass. */
    nerv_turn *turns;
    int64_t count, next;
    int64_t frames, batches; /* only whole utterances have their batches counted */

    /* The buffer that was laid out last. */
    nerv_buffer placements;
    nerv_buffer pieces; /* by batch and slot; none for single frames */
    nerv_buffer totals; /* an int64_t for each batch: its frames on all ranks */
    int64_t rows, target_rows;
} nerv_schedule;

/* nerv_schedule_close is due whether or not this succeeds. */
bool nerv_schedule_open(nerv_schedule *schedule, const nerv_survey *survey, const nerv_batching *batching,
                        nerv_error *err);

/* Without a key, utterances keep their own speed, and come in the set's order or, if whole, longest first. */
bool nerv_schedule_rewind(nerv_schedule *schedule, const uint64_t *key, nerv_error *err);

/* Lays out the next buffer, which has neither rows nor batches when the pass has ended. */
bool nerv_schedule_advance(nerv_schedule *schedule, nerv_error *err);

/* Passes over the buffers that lie wholly within the next *count batches, or single frames, and takes theirs off. */
bool nerv_schedule_skip(nerv_schedule *schedule, int64_t *count, nerv_error *err);

void nerv_schedule_close(nerv_schedule *schedule);

static inline const nerv_placement *nerv_placement_at(const nerv_schedule *schedule, int64_t i) {
    return (const nerv_placement *)schedule->placements.data + i;
}

static inline int64_t nerv_placement_count(const nerv_schedule *schedule) {
    return schedule->placements.size / (int64_t)sizeof(nerv_placement);
}

static inline int64_t nerv_piece_count(const nerv_schedule *schedule) {
    return schedule->pieces.size / (int64_t)sizeof(nerv_piece);
}

static inline int64_t nerv_batch_count(const nerv_schedule *schedule) {
    return schedule->totals.size / (int64_t)sizeof(int64_t);
}

/* What a pass draws under its key. Buffers of single frames take the positive numbers, for their own order. */
enum { NERV_DRAW_ORDER = 0, NERV_DRAW_DITHER = -1, NERV_DRAW_SPEED = -2, NERV_DRAW_RANK = -3, NERV_DRAW_MASKS = -4 };

#endif
