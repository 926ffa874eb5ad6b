/* The indexing and arithmetic of frames.h, for all back ends and types. They include element.h and define
 * MATH(function) first. */
#ifndef NERV_FRAMES_STEPS_H
#define NERV_FRAMES_STEPS_H

/* A nerv_stack_args by value, fit to hand to a kernel. It writes pieces: rows of `frames` or, on the way forward,
 * their places in `stacked`. */
typedef struct {
    nerv_layout layout, output_layout;
    nerv_matrix frames, stacked;
    int64_t stride, count; /* of the frames in a stacked row */
    int64_t pieces;
    bool backward;
} stack_job;

NERV_INLINE stack_job stack_job_of(const nerv_stack_args *args) {
    int64_t count = args->stacked->ncol / args->frames->ncol;
    int64_t pieces = args->backward ? args->frames->nrow : args->stacked->nrow * count;
    stack_job job = {*args->layout, *args->output_layout, *args->frames, *args->stacked, args->stride, count,
                     pieces,        args->backward};
    return job;
}

/* Finds where a piece lies, and returns its source or NULL. */
NERV_INLINE const elem *locate_piece(const stack_job *job, int64_t piece, elem **place) {
    const nerv_layout *from = &job->layout, *to = &job->output_layout;
    int64_t width = job->frames.ncol;
    if (job->backward) {
        *place = row_of(&job->frames, piece);
        int32_t slot = from->owner[piece];
        if (slot < 0) return NULL;
        int64_t frame = piece - from->first[slot], row = frame / job->stride, position = frame % job->stride;
        if (position >= job->count || row >= to->length[slot]) return NULL;
        return row_of(&job->stacked, to->first[slot] + row) + position * width;
    }
    int64_t row = piece / job->count, position = piece % job->count;
    *place = row_of(&job->stacked, row) + position * width;
    int32_t slot = to->owner[row];
    if (slot < 0) return NULL;
    int64_t frame = (row - to->first[slot]) * job->stride + position;
    return frame < from->length[slot] ? row_of(&job->frames, from->first[slot] + frame) : NULL;
}

/* The frames that make a pooled row; none for padding. */
typedef struct {
    int32_t first, length;
    real share; /* of each in a mean */
} pooled_span;

NERV_INLINE pooled_span span_of(const nerv_layout *layout, const nerv_layout *output_layout, int64_t row) {
    int32_t slot = output_layout->owner[row];
    pooled_span span = {0, 0, 0};
    if (slot >= 0 && layout->length[slot] > 0)
        span.first = layout->first[slot], span.length = layout->length[slot], span.share = 1 / (real)span.length;
    return span;
}

NERV_INLINE real pooled_deviation(real squares, real share, real epsilon) {
    return MATH(sqrt)(share * squares + epsilon);
}

NERV_INLINE real pooled_gradient(real centred, real deviation, real d_mean, real d_deviation, real share) {
    return share * (d_mean + d_deviation * centred / deviation);
}

#endif
