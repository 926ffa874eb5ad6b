/* The Tiles of attention.cu for the tensor cores of sm_80 and later, in bf16 or tf32. A warp owns 16 frames, and its
 * scores never leave its registers. The next step's frames are copied to shared memory while it works on this one's. */

#include "matrix/cuda/layers/mma.cuh"

/* On Hopper the four warps multiply together, and so read those frames once. */
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define WARPS_MULTIPLY_TOGETHER
#include "matrix/cuda/hopper_mma.cuh"
#endif

/* Whether the heads of these matrices are made of aligned pieces of so many bytes. */
template <class... Matrices>
__host__ __device__ bool has_grain(int bytes, const attention_job &job, const Matrices &...m) {
    return (job.width * sizeof(elem) | ... | (reinterpret_cast<uintptr_t>(m.data) | m.stride * sizeof(elem))) % bytes ==
           0;
}

bool suits_tensor_tiles(const attention_job &job) {
    return gpu_of(job.q.device)->has_mma && job.width <= 128 &&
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
#ifdef WARPS_MULTIPLY_TOGETHER
    publish_shared();
#endif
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

/* Heads are filled up with zeros to WIDTH. */
template <Pass PASS, int WIDTH>
struct TensorTiles {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
    static constexpr bool EXISTS = false;
#else
    static constexpr bool EXISTS = true;
#endif
    static constexpr int ROW_BYTES = WIDTH * sizeof(elem), SLICES = ROW_BYTES / 32;
    static constexpr int THREADS = 128, OWN = 64, COLUMNS = WIDTH;
    static constexpr int STEP = PASS == FORWARD ? 16384 / ROW_BYTES : WIDTH == 64 ? 64 : 8192 / ROW_BYTES;
    static constexpr int LANES = 4, ROWS = 2, COLS = STEP / LANES, GRAIN = PACK / 2;
    using Scores = real[ROWS][COLS];
    using Sums = real[ROWS][WIDTH / LANES];

    /* Shared memory has the own frames of one matrix or two, then two steps of both others, and their notes. */
    static constexpr int LINE = 128, ALIGNMENT = 8 * LINE, OWN_MATRICES = PASS == FORWARD ? 1 : 2;
    static constexpr int TILE_BYTES = (OWN_MATRICES * OWN + 4 * STEP) * ROW_BYTES;
    static constexpr int SHARED_BYTES = ALIGNMENT + TILE_BYTES + 2 * STEP * sizeof(Note);
    static_assert(SHARED_BYTES <= 99 * 1024, "the most that sm_86 has");

    const Task &task;
    uint32_t base;
    int stage = 1;
    bool in_packs;

    __device__ __forceinline__ TensorTiles(const Task &task) : task(task) {
        extern __shared__ uint4 shared[];
        base = (uint32_t(__cvta_generic_to_shared(shared)) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
        in_packs = has_grain(16, task.job, task.job.q, task.job.k, task.job.v, task.job.dy);
    }

    static __device__ __forceinline__ int lane() { return threadIdx.x % WARP; }
    static __device__ __forceinline__ int own(int i) { return threadIdx.x / WARP * 16 + lane() / LANES + 8 * i; }
    static __device__ __forceinline__ int other(int j) { return j / 2 * 8 + lane() % LANES * 2 + j % 2; }

    static __device__ __forceinline__ Pack<elem, GRAIN> read_grain(const elem *src) {
        return load<GRAIN, Rows::padded>(src, GRAIN);
    }

    /* ---- Addresses in shared memory ---- */

    __device__ __forceinline__ uint32_t own_tile(int which) const { return base + which * OWN * ROW_BYTES; }
    __device__ __forceinline__ uint32_t other_tile(int stage, int which) const {
        return own_tile(OWN_MATRICES) + (2 * stage + which) * STEP * ROW_BYTES;
    }
    __device__ __forceinline__ uint32_t note_at(int stage, int row) const {
        return base + TILE_BYTES + (stage * STEP + row) * sizeof(Note);
    }

    /* A tile has the first LINE bytes of all its rows, then the next. The packs of each line are swizzled by its
     * number, which spreads a column over the banks as Hopper's products expect. */
    template <int COUNT>
    static __device__ __forceinline__ uint32_t place(unsigned row, unsigned byte) {
        return (byte / LINE * COUNT + row) * LINE + (byte % LINE ^ row % 8 * 16);
    }

    /* Moves a place in the first slice down by a multiple of 8 rows, and along to another slice. */
    template <int COUNT>
    static __device__ __forceinline__ uint32_t moved(uint32_t place, int rows, int slice) {
        return (place ^ 32 * slice % LINE) + (32 * slice / LINE * COUNT + rows) * LINE;
    }

    template <class T>
    static __device__ __forceinline__ T read_shared(uint32_t address) {
        return *static_cast<const T *>(__cvta_shared_to_generic(address));
    }

    /* ---- Copies ---- */

    /* A thread copies one pack of every HEIGHT-th row. */
    static constexpr int HEIGHT = THREADS / (WIDTH / PACK);

    template <int COUNT>
    __device__ __forceinline__ void copy_rows(uint32_t tile, const nerv_matrix *m, int first, int end) const {
        int row = threadIdx.x / (WIDTH / PACK), col = threadIdx.x % (WIDTH / PACK) * PACK;
        int rows = col < task.job.width ? end - first - row : 0;
        auto dst = [&](int i) { return tile + place<COUNT>(row + i % 8, col * sizeof(elem)) + i / 8 * 8 * LINE; };
        const elem *src = task.row(m, first + row) + col;
        if (in_packs) {
#pragma unroll
            for (int i = 0; i < COUNT; i += HEIGHT, src += HEIGHT * m->stride) copy_piece<16>(dst(i), src, i < rows);
            return;
        }
#pragma unroll 1
        for (int i = 0; i < COUNT; i += HEIGHT, src += HEIGHT * m->stride) {
            copy_piece<8>(dst(i), src, i < rows);
            copy_piece<8>(dst(i) + 8, src + GRAIN, i < rows && col + GRAIN < task.job.width);
        }
    }

    __device__ __forceinline__ void copy_next_step(int first) const {
        copy_rows<STEP>(other_tile(stage ^ 1, 0), task.others[0], first, task.met.end);
        copy_rows<STEP>(other_tile(stage ^ 1, 1), task.others[1], first, task.met.end);
        if (PASS == TO_KEYS && threadIdx.x < STEP)
            copy_piece<sizeof(Note)>(note_at(stage ^ 1, threadIdx.x),
                                     task.notes + min(first + int(threadIdx.x), task.met.end - 1), true);
    }

    __device__ __forceinline__ void prefetch() const {
#pragma unroll
        for (int which = 0; which < OWN_MATRICES; which++)
            copy_rows<OWN>(own_tile(which), task.own[which], task.owned.begin, task.owned.end);
        copy_next_step(task.met.begin);
    }

    /* These are read anew at each step. Where registers hold them from one of Hopper's products to the next step's,
     * nvcc 13.0 puts the weights in the same ones. */
    __device__ __forceinline__ uint4 read_own(int which, int slice) const {
        uint32_t first = own_tile(which) + place<OWN>(threadIdx.x / WARP * 16 + lane() % 16, lane() / 16 * 16);
        return nudged(read_blocks(moved<OWN>(first, 0, slice)));
    }

    __device__ __forceinline__ void step(int first) {
        await_copies();
        stage ^= 1;
        if (first + STEP < task.met.end) copy_next_step(first + STEP);
    }

    __device__ __forceinline__ Note note(int j) const { return read_shared<Note>(note_at(stage, other(j))); }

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

#ifdef WARPS_MULTIPLY_TOGETHER
    /* Adds to N columns, of which the lane's start at `j`, the products of `rows` with what lies at address_of(k). */
    template <int N, bool ACROSS, int ALL, int COUNT, class F>
    static __device__ __forceinline__ void add_together(real (&sums)[ROWS][ALL], int j, uint4 (&rows)[COUNT],
                                                        F address_of) {
        float flat[N / 2];
        auto sum = [&](int n) -> real & { return sums[n / 2 % 2][j + n / 4 * 2 + n % 2]; };
#pragma unroll
        for (int n = 0; n < N / 2; n++) flat[n] = sum(n);
#pragma unroll
        for (uint4 &x : rows) asm volatile("" : "+r"(x.x), "+r"(x.y), "+r"(x.z), "+r"(x.w)); /* as pin_registers */
        pin_registers(flat);
        mma_begin();
#pragma unroll
        for (int k = 0; k < COUNT; k++)
            mma<N, ACROSS>(flat, {rows[k].x, rows[k].y}, {rows[k].z, rows[k].w},
                           operand_descriptor(address_of(k), STEP * LINE));
        mma_commit();
        mma_wait<0>();
        pin_registers(flat);
#pragma unroll
        for (int n = 0; n < N / 2; n++) sum(n) = flat[n];
    }
#endif

    __device__ __forceinline__ void dots(Scores &scores, int which) const {
        uint32_t tile = other_tile(stage, which);
        memset(scores, 0, sizeof scores);
#ifdef WARPS_MULTIPLY_TOGETHER
        constexpr int AT_ONCE = SLICES < 8 ? SLICES : 8;
#pragma unroll
        for (int slice = 0; slice < SLICES; slice += AT_ONCE) {
            uint4 rows[AT_ONCE];
#pragma unroll
            for (int k = 0; k < AT_ONCE; k++) rows[k] = read_own(which, slice + k);
            add_together<STEP, false>(scores, 0, rows, [&](int k) { return tile + moved<STEP>(0, 0, slice + k); });
        }
#else
        uint32_t first = tile + place<STEP>(lane() % 8 + lane() / 16 * 8, lane() / 8 % 2 * 16);
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++) {
            uint4 rows = read_own(which, slice);
#pragma unroll
            for (int j = 0; j < COLS; j += 4)
                add_16(scores, j, rows, nudged(read_blocks(moved<STEP>(first, j * LANES, slice))));
        }
#endif
    }

#ifdef NERV_ELEMENT_bf16
    __device__ __forceinline__ void add(Sums &sums, const Scores &scores, int which) const {
        uint32_t tile = other_tile(stage, which);
        uint4 rows[STEP / 16];
#pragma unroll
        for (int k = 0; k < STEP / 16; k++) {
            auto pair = [&](int i, int j) { return bf16_pair(scores[i][4 * k + j], scores[i][4 * k + j + 1]); };
            rows[k] = {pair(0, 0), pair(1, 0), pair(0, 2), pair(1, 2)};
        }
#ifdef WARPS_MULTIPLY_TOGETHER
        add_together<WIDTH, true>(sums, 0, rows, [&](int k) { return tile + 16 * k * LINE; });
#else
        uint32_t first = tile + place<STEP>(lane() % 16, lane() / 16 * 16);
#pragma unroll
        for (int n = 0; n < STEP / 16 * SLICES; n++) {
            int k = n / SLICES, slice = n % SLICES;
            add_16(sums, 4 * slice, rows[k], read_blocks<true>(moved<STEP>(first, 16 * k, slice)));
        }
#endif
    }
#else
    /* The lane's two scores are not the terms that the product expects of it, so it reads the frames that match them.
     * Hopper's products cannot read tf32 across its rows. */
    __device__ __forceinline__ void add(Sums &sums, const Scores &scores, int which) const {
#pragma unroll
        for (int j = 0; j < COLS; j += 2) {
            auto score = [&](int i, int k) { return __float_as_uint(scores[i][j + k]); };
            auto word = [&](int k, int slice) {
                uint32_t first = other_tile(stage, which) + place<STEP>(other(k), lane() / LANES * sizeof(elem));
                return read_shared<uint32_t>(moved<STEP>(first, j * LANES, slice));
            };
            uint4 rows = nudged({score(0, 0), score(1, 0), score(0, 1), score(1, 1)});
#pragma unroll
            for (int slice = 0; slice < SLICES; slice += 2)
                add_16(sums, 2 * slice, rows,
                       nudged({word(0, slice), word(1, slice), word(0, slice + 1), word(1, slice + 1)}));
        }
    }
#endif

    /* Each lane writes 8 bytes, so that those of a row fill a sector. In bf16, neighbours trade pairs for that. */
    __device__ __forceinline__ void store(const nerv_matrix *m, const Sums &sums) const {
        bool trades_first = ELEM_TYPE == NERV_BF16 && lane() % 2;
        int col = trades_first ? other(2) - 2 : other(0);
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            int frame = task.owned.begin + own(i), left = frame < task.owned.end ? task.job.width - col : 0;
            elem *row = task.row(m, frame) + col;
#pragma unroll
            for (int j = 0; j < WIDTH / LANES; j += GRAIN) {
                uint2 words = {__float_as_uint(sums[i][j]), __float_as_uint(sums[i][j + 1])};
                if constexpr (ELEM_TYPE == NERV_BF16) {
                    words = {bf16_pair(sums[i][j], sums[i][j + 1]), bf16_pair(sums[i][j + 2], sums[i][j + 3])};
                    uint32_t got = __shfl_xor_sync(~0U, trades_first ? words.x : words.y, 1);
                    words = trades_first ? uint2{got, words.y} : uint2{words.x, got};
                }
                if (j * LANES < left) *reinterpret_cast<uint2 *>(row + j * LANES) = words;
            }
        }
    }
};

template <Pass PASS>
using NarrowTiles = TensorTiles<PASS, 64>;
template <Pass PASS>
using WideTiles = TensorTiles<PASS, 128>;
