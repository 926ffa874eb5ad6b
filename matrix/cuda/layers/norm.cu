/* Batch norm and the semi-orthogonal step on the GPU. No sum uses atomics, so results repeat. */
#include "matrix/cuda/template.h"

namespace {

#include "matrix/cuda/launch.cuh"
#include "matrix/generic/norm_steps.h"

#include "matrix/cuda/rows.cuh"

/* ---- Batch norm ----
 * A block takes a strip of columns, one cache line wide, over a chunk of the rows. The first kernel leaves each
 * block's sums; in the second, every block adds up those of its strip, which is quicker than a kernel in between. */

constexpr int PER_MULTIPROCESSOR = 4, MAX_CHUNKS = 72;
constexpr int STRIP_PACKS = 8, STRIP = STRIP_PACKS * PACK, STRIP_ROWS = BLOCK / STRIP_PACKS, SUMS = 2 * STRIP;

/* A thread's columns, in every STRIP_ROWS-th row of its chunk. It reads several rows at once, and the first of them as
 * it is made, so that they arrive during the block's other preparations. */
template <bool BACKWARD>
struct Share {
    static constexpr int AHEAD = BACKWARD ? 1 : 2; /* more would take registers that let blocks run beside a product */

    const batch_norm_job &job;
    int offset; /* in the strip */
    int64_t col;
    int count, first, end;
    Pack<elem> x[AHEAD], dy[AHEAD];
    int owner[AHEAD];

    __device__ __forceinline__ Share(const batch_norm_job &job_)
        : job(job_), offset(threadIdx.x % STRIP_PACKS * PACK), col(int64_t(blockIdx.x) * STRIP + offset),
          count(nerv_min(PACK, job.x.ncol - col)) {
        int height = (int(job.x.nrow) + gridDim.y - 1) / gridDim.y, top = blockIdx.y * height;
        first = top + threadIdx.x / STRIP_PACKS, end = count > 0 ? min(int(job.x.nrow), top + height) : 0;
        await_inputs();
        read();
    }

    __device__ __forceinline__ void read() {
#pragma unroll
        for (int i = 0; i < AHEAD; i++) {
            int row = first + i * STRIP_ROWS;
            owner[i] = row < end ? job.owner[row] : -1;
            x[i] = load(row_of(&job.x, row) + col, row < end ? count : 0);
            dy[i] = BACKWARD ? load(row_of(&job.dy, row) + col, row < end ? count : 0) : Pack<elem>{};
        }
    }

