/* The indexing and arithmetic of frames.h, for all back ends and types. They include element.h and define
 * MATH(function) first. */
#ifndef NERV_FRAMES_STEPS_H
#define NERV_FRAMES_STEPS_H

#include "matrix/generic/formulas.h"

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

/* A nerv_unfold_args by value. */
typedef struct {
    nerv_layout layout, output_layout;
    nerv_matrix frames, patches;
    struct {
        int32_t size, stride;
    } time, frequency;
    int32_t channels, bins, output_bins;
    int32_t run; /* the values that a patch takes from one frame, where they lie side by side */
} unfold_job;

NERV_INLINE unfold_job unfold_job_of(const nerv_unfold_args *args) {
    int32_t channels = (int32_t)args->channels, bins = (int32_t)(args->frames->ncol / channels);
    unfold_job job = {*args->layout,
                      *args->output_layout,
                      *args->frames,
                      *args->patches,
                      {(int32_t)args->time.size, (int32_t)args->time.stride},
                      {(int32_t)args->frequency.size, (int32_t)args->frequency.stride},
                      channels,
                      bins,
                      (int32_t)nerv_ceil_div(bins, args->frequency.stride),
                      (int32_t)args->frequency.size * channels};
    return job;
}

/* The frame that the kernel's line `line` covers at an output row; NULL outside the utterance. */
NERV_INLINE const elem *covered_frame(const unfold_job *job, int32_t row, int32_t line) {
    int32_t slot = job->output_layout.owner[row];
    if (slot < 0) return NULL;
    int64_t frame = (int64_t)(row - job->output_layout.first[slot]) * job->time.stride + line - job->time.size / 2;
    return frame >= 0 && frame < job->layout.length[slot] ? row_of(&job->frames, job->layout.first[slot] + frame)
                                                          : NULL;
}

/* The column at which an output bin's runs start. They may reach over either end of the frame. */
NERV_INLINE int64_t run_start(const unfold_job *job, int32_t bin) {
    return ((int64_t)bin * job->frequency.stride - job->frequency.size / 2) * job->channels;
}

typedef struct {
    int32_t first, end;
} output_range;

/* Those of `count` outputs along an axis whose kernels cover an input. */
NERV_INLINE output_range covering(int32_t input, int32_t size, int32_t stride, int32_t count) {
    int32_t lowest = input - size / 2, end = (input + size / 2) / stride + 1;
    output_range range = {lowest > 0 ? (lowest + stride - 1) / stride : 0, end < count ? end : count};
    return range;
}

/* The patches that hold the channels of one bin of one frame; none for padding. */
typedef struct {
    int32_t frame, bin, first_row;
    output_range frames, bins;
} coverage;

NERV_INLINE coverage coverage_of(const unfold_job *job, int32_t row, int32_t bin) {
    int32_t slot = job->layout.owner[row];
    coverage c = {0, bin, 0, {0, 0}, covering(bin, job->frequency.size, job->frequency.stride, job->output_bins)};
    if (slot < 0) return c;
    c.frame = row - job->layout.first[slot];
    c.first_row = job->output_layout.first[slot];
    c.frames = covering(c.frame, job->time.size, job->time.stride, job->output_layout.length[slot]);
    return c;
}

NERV_INLINE const elem *place_in_patch(const unfold_job *job, const coverage *c, int32_t frame, int32_t bin) {
    int64_t line = c->frame - frame * job->time.stride + job->time.size / 2;
    int64_t column = c->bin - bin * job->frequency.stride + job->frequency.size / 2;
    return row_of(&job->patches, (int64_t)(c->first_row + frame) * job->output_bins + bin) + line * job->run +
           column * job->channels;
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

NERV_INLINE real reduction_start(nerv_reduction reduction) { return reduction == NERV_REDUCE_MAX ? -INFINITY : 0; }

NERV_INLINE real reduction_step(nerv_reduction reduction, real so_far, real x) {
    return reduction == NERV_REDUCE_MAX ? map_formula(NERV_MAP_max_elem, so_far, x, 0, 0) : so_far + x;
}

/* The result from the last step and, as it happens, a frame's gradient from the result's. */
NERV_INLINE real reduction_end(nerv_reduction reduction, const pooled_span *span, real value) {
    return span->length == 0 ? 0 : reduction == NERV_REDUCE_MEAN ? span->share * value : value;
}

NERV_INLINE real pooled_deviation(real squares, real share, real epsilon) {
    return MATH(sqrt)(share * squares + epsilon);
}

NERV_INLINE real pooled_gradient(real centred, real deviation, real d_mean, real d_deviation, real share) {
    return share * (d_mean + d_deviation * centred / deviation);
}

#endif
