/* The three products of a training step on Hopper, in bf16, tf32 or float, each with its epilogue.
 *
 * A block computes one tile. Its last warp has the copy engine fill a ring of stages, each 128 bytes of the inner
 * dimension deep; one or two warpgroups multiply them. The sums then pass through shared memory, so that the
 * epilogue reads and writes whole rows. Where tiles are too few to fill the GPU, the blocks of a cluster split
 * the inner dimension, and each adds up and finishes a share of the tile's rows.
 *
 * Taps only move the boxes that are fetched, and the copy engine gives zeros for what lies outside a matrix. */

enum class Pass {
    forward,  /* activation(a b + bias) */
    backward, /* activation'(a b', aux), or a b' without aux */
    sgd,      /* a' b, applied as a gradient */
    adamw,
};

/* The activations that the epilogue knows; each has a `_grad` for the backward pass. */
#define FUSED_ACTIVATIONS(X) X(sigmoid) X(tanh) X(relu) X(silu) X(gelu)

constexpr bool WIDENED = NERV_HOPPER_WIDENED; /* floats are multiplied as doubles, rather than as tf32 */

constexpr int LINE_BYTES = 128, LINE = LINE_BYTES / sizeof(elem); /* a stage's depth */
constexpr int BOX_BYTES = LINE * LINE_BYTES;
constexpr int WARPGROUP = 128, MAX_STAGES = 13, MAX_SPLITS = 4, SWIZZLE_ALIGNMENT = 1024;

/* A kernel's parameters. The tensor cores multiply M outputs of operand A by N outputs of operand B.
 *
 * An operand is "across" when its rows in memory run along the outputs, rather than along the inner dimension; it
 * then comes in square boxes, one for every LINE outputs. In tf32 only A can be across, by way of registers. So there
 * the forward pass computes the transposed product, with the weights as A, and an update's B is transposed first.
 * Tiles of 160 frames, which fit some batches better, are transposed too: M has to be a multiple of 64. */
template <Pass PASS_, int M_, int N_>
struct Tile {
    static constexpr Pass PASS = PASS_;
    static constexpr bool TF32 = ELEM_TYPE == NERV_FLOAT && !WIDENED;
    static constexpr bool UPDATES = PASS == Pass::sgd || PASS == Pass::adamw;
    static constexpr bool SWAPPED = (TF32 && PASS == Pass::forward) || N_ == 160;
    static constexpr bool A_ACROSS = UPDATES || (SWAPPED && PASS == Pass::forward);
    static constexpr bool B_ACROSS = PASS != Pass::backward && !TF32 && !SWAPPED;
    static constexpr int M = M_, N = N_, ROWS = SWAPPED ? N : M, COLS = SWAPPED ? M : N;
    static constexpr int WORKERS = M / 64 * WARPGROUP, THREADS = WORKERS + WARP;
    static constexpr int STAGE_BYTES = (M + N) * LINE_BYTES;
    static constexpr int PITCH = COLS + 8; /* of the sums in shared memory; spreads their rows over the banks */
    static constexpr int SUMS_BYTES = ROWS * PITCH * sizeof(float);
    static constexpr bool IS_LARGE = N > 128 || (TF32 && A_ACROSS && N == 128) || (WIDENED && M == 128);
    static constexpr int PER_MULTIPROCESSOR = IS_LARGE ? 1 : M + N == 128 ? 3 : 2;
    /* Of a thread's registers, those that the epilogue may fill with reads from main memory. In narrow tiles they
     * are free from the start, so that the reads overlap the product. */
    static constexpr int READ_REGISTERS = PER_MULTIPROCESSOR == 1 || M == 64 ? 64 : 32;
    static constexpr bool READS_EARLY = M + N <= 192 && (!WIDENED || IS_LARGE);
};