    /* Calls f(row, whether it is a frame, x, dy). */
    template <class F>
    __device__ __forceinline__ void each_row(F f) {
#pragma unroll 1
        while (first < end) {
#pragma unroll
            for (int i = 0; i < AHEAD; i++)
                if (first + i * STRIP_ROWS < end) f(first + i * STRIP_ROWS, owner[i] >= 0, x[i], dy[i]);
            if ((first += AHEAD * STRIP_ROWS) < end) read();
        }
    }
};

/* `partial` has SUMS numbers for each block, by strip and then by chunk: the sums, and then the cross sums. */
template <bool BACKWARD>
__global__ void __launch_bounds__(BLOCK, PER_MULTIPROCESSOR)
    column_sums_kernel(real *partial, const __grid_constant__ batch_norm_job job) {
    __shared__ real by_warp[BLOCK / WARP][SUMS];
    Share<BACKWARD> share(job);
    Pack<real> centre = pack_of<real>([&](int k) { return k < share.count ? centre_of(&job, share.col + k) : 0; });
    real sums[2][PACK] = {};
    share.each_row([&](int, bool is_frame, const Pack<elem> &x, const Pack<elem> &dy) {
        if (!is_frame) return;
#pragma unroll
        for (int k = 0; k < PACK; k++) {
            real centred = widen(x.at[k]) - centre.at[k], u = BACKWARD ? widen(dy.at[k]) : centred;
            sums[0][k] += u, sums[1][k] += u * centred;
        }
    });
#pragma unroll
    for (int i = 0; i < 2 * PACK; i++) {
        real sum = sums[i / PACK][i % PACK];
#pragma unroll
        for (int distance = STRIP_PACKS; distance < WARP; distance *= 2) sum += __shfl_xor_sync(~0U, sum, distance);
        if (threadIdx.x % WARP < STRIP_PACKS)
            by_warp[threadIdx.x / WARP][i / PACK * STRIP + share.offset + i % PACK] = sum;
    }
    __syncthreads();
    if (threadIdx.x >= SUMS) return;
    real total = 0;
    for (auto &warp : by_warp) total += warp[threadIdx.x];
    partial[(int64_t(blockIdx.x) * gridDim.y + blockIdx.y) * SUMS + threadIdx.x] = total;
}

/* The lines of a strip, by pack of columns. */
struct StripLines {
    Pack<real> by_x[STRIP_PACKS], by_dy[STRIP_PACKS], shift[STRIP_PACKS];
};

/* Leaves the block's in `lines`, which is shared memory. */
__device__ __forceinline__ void find_lines(StripLines &lines, const batch_norm_job &job, const real *partial,
                                           int chunks) {
    constexpr int GROUPS = BLOCK / SUMS;
    __shared__ real by_group[GROUPS][SUMS];
    real total = 0;
#pragma unroll 8
    for (int chunk = threadIdx.x / SUMS; chunk < chunks; chunk += GROUPS)
        total += partial[(int64_t(blockIdx.x) * chunks + chunk) * SUMS + threadIdx.x % SUMS];
    by_group[threadIdx.x / SUMS][threadIdx.x % SUMS] = total;
    __syncthreads();
    if (threadIdx.x < STRIP) {
        int64_t col = int64_t(blockIdx.x) * STRIP + threadIdx.x;
        real sum = 0, cross_sum = 0;
        for (auto &group : by_group) sum += group[threadIdx.x], cross_sum += group[STRIP + threadIdx.x];
        column_line line = col < job.x.ncol ? line_of(&job, col, sum, cross_sum, blockIdx.y == 0) : column_line{};
        int p = threadIdx.x / PACK, k = threadIdx.x % PACK;
        lines.by_x[p].at[k] = line.by_x, lines.by_dy[p].at[k] = line.by_dy, lines.shift[p].at[k] = line.shift;
    }
    __syncthreads();
}

template <bool BACKWARD>
__global__ void __launch_bounds__(BLOCK, PER_MULTIPROCESSOR)
    batch_norm_kernel(const __grid_constant__ batch_norm_job job, const real *partial, int chunks) {
    __shared__ StripLines lines;
    Share<BACKWARD> share(job);
    find_lines(lines, job, partial, chunks);
    if (!job.result.data) return;
    int p = share.offset / PACK;
    Pack<real> by_x = lines.by_x[p], by_dy = lines.by_dy[p], shift = lines.shift[p];
    share.each_row([&](int row, bool is_frame, const Pack<elem> &x, const Pack<elem> &dy) {
        Pack<elem> result = pack_of([&](int k) {
            real y = line_at(by_x.at[k], by_dy.at[k], shift.at[k], widen(x.at[k]), widen(dy.at[k]), BACKWARD,
                             job.through_relu);
            return narrow(is_frame ? y : 0);
        });
        store(row_of(&job.result, row) + share.col, result, share.count);
    });
}

void batch_norm(const nerv_batch_norm_args *args) {
    nerv_device *device = args->x->device;
    batch_norm_job job = batch_norm_job_of(args);
    int64_t strips = nerv_ceil_div(job.x.ncol, STRIP), blocks = PER_MULTIPROCESSOR * gpu_of(device)->multiprocessors;
    int chunks = std::clamp<int64_t>(nerv_min(blocks / strips, job.x.nrow / STRIP_ROWS), 1, MAX_CHUNKS);
    Shape shape = {dim3(strips, chunks), BLOCK};
    real *partial = nullptr;
    if (needs_sums(&job)) {
        partial = static_cast<real *>(nerv_scratch(device, strips * chunks * SUMS * sizeof(real)));
        if (!partial) return;
        launch(device, args->dy ? column_sums_kernel<true> : column_sums_kernel<false>, shape, partial, job);
    }
    launch(device, args->dy ? batch_norm_kernel<true> : batch_norm_kernel<false>, shape, job, partial,
           partial ? chunks : 0);
}

void track_moments(const nerv_track_moments_args *args) {
    real *running_mean = real_row_of(args->running_mean, 0), *running_variance = real_row_of(args->running_variance, 0);
    const real *mean = real_row_of(args->mean, 0), *variance = real_row_of(args->variance, 0),
               momentum = args->momentum;
    auto *guard = static_cast<const double *>(optional(args->guard).data);
    auto *sums = static_cast<const double *>(optional(args->sums).data);
    const int32_t *frames = args->layout->frames;
    for_each_pack<1>(args->mean->device, 1, args->mean->ncol, false, [=] __device__(int64_t, int64_t j, int) {
        if (!is_tripped(guard))
            track_column(running_mean + j, running_variance + j, mean[j], variance[j], momentum, frames, sums);
    });
}

/* ---- The semi-orthogonal constraint ---- */

/* One block, with a warp to a row. */
__global__ void __launch_bounds__(MAX_TEAM) orthogonal_kernel(nerv_matrix square, const double *guard) {
    auto each = [&](auto f) {
        for (int i = threadIdx.x / WARP; i < square.nrow; i += MAX_TEAM / WARP)
#pragma unroll 4
            for (int j = threadIdx.x % WARP; j < square.ncol; j += WARP) f(real_row_of(&square, i)[j], i == j);
    };
    double trace = 0, squares = 0;
    await_inputs();
    each([&](double p, bool diagonal) { trace += diagonal ? p : 0, squares += p * p; });
    Team block = {MAX_TEAM, int(threadIdx.x)};
    trace = block.sum(trace), squares = block.sum(squares);
    orthogonal_rule rule = orthogonal_rule_of(trace, squares, square.nrow, guard);
    each([&](real &p, bool diagonal) { p = rule.slope * p + (diagonal ? rule.diagonal : 0); });
}

void orthogonal_step(const nerv_matrix *square, const nerv_matrix *guard) {
    launch(square->device, orthogonal_kernel, {1, MAX_TEAM}, *square,
           static_cast<const double *>(optional(guard).data));
}

} // namespace

extern const nerv_norm_kernels NERV_FAMILY(norm) = {batch_norm, track_moments, orthogonal_step};
