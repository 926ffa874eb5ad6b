/* The indexing and arithmetic of attention.h, for all back ends and types. They include element.h and formulas.h
 * first. Frames are counted from the start of their utterance. */
#ifndef NERV_ATTENTION_STEPS_H
#define NERV_ATTENTION_STEPS_H

/* A nerv_attention_args by value, fit to hand to a kernel. Absent matrices have NULL data. */
typedef struct {
    nerv_layout layout;
    nerv_matrix q, k, v, y, log_sums, relative, dy, dq, dk, dv, d_relative;
    int32_t heads, width;
    int32_t chunk, behind; /* the frames before its chunk that a query sees */
    int32_t skipped, reach;
    int64_t terms; /* columns of `relative` for each head */
    real scale;    /* of the scores */

    uint32_t threshold; /* a weight that draws less than this is dropped ... */
    real boost;         /* ... and the others are scaled by this */
    uint64_t key;
    const double *counter;
} attention_job;

NERV_INLINE attention_job attention_job_of(const nerv_attention_args *args) {
    int64_t width = args->q->ncol / args->heads;
    attention_job job = {*args->layout,
                         *args->q,
                         *args->k,
                         *args->v,
                         *args->y,
                         *args->log_sums,
                         optional(args->relative),
                         optional(args->dy),
                         optional(args->dq),
                         optional(args->dk),
                         optional(args->dv),
                         optional(args->d_relative),
                         (int32_t)args->heads,
                         (int32_t)width,
                         (int32_t)args->chunk,
                         (int32_t)nerv_min(args->left_chunks * args->chunk, NERV_MAX_LAYOUT_ROWS),
                         (int32_t)args->skipped,
                         (int32_t)args->reach,
                         optional(args->relative).ncol / args->heads,
                         (real)(1 / sqrt((double)width)),
                         (uint32_t)(args->rate * 0x1p32),
                         (real)(1 / (1 - args->rate)),
                         args->key,
                         (const double *)optional(args->counter).data};
    return job;
}

/* One head of one utterance. */
typedef struct {
    int32_t first, length, head;
    int32_t frames_before; /* in the batch */
} attention_head;

NERV_INLINE attention_head head_of(const attention_job *job, int32_t slot, int32_t head) {
    int32_t first = job->layout.first[slot];
    attention_head own = {first, job->layout.length[slot], head, first - job->layout.gap * (slot + 1)};
    return own;
}

/* A frame's share of q, k, v, y or a gradient of theirs. */
NERV_INLINE elem *head_row(const attention_job *job, const attention_head *own, const nerv_matrix *m, int32_t frame) {
    return row_of(m, own->first + frame) + (int64_t)own->head * job->width;
}

NERV_INLINE real *log_sum_of(const attention_job *job, const attention_head *own, int32_t frame) {
    return real_row_of(&job->log_sums, own->first + frame) + own->head;
}

/* Whether a row is padding or a skipped frame, and so has results of zero. */
NERV_INLINE bool is_blank(const attention_job *job, int64_t row) {
    int32_t slot = job->layout.owner[row];
    return slot < 0 || (job->skipped && row - job->layout.first[slot] < job->skipped);
}

/* ---- Context ---- */

typedef struct {
    int32_t begin, end;
} frame_range;

/* A frame's chunk with some frames on either side. Neither bound falls as the frame rises. */
NERV_INLINE frame_range around_chunk(const attention_job *job, const attention_head *own, int32_t frame, int32_t before,
                                     int32_t after) {
    int32_t start = frame < job->chunk ? 0 : frame - frame % job->chunk;
    frame_range range = {start > before ? start - before : 0,
                         (int32_t)nerv_min(own->length, (int64_t)start + job->chunk + after)};
    return range;
}

NERV_INLINE frame_range keys_of(const attention_job *job, const attention_head *own, int32_t query) {
    return around_chunk(job, own, query, job->behind, 0);
}

NERV_INLINE frame_range queries_of(const attention_job *job, const attention_head *own, int32_t key) {
    return around_chunk(job, own, key, 0, job->behind);
}

/* A query's terms in `relative` or its gradient, indexed by clipped_distance. */
NERV_INLINE elem *terms_of(const attention_job *job, const attention_head *own, const nerv_matrix *m, int32_t query) {
    return row_of(m, own->first + query) + own->head * job->terms + job->reach;
}

NERV_INLINE int32_t clipped_distance(const attention_job *job, int32_t query, int32_t key) {
    int32_t distance = key - query;
    return distance < -job->reach ? -job->reach : distance > job->reach ? job->reach : distance;
}

/* ---- Dropout ---- */

/* There are frames x frames draws, so only each query's seed comes from the 64-bit generator. */
NERV_INLINE uint32_t query_seed(const attention_job *job, const attention_head *own, int32_t query) {
    uint64_t position = (uint64_t)(own->frames_before + query) * (uint64_t)job->heads + (uint64_t)own->head;
    return (uint32_t)nerv_random_bits(dropout_key(job->key, job->counter), position);
}

/* The draw is MurmurHash3's finaliser of a Weyl sequence, less a last step that changes only the low bits. */
NERV_INLINE bool is_dropped(uint32_t threshold, uint32_t seed, int32_t key) {
    uint32_t z = seed + (uint32_t)key * 0x9e3779b9U;
    z = (z ^ z >> 16) * 0x85ebca6bU;
    return (z ^ z >> 13) * 0xc2b2ae35U < threshold;
}

/* ---- Softmax ---- */

/* Where a running maximum starts. It is finite, so that a query with no key so far has weights of 0 and not NaN. */
#define LEAST_SCORE ((real)-1e30)

/* The gradient at q . k, given the weight before dropout and the gradient there. `mean` is dy . y, which is the mean of
 * the query's d_weight under its weights. */
NERV_INLINE real score_gradient(real weight, real d_weight, real mean, real scale) {
    return weight * (scale * d_weight - scale * mean);
}

#endif
