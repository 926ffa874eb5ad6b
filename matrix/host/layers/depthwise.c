/* The gated linear unit and the depthwise convolution on the host. A run of frames is taken a strip of columns at a
 * time, through a window that has zeros around its utterance and stays in the first cache. */
#include "matrix/generic/element.h"
#include "matrix/host/host.h"
#include "matrix/host/vector_math.h"

#include "matrix/generic/depthwise_steps.h"

enum { STRIP = 256 / sizeof(real), RUN_ROWS = 96 };

typedef real strip[STRIP];

/* ---- The gated linear unit ---- */

/* `x` and `dx` point at values, whose gates lie `width` further on. */
static void ungate(elem *restrict dx, const real *restrict dy, const elem *restrict x, int64_t width, int64_t count) {
    const elem *gate = x + width;
#pragma omp simd
    for (int64_t j = 0; j < count; j++) dx[j] = narrow(glu_formula(dy[j], widen(gate[j])));
#pragma omp simd
    for (int64_t j = 0; j < count; j++) dx[width + j] = narrow(gate_gradient(dy[j], widen(x[j]), widen(gate[j])));
}

static void glu_rows(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const nerv_glu_args *args = job;
    int64_t width = args->x->ncol / 2;
    for (int64_t row = begin; row < end; row++) {
        const elem *x = row_of(args->x, row), *dy = args->dy ? row_of(args->dy, row) : NULL;
        elem *result = row_of(args->result, row);
        if (dy) {
            for (int64_t col = 0; col < width; col += STRIP) {
                strip errors;
                int64_t count = nerv_min(STRIP, width - col);
                for (int64_t j = 0; j < count; j++) errors[j] = widen(dy[col + j]);
                ungate(result + col, errors, x + col, width, count);
            }
        } else {
#pragma omp simd
            for (int64_t j = 0; j < width; j++) result[j] = narrow(glu_formula(widen(x[j]), widen(x[width + j])));
        }
    }
}

static void glu(const nerv_glu_args *args) {
    nerv_parallel(args->x->device, glu_rows, args, args->x->nrow, 4 * args->x->ncol);
}

/* ---- Windows ---- */

typedef struct {
    depthwise_job job;
    strip *windows; /* `window_rows` for each thread */
    int64_t window_rows;
    strip *filters; /* by strip and then by tap: the weights or, for each chunk, their gradient */
    int64_t strips, chunks;
} depthwise_work;

static bool begin_work(depthwise_work *work, const nerv_depthwise_args *args, bool reversed, int64_t chunks) {
    nerv_device *device = args->x->device;
    work->job = depthwise_job_of(args, reversed);
    work->strips = nerv_ceil_div(work->job.width, STRIP), work->chunks = chunks;
    work->window_rows = 2 * (int64_t)RUN_ROWS + work->job.taps;
    int64_t filters = chunks * work->strips * work->job.taps;
    work->filters = nerv_scratch(device, (filters + device->info.threads * work->window_rows) * (int64_t)sizeof(strip));
    if (!work->filters) return false;
    memset(work->filters, 0, (size_t)filters * sizeof(strip));
    work->windows = work->filters + filters;
    return true;
}

/* Reads `rows` of `m` from (top, col). What lies outside the run's utterance, or past `width`, is zero. */
static void read_window(strip *window, int64_t rows, const nerv_matrix *m, int64_t width, const frame_run *run,
                        int64_t top, int64_t col) {
    int64_t count = nerv_min(STRIP, width - col);
    for (int64_t row = top; row < top + rows; row++) {
        real *to = window[row - top];
        bool inside = row >= run->first && row < run->limit;
        if (!inside || count < STRIP) memset(to, 0, sizeof(strip));
        if (!inside) continue;
        const elem *from = row_of(m, row) + col;
        if (m->ncol > width) {
#pragma omp simd
            for (int64_t j = 0; j < count; j++) to[j] = glu_formula(widen(from[j]), widen(from[width + j]));
        } else {
#pragma omp simd
            for (int64_t j = 0; j < count; j++) to[j] = widen(from[j]);
        }
    }
}

/* Adds a[i] b[i] for each i below `terms`. */
NERV_INLINE void add_products(real *restrict sums, const real *restrict a, const real *restrict b, int64_t terms) {
    strip own;
    memcpy(own, sums, sizeof own);
    for (int64_t i = 0; i < terms; i++, a += STRIP, b += STRIP)
#pragma GCC unroll 64
        for (int j = 0; j < STRIP; j++) own[j] += a[j] * b[j];
    memcpy(sums, own, sizeof own);
}

/* ---- The filter ---- */

