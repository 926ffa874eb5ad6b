/* Layer norm on the GPU. A team of threads takes a row, and each of them holds one pack of it. Only a row that is
 * WIDE, of more packs than a block has threads, is read again for each pass. */
#include "matrix/cuda/template.h"

namespace {

#include "matrix/cuda/launch.cuh"
#include "matrix/generic/layer_norm_steps.h"

#include "matrix/cuda/rows.cuh"

/* As many columns in float as in bf16, since a team that is larger than a warp is slower to sum. */
constexpr int HELD = ELEM_TYPE == NERV_DOUBLE ? 4 : 8;
using Elements = Pack<elem, HELD>;
using Reals = Pack<real, HELD>;

/* A thread's place in its team. */
template <bool WIDE>
struct Member {
    Team team;
    int64_t ncol;
    real share; /* of each column in a mean */

    __device__ Member(int64_t ncol_, int log_size)
        : team{1 << log_size, int(threadIdx.x) & ((1 << log_size) - 1)}, ncol(ncol_), share(1 / real(ncol_)) {}

    __device__ int64_t col() const { return team.rank * HELD; }
    __device__ int count_at(int64_t col) const { return nerv_max(0, nerv_min(HELD, ncol - col)); }

    /* Calls f(col) for each of its packs, after read(col) if that is not held. */
    template <class Read, class F>
    __device__ __forceinline__ void each_pack(Read read, F f) const {
        if (!WIDE) f(col());
#pragma unroll 1
        for (int64_t at = col(); WIDE && at < ncol; at += BLOCK * HELD) read(at), f(at);
    }

    /* From each member's sum. A whole warp's steps are known, and so unrolled. */
    __device__ __forceinline__ real mean(real sum) const {
        return share * (team.size == WARP ? Team{WARP}.sum(sum) : team.sum(sum));
    }
};

struct Moments {
    real mean, inverse;

    /* `s` is what `read` fills, with zeros past the row's end. */
    template <bool WIDE, class Read>
    __device__ __forceinline__ Moments(const Member<WIDE> &own, const Elements &s, Read read, real epsilon) {
        real sum = 0, squares = 0;
        own.each_pack(read, [&](int64_t) {
#pragma unroll
            for (int k = 0; k < HELD; k++) sum += widen(s.at[k]);
        });
        mean = own.mean(sum);
        own.each_pack(read, [&](int64_t col) {
#pragma unroll
            for (int k = 0, count = own.count_at(col); k < HELD; k++) {
                real centred = k < count ? widen(s.at[k]) - mean : 0;
                squares += centred * centred;
            }
        });
        inverse = inverse_deviation(own.mean(squares), epsilon);
    }

    __device__ real normal(elem s) const { return (widen(s) - mean) * inverse; }
};

/* scale dropout(values) */
__device__ __forceinline__ Reals scaled(const layer_norm_job &job, const Reals &values, uint64_t key, int64_t row,
                                        int64_t col) {
    uint64_t position = row * job.x.ncol + col;
    if (job.rate == 0) return pack_of<real, HELD>([&](int k) { return job.scale * values.at[k]; });
    return pack_of<real, HELD>(
        [&](int k) { return dropout_formula(values.at[k], job.rate, job.scale, key, position + k); });
}

template <bool WIDE>
__global__ void __launch_bounds__(BLOCK) forward_kernel(const __grid_constant__ layer_norm_job job, int log_size) {
    Member<WIDE> own(job.x.ncol, log_size);
    int64_t row = (int64_t(blockIdx.x) * BLOCK + threadIdx.x) >> log_size;
    Elements s;
    Reals gain, bias;
    int count;
    await_inputs();
    auto read = [&](int64_t col) {
        count = row < job.x.nrow ? own.count_at(col) : 0;
        s = load<HELD>(row_of(&job.x, row) + col, count);
        Elements bypass = {};
        if (job.bypass.data) bypass = load<HELD>(row_of(&job.bypass, row) + col, count);
        gain = load<HELD>(job.gain + col, count), bias = load<HELD>(job.bias + col, count);
        if (!job.sum.data) return;
        Reals branch = scaled(job, widened(s), dropout_key(job.key, job.counter), row, col);
        s = pack_of<elem, HELD>([&](int k) { return narrow(branch.at[k] + job.bypass_scale * widen(bypass.at[k])); });
    };
    if (!WIDE) read(own.col());
    Moments moments(own, s, read, job.epsilon);
    own.each_pack(read, [&](int64_t col) {
        auto output = [&](bool silu) {
            return pack_of<elem, HELD>([&](int k) {
                return narrow(layer_norm_output(moments.normal(s.at[k]), gain.at[k], bias.at[k], silu));
            });
        };
        store(row_of(&job.result, row) + col, job.silu ? output(true) : output(false), count);
        if (job.sum.data) store(row_of(&job.sum, row) + col, s, count);
    });
}

/* What the way back reads of a row. */
struct Errors {
    Elements s, dy, beside;
    int count;