struct HopperJob {
    CUtensorMap a, b;
    int depth, stages; /* lines of the inner dimension, and how many the ring holds */
    int log_splits;
    bool releases_late; /* the next kernel */
    /* A plain product is one tap without a shift. A tap has `tap_rows` of the weights, and `per_tap` of the lines or,
     * in an update, of the tiles down. */
    int first_shift, shift_step, tap_rows, per_tap;
    nerv_matrix c, bias, aux, sums;
    nerv_matrix weights; /* to prefetch */
    nerv_map_op activation;
    update_target target;
};

struct Ring {
    uint8_t *stages;
    uint64_t *filled, *emptied;
    int size, stage = 0, parity = 0;

    /* All of a block's threads call this, and then meet at a barrier. */
    static __device__ __forceinline__ Ring start(uint8_t *memory, uint64_t *filled, uint64_t *emptied, int size,
                                                 int workers) {
        if (threadIdx.x < size) {
            barrier_init(&filled[threadIdx.x], 1);
            barrier_init(&emptied[threadIdx.x], workers / WARP);
            publish_shared();
        }
        return {memory + (-shared_address(memory) & (SWIZZLE_ALIGNMENT - 1)), filled, emptied, size};
    }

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

template <class T>
__device__ void fill_ring(const HopperJob &job, Ring ring, int begin, int end) {
    int m = T::SWAPPED ? blockIdx.x : blockIdx.y, n = T::SWAPPED ? blockIdx.y : blockIdx.x;
    int tap = (T::UPDATES ? m : begin) / job.per_tap, line = begin;
    (T::UPDATES ? m : line) -= tap * job.per_tap;
    for (int left = end - begin; left > 0; left--, line++, ring.advance()) {
        if (!T::UPDATES && line == job.per_tap) line = 0, tap++;
        int frames_down = job.first_shift + tap * job.shift_step, weights_down = T::UPDATES ? 0 : tap * job.tap_rows;
        int a_down = T::SWAPPED ? weights_down : frames_down, b_down = T::SWAPPED ? frames_down : weights_down;
        uint8_t *a = ring.stages + ring.stage * T::STAGE_BYTES, *b = a + T::M * LINE_BYTES;
        uint64_t *filled = &ring.filled[ring.stage];
        barrier_wait(&ring.emptied[ring.stage], ring.parity ^ 1);
        barrier_expect(filled, T::STAGE_BYTES);
        each_box<T::M, T::A_ACROSS>(m * T::M, line,
                                    [&](int at, int x, int y) { copy_box(a + at, &job.a, x, y + a_down, filled); });
        each_box<T::N, T::B_ACROSS>(n * T::N, line,
                                    [&](int at, int x, int y) { copy_box(b + at, &job.b, x, y + b_down, filled); });
    }
}

/* ---- The workers: multiplying ---- */

/* A warp has 16 of A's outputs, and each thread two of those: its first, and the one `GAP` after it. Where A passes
 * through registers, they are dealt out so that a thread reads both at once and no two threads share a bank. */
template <class T>
struct Outputs {
    static constexpr bool IN_REGISTERS = T::TF32 && T::A_ACROSS;
    static constexpr int GAP = IN_REGISTERS ? 1 : 8;

