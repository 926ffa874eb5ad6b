/* What the back ends of depthwise.h share. They include element.h and define MATH(function) first. */
#ifndef NERV_DEPTHWISE_STEPS_H
#define NERV_DEPTHWISE_STEPS_H

#include "matrix/generic/formulas.h"

NERV_INLINE real glu_formula(real value, real gate) { return value * logistic(gate); }

/* The gradient at the gate. That at the value is glu_formula(dy, gate). */
NERV_INLINE real gate_gradient(real dy, real value, real gate) {
    return map_formula(NERV_MAP_sigmoid_grad, dy * value, logistic(gate), 0, 0);
}

/* A nerv_depthwise_args by value, fit to hand to a kernel. Absent matrices have NULL data.
 * The way back is a filter too: of dy, with the taps in reverse. */
typedef struct {
    nerv_layout layout;
    nerv_matrix x, dy, result, weight;
    const real *bias;
    int64_t width, taps, left;
    bool gated;
} depthwise_job;

NERV_INLINE depthwise_job depthwise_job_of(const nerv_depthwise_args *args, bool reversed) {
    int64_t taps = args->weight->nrow;
    depthwise_job job = {*args->layout,
                         *args->x,
                         optional(args->dy),
                         optional(args->result),
                         *args->weight,
                         reversed ? NULL : (const real *)optional(args->bias).data,
                         args->weight->ncol,
                         taps,
                         reversed ? taps - 1 - args->left : args->left,
                         args->gated};
    if (reversed) job.weight.data = real_row_of(args->weight, taps - 1), job.weight.stride = -job.weight.stride;
    return job;
}

/* Rows [begin, end) of the utterance in rows [first, limit). */
typedef struct {
    int64_t begin, end, first, limit;
} frame_run;

/* The frames from `row` that one utterance has before `end`; none if that row is padding. */
NERV_INLINE frame_run run_from(const nerv_layout *layout, int64_t row, int64_t end) {
    int32_t slot = layout->owner[row];
    int64_t first = slot < 0 ? row : layout->first[slot], limit = slot < 0 ? row : first + layout->length[slot];
    frame_run run = {row, nerv_min(end, limit), first, limit};
    return run;
}

/* The weights' gradient is summed over chunks of rows, whose number depends on the layout alone. */
NERV_INLINE int64_t gradient_chunks(const nerv_layout *layout) { return nerv_max(1, nerv_min(32, layout->rows / 128)); }

#endif
