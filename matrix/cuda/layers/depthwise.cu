/* The gated linear unit and the depthwise convolution on the GPU. A block takes a strip of columns over a run of one
 * utterance's frames, through a window in shared memory; each thread then slides down one column. */
#include "matrix/cuda/template.h"

namespace {

#include "matrix/cuda/launch.cuh"
#include "matrix/generic/depthwise_steps.h"

/* ---- The gated linear unit ---- */

/* A pack of values and, unless `width` is 0, their gates, which lie that much further on. */
struct Gated {
    Pack<elem> value, gate;

    __device__ __forceinline__ void read(const elem *x, int64_t width, int count) {
        value = load(x, count);
        if (width > 0) gate = load(x + width, count);
    }

    __device__ __forceinline__ Pack<real> output() const {
        return pack_of<real>([&](int k) { return glu_formula(widen(value.at[k]), widen(gate.at[k])); });
    }

    __device__ __forceinline__ void write_gradient(elem *dx, int64_t width, const Pack<real> &dy, int count) const {
        store(dx, pack_of([&](int k) { return narrow(glu_formula(dy.at[k], widen(gate.at[k]))); }), count);
        store(dx + width,
              pack_of([&](int k) { return narrow(gate_gradient(dy.at[k], widen(value.at[k]), widen(gate.at[k]))); }),
              count);
    }
};

void glu(const nerv_glu_args *args) {
    nerv_matrix x = *args->x, dy = optional(args->dy), result = *args->result;
    int64_t width = x.ncol / 2;
    for_each_pack(x.device, x.nrow, width, false, [=] __device__(int64_t row, int64_t col, int count) {
        Gated input;
        input.read(row_of(&x, row) + col, width, count);
        if (dy.data)
            input.write_gradient(row_of(&result, row) + col, width, widened(load(row_of(&dy, row) + col, count)),
                                 count);
        else
            store(row_of(&result, row) + col, narrowed(input.output()), count);
    });
}

/* ---- Windows ---- */

constexpr int STRIP = 256 / sizeof(real), GROUPS = BLOCK / STRIP; /* threads across, and down */
constexpr int RUN_ROWS = 64, TAPS = 32;                           /* that a window serves */
constexpr int STRIP_PACKS = STRIP / PACK, PASS_ROWS = BLOCK / STRIP_PACKS;

/* Where a thread moves packs: at these columns of the block's strip, in every PASS_ROWS-th row from its own. */
struct Mover {
    int row, offset, count;
    int64_t col;

    __device__ Mover(int64_t width)
        : row(threadIdx.x / STRIP_PACKS), offset(threadIdx.x % STRIP_PACKS * PACK),
          col(int64_t(blockIdx.y) * STRIP + offset) {
        count = nerv_max(0, nerv_min(PACK, width - col));
    }
};

template <int ROWS>
struct alignas(16) Window {
    real at[ROWS][STRIP];

    __device__ Pack<real> &pack(int row, int offset) { return *reinterpret_cast<Pack<real> *>(&at[row][offset]); }

    /* Takes the rows of `m` from `top`, with zeros for what lies outside the run's utterance or past `width`. */
    __device__ __forceinline__ void read(const nerv_matrix &m, int64_t width, const frame_run &run, int64_t top) {
        constexpr int PASSES = ROWS / PASS_ROWS;
        Mover own(width);
        bool gated = m.ncol > width;
        Gated held[PASSES];
#pragma unroll
        for (int i = 0; i < PASSES; i++) {
            int64_t row = top + own.row + i * PASS_ROWS;
            held[i].read(row_of(&m, row) + own.col, gated ? width : 0,
                         row >= run.first && row < run.limit ? own.count : 0);
        }
#pragma unroll
        for (int i = 0; i < PASSES; i++)
            pack(own.row + i * PASS_ROWS, own.offset) = gated ? held[i].output() : widened(held[i].value);
    }