    static __device__ int first() {
        int warp = threadIdx.x / WARP, group = threadIdx.x % WARP / 4;
        if (!IN_REGISTERS) return warp * 16 + group;
        return warp / 2 * 32 + group / 2 % 2 * 16 + warp % 2 * 8 + group / 4 * 4 + group % 2 * 2;
    }
};

/* Starts sums += A B for one stage. */
template <class T>
__device__ __forceinline__ void multiply_stage(float (&sums)[T::N / 2], const uint8_t *stage) {
    constexpr int STEPS = 4, STEP_ALONG = LINE_BYTES / STEPS, STEP_ACROSS = BOX_BYTES / STEPS;
    auto descriptor = [&](int output, bool across, int step) {
        return operand_descriptor(
            shared_address(stage) + output * LINE_BYTES + step * (across ? STEP_ACROSS : STEP_ALONG), BOX_BYTES);
    };
    if constexpr (Outputs<T>::IN_REGISTERS) {
        constexpr int HELD = T::N == 256 ? STEPS / 2 : STEPS; /* steps for which there are registers */
        int output = Outputs<T>::first(), term = threadIdx.x % 4;
        /* In line k of a box, 16-byte chunk j lies at chunk j ^ (k % 8). */
        int near = output / LINE * BOX_BYTES + term * LINE_BYTES + (output % LINE * 4 ^ term * 16);
        int far = (near ^ 4 * 16) + 4 * LINE_BYTES;
#pragma unroll
        for (int first = 0; first < STEPS; first += HELD) {
            if (first > 0) mma_commit(), mma_wait<0>();
            uint2 a[HELD][2];
#pragma unroll
            for (int i = 0; i < HELD; i++) {
                a[i][0] = *reinterpret_cast<const uint2 *>(stage + (first + i) * STEP_ACROSS + near);
                a[i][1] = *reinterpret_cast<const uint2 *>(stage + (first + i) * STEP_ACROSS + far);
            }
            mma_begin();
#pragma unroll
            for (int i = 0; i < HELD; i++) mma<T::N>(sums, a[i][0], a[i][1], descriptor(T::M, false, first + i));
        }
    } else {
        mma_begin();
#pragma unroll
        for (int step = 0; step < STEPS; step++)
            mma<T::N, T::A_ACROSS, T::B_ACROSS>(sums, descriptor(threadIdx.x / WARPGROUP * 64, T::A_ACROSS, step),
                                                descriptor(T::M, T::B_ACROSS, step));
    }
    mma_commit();
}

/* Leaves the tile's sums over `lines` stages at the start of the ring's memory. */
template <class T>
__device__ __forceinline__ void multiply_ring(Ring ring, int lines) {
    constexpr int RUNNING = Outputs<T>::IN_REGISTERS ? 0 : 1; /* registers cannot be refilled while they are read */
    int lane = threadIdx.x % WARP;
    float sums[T::N / 2] = {};
    pin_registers(sums);
    for (int line = 0, previous = 0; line < lines; line++, previous = ring.stage, ring.advance()) {
        barrier_wait(&ring.filled[ring.stage], ring.parity);
        multiply_stage<T>(sums, ring.stages + ring.stage * T::STAGE_BYTES);
        mma_wait<RUNNING>();
        if (line >= RUNNING && lane == 0) barrier_arrive(&ring.emptied[RUNNING ? previous : ring.stage]);
    }
    mma_wait<0>();
    pin_registers(sums);
    sync_first<T::WORKERS>();

    /* Of every 8 of B's outputs, a thread has two. */
    float *tile = reinterpret_cast<float *>(ring.stages);
    auto put = [&](int row, int col, float x, float y) {
        *reinterpret_cast<float2 *>(tile + row * T::PITCH + col) = {x, y};
    };
#pragma unroll
    for (int j = 0, m = Outputs<T>::first(), n = lane % 4 * 2; j < T::N / 2; j += 4, n += 8) {
        if (T::SWAPPED && !Outputs<T>::IN_REGISTERS)
#pragma unroll
            for (int k = 0; k < 4; k++) tile[(n + k % 2) * T::PITCH + m + k / 2 * Outputs<T>::GAP] = sums[j + k];
        else if (T::SWAPPED)
            put(n, m, sums[j], sums[j + 2]), put(n + 1, m, sums[j + 1], sums[j + 3]);
        else
            put(m, n, sums[j], sums[j + 1]), put(m + Outputs<T>::GAP, n, sums[j + 2], sums[j + 3]);
    }
}

#include "matrix/cuda/hopper_widened.cuh"

/* ---- The workers: finishing ---- */

using Quad = Pack<float, 4>;

/* A worker's part of the epilogue: four columns, in every STRIDE-th row of its block's share of the tile. It goes
 * through them in batches, since many reads from main memory must be in flight at once. */
template <class T>
struct Epilogue {
    static constexpr bool ADAMW = T::PASS == Pass::adamw;
    static constexpr int STRIDE = T::WORKERS / (T::COLS / 4);
    static constexpr int ROW_REGISTERS = ADAMW ? 16 : T::UPDATES ? 8 : sizeof(elem);
    static constexpr int BATCH =
        T::PASS == Pass::forward ? 8 : std::min({T::READ_REGISTERS / ROW_REGISTERS, T::ROWS / STRIDE, 16});
    using Elements = Pack<elem, 4>;

