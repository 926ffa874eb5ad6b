/* Sinusoidal and rotary positions on the GPU. */
#include "matrix/cuda/template.h"

namespace {

#include "matrix/cuda/launch.cuh"
#include "matrix/generic/position_steps.h"

/* A thread takes one pair of each group, in a few rows that share the cost of its frequency. */
constexpr int ROWS = 2;

__device__ void mark_pair(const position_job &job, int64_t row, int64_t pair, double frequency) {
    bool adds = job.code == NERV_ADD_SINUSOIDS, is_frame = job.layout.owner[row] >= 0;
    int64_t first = adds ? 2 * pair : pair, second = first + (adds ? 1 : job.pairs);
    real_pair waves = sinusoids_at(is_frame ? position_of(&job, row) : 0, frequency);
    const elem *x = row_of(&job.x, row);
    elem *y = row_of(&job.y, row);
    for (int64_t group = 0; group < job.y.ncol; group += job.width) {
        real a = widen(x[group + first]), b = second < job.width ? widen(x[group + second]) : 0;
        real_pair result = adds ? real_pair{job.scale * a + waves.first, job.scale * b + waves.second}
                                : rotated(job.code, job.scale, a, b, waves);
        y[group + first] = narrow(is_frame ? result.first : 0);
        if (second < job.width) y[group + second] = narrow(is_frame ? result.second : 0);
    }
}

void mark(const nerv_position_args *args) {
    position_job job = position_job_of(args);
    for_each_pack<1>(job.y.device, nerv_ceil_div(job.y.nrow, ROWS), job.pairs, false,
                     [=] __device__(int64_t rows, int64_t pair, int) {
                         double frequency = frequency_of(&job, pair);
                         for (int64_t row = rows * ROWS; row < nerv_min(job.y.nrow, (rows + 1) * ROWS); row++)
                             mark_pair(job, row, pair, frequency);
                     });
}

} // namespace

extern const nerv_position_kernels NERV_FAMILY(positions) = {mark};
