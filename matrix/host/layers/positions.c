/* Sinusoidal and rotary positions on the host. */
#include "matrix/generic/element.h"
#include "matrix/host/host.h"
#include "matrix/host/vector_math.h"

#include "matrix/generic/position_steps.h"

enum { STRIP = 64 }; /* pairs whose angles are found at once, for all groups of a row */

static void mark_strip(const position_job *job, int64_t row, int64_t pair, int64_t count, const double *frequencies) {
    real_pair waves[STRIP];
    double position = position_of(job, row);
    const int64_t half = job->pairs, columns = nerv_min(2 * count, job->width - 2 * pair);
    const nerv_position_code code = job->code;
    const real scale = job->scale;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) waves[i] = sinusoids_at(position, frequencies[i]);
    for (int64_t group = 0; group < job->y.ncol; group += job->width) {
        int64_t col = group + (code == NERV_ADD_SINUSOIDS ? 2 * pair : pair);
        const elem *x = row_of(&job->x, row) + col;
        elem *y = row_of(&job->y, row) + col;
        if (code == NERV_ADD_SINUSOIDS) {
#pragma omp simd
            for (int64_t j = 0; j < columns; j++) y[j] = narrow(scale * widen(x[j]) + ((const real *)waves)[j]);
        } else {
#pragma omp simd
            for (int64_t i = 0; i < count; i++) {
                real_pair turned = rotated(code, scale, widen(x[i]), widen(x[half + i]), waves[i]);
                y[i] = narrow(turned.first), y[half + i] = narrow(turned.second);
            }
        }
    }
}

static void mark_rows(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const position_job *job = context;
    for (int64_t pair = 0; pair < job->pairs; pair += STRIP) {
        double frequencies[STRIP];
        int64_t count = nerv_min(STRIP, job->pairs - pair);
        for (int64_t i = 0; i < count; i++) frequencies[i] = frequency_of(job, pair + i);
        for (int64_t row = begin; row < end; row++) {
            if (job->layout.owner[row] >= 0)
                mark_strip(job, row, pair, count, frequencies);
            else if (pair == 0)
                memset(row_of(&job->y, row), 0, (size_t)job->y.ncol * sizeof(elem));
        }
    }
}

static void mark(const nerv_position_args *args) {
    position_job job = position_job_of(args);
    nerv_parallel(job.y.device, mark_rows, &job, job.y.nrow, 2 * job.y.ncol + 16 * job.width);
}

const nerv_position_kernels NERV_FAMILY(positions) = {mark};
