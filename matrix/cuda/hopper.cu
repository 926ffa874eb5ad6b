/* Which products the Hopper kernel takes, and in what tiles; the choice follows from the shapes alone.
 * This file is compiled for bf16, for float as tf32, and for float widened to double. */
#include "matrix/cuda/template.h"

#include <cuda.h>

namespace {

#include "matrix/cuda/launch.cuh"
#include "matrix/generic/formulas.h"

#include "matrix/cuda/weights.cuh"

#include "matrix/cuda/hopper_mma.cuh"
#include "matrix/cuda/hopper_ptx.cuh"

#include "matrix/cuda/hopper_kernel.cuh"

#if !NERV_HOPPER_WIDENED
#include "matrix/cuda/group.cuh"
#include "matrix/cuda/layers/mma.cuh"

#include "matrix/cuda/hopper_gradients.cuh"
#endif

bool is_aligned(const nerv_matrix *m) {
    return !m || (reinterpret_cast<uintptr_t>(m->data) % 16 == 0 && m->stride * nerv_type_size(m->type) % 16 == 0);
}

/* Describes `m` to the copy engine, in boxes of one line by `box_rows`. It rounds to tf32 on the way. */
bool encode(CUtensorMap *map, const nerv_matrix *m, unsigned box_rows) {
    cuuint64_t size[] = {cuuint64_t(m->ncol), cuuint64_t(m->nrow)}, row_bytes = m->stride * sizeof(elem);
    cuuint32_t box[] = {LINE, box_rows}, steps[] = {1, 1};
    CUtensorMapDataType type = ELEM_TYPE == NERV_BF16 ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16
                               : WIDENED              ? CU_TENSOR_MAP_DATA_TYPE_FLOAT32
                                                      : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
    CUresult status = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(gpu_of(m->device)->encode_tensor_map)(
        map, type, 2, m->data, size, &row_bytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (status != CUDA_SUCCESS) nerv_device_fail(m->device, "CUDA refused a tensor map, with error %d", status);
    return status == CUDA_SUCCESS;
}

constexpr int SHARED_BYTES = 224 << 10; /* of a multiprocessor, less what the system and the barriers take */

/* How a product is spread over the GPU with one size of tile. */
struct Spread {
    int64_t blocks, lines; /* in all, and of the inner dimension for each */
    int64_t tiles_down, depth;
    int log_splits;
};

int64_t taps_of(const nerv_product_args *args) { return nerv_max(1, args->taps.count); }

/* No line and no tile belongs to two taps. */
template <class T>
Spread spread_of(const nerv_product_args *args, int log_splits) {
    int64_t stacked = T::UPDATES ? taps_of(args) : 1, summed = T::UPDATES ? 1 : taps_of(args);
    int64_t tiles_down = stacked * nerv_ceil_div(args->c->nrow / stacked, T::ROWS);
    int64_t depth = summed * nerv_ceil_div(nerv_inner_size(args), LINE);
    int64_t tiles = tiles_down * nerv_ceil_div(args->c->ncol, T::COLS);
    return {tiles << log_splits, nerv_ceil_div(depth, 1 << log_splits), tiles_down, depth, log_splits};
}

/* A block that has its multiprocessor to itself takes all the shared memory, unless it is over so soon that leaving
 * room for the next kernel's start matters more. A short update is bound by its epilogue, and leaves more. */
template <class T>
int stages_for(Spread spread, int multiprocessors) {
    int sharing = spread.blocks > multiprocessors ? T::PER_MULTIPROCESSOR
                  : spread.lines > 16             ? 1
                                                  : std::min(2, T::PER_MULTIPROCESSOR);
    int room = (SHARED_BYTES / sharing - SWIZZLE_ALIGNMENT) / T::STAGE_BYTES;
    if (T::UPDATES && spread.lines <= 4 && T::SUMS_BYTES >= 2 * T::STAGE_BYTES) room = T::SUMS_BYTES / T::STAGE_BYTES;
    /* More measures slower beside the updates. */
    int most = WIDENED ? 3 : T::PASS == Pass::backward && !T::TF32 ? 8 : MAX_STAGES;
    return nerv_max(2, nerv_min(std::min(room, most), spread.lines));
}

template <class T>
void launch_tiles(const nerv_product_args *args, Spread spread) {
    nerv_device *device = args->c->device;
    nerv_matrix a = T::SWAPPED ? *args->b : *args->a, b = T::SWAPPED ? *args->a : *args->b;
    if (T::UPDATES && !T::B_ACROSS) {
        b = nerv_wrap(device, ELEM_TYPE, nullptr, args->b->ncol, args->b->nrow);
        b.stride = nerv_round_up(b.ncol, LINE);
        b.data = nerv_scratch(device, b.nrow * b.stride * sizeof(elem));
        if (!b.data) return;
        device->kernels[ELEM_TYPE]->transpose(&b, args->b);
    }
    HopperJob job = {};
    if (!encode(&job.a, &a, T::A_ACROSS ? LINE : T::M) || !encode(&job.b, &b, T::B_ACROSS ? LINE : T::N)) return;
    job.depth = spread.depth;
    if (args->taps.count > 0) job.first_shift = args->taps.first, job.shift_step = args->taps.step;
    job.tap_rows = (T::UPDATES ? args->c : args->b)->nrow / taps_of(args);
    job.per_tap = (T::UPDATES ? spread.tiles_down : spread.depth) / taps_of(args);
    job.stages = stages_for<T>(spread, gpu_of(device)->multiprocessors);
    job.log_splits = spread.log_splits;
    /* Through a long product, the next kernel's waiting blocks would hold room that the other lanes can use. */
    bool is_long = spread.lines * nerv_ceil_div(spread.blocks, gpu_of(device)->multiprocessors) >= 48;
    job.releases_late = WIDENED || (T::TF32 && T::PASS == Pass::backward) || (T::PASS != Pass::forward && is_long);
    job.c = *args->c, job.bias = optional(args->bias), job.aux = optional(args->aux), job.activation = args->activation;
    job.sums = optional(args->sums);
    if (!T::UPDATES) job.weights = *args->b;
    if (args->update) job.target = target_of(args->update);

    auto kernel = hopper_kernel<T>;
    unsigned splits = 1 << spread.log_splits;
    size_t bytes = nerv_max(job.stages * T::STAGE_BYTES, T::SUMS_BYTES) + SWIZZLE_ALIGNMENT;
    dim3 grid(nerv_ceil_div(job.c.ncol, T::COLS), spread.tiles_down, splits);
    if (nerv_cuda_ok(device, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES)))
        launch(device, kernel, {grid, T::THREADS, bytes, splits}, job);
}

/* Microseconds that a block takes, as measured on an H200: for each line, and besides. */
struct Pace {
    double per_line, per_tile;
};

/* Keeps the quickest of the ways that it is shown. */
struct Choice {
    const nerv_product_args *args;
    double cost = INFINITY;
    Spread spread = {};
    void (*run)(const nerv_product_args *, Spread) = nullptr;

