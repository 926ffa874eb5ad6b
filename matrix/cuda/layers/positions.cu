/* Sinusoidal and rotary positions on the GPU. */
#include "matrix/cuda/template.h"

namespace {

#include "matrix/cuda/launch.cuh"
#include "matrix/generic/position_steps.h"

/* A thread takes one pair of each group in a row. Since y may be x, it reads several groups before it writes any. */
constexpr int GROUPS = 8;

__device__ void mark_pair(const position_job &job, int64_t row, int64_t pair) {
    bool adds = job.code == NERV_ADD_SINUSOIDS, is_frame = job.layout.owner[row] >= 0;
    int64_t first = adds ? 2 * pair : pair, second = first + (adds ? 1 : job.pairs);
    real_pair waves = sinusoids_at(is_frame ? position_of(&job, row) : 0, frequency_of(&job, pair));
    for (int64_t col = 0; col < job.y.ncol; col += GROUPS * job.width) {
        const elem *x = row_of(&job.x, row) + col;
        elem *y = row_of(&job.y, row) + col, a[GROUPS] = {}, b[GROUPS] = {};
#pragma unroll
        for (int i = 0; i < GROUPS; i++, x += job.width)
            if (col + i * job.width < job.y.ncol) a[i] = x[first], b[i] = x[second < job.width ? second : first];
#pragma unroll
        for (int i = 0; i < GROUPS; i++, y += job.width) {
            if (col + i * job.width >= job.y.ncol) break;
            real_pair sums = {job.scale * widen(a[i]) + waves.first, job.scale * widen(b[i]) + waves.second};
            real_pair result = adds ? sums : rotated(job.code, job.scale, widen(a[i]), widen(b[i]), waves);
            y[first] = narrow(is_frame ? result.first : 0);
            if (second < job.width) y[second] = narrow(is_frame ? result.second : 0);
        }
    }
}

void mark(const nerv_position_args *args) {
    position_job job = position_job_of(args);
    for_each_pack<1>(job.y.device, job.y.nrow, job.pairs, false,
                     [=] __device__(int64_t row, int64_t pair, int) { mark_pair(job, row, pair); });
}

} // namespace

extern const nerv_position_kernels NERV_FAMILY(positions) = {mark};
