/* Layer norm on the host. Each thread has two real rows to work in. */
#include "matrix/generic/element.h"
#include "matrix/host/host.h"
#include "matrix/host/lanes.h"
#include "matrix/host/vector_math.h"

#include "matrix/generic/layer_norm_steps.h"

typedef struct {
    layer_norm_job job;
    real *rows;
    int64_t pitch; /* so that threads share no cache line */
} layer_norm_work;

/* A row's passes are too short for the CPU to overlap their waits for memory by itself. */
static void prefetch_ahead(const layer_norm_job *job, int64_t row) {
    enum { AHEAD = 1, MOST = 1024 };
    const nerv_matrix *matrices[] = {&job->x, &job->dy, &job->sum, &job->bypass, &job->result};
    for (size_t i = 0; i < sizeof matrices / sizeof(matrices[0]); i++)
        prefetch_below(matrices[i], row + AHEAD, 0, nerv_min(job->x.ncol, MOST));
}

/* values = scale dropout(values) */
static void scale_branch(const layer_norm_job *job, real *values, int64_t row) {
    int64_t ncol = job->x.ncol;
    uint64_t key = dropout_key(job->key, job->counter), position = (uint64_t)(row * ncol);
    real scale = job->scale;
    float rate = job->rate;
    if (rate > 0) {
#pragma omp simd
        for (int64_t j = 0; j < ncol; j++)
            values[j] = dropout_formula(values[j], rate, scale, key, position + (uint64_t)j);
    } else if (scale != 1) {
        for (int64_t j = 0; j < ncol; j++) values[j] *= scale;
    }
}

NERV_INLINE void add_row(real *restrict values, const elem *restrict from, real scale, int64_t ncol) {
    for (int64_t j = 0; j < ncol; j++) values[j] += scale * widen(from[j]);
}

NERV_INLINE void write_row(elem *restrict to, const real *restrict values, real scale, int64_t ncol) {
    for (int64_t j = 0; j < ncol; j++) to[j] = narrow(scale * values[j]);
}

NERV_INLINE real mean_of(const elem *s, int64_t ncol) {
    double sum;
    BLOCKED_SUM(sum, ncol, widen(s[j]));
    return (real)(1 / (double)ncol * sum);
}

/* Of the deviation. */
NERV_INLINE real inverse_of(const elem *s, int64_t ncol, real mean, real epsilon) {
    double squares;
    BLOCKED_SUM(squares, ncol, (widen(s[j]) - mean) * (widen(s[j]) - mean));
    return inverse_deviation((real)(1 / (double)ncol * squares), epsilon);
}

static void write_sum(const layer_norm_job *job, real *values, int64_t row) {
    const int64_t ncol = job->x.ncol;
    const elem *x = row_of(&job->x, row), *bypass = job->bypass.data ? row_of(&job->bypass, row) : NULL;
    elem *sum = row_of(&job->sum, row);
    if (bypass && job->rate == 0) {
        const real scale = job->scale, bypass_scale = job->bypass_scale;
#pragma omp simd
        for (int64_t j = 0; j < ncol; j++) sum[j] = narrow(scale * widen(x[j]) + bypass_scale * widen(bypass[j]));
        return;
    }
    for (int64_t j = 0; j < ncol; j++) values[j] = widen(x[j]);
    scale_branch(job, values, row);
    if (bypass) add_row(values, bypass, job->bypass_scale, ncol);
    write_row(sum, values, 1, ncol);
}

NERV_INLINE void write_output(const layer_norm_job *job, elem *y, const elem *s, real mean, real inverse, bool silu) {
    const real *gain = job->gain, *bias = job->bias;
    int64_t ncol = job->x.ncol;
#pragma omp simd
    for (int64_t j = 0; j < ncol; j++)
        y[j] = narrow(layer_norm_output((widen(s[j]) - mean) * inverse, gain[j], bias[j], silu));
}

