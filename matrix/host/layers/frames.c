/* Stacking, unfolding, pooling, look-ups and sums by index on the host. */
#include "matrix/generic/element.h"
#include "matrix/host/host.h"
#include "matrix/host/vector_math.h"

#include "matrix/generic/frames_steps.h"

enum { STRIP = 256 }; /* columns that a thread sums at once */

static void copy_pieces(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const stack_job *job = context;
    size_t bytes = (size_t)job->frames.ncol * sizeof(elem);
    for (int64_t piece = begin; piece < end; piece++) {
        elem *place;
        const elem *source = locate_piece(job, piece, &place);
        source ? memcpy(place, source, bytes) : memset(place, 0, bytes);
    }
}

static void stack(const nerv_stack_args *args) {
    stack_job job = stack_job_of(args);
    nerv_parallel(job.frames.device, copy_pieces, &job, job.pieces, job.frames.ncol);
}

/* Copies one frame's run into each of a row's patches. `length` is the run's, and may be a constant. */
NERV_INLINE void unfold_line(const unfold_job *job, elem *run, const elem *frame, int64_t length) {
    const int64_t width = job->frames.ncol, stride = job->patches.stride;
    for (int32_t bin = 0, bins = job->output_bins; bin < bins; bin++, run += stride) {
        int64_t start = run_start(job, bin), from = nerv_max(start, 0), count = nerv_min(start + length, width) - from;
        if (frame && count == length) {
            memcpy(run, frame + start, length * sizeof(elem));
        } else {
            memset(run, 0, length * sizeof(elem));
            if (frame) memcpy(run + (from - start), frame + from, count * sizeof(elem));
        }
    }
}

static void unfold_rows(const void *context, int64_t begin, int64_t end, int thread) {
    enum { SHORT_RUN = 3 }; /* that of the usual first layer, with one channel, which a call would slow */
    (void)thread;
    const unfold_job job = *(const unfold_job *)context;
    for (int32_t row = (int32_t)begin; row < end; row++)
        for (int32_t line = 0; line < job.time.size; line++) {
            const elem *frame = covered_frame(&job, row, line);
            elem *run = row_of(&job.patches, (int64_t)row * job.output_bins) + (int64_t)line * job.run;
            job.run == SHORT_RUN ? unfold_line(&job, run, frame, SHORT_RUN) : unfold_line(&job, run, frame, job.run);
        }
}

static void fold_strip(elem *channels, const unfold_job *job, const coverage *c, int64_t first, int64_t count) {
    real sums[STRIP];
    memset(sums, 0, count * sizeof *sums);
    for (int32_t frame = c->frames.first; frame < c->frames.end; frame++)
        for (int32_t bin = c->bins.first; bin < c->bins.end; bin++) {
            const elem *terms = place_in_patch(job, c, frame, bin) + first;
            for (int64_t j = 0; j < count; j++) sums[j] += widen(terms[j]);
        }
    for (int64_t j = 0; j < count; j++) channels[first + j] = narrow(sums[j]);
}

static void fold_rows(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const unfold_job *job = context;
    for (int32_t row = (int32_t)begin; row < end; row++)
        for (int32_t bin = 0; bin < job->bins; bin++) {
            coverage c = coverage_of(job, row, bin);
            elem *channels = row_of(&job->frames, row) + (int64_t)bin * job->channels;
            for (int64_t first = 0; first < job->channels; first += STRIP)
                fold_strip(channels, job, &c, first, nerv_min(STRIP, job->channels - first));
        }
}

static void unfold(const nerv_unfold_args *args) {
    unfold_job job = unfold_job_of(args);
    int64_t rows = (args->backward ? args->layout : args->output_layout)->rows;
    nerv_parallel(job.frames.device, args->backward ? fold_rows : unfold_rows, &job, rows,
                  job.patches.nrow * job.patches.ncol / rows);
}

/* Does `count` columns from `col` of the utterance that becomes `row`. */
typedef void strip_task(const void *args, int64_t row, int64_t col, int64_t count);

typedef struct {
    strip_task *task;
    const void *args;
    int64_t ncol;
} strip_job;

static void run_strips(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const strip_job *job = context;
    int64_t strips = nerv_ceil_div(job->ncol, STRIP);
    for (int64_t i = begin; i < end; i++)
        job->task(job->args, i / strips, i % strips * STRIP, nerv_min(STRIP, job->ncol - i % strips * STRIP));
}

static void for_each_strip(strip_task *task, const void *args, const nerv_matrix *x, int64_t rows) {
    int64_t strips = rows * nerv_ceil_div(x->ncol, STRIP);
    nerv_parallel(x->device, run_strips, &(strip_job){task, args, x->ncol}, strips, 2 * x->nrow * x->ncol / strips);
}

