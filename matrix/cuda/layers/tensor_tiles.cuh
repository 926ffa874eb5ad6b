/* The Tiles of attention.cu for the tensor cores of sm_80 and later, in bf16 or tf32. A warp owns 16 frames, and its
 * scores never leave its registers. The next step's frames are copied to shared memory while it works on this one's. */

#include "matrix/cuda/layers/mma.cuh"

/* Whether the heads of these matrices are made of aligned pieces of so many bytes. */
template <class... Matrices>
__host__ __device__ bool has_grain(int bytes, const attention_job &job, const Matrices &...m) {
    return (job.width * sizeof(elem) | ... | (reinterpret_cast<uintptr_t>(m.data) | m.stride * sizeof(elem))) % bytes ==
           0;
}

bool suits_tensor_tiles(const attention_job &job) {
    return job.q.device->info.fast_bf16 && job.width <= 128 &&
           has_grain(8, job, job.q, job.k, job.v, job.y, job.dy, job.dq, job.dk, job.dv);
}

/* Starts a copy to an address in shared memory. Without `reads` it writes zeros, and `src` may be anything. */
template <int BYTES>
__device__ __forceinline__ void copy_piece(uint32_t dst, const void *src, bool reads) {
    if constexpr (BYTES == 16)
        asm volatile(
            "{ .reg .pred skips; setp.eq.u32 skips, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, skips; }" ::"r"(
                dst),
            "l"(src), "r"(int(reads))
            : "memory");
    else
        asm volatile(
            "{ .reg .pred skips; setp.eq.u32 skips, %2, 0; cp.async.ca.shared.global [%0], [%1], 8, skips; }" ::"r"(
                dst),
            "l"(src), "r"(int(reads))
            : "memory");
}

__device__ __forceinline__ void await_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
}

/* Reads four blocks of 8 rows x 16 bytes, whose rows the lanes address in turn. Lane l gets word l % 4 of row l / 4 of
 * each or, if TURNED, of each one's transpose in bf16. */
