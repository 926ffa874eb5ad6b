/* The three products of a training step on Hopper, in bf16 or tf32, each with its epilogue.
 *
 * A block computes one tile. Its last warp has the copy engine fill a ring of stages, each 128 bytes of the inner
 * dimension deep; one or two warpgroups multiply them. The sums then pass through shared memory, so that the
 * epilogue reads and writes whole rows. Where tiles are too few to fill the GPU, the blocks of a cluster split
 * the inner dimension, and each adds up and finishes a share of the tile's rows. */

enum class Pass {
    forward,  /* activation(a b + bias) */
    backward, /* activation'(a b', aux) */
    update,   /* a' b, applied as a gradient */
};

/* The activations that the epilogue knows; each has a `_grad` for the backward pass. */
#define FUSED_ACTIVATIONS(X) X(sigmoid) X(tanh) X(relu)

constexpr int LINE_BYTES = 128, LINE = LINE_BYTES / sizeof(elem); /* a stage's depth */
constexpr int BOX_BYTES = LINE * LINE_BYTES;
constexpr int WARPGROUP = 128, MAX_STAGES = 8, MAX_SPLITS = 8, SWIZZLE_ALIGNMENT = 1024;

/* Whether an operand's rows in memory run along the outputs, rather than along the inner dimension.
 * Such an operand comes in square boxes, one for every LINE outputs. */
__host__ __device__ constexpr bool a_is_across(Pass pass) { return pass == Pass::update; }
__host__ __device__ constexpr bool b_is_across(Pass pass) { return pass != Pass::backward; }

template <int ROWS_, int COLS_>
struct Tile {
    static constexpr int ROWS = ROWS_, COLS = COLS_;
    static constexpr int WORKERS = ROWS / 64 * WARPGROUP, THREADS = WORKERS + WARP;
    static constexpr int STAGE_BYTES = (ROWS + COLS) * LINE_BYTES;
    static constexpr int PITCH = COLS + 8; /* of the sums in shared memory; spreads their rows over the banks */
    static constexpr int SUMS_BYTES = ROWS * PITCH * sizeof(float);
    static constexpr int PER_MULTIPROCESSOR = COLS == 256 ? 1 : 2;
};

