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

/* Returns the inverse of the deviation. */
static real normalise(real *restrict normal, const elem *restrict s, int64_t ncol, real epsilon) {
    double sum, squares, share = 1 / (double)ncol;
    BLOCKED_SUM(sum, ncol, widen(s[j]));
    real mean = (real)(share * sum);
    BLOCKED_SUM(squares, ncol, (widen(s[j]) - mean) * (widen(s[j]) - mean));
    real inverse = inverse_deviation((real)(share * squares), epsilon);
    for (int64_t j = 0; j < ncol; j++) normal[j] = (widen(s[j]) - mean) * inverse;
    return inverse;
}

NERV_INLINE void write_output(const layer_norm_job *job, elem *y, const real *normal, bool silu) {
    const real *gain = job->gain, *bias = job->bias;
    int64_t ncol = job->x.ncol;
#pragma omp simd
    for (int64_t j = 0; j < ncol; j++) y[j] = narrow(layer_norm_output(normal[j], gain[j], bias[j], silu));
}

static void forward_rows(const void *context, int64_t begin, int64_t end, int thread) {
    const layer_norm_work *work = context;
    const layer_norm_job *job = &work->job;
    real *values = work->rows + 2 * work->pitch * thread;
    int64_t ncol = job->x.ncol;
    for (int64_t row = begin; row < end; row++) {
        const elem *s = row_of(&job->x, row);
        prefetch_ahead(job, row);
        if (job->sum.data) {
            for (int64_t j = 0; j < ncol; j++) values[j] = widen(s[j]);
            scale_branch(job, values, row);
            if (job->bypass.data) add_row(values, row_of(&job->bypass, row), job->bypass_scale, ncol);
            write_row(row_of(&job->sum, row), values, 1, ncol);
            s = row_of(&job->sum, row);
        }
        normalise(values, s, ncol, job->epsilon);
        elem *y = row_of(&job->result, row);
        job->silu ? write_output(job, y, values, true) : write_output(job, y, values, false);
    }
}

/* Adds a row's terms to those of its share, and leaves the gradient at s in `values`. */
NERV_INLINE void differentiate(const layer_norm_job *job, real *values, real *normal, int64_t row, int64_t share,
                               bool silu) {
    int64_t ncol = job->x.ncol;
    const elem *dy = row_of(&job->dy, row);
    const real *gain = job->gain, *bias = job->bias;
    real *gain_terms = real_row_of(&job->gain_terms, share), *bias_terms = real_row_of(&job->bias_terms, share);
    real inverse = normalise(normal, row_of(&job->x, row), ncol, job->epsilon);
#pragma omp simd
    for (int64_t j = 0; j < ncol; j++) {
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