/* Sums are in double, since an utterance may be very long. */
static void pool_strip(const void *context, int64_t row, int64_t col, int64_t count) {
    const nerv_pool_args *args = context;
    pooled_span span = span_of(args->layout, args->output_layout, row);
    double sums[STRIP] = {0}, squares[STRIP] = {0};
    real mean[STRIP], deviation[STRIP];
    for (int32_t t = 0; t < span.length; t++) {
        const elem *x = row_of(args->x, span.first + t) + col;
        for (int64_t j = 0; j < count; j++) sums[j] += widen(x[j]);
    }
    for (int64_t j = 0; j < count; j++) mean[j] = span.share * (real)sums[j];
    for (int32_t t = 0; t < span.length; t++) {
        const elem *x = row_of(args->x, span.first + t) + col;
        for (int64_t j = 0; j < count; j++) squares[j] += (widen(x[j]) - mean[j]) * (widen(x[j]) - mean[j]);
    }
    for (int64_t j = 0; j < count; j++)
        deviation[j] = pooled_deviation((real)squares[j], span.share, (real)args->epsilon);

    elem *means = row_of(args->pooled, row) + col, *deviations = means + args->x->ncol;
    for (int64_t j = 0; j < count && !args->dx; j++) means[j] = narrow(mean[j]), deviations[j] = narrow(deviation[j]);
    for (int32_t t = 0; t < span.length && args->dx; t++) {
        const elem *x = row_of(args->x, span.first + t) + col;
        elem *dx = row_of(args->dx, span.first + t) + col;
#pragma omp simd
        for (int64_t j = 0; j < count; j++)
            dx[j] = narrow(pooled_gradient(widen(x[j]) - mean[j], deviation[j], widen(means[j]), widen(deviations[j]),
                                           span.share));
    }
}

static void pool(const nerv_pool_args *args) { for_each_strip(pool_strip, args, args->x, args->pooled->nrow); }

/* Frames are taken in runs, so that the rounding of a long utterance's sum stays small. */
static void reduce_strip(const void *context, int64_t row, int64_t col, int64_t count) {
    enum { RUN = 256 };
    const nerv_reduce_args *args = context;
    pooled_span span = span_of(args->layout, args->output_layout, row);
    nerv_reduction reduction = args->reduction;
    real *result = real_row_of(args->reduced, row) + col, partial[STRIP];
    if (args->backward) {
        for (int32_t t = 0; t < span.length; t++) {
            elem *dx = row_of(args->x, span.first + t) + col;
            for (int64_t j = 0; j < count; j++) dx[j] = narrow(reduction_end(reduction, &span, result[j]));
        }
        return;
    }
    for (int64_t j = 0; j < count; j++) result[j] = reduction_start(reduction);
    for (int32_t start = 0; start < span.length; start += RUN) {
        for (int64_t j = 0; j < count; j++) partial[j] = reduction_start(reduction);
        for (int32_t t = start; t < nerv_min(start + RUN, span.length); t++) {
            const elem *x = row_of(args->x, span.first + t) + col;
            for (int64_t j = 0; j < count; j++) partial[j] = reduction_step(reduction, partial[j], widen(x[j]));
        }
        for (int64_t j = 0; j < count; j++) result[j] = reduction_step(reduction, result[j], partial[j]);
    }
    for (int64_t j = 0; j < count; j++) result[j] = reduction_end(reduction, &span, result[j]);
}

static void reduce(const nerv_reduce_args *args) { for_each_strip(reduce_strip, args, args->x, args->reduced->nrow); }

static void look_up_rows(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const nerv_look_up_args *args = job;
    size_t bytes = (size_t)args->y->ncol * sizeof(elem);
    for (int64_t row = begin; row < end; row++) {
        if (args->layout->owner[row] < 0)
            memset(row_of(args->y, row), 0, bytes);
        else
            memcpy(row_of(args->y, row), row_of(args->table, (int64_t)nerv_read(args->tokens, row, 0)), bytes);
    }
}

static void look_up(const nerv_look_up_args *args) {
    nerv_parallel(args->y->device, look_up_rows, args, args->y->nrow, args->y->ncol);
}

typedef struct {
    const nerv_matrix *dst, *src, *index;
} sum_job;

/* Each thread has rows of its own in dst, and reads the whole index. */
static void sum_into_rows(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const sum_job *job = context;
    int64_t ncol = job->dst->ncol;
    for (int64_t k = begin; k < end; k++) memset(real_row_of(job->dst, k), 0, (size_t)ncol * sizeof(real));
    for (int64_t i = 0; i < job->src->nrow; i++) {
        double k = nerv_read(job->index, i, 0);
        if (!nerv_is_index(k, end) || k < (double)begin) continue;
        real *sum = real_row_of(job->dst, (int64_t)k);
        const elem *x = row_of(job->src, i);
#pragma omp simd
        for (int64_t j = 0; j < ncol; j++) sum[j] += widen(x[j]);
    }
}

static void sum_by_index(const nerv_matrix *dst, const nerv_matrix *src, const nerv_matrix *index) {
    nerv_parallel(dst->device, sum_into_rows, &(sum_job){dst, src, index}, dst->nrow,
                  dst->ncol * (1 + src->nrow / dst->nrow));
}

const nerv_frames_kernels NERV_FAMILY(frames) = {stack, unfold, pool, reduce, look_up, sum_by_index};
