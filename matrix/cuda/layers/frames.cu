/* Stacking, unfolding, pooling, look-ups and sums by index on the GPU. No sum uses atomics, so results repeat. */
#include "matrix/cuda/template.h"

namespace {

#include "matrix/cuda/launch.cuh"
#include "matrix/generic/frames_steps.h"

void stack(const nerv_stack_args *args) {
    stack_job job = stack_job_of(args);
    for_each_pack(job.frames.device, job.pieces, job.frames.ncol, false,
                  [=] __device__(int64_t piece, int64_t col, int count) {
                      elem *place;
                      const elem *source = locate_piece(&job, piece, &place);
                      store(place + col, source ? load(source + col, count) : Pack<elem>{}, count);
                  });
}

void write_patches(const unfold_job &job) {
    for_each_pack(job.frames.device, job.patches.nrow, job.patches.ncol, false,
                  [=] __device__(int64_t patch, int64_t col, int count) {
                      int32_t row = int32_t(patch / job.output_bins), line = int32_t(col / job.run);
                      int32_t within = int32_t(col - int64_t(line) * job.run);
                      int64_t start = run_start(&job, int32_t(patch - int64_t(row) * job.output_bins));
                      const elem *frame = covered_frame(&job, row, line);
                      auto inside = [&] { return frame && start + within >= 0 && start + within < job.frames.ncol; };
                      Pack<elem> pack{};
                      if (job.channels % PACK == 0) { /* the pack lies within one bin */
                          if (inside()) pack = load(frame + start + within, count);
                      } else {
#pragma unroll
                          for (int k = 0; k < PACK; k++) {
                              if (k < count && inside()) pack.at[k] = frame[start + within];
                              if (++within == job.run) within = 0, frame = covered_frame(&job, row, ++line);
                          }
                      }
                      store(row_of(&job.patches, patch) + col, pack, count);
                  });
}

void sum_patches(const unfold_job &job) {
    for_each_pack(job.frames.device, job.frames.nrow * job.bins, job.channels, false,
                  [=] __device__(int64_t place, int64_t col, int count) {
                      int32_t row = int32_t(place / job.bins);
                      coverage c = coverage_of(&job, row, int32_t(place - int64_t(row) * job.bins));
                      Pack<real> sums{};
                      for (int32_t frame = c.frames.first; frame < c.frames.end; frame++)
                          for (int32_t bin = c.bins.first; bin < c.bins.end; bin++) {
                              Pack<elem> terms = load(place_in_patch(&job, &c, frame, bin) + col, count);
#pragma unroll
                              for (int k = 0; k < PACK; k++) sums.at[k] += widen(terms.at[k]);
                          }
                      store(row_of(&job.frames, row) + int64_t(c.bin) * job.channels + col,
                            pack_of([&](int k) { return narrow(sums.at[k]); }), count);
                  });
}

void unfold(const nerv_unfold_args *args) { (args->backward ? sum_patches : write_patches)(unfold_job_of(args)); }

void look_up(const nerv_look_up_args *args) {
    nerv_matrix y = *args->y, table = *args->table, tokens = *args->tokens;
    nerv_layout layout = *args->layout;
    nerv_fault_site site = nerv_cuda_fault_site(y.device, args->site, NERV_TOKEN_OF_ROW, table.nrow);
    for_each_pack(y.device, y.nrow, y.ncol, false, [=] __device__(int64_t row, int64_t col, int count) {
        double token = nerv_read(&tokens, row, 0);
        bool is_frame = layout.owner[row] >= 0, found = is_frame && nerv_is_index(token, table.nrow);
        if (is_frame && !found) report_bad_index(site, token, nerv_tight_row(&layout, row));
        store(row_of(&y, row) + col, found ? load(row_of(&table, int64_t(token)) + col, count) : Pack<elem>{}, count);
    });
}

/* In the other kernels a block makes WARP columns of one row, and its warps share out the rows that are summed. */
constexpr int WARPS = BLOCK / WARP;

struct Place {
    int64_t row, col;
    int warp;

    __device__ Place(int64_t ncol) : warp(threadIdx.x / WARP) {
        unsigned strips = nerv_ceil_div(ncol, WARP);
        row = blockIdx.x / strips, col = int64_t(blockIdx.x % strips) * WARP + threadIdx.x % WARP;
    }

    static Shape launch_shape(int64_t nrow, int64_t ncol) { return {dim3(nrow * nerv_ceil_div(ncol, WARP)), BLOCK}; }