template <bool TURNED = false>
__device__ __forceinline__ uint4 read_blocks(uint32_t address) {
    uint4 x;
    if constexpr (TURNED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
                     : "r"(address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
                     : "r"(address)
                     : "memory");
    return x;
}

/* As `rounded`, in half the instructions: it adds half of tf32's last place on average, and never a whole one. */
__device__ __forceinline__ uint4 nudged(uint4 x) {
    if constexpr (ELEM_TYPE == NERV_FLOAT)
        for (uint32_t *word : {&x.x, &x.y, &x.z, &x.w})
            *word = __float_as_uint(__uint_as_float(*word) * float(1 + M_LN2 * 0x1p-11));
    return x;
}

__device__ __forceinline__ uint32_t bf16_pair(float first, float second) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

/* Heads are filled up with zeros to WIDTH. */
template <Pass PASS, int WIDTH>
struct TensorTiles {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
    static constexpr bool EXISTS = false;
#else
    static constexpr bool EXISTS = true;
#endif
    static constexpr int ROW_BYTES = WIDTH * sizeof(elem), SLICES = ROW_BYTES / 32;
    static constexpr int THREADS = 128, OWN = 64, STEP = 8192 / ROW_BYTES, COLUMNS = WIDTH;
    static constexpr int LANES = 4, ROWS = 2, COLS = STEP / LANES, GRAIN = PACK / 2;
    using Scores = real[ROWS][COLS];
    using Sums = real[ROWS][WIDTH / LANES];

    /* Shared memory has the own frames of one matrix or two, and then two steps of both others. The room after each row
     * spreads a column over the banks, and holds a query's note. At the most this is the 99 KB that sm_86 has. */
    static constexpr int PITCH = ROW_BYTES + sizeof(Note), OWN_MATRICES = PASS == FORWARD ? 1 : 2;
    static constexpr int SHARED_BYTES = (OWN_MATRICES * OWN + 4 * STEP) * PITCH;
    static constexpr bool HOLDS = WIDTH <= 64; /* the own frames in registers */

    const Task &task;
    const char *memory;
    uint32_t base;
    int stage = 1;
    bool in_packs;
    uint4 held[OWN_MATRICES][HOLDS ? SLICES : 1];

    __device__ __forceinline__ TensorTiles(const Task &task) : task(task) {
        extern __shared__ uint4 shared[];
        memory = reinterpret_cast<const char *>(shared), base = __cvta_generic_to_shared(shared);
        in_packs = has_grain(16, task.job, task.job.q, task.job.k, task.job.v, task.job.dy);
    }

    static __device__ __forceinline__ int lane() { return threadIdx.x % WARP; }
    static __device__ __forceinline__ int own(int i) { return threadIdx.x / WARP * 16 + lane() / LANES + 8 * i; }
    static __device__ __forceinline__ int other(int j) { return j / 2 * 8 + lane() % LANES * 2 + j % 2; }

    static __device__ __forceinline__ Pack<elem, GRAIN> read_grain(const elem *src) {
        return load<GRAIN, Rows::padded>(src, GRAIN);
    }

    /* Offsets in shared memory. The last is that of the lane's row for read_blocks, in 16 rows x 32 bytes. */
    static __device__ __forceinline__ int own_tile(int which) { return which * OWN * PITCH; }
    static __device__ __forceinline__ int other_tile(int stage, int which) {
        return own_tile(OWN_MATRICES) + (2 * stage + which) * STEP * PITCH;
    }
    static __device__ __forceinline__ int down_then_across() { return lane() % 16 * PITCH + lane() / 16 * 16; }

    /* ---- Copies ---- */

    /* A thread copies one pack of every HEIGHT-th row. */
    static constexpr int HEIGHT = THREADS / (WIDTH / PACK);

    template <int COUNT>
    __device__ __forceinline__ void copy_rows(int tile, const nerv_matrix *m, int first, int end) const {
        int row = threadIdx.x / (WIDTH / PACK), col = threadIdx.x % (WIDTH / PACK) * PACK;
        int rows = col < task.job.width ? end - first - row : 0;
        uint32_t dst = base + tile + row * PITCH + col * sizeof(elem);
        const elem *src = task.row(m, first + row) + col;
        if (in_packs) {
#pragma unroll
            for (int i = 0; i < COUNT; i += HEIGHT, src += HEIGHT * m->stride)
                copy_piece<16>(dst + i * PITCH, src, i < rows);
            return;
        }
#pragma unroll 1
        for (int i = 0; i < COUNT; i += HEIGHT, src += HEIGHT * m->stride) {
            copy_piece<8>(dst + i * PITCH, src, i < rows);
            copy_piece<8>(dst + i * PITCH + 8, src + GRAIN, i < rows && col + GRAIN < task.job.width);
        }
    }

    __device__ __forceinline__ void copy_next_step(int first) const {
        copy_rows<STEP>(other_tile(stage ^ 1, 0), task.others[0], first, task.met.end);
        copy_rows<STEP>(other_tile(stage ^ 1, 1), task.others[1], first, task.met.end);
        if (PASS == TO_KEYS && threadIdx.x < STEP)
            copy_piece<sizeof(Note)>(base + other_tile(stage ^ 1, 0) + threadIdx.x * PITCH + ROW_BYTES,
                                     task.notes + min(first + int(threadIdx.x), task.met.end - 1), true);
    }

    __device__ __forceinline__ void prefetch() const {
#pragma unroll
        for (int which = 0; which < OWN_MATRICES; which++)
            copy_rows<OWN>(own_tile(which), task.own[which], task.owned.begin, task.owned.end);
        copy_next_step(task.met.begin);
    }

    __device__ __forceinline__ uint4 read_own(int which, int slice) const {
        return nudged(
            read_blocks(base + own_tile(which) + threadIdx.x / WARP * 16 * PITCH + down_then_across() + 32 * slice));
    }

    __device__ __forceinline__ void start() {
        if constexpr (HOLDS) {
            await_copies();
#pragma unroll
            for (int i = 0; i < OWN_MATRICES * SLICES; i++)
                held[i / SLICES][i % SLICES] = read_own(i / SLICES, i % SLICES);
        }
    }

    __device__ __forceinline__ void step(int first) {
        await_copies();
        stage ^= 1;
        if (first + STEP < task.met.end) copy_next_step(first + STEP);
    }

    __device__ __forceinline__ Note note(int j) const {
        return *reinterpret_cast<const Note *>(memory + other_tile(stage, 0) + other(j) * PITCH + ROW_BYTES);
    }

    /* ---- Products ---- */

    /* Adds to 16 columns, of which the lane has four from `j` on. */
    template <int N>
    static __device__ __forceinline__ void add_16(real (&sums)[ROWS][N], int j, uint4 rows, uint4 columns) {
#pragma unroll
        for (int k = j; k < j + 4; k += 2) {
            float tile[4] = {sums[0][k], sums[0][k + 1], sums[1][k], sums[1][k + 1]};
            multiply_add(tile, rows, k == j ? columns.x : columns.z, k == j ? columns.y : columns.w);
            sums[0][k] = tile[0], sums[0][k + 1] = tile[1], sums[1][k] = tile[2], sums[1][k + 1] = tile[3];
        }
    }

    __device__ __forceinline__ void dots(Scores &scores, int which) const {
        uint32_t address =
            base + other_tile(stage, which) + (lane() % 8 + lane() / 16 * 8) * PITCH + lane() / 8 % 2 * 16;
        memset(scores, 0, sizeof scores);
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++) {
            uint4 rows = HOLDS ? held[which][HOLDS ? slice : 0] : read_own(which, slice);
#pragma unroll
            for (int j = 0; j < COLS; j += 4)
                add_16(scores, j, rows, nudged(read_blocks(address + j * LANES * PITCH + 32 * slice)));
        }
    }

#ifdef NERV_ELEMENT_bf16
    __device__ __forceinline__ void add(Sums &sums, const Scores &scores, int which) const {
        uint32_t address = base + other_tile(stage, which) + down_then_across();
#pragma unroll
        for (int j = 0; j < COLS; j += 4) {
            auto pair = [&](int i, int k) { return bf16_pair(scores[i][k], scores[i][k + 1]); };
            uint4 rows = {pair(0, j), pair(1, j), pair(0, j + 2), pair(1, j + 2)};
#pragma unroll
            for (int slice = 0; slice < SLICES; slice++)
                add_16(sums, 4 * slice, rows, read_blocks<true>(address + j * LANES * PITCH + 32 * slice));
        }
    }
#else
    /* The lane's two scores are not the terms that the product expects of it, so it reads the frames that match them.
     */
    __device__ __forceinline__ void add(Sums &sums, const Scores &scores, int which) const {
#pragma unroll
        for (int j = 0; j < COLS; j += 2) {
            auto word = [&](int i, int k) { return __float_as_uint(scores[i][k]); };
            uint4 rows = nudged({word(0, j), word(1, j), word(0, j + 1), word(1, j + 1)});
            auto *even = reinterpret_cast<const uint32_t *>(memory + other_tile(stage, which) + other(j) * PITCH) +
                         lane() / LANES;
            auto *odd = even + PITCH / sizeof *even;
#pragma unroll
            for (int col = 0; col < WIDTH; col += 16)
                add_16(sums, col / LANES, rows, nudged({even[col], odd[col], even[col + 8], odd[col + 8]}));
        }
    }
#endif

    __device__ __forceinline__ void store(const nerv_matrix *m, const Sums &sums) const {
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            int frame = task.owned.begin + own(i), width = frame < task.owned.end ? task.job.width : 0;
            elem *row = task.row(m, frame);
#pragma unroll
            for (int j = 0; j < WIDTH / LANES; j += 2) {
                if (other(j) >= width) continue;
                if constexpr (ELEM_TYPE == NERV_BF16)
                    *reinterpret_cast<uint32_t *>(row + other(j)) = bf16_pair(sums[i][j], sums[i][j + 1]);
                else
                    *reinterpret_cast<float2 *>(row + other(j)) = {sums[i][j], sums[i][j + 1]};
            }
        }
    }
};

template <Pass PASS>
using NarrowTiles = TensorTiles<PASS, 64>;
template <Pass PASS>
using WideTiles = TensorTiles<PASS, 128>;
