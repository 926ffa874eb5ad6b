/* Kernels that work on whole rows. A team of 1 to 512 threads takes a row and holds it in registers, so that
 * several passes read memory once; what does not fit is read again. */

constexpr int MAX_TEAM = 512, HELD_PACKS = ELEM_TYPE == NERV_BF16 ? 4 : 8;

struct Team {
    int size, rank;
    int64_t row, ncol; /* ncol is -1 for a spare team, which must still join the block's barriers */

    __device__ bool leads() const { return rank == 0 && ncol >= 0; }

    /* Combines a value from each member, in a fixed order; all get the result. */
    template <class T, class F>
    __device__ __forceinline__ T reduce(T value, F combine) const {
        for (int distance = min(size, WARP) / 2; distance > 0; distance /= 2)
            value = combine(value, __shfl_xor_sync(~0U, value, distance));
        if (size <= WARP) return value;
        __shared__ T by_warp[MAX_TEAM / WARP];
        int warps = size / WARP;
        __syncthreads();
        if (threadIdx.x % WARP == 0) by_warp[threadIdx.x / WARP] = value;
        __syncthreads();
        value = by_warp[(threadIdx.x - rank) / WARP + (rank & (warps - 1))];
        for (int distance = warps / 2; distance > 0; distance /= 2)
            value = combine(value, __shfl_xor_sync(~0U, value, distance));
        return value;
    }

    template <class T>
    __device__ T sum(T value) const {
        return reduce(value, [](T a, T b) { return a + b; });
    }
};

/* The larger, or NaN if either is. */
__device__ __forceinline__ real larger(real a, real b) {
#if __CUDA_ARCH__ >= 800 && !defined(NERV_ELEMENT_double)
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return map_formula(NERV_MAP_max_elem, a, b, 0, 0);
#endif
}

/* A thread's share of its team's row. The last pack is filled up with `neutral`, so that passes need no test per
 * element. */
struct Row {
    const Team &team;
    const elem *data;
    elem neutral;
    int held_columns;
    Pack<elem> held[HELD_PACKS];

    __device__ __forceinline__ Row(const Team &team_, const nerv_matrix &m, real neutral_)
        : team(team_), data(row_of(&m, team.row)), neutral(narrow(neutral_)),
          held_columns(nerv_min(team.ncol, HELD_PACKS * PACK * team.size)) {
#pragma unroll
        for (int p = 0; p < HELD_PACKS; p++)
            if (column(p) < held_columns) held[p] = load(data + column(p), held_columns - column(p), neutral);
    }

    __device__ int column(int p) const { return (p * team.size + team.rank) * PACK; }

    /* Calls f(col, count, pack) on the packs that are held, whose counts may exceed PACK ... */
    template <class F>
    __device__ __forceinline__ void each_held(F f) {
#pragma unroll
        for (int p = 0; p < HELD_PACKS; p++)
            if (column(p) < held_columns) f(column(p), held_columns - column(p), held[p]);
    }

    /* ... or on those that are not. */
    template <class F>
    __device__ __forceinline__ void each_beyond(F f) const {
#pragma unroll 1
        for (int64_t col = column(HELD_PACKS); col < team.ncol; col += team.size * PACK) {
            int count = nerv_min(PACK, team.ncol - col);
            Pack<elem> x = load(data + col, count, neutral);
            f(col, count, x);
        }
    }

    template <class F>
    __device__ __forceinline__ void each_pack(F f) {
        each_held(f), each_beyond(f);
    }

    /* Calls f(value), on neutral ones too. */
    template <class F>
    __device__ __forceinline__ void each(F f) {
        each_pack([&](auto, int, const Pack<elem> &x) {
#pragma unroll
            for (int k = 0; k < PACK; k++) f(widen(x.at[k]));
        });
    }

    /* Writes f(value) to the same row of `dst`, which may be this matrix. */
    template <class F>
    __device__ __forceinline__ void write(const nerv_matrix &dst, F f) {
        each_pack([&, to = row_of(&dst, team.row)](auto col, int count, const Pack<elem> &x) {
            store(to + col, pack_of([&](int k) { return narrow(f(widen(x.at[k]))); }), count);
        });
    }

    /* The team's sum of f(value). */
    template <class F>
    __device__ __forceinline__ real sum(F f) {
        real total = 0;
        each([&](real x) { total += f(x); });
        return team.sum(total);
    }

    struct Maximum {
        real value;     /* NaN if there is one */
        uint64_t first; /* where this member has it, if it does */

        /* The team's first place of it; -1 in an empty row. Best asked for last, while the stores are on their way. */
        __device__ int64_t position(const Team &team) const {
            return int64_t(team.reduce(first, [](uint64_t a, uint64_t b) { return min(a, b); }));
        }
    };

    __device__ __forceinline__ Maximum maximum() {
        real own = -INFINITY;
        int64_t col = column(0); /* of the first pack that holds it */
        Pack<elem> best = pack_of([&](int) { return neutral; });
        each_pack([&](auto at, int, const Pack<elem> &x) {
            real next = own;
#pragma unroll
            for (int k = 0; k < PACK; k++) next = larger(next, widen(x.at[k]));
            if (next != own && own == own) col = at, best = x;
            own = next;
        });
        int place = 0;
#pragma unroll
        for (int k = PACK - 1; k >= 0; k--)
            if (widen(best.at[k]) == own || isnan(widen(best.at[k]))) place = k;
        real largest = team.reduce(own, [](real a, real b) { return larger(a, b); });
        return {largest, col < team.ncol && (own == largest || isnan(own)) ? uint64_t(col + place) : UINT64_MAX};
    }
};

template <class F>
__global__ void __launch_bounds__(MAX_TEAM, ELEM_TYPE == NERV_DOUBLE ? 1 : 2)
    row_kernel(int64_t nrow, int64_t ncol, int log_size, F f) {
    int64_t row = (int64_t(blockIdx.x) * blockDim.x + threadIdx.x) >> log_size;
    int size = 1 << log_size;
    await_inputs();
    f(Team{size, int(threadIdx.x) & (size - 1), row < nrow ? row : 0, row < nrow ? ncol : -1});
}

/* Calls f(team) on each member of a team for each row. */
template <class F>
void for_each_row(const nerv_matrix *m, F f) {
    int64_t packs = nerv_ceil_div(m->ncol, PACK), busy = gpu_of(m->device)->multiprocessors * 512;
    int log_size = 0;
    /* Grow until the row is held and read in whole cache lines; where rows are few, until the GPU is busy. */
    for (int size = 1; size < MAX_TEAM && size < packs; size *= 2, log_size++)
        if (size * HELD_PACKS >= packs && size >= 8 && m->nrow * size >= busy) break;
    int block = nerv_max(BLOCK / 2, 1 << log_size);
    launch(m->device, row_kernel<F>, {dim3(nerv_ceil_div(m->nrow << log_size, block)), dim3(block)}, m->nrow, m->ncol,
           log_size, f);
}