    /* Adds up a value from each warp, or finds the largest; all get the result. */
    __device__ real sum(real value, nerv_reduction reduction = NERV_REDUCE_SUM) const {
        __shared__ real by_warp[WARPS][WARP];
        __syncthreads();
        by_warp[warp][threadIdx.x % WARP] = value;
        __syncthreads();
        real total = reduction_start(reduction);
        for (auto &values : by_warp) total = reduction_step(reduction, total, values[threadIdx.x % WARP]);
        return total;
    }
};

__global__ void __launch_bounds__(BLOCK) pool_kernel(nerv_matrix pooled, nerv_matrix dx, nerv_matrix x,
                                                     nerv_layout layout, nerv_layout output_layout, real epsilon) {
    Place place(x.ncol);
    bool inside = place.col < x.ncol;
    await_inputs();
    pooled_span span = span_of(&layout, &output_layout, place.row);
    auto each_frame = [&](auto f) {
#pragma unroll 4
        for (int t = place.warp; t < (inside ? span.length : 0); t += WARPS)
            f(span.first + t, widen(row_of(&x, span.first + t)[place.col]));
    };
    real sum = 0, squares = 0;
    each_frame([&](int, real value) { sum += value; });
    real mean = span.share * place.sum(sum);
    each_frame([&](int, real value) { squares += (value - mean) * (value - mean); });
    real deviation = pooled_deviation(place.sum(squares), span.share, epsilon);
    if (!inside) return;
    elem *of_mean = row_of(&pooled, place.row) + place.col, *of_deviation = of_mean + x.ncol;
    if (dx.data) {
        real d_mean = widen(*of_mean), d_deviation = widen(*of_deviation);
        each_frame([&](int row, real value) {
            row_of(&dx, row)[place.col] =
                narrow(pooled_gradient(value - mean, deviation, d_mean, d_deviation, span.share));
        });
    } else if (place.warp == 0) {
        *of_mean = narrow(mean), *of_deviation = narrow(deviation);
    }
}

void pool(const nerv_pool_args *args) {
    launch(args->x->device, pool_kernel, Place::launch_shape(args->pooled->nrow, args->x->ncol), *args->pooled,
           optional(args->dx), *args->x, *args->layout, *args->output_layout, real(args->epsilon));
}

__global__ void __launch_bounds__(BLOCK)
    reduce_kernel(nerv_matrix reduced, nerv_matrix x, nerv_layout layout, nerv_layout output_layout,
                  nerv_reduction reduction, bool backward) {
    Place place(x.ncol);
    bool inside = place.col < x.ncol;
    await_inputs();
    pooled_span span = span_of(&layout, &output_layout, place.row);
    real *result = real_row_of(&reduced, place.row) + place.col, value = reduction_start(reduction);
    int length = inside ? span.length : 0;
    if (backward) {
        elem gradient = narrow(reduction_end(reduction, &span, inside ? *result : 0));
        for (int t = place.warp; t < length; t += WARPS) row_of(&x, span.first + t)[place.col] = gradient;
        return;
    }
#pragma unroll 4
    for (int t = place.warp; t < length; t += WARPS)
        value = reduction_step(reduction, value, widen(row_of(&x, span.first + t)[place.col]));
    value = place.sum(value, reduction);
    if (inside && place.warp == 0) *result = reduction_end(reduction, &span, value);
}

void reduce(const nerv_reduce_args *args) {
    launch(args->x->device, reduce_kernel, Place::launch_shape(args->reduced->nrow, args->x->ncol), *args->reduced,
           *args->x, *args->layout, *args->output_layout, args->reduction, args->backward);
}

/* A warp looks through WARP entries of the index at once, and adds the rows that match in order. */
__global__ void __launch_bounds__(BLOCK) sum_by_index_kernel(nerv_matrix dst, nerv_matrix src, nerv_matrix index) {
    Place place(dst.ncol);
    bool inside = place.col < dst.ncol;
    real sum = 0;
    await_inputs();
    for (int64_t first = place.warp * WARP; first < src.nrow; first += BLOCK) {
        int64_t own = first + threadIdx.x % WARP;
        unsigned matches = __ballot_sync(~0U, own < src.nrow && nerv_read(&index, own, 0) == double(place.row));
        for (; matches && inside; matches &= matches - 1)
            sum += widen(row_of(&src, first + __ffs(matches) - 1)[place.col]);
    }
    sum = place.sum(sum);
    if (inside && place.warp == 0) real_row_of(&dst, place.row)[place.col] = sum;
}

void sum_by_index(const nerv_matrix *dst, const nerv_matrix *src, const nerv_matrix *index) {
    launch(dst->device, sum_by_index_kernel, Place::launch_shape(dst->nrow, dst->ncol), *dst, *src, *index);
}

} // namespace

extern const nerv_frames_kernels NERV_FAMILY(frames) = {stack, unfold, pool, reduce, look_up, sum_by_index};
