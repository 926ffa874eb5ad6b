/* Batch norm and the semi-orthogonal step on the host. */
#include "matrix/generic/element.h"
#include "matrix/host/host.h"
#include "matrix/host/vector_math.h"

#include "matrix/generic/norm_steps.h"

/* ---- Batch norm ---- */

/* Columns are summed over chunks of rows that do not depend on the number of threads, so neither does the result. */
enum { CHUNK_ROWS = 64, MAX_CHUNKS = 64 };

typedef struct {
    batch_norm_job job;
    int64_t chunks;
    real *sums;                          /* two rows for each chunk */
    real *centre, *by_x, *by_dy, *shift; /* a row each */
} batch_norm_work;

static void sum_chunks(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const batch_norm_work *work = context;
    const batch_norm_job *job = &work->job;
    const real *centre = work->centre;
    int64_t nrow = job->x.nrow, ncol = job->x.ncol;
    for (int64_t chunk = begin; chunk < end; chunk++) {
        real *sum = work->sums + 2 * chunk * ncol, *cross_sum = sum + ncol;
        memset(sum, 0, 2 * (size_t)ncol * sizeof *sum);
        for (int64_t row = nrow * chunk / work->chunks; row < nrow * (chunk + 1) / work->chunks; row++) {
            if (job->owner[row] < 0) continue;
            const elem *x = row_of(&job->x, row);
            if (job->dy.data) {
                const elem *dy = row_of(&job->dy, row);
#pragma omp simd
                for (int64_t j = 0; j < ncol; j++)
                    sum[j] += widen(dy[j]), cross_sum[j] += widen(dy[j]) * (widen(x[j]) - centre[j]);
            } else {
#pragma omp simd
                for (int64_t j = 0; j < ncol; j++) {
                    real u = widen(x[j]) - centre[j];
                    sum[j] += u, cross_sum[j] += u * u;
                }
            }
        }
    }
}

NERV_INLINE void write_row(const batch_norm_work *work, int64_t row, bool backward, bool through_relu) {
    const real *by_x = work->by_x, *by_dy = work->by_dy, *shift = work->shift;
    const elem *x = row_of(&work->job.x, row), *dy = backward ? row_of(&work->job.dy, row) : x;
    elem *result = row_of(&work->job.result, row);
    int64_t ncol = work->job.x.ncol;
#pragma omp simd
    for (int64_t j = 0; j < ncol; j++)
        result[j] = narrow(line_at(by_x[j], by_dy[j], shift[j], widen(x[j]), widen(dy[j]), backward, through_relu));
}

static void write_rows(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const batch_norm_work *work = context;
    const batch_norm_job *job = &work->job;
    for (int64_t row = begin; row < end; row++) {
        if (job->owner[row] < 0)
            memset(row_of(&job->result, row), 0, (size_t)job->x.ncol * sizeof(elem));
        else if (!job->dy.data)
            write_row(work, row, false, false);
        else if (job->through_relu)
            write_row(work, row, true, true);
        else
            write_row(work, row, true, false);
    }
}

static void batch_norm(const nerv_batch_norm_args *args) {
    nerv_device *device = args->x->device;
    int64_t nrow = args->x->nrow, ncol = args->x->ncol;
    batch_norm_job job = batch_norm_job_of(args);
    int64_t chunks = needs_sums(&job) ? nerv_min(MAX_CHUNKS, nerv_ceil_div(nrow, CHUNK_ROWS)) : 0;
    real *rows = nerv_scratch(device, (4 + 2 * chunks) * ncol * (int64_t)sizeof(real));
    if (!rows) return;
    batch_norm_work work = {job, chunks, rows + 4 * ncol, rows, rows + ncol, rows + 2 * ncol, rows + 3 * ncol};
    for (int64_t j = 0; j < ncol; j++) work.centre[j] = centre_of(&job, j);
    if (chunks > 0) nerv_parallel(device, sum_chunks, &work, chunks, nrow / chunks * ncol);
    for (int64_t j = 0; j < ncol; j++) {
        double sum = 0, cross_sum = 0;
        for (int64_t chunk = 0; chunk < chunks; chunk++)
            sum += work.sums[2 * chunk * ncol + j], cross_sum += work.sums[(2 * chunk + 1) * ncol + j];
        column_line line = line_of(&job, j, (real)sum, (real)cross_sum, true);
        work.by_x[j] = line.by_x, work.by_dy[j] = line.by_dy, work.shift[j] = line.shift;
    }
    if (args->result) nerv_parallel(device, write_rows, &work, nrow, ncol);
}

static void track_moments(const nerv_track_moments_args *args) {
    if (is_tripped(optional(args->guard).data)) return;
    for (int64_t j = 0; j < args->mean->ncol; j++)
        track_column(real_row_of(args->running_mean, 0) + j, real_row_of(args->running_variance, 0) + j,
                     real_row_of(args->mean, 0)[j], real_row_of(args->variance, 0)[j], (real)args->momentum,
                     args->layout->frames, optional(args->sums).data);
}

/* ---- The semi-orthogonal constraint ---- */

static void orthogonal_step(const nerv_matrix *square, const nerv_matrix *guard) {
    int64_t size = square->nrow;
    double trace = 0, squares = 0;
    for (int64_t i = 0; i < size; i++) {
        const real *row = real_row_of(square, i);
        trace += row[i];
#pragma omp simd reduction(+ : squares)
        for (int64_t j = 0; j < size; j++) squares += (double)row[j] * row[j];
    }
    orthogonal_rule rule = orthogonal_rule_of(trace, squares, size, optional(guard).data);
    for (int64_t i = 0; i < size; i++) {
        real *row = real_row_of(square, i);
        for (int64_t j = 0; j < size; j++) row[j] *= rule.slope;
        row[i] += rule.diagonal;
    }
}

const nerv_norm_kernels NERV_FAMILY(norm) = {batch_norm, track_moments, orthogonal_step};
