/* The gradients of many affine layers in one launch on Hopper, in bf16 or tf32. Each has too few tiles to fill the GPU,
 * and a long inner dimension. A block fetches as in hopper_kernel.cuh, with both operands across, and writes its sums
 * straight from the registers. Those at the top of a weight also sum the error's columns, for the bias. */

struct GradientJob {
    CUtensorMap input, error;
    float *weight, *bias; /* the second may be NULL */
    int64_t stride;
    int nrow, ncol, depth;
};

using GradientJobs = Group<GradientJob, LARGE_ARGUMENTS ? 80 : 10>;
using GradientTile = Tile<Pass::sgd, 128, 128>;

constexpr int SIDE = GradientTile::M, GRADIENT_STAGES = 3, GRADIENT_WORKERS = GradientTile::WORKERS;

/* A worker's part of a tile. `each_pack` calls f(row, col, pack of sums). */
#ifdef NERV_ELEMENT_bf16
struct TileSums {
    static constexpr int RUNNING = 1; /* stages that the tensor cores may still be reading */
    float sums[SIDE / 2] = {};

    __device__ __forceinline__ TileSums() { pin_registers(sums); }

    __device__ __forceinline__ void add(const uint8_t *stage) { multiply_stage<GradientTile>(sums, stage); }
    __device__ __forceinline__ void await_previous() { mma_wait<RUNNING>(); }

    template <class F>
    __device__ __forceinline__ void each_pack(F f) {
        mma_wait<0>();
        pin_registers(sums);
        int row = Outputs<GradientTile>::first(), col = threadIdx.x % 4 * 2;
#pragma unroll
        for (int j = 0; j < SIDE / 2; j += 2)
            f(row + j / 2 % 2 * 8, col + j / 4 * 8, Pack<float, 2>{sums[j], sums[j + 1]});
    }
};
#else
/* Warpgroups take no tf32 across, so each warp multiplies two boxes of the input by one of the error. A lane reads four
 * neighbouring outputs at once, and so has the same place in four of the tensor cores' tiles. Of every 8 terms, those
 * that it takes are neighbours too, which keeps the lanes to different banks. */
struct TileSums {
    static constexpr int RUNNING = 0;
    float sums[4][4][4] = {}; /* by tile down, and across */

    __device__ __forceinline__ void add(const uint8_t *stage) {
        int warp = threadIdx.x / WARP, group = threadIdx.x % WARP / 4, term = threadIdx.x % 4 * 2;
        const uint8_t *inputs = stage + warp / 4 * 2 * BOX_BYTES, *errors = stage + (4 + warp % 4) * BOX_BYTES;
        auto read = [&](const uint8_t *box, int step, int k) {
            return *reinterpret_cast<const uint4 *>(box + (8 * step + k) * LINE_BYTES + (group ^ k) * 16);
        };
#pragma unroll 1
        for (int step = 0; step < LINE / 8; step++) {
            uint4 first = read(errors, step, term), second = read(errors, step, term + 1);
#pragma unroll
            for (int box = 0; box < 2; box++) {
                uint4 near = read(inputs + box * BOX_BYTES, step, term);
                uint4 far = read(inputs + box * BOX_BYTES, step, term + 1);
#pragma unroll
                for (int half = 0; half < 2; half++) {
                    uint4 rows = half ? uint4{near.z, near.w, far.z, far.w} : uint4{near.x, near.y, far.x, far.y};
                    auto &own = sums[2 * box + half];
                    multiply_add(own[0], rows, first.x, second.x), multiply_add(own[1], rows, first.y, second.y);
                    multiply_add(own[2], rows, first.z, second.z), multiply_add(own[3], rows, first.w, second.w);
                }
            }
        }
    }

    __device__ void await_previous() {}

    template <class F>
    __device__ __forceinline__ void each_pack(F f) {
        int warp = threadIdx.x / WARP;
        int row = warp / 4 * 2 * LINE + threadIdx.x % WARP / 4 * 4, col = warp % 4 * LINE + threadIdx.x % 4 * 8;
#pragma unroll
        for (int down = 0; down < 4; down++)
#pragma unroll
            for (int i = 0; i < 4; i++)
                f(row + down / 2 * LINE + down % 2 * 2 + i / 2, col + i % 2 * 4,
                  pack_of<float, 4>([&](int across) { return sums[down][across][i]; }));
    }
};
#endif

/* A worker's part of the error's column sums: a pack of columns, in every GROUPS-th line of each stage. */
struct BiasSums {
    static constexpr int PACKS = SIDE / PACK, GROUPS = GRADIENT_WORKERS / PACKS;
    Pack<float> sums = {};