    const HopperJob &job;
    float *sums; /* in shared memory, at its first row */
    int row, col, rows, count;
    Quad bias = {};
    std::conditional_t<T::UPDATES, Weights<4, Rows::padded>, Elements> held[BATCH];

    /* Tiles go along the rows, so that neighbours in time share pages of the output. */
    __device__ Epilogue(const HopperJob &job_, uint8_t *tile) : job(job_) {
        int tap = T::UPDATES ? blockIdx.y / job.per_tap : 0, end = T::UPDATES ? (tap + 1) * job.tap_rows : job.c.nrow;
        int tile_row = tap * job.tap_rows + (blockIdx.y - tap * job.per_tap) * T::ROWS, tile_col = blockIdx.x * T::COLS;
        int height = T::ROWS >> job.log_splits;
        int y = blockIdx.z * height + threadIdx.x / (T::COLS / 4), x = threadIdx.x % (T::COLS / 4) * 4;
        sums = reinterpret_cast<float *>(tile) + y * T::PITCH + x;
        row = tile_row + y, col = tile_col + x;
        count = min(4, int(job.c.ncol) - col);
        rows = count > 0 ? min(height / STRIDE, (end - row + STRIDE - 1) / STRIDE) : 0;
    }

    __device__ __forceinline__ Quad &sum(int i) const {
        return *reinterpret_cast<Quad *>(sums + i * STRIDE * T::PITCH);
    }

    /* Adds up the cluster's sums for these rows, which no other block reads. */
    __device__ __forceinline__ void gather_splits() const {
#pragma unroll 2
        for (int i = 0; i < rows; i++) {
            Quad total = {};
#pragma unroll
            for (int rank = 0; rank < MAX_SPLITS; rank += 2) {
                if (rank >= gridDim.z) break;
                Quad even = load_from_block(sum(i).at, rank), odd = load_from_block(sum(i).at, rank + 1);
                total = pack_of<float, 4>([&](int k) { return total.at[k] + (even.at[k] + odd.at[k]); });
            }
            sum(i) = total;
        }
    }

    /* Places outside the matrix read one inside it, so that there is no branch between the reads. */
    __device__ __forceinline__ void read_batch(int first) {
        if (T::PASS == Pass::backward && !job.aux.data) return;
        int x = count > 0 ? col : 0;
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            unsigned y = min(row + (first + i) * STRIDE, int(job.c.nrow) - 1);
            if constexpr (T::UPDATES) held[i].read(job.target, ADAMW, y, x, 4);
            if constexpr (T::PASS == Pass::backward) held[i] = load<4, Rows::padded>(row_of(&job.aux, y) + x, 4);
        }
    }

    __device__ __forceinline__ void begin() {
        if (T::PASS == Pass::forward && job.bias.data) bias = load<4>(real_row_of(&job.bias, 0) + col, count);
        if (T::READS_EARLY) read_batch(0);
    }

    /* Calls compute(what was read, sums) on a batch of rows, without branches so that they overlap, and then
     * write(result, row, count) on those inside the matrix. */
    template <class Compute, class Write>
    __device__ __forceinline__ void each_row(Compute compute, Write write) {
#pragma unroll 1
        for (int first = 0; first < rows;) {
#pragma unroll
            for (int i = 0; i < BATCH; i++) compute(held[i], Quad(sum(min(first + i, rows - 1))));
            auto write_batch = [&](int columns) {
#pragma unroll
                for (int i = 0; i < BATCH; i++)
                    if (first + i < rows) write(held[i], unsigned(row + (first + i) * STRIDE), columns);
            };
            count == 4 ? write_batch(4) : write_batch(count & 3);
            if ((first += BATCH) < rows) read_batch(first);
        }
    }

