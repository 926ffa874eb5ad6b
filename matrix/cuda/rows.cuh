/* Kernels that work on whole rows. A team of 1 to 1024 threads takes a row and holds it in registers, so that
 * several passes read memory once; what does not fit is read again. */

constexpr int MAX_TEAM = 1024, HELD_PACKS = 4;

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

/* A thread's share of its team's row. */
struct Row {
    const Team &team;
    const elem *data;
    Pack<elem> held[HELD_PACKS];

    __device__ __forceinline__ Row(const Team &team_, const nerv_matrix &m) : team(team_), data(row_of(&m, team.row)) {
#pragma unroll
        for (int p = 0; p < HELD_PACKS; p++)
            if (column(p) < team.ncol) held[p] = load(data + column(p), count_at(column(p)));
    }

    __device__ int column(int p) const { return (p * team.size + team.rank) * PACK; }
    __device__ int count_at(int64_t col) const { return int(nerv_min(PACK, team.ncol - col)); }

    /* Calls f(col, count, pack). */
    template <class F>
    __device__ __forceinline__ void each_pack(F f) const {
#pragma unroll
        for (int p = 0; p < HELD_PACKS; p++)
            if (column(p) < team.ncol) f(int64_t(column(p)), count_at(column(p)), held[p]);
#pragma unroll 2
        for (int64_t col = column(HELD_PACKS); col < team.ncol; col += team.size * PACK)
            f(col, count_at(col), load(data + col, count_at(col)));
    }

    /* Calls f(col, value). */
    template <class F>
    __device__ __forceinline__ void each(F f) const {
        each_pack([&](int64_t col, int count, const Pack<elem> &x) {
#pragma unroll
            for (int k = 0; k < PACK; k++)
                if (k < count) f(col + k, widen(x.at[k]));
        });
    }

    /* Writes f(col, value) to the same row of `dst`, which may be this matrix. */
    template <class F>
    __device__ __forceinline__ void write(const nerv_matrix &dst, F f) const {
        each_pack([&](int64_t col, int count, const Pack<elem> &x) {
            auto y = pack_of([&](int k) { return k < count ? narrow(f(col + k, widen(x.at[k]))) : elem(0); });
            store(row_of(&dst, team.row) + col, y, count);
        });
    }

    /* The team's sum of f(col, value). */
    template <class F>
    __device__ __forceinline__ real sum(F f) const {
        real total = 0;
        each([&](int64_t col, real x) { total += f(col, x); });
        return team.sum(total);
    }

    /* The largest value, or NaN if there is one. */
    __device__ __forceinline__ real max() const {
        auto larger = [](real a, real b) { return map_formula(NERV_MAP_max_elem, a, b, 0, 0); };
        real largest = -INFINITY;
        each([&](int64_t, real x) { largest = larger(largest, x); });
        return team.reduce(largest, larger);
    }

    /* The first place of what `max` gave; -1 in an empty row. */
    __device__ __forceinline__ int64_t position_of(real largest) const {
        uint64_t first = UINT64_MAX;
        each_pack([&](int64_t col, int count, const Pack<elem> &x) {
            int found = PACK;
#pragma unroll
            for (int k = PACK - 1; k >= 0; k--)
                if (widen(x.at[k]) == largest || isnan(widen(x.at[k]))) found = k;
            if (found < count) first = min(first, uint64_t(col + found));
        });
        return team.reduce(first, [](uint64_t a, uint64_t b) { return min(a, b); });
    }
};

template <class F>
__global__ void __launch_bounds__(MAX_TEAM) row_kernel(int64_t nrow, int64_t ncol, int log_size, F f) {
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