    __device__ __forceinline__ void add(const uint8_t *stage) {
        int pack = threadIdx.x % PACKS, line = threadIdx.x / PACKS;
        const uint8_t *own =
            stage + SIDE * LINE_BYTES + pack / 8 * BOX_BYTES + line * LINE_BYTES + (pack ^ line) % 8 * 16;
#pragma unroll
        for (int i = 0; i < LINE; i += GROUPS) {
            Pack<elem> x = load<PACK, Rows::padded>(reinterpret_cast<const elem *>(own + i * LINE_BYTES), PACK);
#pragma unroll
            for (int k = 0; k < PACK; k++) sums.at[k] += widen(x.at[k]);
        }
    }

    /* The whole sum of column threadIdx.x, for the first SIDE workers. It works in the ring's memory. */
    __device__ __forceinline__ float total(uint8_t *memory) const {
        sync_first<GRADIENT_WORKERS>();
        reinterpret_cast<Pack<float> *>(memory)[threadIdx.x] = sums;
        sync_first<GRADIENT_WORKERS>();
        float sum = 0;
        for (int i = 0; i < GROUPS; i++) sum += reinterpret_cast<float *>(memory)[i * SIDE + threadIdx.x % SIDE];
        return sum;
    }
};

__device__ __forceinline__ void fetch_gradient(const GradientJob &job, Ring ring, int top, int left) {
    for (int line = 0; line < job.depth; line++, ring.advance()) {
        uint8_t *input = ring.stages + ring.stage * GradientTile::STAGE_BYTES, *error = input + SIDE * LINE_BYTES;
        uint64_t *filled = &ring.filled[ring.stage];
        barrier_wait(&ring.emptied[ring.stage], ring.parity ^ 1);
        barrier_expect(filled, GradientTile::STAGE_BYTES);
        each_box<SIDE, true>(top, line, [&](int at, int x, int y) { copy_box(input + at, &job.input, x, y, filled); });
        each_box<SIDE, true>(left, line, [&](int at, int x, int y) { copy_box(error + at, &job.error, x, y, filled); });
    }
}

__device__ __forceinline__ void sum_gradient(const GradientJob &job, Ring ring, int top, int left, bool adds) {
    bool has_bias = top == 0 && job.bias;
    TileSums tile;
    BiasSums bias;
    for (int line = 0, depth = job.depth, previous = 0; line < depth; line++, previous = ring.stage, ring.advance()) {
        const uint8_t *stage = ring.stages + ring.stage * GradientTile::STAGE_BYTES;
        barrier_wait(&ring.filled[ring.stage], ring.parity);
        tile.add(stage);
        if (has_bias) bias.add(stage);
        if (has_bias || !TileSums::RUNNING) publish_shared(), __syncwarp(); /* these reads must precede the next copy */
        tile.await_previous();
        if (line >= TileSums::RUNNING && threadIdx.x % WARP == 0)
            barrier_arrive(&ring.emptied[TileSums::RUNNING ? previous : ring.stage]);
    }
    release_next();
    tile.each_pack([&](int row, int col, auto sums) {
        constexpr int N = sizeof sums / sizeof(float);
        float *dst = job.weight + (top + row) * job.stride + left + col;
        int count = top + row < job.nrow ? job.ncol - left - col : 0;
        auto before = load<N>(dst, adds ? count : 0);
        store(dst, pack_of<float, N>([&](int k) { return before.at[k] + sums.at[k]; }), count);
    });
    if (!has_bias) return;
    float sum = bias.total(ring.stages);
    if (int col = left + threadIdx.x; threadIdx.x < SIDE && col < job.ncol)
        job.bias[col] = adds ? job.bias[col] + sum : sum;
}

__global__ void __launch_bounds__(GradientTile::THREADS, 2)
    gradients_kernel(const __grid_constant__ GradientJobs jobs, bool adds) {
    extern __shared__ uint8_t memory[];
    __shared__ uint64_t filled[GRADIENT_STAGES], emptied[GRADIENT_STAGES];
    Ring ring = Ring::start(memory, filled, emptied, GRADIENT_STAGES, GRADIENT_WORKERS);
    int i = jobs.find();
    const GradientJob &job = jobs.items[i];
    int tile = blockIdx.x - jobs.first_block[i], across = (job.ncol + SIDE - 1) / SIDE;
    int top = tile / across * SIDE, left = tile % across * SIDE;
    bool works = __shfl_sync(~0U, threadIdx.x, 0) < GRADIENT_WORKERS;
    __syncthreads();
    await_inputs(false);
    if (works)
        sum_gradient(job, ring, top, left, adds);
    else if (threadIdx.x == GRADIENT_WORKERS)
        fetch_gradient(job, ring, top, left);
}