    template <nerv_map_op OP>
    __device__ __forceinline__ void activate(Elements &y, const Quad &x) const {
        y = pack_of<elem, 4>([&](int k) {
            return narrow(T::PASS == Pass::forward ? map_formula(OP, x.at[k] + bias.at[k], 0, 0, 0)
                                                   : map_formula(OP, x.at[k], widen(y.at[k]), 0, 0));
        });
    }

    template <nerv_map_op OP>
    __device__ __forceinline__ void activate(const nerv_matrix &dst) {
        each_row([&](Elements &y, const Quad &x) { activate<OP>(y, x); },
                 [&](const Elements &y, unsigned at, int columns) {
                     store<Rows::padded>(row_of(&dst, at) + col, y, columns);
                 });
    }

    __device__ __forceinline__ void finish(const update_rule &rule) {
        if (job.log_splits > 0) gather_splits();
        if constexpr (T::UPDATES) {
            each_row(
                [&](auto &weights, const Quad &gradient) { weights.step(rule, ADAMW, gradient); },
                [&](auto &weights, unsigned at, int columns) { weights.write(job.target, ADAMW, at, col, columns); });
        } else {
            if (T::PASS == Pass::forward && job.sums.data) activate<NERV_MAP_identity>(job.sums);
#define ACTIVATE_IF(name)                                                                                              \
    if (constexpr auto OP = T::PASS == Pass::forward ? NERV_MAP_##name : NERV_MAP_##name##_grad; job.activation == OP) \
        return activate<OP>(job.c);
            FUSED_ACTIVATIONS(ACTIVATE_IF)
#undef ACTIVATE_IF
            activate<NERV_MAP_identity>(job.c);
        }
    }
};

/* The most bytes to prefetch. Only in a short product does the wait for the first of them count. */
constexpr int SMALL_WEIGHTS = 2 << 20;

template <class T>
__global__ void __launch_bounds__(T::THREADS, T::PER_MULTIPROCESSOR)
    hopper_kernel(const __grid_constant__ HopperJob job) {
    extern __shared__ uint8_t memory[];
    __shared__ uint64_t filled[MAX_STAGES], emptied[MAX_STAGES];
    __shared__ update_rule rule;
    __shared__ bool skipped;
    int begin = job.depth * blockIdx.z >> job.log_splits, end = job.depth * (blockIdx.z + 1) >> job.log_splits;
    bool works = __shfl_sync(~0U, threadIdx.x, 0) < T::WORKERS; /* so the compiler sees that warps do not diverge */

    if (threadIdx.x == T::WORKERS) prefetch_map(&job.a), prefetch_map(&job.b);
    Ring ring = Ring::start(memory, filled, emptied, job.stages, T::WORKERS);
    if (!T::UPDATES && threadIdx.x / WARP == 1) prefetch_share(job.weights, SMALL_WEIGHTS);
    if (T::PASS == Pass::backward && threadIdx.x / WARP == 2) prefetch_share(job.aux);
    Epilogue<T> epilogue(job, ring.stages);
    __syncthreads();
    await_inputs(!job.releases_late);

    auto sync_sums = [&] { job.log_splits > 0 ? sync_cluster() : sync_all(); };
    if (works) {
        epilogue.begin();
        if constexpr (WIDENED)
            multiply_ring_widened<T>(ring, end - begin);
        else
            multiply_ring<T>(ring, end - begin);
        if (job.releases_late) release_next();
        if (!T::READS_EARLY) epilogue.read_batch(0);
        sync_sums();
        if (!T::UPDATES || !skipped) epilogue.finish(update_rule(rule));
    } else {
        if (threadIdx.x == T::WORKERS) fill_ring<T>(job, ring, begin, end);
        if (threadIdx.x == T::WORKERS + 1 && T::UPDATES) rule = rule_of(&job.target), skipped = is_skipped(&job.target);
        __syncwarp();
        sync_sums();
    }
    if (job.log_splits > 0) sync_cluster(); /* shared memory must outlast the neighbours' use of it */
}