struct HopperJob {
    CUtensorMap a, b;
    int depth, stages; /* lines of the inner dimension, and how many the ring holds */
    int prefetch;
    nerv_matrix c, bias, aux;
    nerv_map_op activation;
    update_target target;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct Ring {
    uint8_t *stages;
    uint64_t *filled, *emptied;
    int size, stage = 0, parity = 0;

    __device__ void advance() {
        if (++stage == size) stage = 0, parity ^= 1;
    }
};

/* Calls f(offset in the stage, col, row) for the boxes that hold line `line` of SIZE outputs from `first`. */
template <int SIZE, bool ACROSS, class F>
__device__ __forceinline__ void each_box(int first, int line, F f) {
    if (!ACROSS) f(0, line * LINE, first);
#pragma unroll
    for (int box = 0; ACROSS && box < SIZE / LINE; box++) f(box * BOX_BYTES, first + box * LINE, line * LINE);
}

/* ---- The last warp: fetching ---- */

/* Asks for the weights while the kernel before this one is still running: they come from main memory, and
 * everything else from the cache. */
template <Pass PASS, class T>
__device__ void prefetch_weights(const HopperJob &job, int row, int col, int begin, int end) {
    int lane = threadIdx.x % WARP;
    if constexpr (PASS == Pass::update) {
        int bytes = nerv_min(T::COLS, job.c.ncol - col) * sizeof(float) / 16 * 16;
        int share = T::ROWS / gridDim.z, first = row + blockIdx.z * share;
        for (int i = first + lane; i < nerv_min(first + share, job.c.nrow) && bytes > 0; i += WARP) {
            prefetch_bytes(real_row_of(&job.target.weight, i) + col, bytes);
            prefetch_bytes(real_row_of(&job.target.first, i) + col, bytes);
            if (job.target.second.data) prefetch_bytes(real_row_of(&job.target.second, i) + col, bytes);
        }
    } else if (lane == 0) {
        for (int line = begin + blockIdx.x; line < end; line += gridDim.x) /* shared out among a column of tiles */
            each_box<T::COLS, b_is_across(PASS)>(col, line, [&](int, int x, int y) { prefetch_box(&job.b, x, y); });
    }
}

template <Pass PASS, class T>
__device__ void fill_ring(const HopperJob &job, Ring ring, int row, int col, int begin, int end) {
    for (int line = begin; line < end; line++, ring.advance()) {
        uint8_t *a = ring.stages + ring.stage * T::STAGE_BYTES, *b = a + T::ROWS * LINE_BYTES;
        uint64_t *filled = &ring.filled[ring.stage];
        barrier_wait(&ring.emptied[ring.stage], ring.parity ^ 1);
        barrier_expect(filled, T::STAGE_BYTES);
        each_box<T::ROWS, a_is_across(PASS)>(row, line,
                                             [&](int at, int x, int y) { copy_box(a + at, &job.a, x, y, filled); });
        each_box<T::COLS, b_is_across(PASS)>(col, line,
                                             [&](int at, int x, int y) { copy_box(b + at, &job.b, x, y, filled); });
    }
}

/* ---- The workers: multiplying ---- */

/* The tensor cores read tf32 only along the inner dimension, so a warp transposes each 32 x 32 box in place.
 * In line i, 16-byte chunk j lies at chunk j ^ (i % 8). */
[[maybe_unused]] __device__ __forceinline__ void transpose_box(uint8_t *box) {
    int lane = threadIdx.x % WARP;
    auto column = pack_of<float, WARP>(
        [&](int i) { return *reinterpret_cast<float *>(box + i * LINE_BYTES + (lane * 4 ^ i % 8 * 16)); });
    __syncwarp();
#pragma unroll
    for (int j = 0; j < 8; j++)
        *reinterpret_cast<Pack<float, 4> *>(box + lane * LINE_BYTES + (j ^ lane % 8) * 16) =
            pack_of<float, 4>([&](int k) { return column.at[4 * j + k]; });
}

/* Leaves the tile's sums over `lines` stages at the start of the ring's memory. */
template <Pass PASS, class T>
__device__ __forceinline__ void multiply_ring(Ring ring, int lines) {
    constexpr bool TF32 = ELEM_TYPE == NERV_FLOAT;
    constexpr bool A_ACROSS = a_is_across(PASS) && !TF32, B_ACROSS = b_is_across(PASS) && !TF32;
    constexpr int STEPS = 4, STEP_ALONG = LINE_BYTES / STEPS, STEP_ACROSS = BOX_BYTES / STEPS;
    int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    float sums[T::COLS / 2] = {};
    pin_registers(sums);
    for (int line = 0, previous = 0; line < lines; line++, previous = ring.stage, ring.advance()) {
        uint8_t *stage = ring.stages + ring.stage * T::STAGE_BYTES;
        barrier_wait(&ring.filled[ring.stage], ring.parity);
        if constexpr (TF32 && b_is_across(PASS)) {
            constexpr int FIRST = a_is_across(PASS) ? 0 : T::ROWS / LINE;
            for (int box = FIRST + warp; box < T::STAGE_BYTES / BOX_BYTES; box += T::WORKERS / WARP)
                transpose_box(stage + box * BOX_BYTES);
            publish_shared();
            sync_first<T::WORKERS>();
        }
        uint32_t a = shared_address(stage) + threadIdx.x / WARPGROUP * 64 * LINE_BYTES;
        uint32_t b = shared_address(stage) + T::ROWS * LINE_BYTES;
        mma_begin();
#pragma unroll
        for (int step = 0; step < STEPS; step++)
            mma<T::COLS, A_ACROSS, B_ACROSS>(
                sums, operand_descriptor(a + step * (A_ACROSS ? STEP_ACROSS : STEP_ALONG), BOX_BYTES),
                operand_descriptor(b + step * (B_ACROSS ? STEP_ACROSS : STEP_ALONG), BOX_BYTES));
        mma_commit();
        mma_wait<1>();
        if (line > 0 && lane == 0) barrier_arrive(&ring.emptied[previous]);
    }
    mma_wait<0>();
    pin_registers(sums);
    sync_first<T::WORKERS>();

    /* A warp holds 16 rows; of every 8 columns, a thread has two in row lane / 4 and two 8 rows below. */
    float *mine = reinterpret_cast<float *>(ring.stages) + (warp * 16 + lane / 4) * T::PITCH + lane % 4 * 2;
#pragma unroll
    for (int j = 0; j < T::COLS / 8; j++) {
        *reinterpret_cast<float2 *>(mine + 8 * j) = {sums[4 * j], sums[4 * j + 1]};
        *reinterpret_cast<float2 *>(mine + 8 * j + 8 * T::PITCH) = {sums[4 * j + 2], sums[4 * j + 3]};
    }
}

/* ---- The workers: finishing ---- */

using Quad = Pack<float, 4>;

/* A worker's part of the epilogue: four columns, in every STRIDE-th row of its block's share. */
template <class T>
struct Share {
    static constexpr int STRIDE = T::WORKERS / (T::COLS / 4);
    const float *sums; /* at the first of them */
    int row, col, rows, count;

    __device__ Share(const HopperJob &job, const uint8_t *tile, int tile_row, int tile_col) {
        int height = T::ROWS / gridDim.z;
        int y = blockIdx.z * height + threadIdx.x / (T::COLS / 4), x = threadIdx.x % (T::COLS / 4) * 4;
        sums = reinterpret_cast<const float *>(tile) + y * T::PITCH + x;
        row = tile_row + y, col = tile_col + x;
        count = nerv_min(4, job.c.ncol - col);
        rows = count > 0 ? min(height / STRIDE, (int(job.c.nrow) - row + STRIDE - 1) / STRIDE) : 0;
    }

    __device__ __forceinline__ Quad sum(int i) const {
        const float *place = sums + i * STRIDE * T::PITCH;
        if (gridDim.z == 1) return *reinterpret_cast<const Quad *>(place);
        Quad total = {};
        for (int rank = 0; rank < gridDim.z; rank += 2) {
            Quad even = load_from_block(place, rank), odd = load_from_block(place, rank + 1);
            total = pack_of<float, 4>([&](int k) { return total.at[k] + (even.at[k] + odd.at[k]); });
        }
        return total;
    }