    template <class T>
    void consider(Pace pace) {
        constexpr double SPLIT = 2, THROUGH_REGISTERS = 0.08; /* per block, and per line in the narrower tiles */
        constexpr double LONE_WARPS = 1.6;                    /* one to a scheduler cannot hide the widening */
        int multiprocessors = gpu_of(args->c->device)->multiprocessors;
        for (int log_splits = 0; 1 << log_splits <= MAX_SPLITS; log_splits++) {
            Spread way = spread_of<T>(args, log_splits);
            /* Clusters have to fit the chip's groups of multiprocessors, which the wider ones do badly. */
            if (log_splits > 0 && (way.lines < (T::UPDATES ? 32 : 4) || way.blocks * log_splits > multiprocessors))
                break;
            double per_line = pace.per_line + (T::TF32 && T::A_ACROSS && T::N == 64 ? THROUGH_REGISTERS : 0);
            /* Where blocks share a multiprocessor, one's product hides part of the other's start and end. */
            bool shares = !T::UPDATES && T::PER_MULTIPROCESSOR > 1 && way.blocks > 2 * multiprocessors;
            if (WIDENED && T::M == 64 && way.blocks <= multiprocessors) per_line *= LONE_WARPS;
            double block = pace.per_tile * (shares ? 0.6 : 1) + way.lines * per_line + (log_splits > 0 ? SPLIT : 0);
            double time = block * nerv_ceil_div(way.blocks, multiprocessors);
            /* The backward pass runs beside the updates, which gain from any multiprocessors that it leaves. */
            double taken = std::min(1.0, double(way.blocks) / multiprocessors);
            /* They also fill the idle part of its last wave. */
            if (T::PASS == Pass::backward && args->c->device->busy_lanes && way.blocks > multiprocessors)
                time = block * way.blocks / multiprocessors;
            if (T::PASS == Pass::backward) time *= 1 + 1.2 * taken * taken;
            if (time < cost) cost = time, spread = way, run = launch_tiles<T>;
        }
    }
};

template <Pass PASS>
void launch_pass(const nerv_product_args *args) {
    Choice choice = {args};
    using Square = Tile<PASS, 128, 128>;
    if constexpr (WIDENED) {
        choice.consider<Tile<PASS, 64, 64>>({0.56, 2.4});
        if constexpr (!Square::UPDATES) choice.consider<Tile<PASS, 128, 64>>({1.15, 3});
    } else if constexpr (Square::UPDATES) { /* their epilogues are long, and hide only beside another block's product */
        /* Short updates run side by side, and very long ones beside the backward pass. So neither need fill the GPU,
         * and the tile that moves least wins. */
        Spread square = spread_of<Square>(args, 0);
        int multiprocessors = gpu_of(args->c->device)->multiprocessors;
        bool overlaps = square.lines <= 8 || (square.lines >= 128 && square.blocks <= multiprocessors);
        if (!Square::TF32 && overlaps && 3 * square.blocks >= multiprocessors)
            return launch_tiles<Square>(args, square);
        choice.consider<Tile<PASS, 64, 64>>({0.175, 2.6});
        choice.consider<Tile<PASS, 128, 64>>({0.24, 5.2});
        choice.consider<Square>({0.36, 10.2});
        choice.consider<Tile<PASS, 128, 256>>({0.62, 21.5});
    } else {
        choice.consider<Tile<PASS, 64, 64>>({0.175, 2.2});
        choice.consider<Tile<PASS, 128, 64>>({0.21, 2.7});
        choice.consider<Square>({0.36, 3.1});
        choice.consider<Tile<PASS, 128, 256>>({0.66, 4.6});
        choice.consider<Tile<PASS, 128, 160>>({0.43, 3.6});
    }
    choice.run(args, choice.spread);
}

} // namespace