    __device__ __forceinline__ void read(const layer_norm_job &job, int64_t row, int64_t col, int count_) {
        count = count_;
        s = load<HELD>(row_of(&job.x, row) + col, count), dy = load<HELD>(row_of(&job.dy, row) + col, count);
        beside = {};
        if (job.sum.data) beside = load<HELD>(row_of(&job.sum, row) + col, count);
    }
};

/* Adds up a pack from each of the block's teams, into the block's row of `terms`. */
__device__ __forceinline__ void write_terms(const nerv_matrix &terms, Reals *shared, const Reals &own, int team_size) {
    shared[threadIdx.x] = own;
    __syncthreads();
    const real *values = reinterpret_cast<const real *>(shared);
    for (int col = threadIdx.x; col < terms.ncol; col += BLOCK) {
        real sum = 0;
#pragma unroll 8
        for (int at = col; at < BLOCK * HELD; at += team_size * HELD) sum += values[at];
        real_row_of(&terms, blockIdx.x)[col] = sum;
    }
}

/* A block takes a share of the rows, and its teams go through them together, reading one row ahead. They keep their
 * terms in registers; the one team of a WIDE row adds to them where they lie. */
template <bool WIDE>
__global__ void __launch_bounds__(BLOCK, 2) backward_kernel(const __grid_constant__ layer_norm_job job, int log_size) {
    __shared__ Reals by_thread[2][BLOCK];
    Member<WIDE> own(job.x.ncol, log_size);
    int64_t top = job.x.nrow * blockIdx.x / gridDim.x, bottom = job.x.nrow * (blockIdx.x + 1) / gridDim.x;
    int64_t row = top + (threadIdx.x >> log_size), teams = BLOCK >> log_size;
    real *gain_row = real_row_of(&job.gain_terms, blockIdx.x), *bias_row = real_row_of(&job.bias_terms, blockIdx.x);
    Reals gain, bias, error, gain_terms = {}, bias_terms = {};
    Errors held, next;
    auto read_row = [&](Errors &errors, int64_t at, int64_t col) {
        errors.read(job, at, col, at < bottom ? own.count_at(col) : 0);
    };
    auto read = [&](int64_t col) {
        read_row(WIDE ? held : next, row, col);
        gain = load<HELD>(job.gain + col, own.count_at(col)), bias = load<HELD>(job.bias + col, own.count_at(col));
    };
    auto store_terms = [&](int64_t col) {
        store(gain_row + col, gain_terms, own.count_at(col)), store(bias_row + col, bias_terms, own.count_at(col));
    };
    if (threadIdx.x < WARP) prefetch_share(job.x);
    await_inputs();
    WIDE ? own.each_pack([](int64_t) {}, store_terms) : read(own.col());
    uint64_t key = dropout_key(job.key, job.counter);

#pragma unroll 1
    for (; top < bottom; top += teams, row += teams) {
        if (!WIDE) held = next, read_row(next, row + teams, own.col());
        Moments moments(own, held.s, read, job.epsilon);
        auto find_error = [&] {
            auto through = [&](bool silu) {
                return pack_of<real, HELD>([&](int k) {
                    return layer_norm_error(widen(held.dy.at[k]), moments.normal(held.s.at[k]), gain.at[k], bias.at[k],
                                            silu);
                });
            };
            error = job.silu ? through(true) : through(false);
        };
        real sum = 0, cross_sum = 0;
        own.each_pack(read, [&](int64_t col) {
            if (WIDE)
                gain_terms = load<HELD>(gain_row + col, held.count),
                bias_terms = load<HELD>(bias_row + col, held.count);
            find_error();
#pragma unroll
            for (int k = 0; k < HELD; k++) {
                real term = error.at[k] * moments.normal(held.s.at[k]);
                gain_terms.at[k] += term, bias_terms.at[k] += error.at[k];
                sum += gain.at[k] * error.at[k], cross_sum += gain.at[k] * term;
            }
            if (WIDE) store_terms(col);
        });
        real mean_u = own.mean(sum), mean_u_normal = own.mean(cross_sum);
        own.each_pack(read, [&](int64_t col) {
            if (WIDE) find_error();
            Reals ds = pack_of<real, HELD>([&](int k) {
                return widen(held.beside.at[k]) + layer_norm_gradient(moments.normal(held.s.at[k]),
                                                                      gain.at[k] * error.at[k], moments.inverse, mean_u,
                                                                      mean_u_normal);
            });
            if (job.result.data)
                store(row_of(&job.result, row) + col, narrowed(scaled(job, ds, key, row, col)), held.count);
            if (job.bypass.data)
                store(row_of(&job.bypass, row) + col,
                      pack_of<elem, HELD>([&](int k) { return narrow(job.bypass_scale * ds.at[k]); }), held.count);
        });
    }
    if (WIDE) return;
    write_terms(job.gain_terms, by_thread[0], gain_terms, own.team.size);
    write_terms(job.bias_terms, by_thread[1], bias_terms, own.team.size);
}

int log_team_size(const nerv_matrix *x) {
    int log_size = 0;
    while (1 << log_size < BLOCK && HELD << log_size < x->ncol) log_size++;
    return log_size;
}

bool is_wide(const nerv_matrix *x) { return x->ncol > BLOCK * HELD; }

void forward(const nerv_layer_norm_args *args) {
    int log_size = log_team_size(args->x);
    launch(args->x->device, is_wide(args->x) ? forward_kernel<true> : forward_kernel<false>,
           {dim3(nerv_ceil_div(args->x->nrow << log_size, BLOCK)), BLOCK}, layer_norm_job_of(args), log_size);
}

void backward(const nerv_layer_norm_args *args) {
    launch(args->x->device, is_wide(args->x) ? backward_kernel<true> : backward_kernel<false>,
           {dim3(args->gain_terms->nrow), BLOCK}, layer_norm_job_of(args), log_team_size(args->x));
}

} // namespace

extern const nerv_layer_norm_kernels NERV_FAMILY(layer_norm) = {forward, backward};