/* Each pass takes a few rows, so that they wait for their sums and roots at the same time. */
static void forward_rows(const void *context, int64_t begin, int64_t end, int thread) {
    enum { TOGETHER = 4, CACHED_ELEMENTS = 1 << 16 };
    const layer_norm_work *work = context;
    const layer_norm_job *job = &work->job;
    const nerv_matrix *s = job->sum.data ? &job->sum : &job->x;
    const int64_t ncol = s->ncol;
    for (int64_t first = begin; first < end; first += TOGETHER) {
        int64_t count = nerv_min(TOGETHER, end - first);
        real mean[TOGETHER], inverse[TOGETHER];
        for (int64_t i = 0; i < count && job->sum.data; i++)
            write_sum(job, work->rows + 2 * work->pitch * thread, first + i);
        for (int64_t i = 0; i < count; i++) mean[i] = mean_of(row_of(s, first + i), ncol);
        for (int64_t i = 0; i < count; i++) inverse[i] = inverse_of(row_of(s, first + i), ncol, mean[i], job->epsilon);
        for (int64_t i = 0, row = first; i < count; i++, row++) {
            if (s->nrow * ncol > CACHED_ELEMENTS) prefetch_ahead(job, row + TOGETHER - 1);
            if (job->silu)
                write_output(job, row_of(&job->result, row), row_of(s, row), mean[i], inverse[i], true);
            else
                write_output(job, row_of(&job->result, row), row_of(s, row), mean[i], inverse[i], false);
        }
    }
}

/* Adds a row's terms to those of its share, and leaves the gradient at s in `values`. */
NERV_INLINE void differentiate(const layer_norm_job *job, real *values, real *normal, int64_t row, int64_t share,
                               bool silu) {
    int64_t ncol = job->x.ncol;
    const elem *dy = row_of(&job->dy, row), *s = row_of(&job->x, row);
    const real *gain = job->gain, *bias = job->bias;
    real *gain_terms = real_row_of(&job->gain_terms, share), *bias_terms = real_row_of(&job->bias_terms, share);
    real mean = mean_of(s, ncol), inverse = inverse_of(s, ncol, mean, job->epsilon);
#pragma omp simd
    for (int64_t j = 0; j < ncol; j++) {
        normal[j] = (widen(s[j]) - mean) * inverse;
        real error = layer_norm_error(widen(dy[j]), normal[j], gain[j], bias[j], silu);
        gain_terms[j] += error * normal[j], bias_terms[j] += error, values[j] = gain[j] * error;
    }
    double sum, cross_sum, per_column = 1 / (double)ncol;
    BLOCKED_SUM(sum, ncol, values[j]);
    BLOCKED_SUM(cross_sum, ncol, values[j] * normal[j]);
    real mean_u = (real)(per_column * sum), mean_u_normal = (real)(per_column * cross_sum);
#pragma omp simd
    for (int64_t j = 0; j < ncol; j++)
        values[j] = layer_norm_gradient(normal[j], values[j], inverse, mean_u, mean_u_normal);
}

static void backward_shares(const void *context, int64_t begin, int64_t end, int thread) {
    const layer_norm_work *work = context;
    const layer_norm_job *job = &work->job;
    real *values = work->rows + 2 * work->pitch * thread, *normal = values + work->pitch;
    int64_t nrow = job->x.nrow, ncol = job->x.ncol, shares = job->gain_terms.nrow;
    for (int64_t share = begin; share < end; share++) {
        memset(real_row_of(&job->gain_terms, share), 0, (size_t)ncol * sizeof(real));
        memset(real_row_of(&job->bias_terms, share), 0, (size_t)ncol * sizeof(real));
        for (int64_t row = nrow * share / shares; row < nrow * (share + 1) / shares; row++) {
            prefetch_ahead(job, row);
            job->silu ? differentiate(job, values, normal, row, share, true)
                      : differentiate(job, values, normal, row, share, false);
            if (job->sum.data) add_row(values, row_of(&job->sum, row), 1, ncol);
            if (job->bypass.data) write_row(row_of(&job->bypass, row), values, job->bypass_scale, ncol);
            if (!job->result.data) continue;
            scale_branch(job, values, row);
            write_row(row_of(&job->result, row), values, 1, ncol);
        }
    }
}

static void run(const nerv_layer_norm_args *args, nerv_task *task, int64_t count) {
    const nerv_matrix *x = args->x;
    layer_norm_work work = {layer_norm_job_of(args), NULL, nerv_round_up(x->ncol, 64)};
    work.rows = nerv_scratch(x->device, 2 * work.pitch * x->device->info.threads * (int64_t)sizeof(real));
    if (work.rows) nerv_parallel(x->device, task, &work, count, 4 * x->ncol * (1 + x->nrow / count));
}

static void forward(const nerv_layer_norm_args *args) { run(args, forward_rows, args->x->nrow); }
static void backward(const nerv_layer_norm_args *args) { run(args, backward_shares, args->gain_terms->nrow); }

const nerv_layer_norm_kernels NERV_FAMILY(layer_norm) = {forward, backward};