static void filter_strip(const depthwise_work *work, strip *window, const frame_run *run, int64_t col) {
    const depthwise_job *job = &work->job;
    int64_t rows = run->end - run->begin, count = nerv_min(STRIP, job->width - col), width = job->width;
    read_window(window, rows + job->taps - 1, job->dy.data ? &job->dy : &job->x, width, run, run->begin - job->left,
                col);
    for (int64_t i = 0; i < rows; i++) {
        strip sums = {0};
        if (job->bias) memcpy(sums, job->bias + col, (size_t)count * sizeof(real));
        add_products(sums, window[i], work->filters[col / STRIP * job->taps], job->taps);
        elem *result = row_of(&job->result, run->begin + i) + col;
        if (job->gated && job->dy.data) {
            ungate(result, sums, row_of(&job->x, run->begin + i) + col, width, count);
        } else {
#pragma omp simd
            for (int64_t j = 0; j < count; j++) result[j] = narrow(sums[j]);
        }
    }
}

static void filter_rows(const void *context, int64_t begin, int64_t end, int thread) {
    const depthwise_work *work = context;
    const depthwise_job *job = &work->job;
    for (int64_t row = begin; row < end;) {
        frame_run run = run_from(&job->layout, row, nerv_min(end, row + RUN_ROWS));
        if (run.end == row) memset(row_of(&job->result, row), 0, (size_t)job->result.ncol * sizeof(elem));
        for (int64_t col = 0; col < job->width && run.end > row; col += STRIP)
            filter_strip(work, work->windows + thread * work->window_rows, &run, col);
        row = nerv_max(run.end, row + 1);
    }
}

static void filter(const nerv_depthwise_args *args) {
    depthwise_work work;
    if (!begin_work(&work, args, args->dy, 1)) return;
    const depthwise_job *job = &work.job;
    for (int64_t tap = 0; tap < job->taps; tap++)
        for (int64_t col = 0; col < job->width; col += STRIP)
            memcpy(work.filters[col / STRIP * job->taps + tap], real_row_of(&job->weight, tap) + col,
                   (size_t)nerv_min(STRIP, job->width - col) * sizeof(real));
    nerv_parallel(args->x->device, filter_rows, &work, args->x->nrow, job->width * (4 + job->taps / 4));
}

/* ---- The weights' gradient ---- */

static void sum_run(const depthwise_job *job, strip *sums, strip *window, const frame_run *run) {
    int64_t rows = run->end - run->begin;
    strip *dy = window, *x = window + RUN_ROWS;
    for (int64_t col = 0; col < job->width; col += STRIP) {
        read_window(dy, rows, &job->dy, job->width, run, run->begin, col);
        read_window(x, rows + job->taps - 1, &job->x, job->width, run, run->begin - job->left, col);
        for (int64_t tap = 0; tap < job->taps; tap++) add_products(*sums++, x[tap], dy[0], rows);
    }
}

static void sum_chunks(const void *context, int64_t begin, int64_t end, int thread) {
    const depthwise_work *work = context;
    const depthwise_job *job = &work->job;
    for (int64_t chunk = begin; chunk < end; chunk++) {
        int64_t row = job->x.nrow * chunk / work->chunks, bottom = job->x.nrow * (chunk + 1) / work->chunks;
        while (row < bottom) {
            frame_run run = run_from(&job->layout, row, nerv_min(bottom, row + RUN_ROWS));
            if (run.end > row)
                sum_run(job, work->filters + chunk * work->strips * job->taps,
                        work->windows + thread * work->window_rows, &run);
            row = nerv_max(run.end, row + 1);
        }
    }
}

static void weight_gradient(const nerv_depthwise_args *args) {
    depthwise_work work;
    if (!begin_work(&work, args, false, gradient_chunks(args->layout))) return;
    int64_t width = work.job.width, taps = work.job.taps, per_chunk = work.strips * taps;
    nerv_parallel(args->x->device, sum_chunks, &work, work.chunks,
                  args->x->nrow / work.chunks * width * (4 + taps / 4));
    for (int64_t i = 0; i < per_chunk; i++) {
        for (int64_t chunk = 1; chunk < work.chunks; chunk++)
            for (int j = 0; j < STRIP; j++) work.filters[i][j] += work.filters[chunk * per_chunk + i][j];
        int64_t col = i / taps * STRIP;
        memcpy(real_row_of(args->weight_gradient, i % taps) + col, work.filters[i],
               (size_t)nerv_min(STRIP, width - col) * sizeof(real));
    }
}

const nerv_depthwise_kernels NERV_FAMILY(depthwise) = {glu, filter, weight_gradient};