    /* sums[i] += factors[j] times this thread's column in row top + i + j, for each j below `terms`. */
    template <int SUMS, int TERMS>
    __device__ __forceinline__ void slide(real (&sums)[SUMS], int top, const real (&factors)[TERMS], int terms) const {
        real x[SUMS + TERMS - 1];
#pragma unroll
        for (int i = 0; i < SUMS + TERMS - 1; i++) x[i] = at[top + i][threadIdx.x % STRIP];
#pragma unroll
        for (int j = 0; j < TERMS; j++)
#pragma unroll
            for (int i = 0; i < SUMS; i++)
                if (j < terms) sums[i] += factors[j] * x[i + j];
    }
};

/* ---- The filter ---- */

/* The blocks of a strip share out its padding. */
__device__ __forceinline__ void clear_padding(const depthwise_job &job) {
    Mover own(job.width);
#pragma unroll 1
    for (int64_t row = int64_t(blockIdx.x) * PASS_ROWS + own.row; row < job.result.nrow; row += gridDim.x * PASS_ROWS)
        if (job.layout.owner[row] < 0)
            for (int64_t half = 0; half < job.result.ncol; half += job.width)
                store(row_of(&job.result, row) + half + own.col, Pack<elem>{}, own.count);
}

__device__ __forceinline__ void filter_run(const depthwise_job &job, const frame_run &run) {
    constexpr int EACH = RUN_ROWS / GROUPS, PASSES = RUN_ROWS / PASS_ROWS;
    __shared__ Window<RUN_ROWS + TAPS> window;
    int top = threadIdx.x / STRIP * EACH;
    int64_t col = nerv_min(int64_t(blockIdx.y) * STRIP + threadIdx.x % STRIP, job.width - 1);
    real sums[EACH] = {}, bias = job.bias ? job.bias[col] : 0;
#pragma unroll 1
    for (int first = 0; first < job.taps; first += TAPS) {
        int taps = job.taps - first;
        real weights[TAPS];
#pragma unroll
        for (int k = 0; k < TAPS; k++) weights[k] = k < taps ? real_row_of(&job.weight, first + k)[col] : 0;
        window.read(job.dy.data ? job.dy : job.x, job.width, run, run.begin - job.left + first);
        __syncthreads();
        window.slide(sums, top, weights, taps);
        __syncthreads();
    }

    Mover own(job.width);
    bool ungates = job.gated && job.dy.data;
    auto count_at = [&](int row) { return run.begin + row < run.end ? own.count : 0; };
    Gated inputs[PASSES];
#pragma unroll
    for (int i = 0, row = own.row; i < PASSES; i++, row += PASS_ROWS)
        if (ungates) inputs[i].read(row_of(&job.x, run.begin + row) + own.col, job.width, count_at(row));
#pragma unroll
    for (int i = 0; i < EACH; i++) window.at[top + i][threadIdx.x % STRIP] = sums[i] + bias;
    __syncthreads();
#pragma unroll
    for (int i = 0, row = own.row; i < PASSES; i++, row += PASS_ROWS) {
        elem *result = row_of(&job.result, run.begin + row) + own.col;
        Pack<real> y = window.pack(row, own.offset);
        ungates ? inputs[i].write_gradient(result, job.width, y, count_at(row))
                : store(result, narrowed(y), count_at(row));
    }
}

/* Each slot has `runs` blocks along x, of which those past its length have little to do. */
__global__ void __launch_bounds__(BLOCK, ELEM_TYPE == NERV_DOUBLE ? 1 : 2)
    filter_kernel(const __grid_constant__ depthwise_job job, unsigned runs) {
    unsigned slot = blockIdx.x / runs;
    if (job.gated && job.dy.data && threadIdx.x < WARP) prefetch_share(job.x);
    await_inputs();
    if (slot < job.layout.slots) {
        int64_t first = job.layout.first[slot], limit = first + job.layout.length[slot];
        int64_t begin = first + blockIdx.x % runs * RUN_ROWS;
        if (begin < limit) filter_run(job, {begin, limit, first, limit});
    }
    if (*job.layout.frames < job.layout.rows) clear_padding(job);
}

void filter(const nerv_depthwise_args *args) {
    depthwise_job job = depthwise_job_of(args, args->dy);
    unsigned runs = nerv_max(1, nerv_ceil_div(job.layout.longest, RUN_ROWS));
    dim3 grid(nerv_max(1, job.layout.slots) * runs, nerv_ceil_div(job.width, STRIP));
    launch(args->x->device, filter_kernel, {grid, BLOCK}, job, runs);
}

/* ---- The weights' gradient ---- */

/* A block sums TAPS taps of a strip over a chunk of the rows. `partial` is chunks x taps x width. */
__global__ void __launch_bounds__(BLOCK, ELEM_TYPE == NERV_DOUBLE ? 1 : 2)
    gradient_kernel(real *partial, const __grid_constant__ depthwise_job job) {
    constexpr int EACH = TAPS / GROUPS, TERMS = 16;
    __shared__ Window<RUN_ROWS + TAPS> x;
    __shared__ Window<RUN_ROWS> dy;
    int own_tap = threadIdx.x / STRIP * EACH, first_tap = blockIdx.z * TAPS;
    int64_t row = job.x.nrow * blockIdx.x / gridDim.x, bottom = job.x.nrow * (blockIdx.x + 1) / gridDim.x;
    real sums[EACH] = {};
    await_inputs();
    while (row < bottom) {
        frame_run run = run_from(&job.layout, row, nerv_min(bottom, row + RUN_ROWS));
        if (run.end == row) {
            if (row >= *job.layout.frames + int64_t(job.layout.gap) * (job.layout.slots + 1)) break; /* the tail */
            row++;
            continue;
        }
        x.read(job.x, job.width, run, row - job.left + first_tap);
        dy.read(job.dy, job.width, {row, run.end, row, run.end}, row);
        __syncthreads();
#pragma unroll 1
        for (int top = 0; top < run.end - row; top += TERMS) {
            real errors[TERMS];
#pragma unroll
            for (int i = 0; i < TERMS; i++) errors[i] = dy.at[top + i][threadIdx.x % STRIP];
            x.slide(sums, top + own_tap, errors, TERMS);
        }
        __syncthreads();
        row = run.end;
    }
    int64_t col = int64_t(blockIdx.y) * STRIP + threadIdx.x % STRIP;
#pragma unroll
    for (int i = 0, tap = first_tap + own_tap; i < EACH; i++, tap++)
        if (tap < job.taps && col < job.width) partial[(blockIdx.x * job.taps + tap) * job.width + col] = sums[i];
}

void weight_gradient(const nerv_depthwise_args *args) {
    nerv_device *device = args->x->device;
    depthwise_job job = depthwise_job_of(args, false);
    int64_t chunks = gradient_chunks(args->layout), size = job.taps * job.width;
    auto *partial = static_cast<real *>(nerv_scratch(device, chunks * size * sizeof(real)));
    if (!partial) return;
    dim3 grid(chunks, nerv_ceil_div(job.width, STRIP), nerv_ceil_div(job.taps, TAPS));
    launch(device, gradient_kernel, {grid, BLOCK}, partial, job);
    nerv_matrix total = *args->weight_gradient;
    for_each_pack<1>(device, total.nrow, total.ncol, false, [=] __device__(int64_t tap, int64_t col, int) {
        real sum = 0;
#pragma unroll 8
        for (int chunk = 0; chunk < chunks; chunk++) sum += partial[chunk * size + tap * total.ncol + col];
        real_row_of(&total, tap)[col] = sum;
    });
}

} // namespace

extern const nerv_depthwise_kernels NERV_FAMILY(depthwise) = {glu, filter, weight_gradient};