    /* Calls read(state, row) for BATCH rows and then write(state, row, sums) for them, and so on: reads of main
     * memory are slow, so many must be in flight. */
    template <int BATCH, class State, class Read, class Write>
    __device__ __forceinline__ void in_batches(Read read, Write write) const {
        for (int first = 0; first < rows; first += BATCH) {
            State states[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                if (first + i < rows) read(states[i], row + (first + i) * STRIDE);
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                if (first + i < rows) write(states[i], row + (first + i) * STRIDE, sum(first + i));
        }
    }
};

template <nerv_map_op OP, Pass PASS, class T>
__device__ __forceinline__ void activate_share(const HopperJob &job, const Share<T> &share, const Quad &bias) {
    using Elements = Pack<elem, 4>;
    share.template in_batches<8, Elements>(
        [&](Elements &aux, int row) {
            aux = PASS == Pass::backward ? load<4>(row_of(&job.aux, row) + share.col, share.count) : Elements{};
        },
        [&](const Elements &aux, int row, const Quad &sums) {
            auto y = pack_of<elem, 4>(
                [&](int k) { return narrow(map_formula(OP, sums.at[k] + bias.at[k], widen(aux.at[k]), 0, 0)); });
            store(row_of(&job.c, row) + share.col, y, share.count);
        });
}

template <bool ADAMW, class T>
__device__ __forceinline__ void update_share(const HopperJob &job, const Share<T> &share) {
    update_rule rule = rule_of(&job.target);
    constexpr int BATCH = (T::PER_MULTIPROCESSOR == 1 ? 16 : 8) / (ADAMW ? 2 : 1);
    if (is_skipped(&job.target)) return;
    share.template in_batches<BATCH, Weights<4>>(
        [&](Weights<4> &weights, int row) { weights.read(job.target, ADAMW, row, share.col, share.count); },
        [&](Weights<4> &weights, int row, const Quad &sums) {
            weights.step(job.target, rule, ADAMW, row, share.col, share.count, sums);
        });
}

template <Pass PASS, class T>
__device__ __forceinline__ void finish_share(const HopperJob &job, const Share<T> &share, const Quad &bias) {
    if constexpr (PASS == Pass::update) {
        job.target.second.data ? update_share<true>(job, share) : update_share<false>(job, share);
    } else {
#define ACTIVATE_IF(name)                                                                                              \
    if (constexpr auto OP = PASS == Pass::forward ? NERV_MAP_##name : NERV_MAP_##name##_grad; job.activation == OP)    \
        return activate_share<OP, PASS>(job, share, bias);
        FUSED_ACTIVATIONS(ACTIVATE_IF)
#undef ACTIVATE_IF
        if constexpr (PASS == Pass::forward) activate_share<NERV_MAP_identity, PASS>(job, share, bias);
    }
}

#endif

template <Pass PASS, class T>
__global__ void __launch_bounds__(T::THREADS, T::PER_MULTIPROCESSOR)
    hopper_kernel(const __grid_constant__ HopperJob job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ uint8_t memory[];
    __shared__ uint64_t filled[MAX_STAGES], emptied[MAX_STAGES];
    Ring ring = {memory + (-shared_address(memory) & (SWIZZLE_ALIGNMENT - 1)), filled, emptied, job.stages};
    int row = blockIdx.x * T::ROWS, col = blockIdx.y * T::COLS;
    int begin = job.depth * blockIdx.z / gridDim.z, end = job.depth * (blockIdx.z + 1) / gridDim.z;
    bool works = __shfl_sync(~0U, threadIdx.x, 0) < T::WORKERS; /* so the compiler sees that warps do not diverge */

    if (threadIdx.x == T::WORKERS) prefetch_map(&job.a), prefetch_map(&job.b);
    if (threadIdx.x < job.stages) {
        barrier_init(&filled[threadIdx.x], 1);
        barrier_init(&emptied[threadIdx.x], T::WORKERS / WARP);
        publish_shared();
    }
    __syncthreads();
    if (!works && job.prefetch == 1) prefetch_weights<PASS, T>(job, row, col, begin, end);
    await_inputs();

    Share<T> share(job, ring.stages, row, col);
    Quad bias = {};
    if (works) {
        if (PASS == Pass::forward && job.bias.data) bias = load<4>(real_row_of(&job.bias, 0) + share.col, share.count);
        multiply_ring<PASS, T>(ring, end - begin);
    } else {
        if (threadIdx.x == T::WORKERS) fill_ring<PASS, T>(job, ring, row, col, begin, end);
        __syncwarp();
        if (job.prefetch == 2) prefetch_weights<PASS, T>(job, row, col, begin, end);
    }
    gridDim.z > 1 ? sync_cluster() : __syncthreads();
    if (works) finish_share<PASS>(job, share, bias);
    if (gridDim.z > 1) sync_cluster(); /* a block's shared memory must outlast its neighbours' reads */
#endif
}