bool NERV_HOPPER_PRODUCT(const nerv_product_args *given) {
    const nerv_update *update = given->update;
    nerv_product_args args = *given;
    if (update) args.c = update->weight;
    constexpr int64_t MAX_ROWS = 65535 * 64; /* of the grid */
    bool aligned =
        is_aligned(args.a) && is_aligned(args.b) && is_aligned(args.c) && is_aligned(args.aux) &&
        is_aligned(args.sums) &&
        (!update || (is_aligned(update->first) && is_aligned(update->second) && is_aligned(update->rounded)));
    const nerv_gpu *gpu = gpu_of(args.c->device);
    if (!gpu->encode_tensor_map || (WIDENED && !gpu->fast_doubles) || !aligned || nerv_inner_size(&args) == 0 ||
        args.c->nrow > MAX_ROWS)
        return false;

    /* In bf16 and tf32, cuBLAS is as fast at a product that it takes in one call, without an epilogue. */
    bool linear = args.activation == NERV_MAP_identity;
    bool gains = WIDENED || args.taps.count > 0 || nerv_cuda_gemm_splits_sum(&args);
    bool forward = linear && (args.bias || gains), backward = linear && gains;
#define MATCH(name)                                                                                                    \
    forward |= args.activation == NERV_MAP_##name, backward |= args.activation == NERV_MAP_##name##_grad;
    FUSED_ACTIVATIONS(MATCH)
#undef MATCH
    bool overwrites = !update && args.c->type == ELEM_TYPE && !args.transpose_a && args.alpha == 1 && args.beta == 0;
    if (update && args.transpose_a && !args.transpose_b)
        update->second ? launch_pass<Pass::adamw>(&args) : launch_pass<Pass::sgd>(&args);
    else if (overwrites && forward && !args.transpose_b)
        launch_pass<Pass::forward>(&args);
    else if (overwrites && backward && args.transpose_b && !args.bias && !args.sums)
        launch_pass<Pass::backward>(&args);
    else
        return false;
    return true;
}

#if !NERV_HOPPER_WIDENED
bool NERV_HOPPER_GRADIENTS(const nerv_sum_gradients_args *args) {
    constexpr int64_t SHORT = 2048; /* rows for which idle multiprocessors cost less than a launch for each product */
    const nerv_gradient_terms *end = args->list + args->count;
    nerv_device *device = args->list->error->device;
    auto tiles_of = [](const nerv_matrix *m) { return nerv_ceil_div(m->nrow, SIDE) * nerv_ceil_div(m->ncol, SIDE); };
    int64_t tiles = 0, tallest = 0;
    for (const nerv_gradient_terms *terms = args->list; terms < end; terms++) {
        if (!has_product(terms)) continue;
        if (!is_aligned(terms->input) || !is_aligned(terms->error) || terms->error->nrow == 0) return false;
        tiles += tiles_of(terms->weight), tallest = nerv_max(tallest, terms->error->nrow);
    }
    if (!gpu_of(device)->encode_tensor_map || tiles == 0 ||
        (tallest > SHORT && 4 * tiles < gpu_of(device)->multiprocessors))
        return false;

    constexpr int BYTES = GRADIENT_STAGES * GradientTile::STAGE_BYTES + SWIZZLE_ALIGNMENT;
    if (!nerv_cuda_ok(device,
                      cudaFuncSetAttribute(gradients_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, BYTES)))
        return true;
    for (const nerv_gradient_terms *terms = args->list; terms < end;) {
        GradientJobs jobs;
        for (; terms < end && !jobs.is_full(); terms++) {
            if (!has_product(terms)) continue;
            const nerv_matrix *weight = terms->weight;
            GradientJob job = {{},
                               {},
                               real_row_of(weight, 0),
                               static_cast<float *>(optional(terms->bias).data),
                               weight->stride,
                               int(weight->nrow),
                               int(weight->ncol),
                               int(nerv_ceil_div(terms->error->nrow, LINE))};
            if (!encode(&job.input, terms->input, LINE) || !encode(&job.error, terms->error, LINE)) return true;
            jobs.add(job, tiles_of(weight));
        }
        if (jobs.blocks() > 0)
            launch(device, gradients_kernel, {dim3(jobs.blocks()), GradientTile::THREADS, BYTES}, jobs, args->adds);
    }
    return true;
}
#endif
