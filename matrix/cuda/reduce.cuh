/* Sums and maxima, and the update that may end a column sum. No sum uses atomics, so results repeat. */

void row_sum(const nerv_matrix *dst, const nerv_matrix *src) {
    for_each_row(src, [to = *dst, from = *src] __device__(const Team &team) {
        real sum = Row(team, from, 0).sum([](real x) { return x; });
        if (team.leads()) *real_row_of(&to, team.row) = sum;
    });
}

template <bool PLACED>
void row_maxima(nerv_matrix dst, nerv_matrix index, nerv_matrix src) {
    for_each_row(&src, [=] __device__(const Team &team) {
        Row::Maximum max = Row(team, src, -INFINITY).maximum();
        int64_t position = PLACED ? max.position(team) : 0;
        if (team.leads()) *real_row_of(&dst, team.row) = max.value;
        if (team.leads() && PLACED) *real_row_of(&index, team.row) = position;
    });
}

void row_max(const nerv_matrix *dst, const nerv_matrix *index, const nerv_matrix *src) {
    (index ? row_maxima<true> : row_maxima<false>)(*dst, optional(index), *src);
}

/* The sums of PACKS packs of columns from `strip`, over rows [begin, end), for the block's first threads. */
template <int PACKS, int AHEAD>
__device__ __forceinline__ real strip_sum(const nerv_matrix &src, int64_t strip, int64_t begin, int64_t end) {
    constexpr int ROWS = BLOCK / PACKS;
    __shared__ real partial[ROWS][PACKS * PACK + 1];
    int x = threadIdx.x % PACKS * PACK, y = threadIdx.x / PACKS, count = nerv_min(PACK, src.ncol - strip - x);
    real sums[PACK] = {}, sum = 0;
    await_inputs();
    for (int64_t row = begin + y; row < end && count > 0; row += AHEAD * ROWS) {
        Pack<elem> packs[AHEAD];
#pragma unroll
        for (int p = 0; p < AHEAD; p++)
            packs[p] = load(row_of(&src, row + p * ROWS) + strip + x, row + p * ROWS < end ? count : 0);
#pragma unroll
        for (int p = 0; p < AHEAD; p += 4)
#pragma unroll
            for (int k = 0; k < PACK; k++)
                sums[k] += widen(packs[p].at[k]) + widen(packs[p + 1].at[k]) +
                           (widen(packs[p + 2].at[k]) + widen(packs[p + 3].at[k]));
    }
#pragma unroll
    for (int k = 0; k < PACK; k++) partial[y][x + k] = sums[k];
    __syncthreads();
    for (int i = 0; i < ROWS && threadIdx.x < PACKS * PACK; i++) sum += partial[i][threadIdx.x];
    return sum;
}

/* A block sums a strip of columns, one cache line wide, over a chunk of the rows. */
constexpr int STRIP_PACKS = 8, STRIP = STRIP_PACKS * PACK, STRIP_ROWS = BLOCK / STRIP_PACKS, MAX_CHUNKS = 512;

/* Chunk y goes to row y of `dst` or, if that is absent, into the update. */
__global__ void __launch_bounds__(BLOCK)
    column_sum_kernel(nerv_matrix dst, update_target target, nerv_matrix src, int64_t chunk_rows) {
    int64_t strip = int64_t(blockIdx.x) * STRIP, col = strip + threadIdx.x, begin = blockIdx.y * chunk_rows;
    Pack<real, 1> sum = {strip_sum<STRIP_PACKS, 4>(src, strip, begin, nerv_min(src.nrow, begin + chunk_rows))};
    if (threadIdx.x >= STRIP || col >= src.ncol) return;
    if (dst.data)
        real_row_of(&dst, blockIdx.y)[col] = sum.at[0];
    else
        update_weights(target, 0, col, 1, sum);
}

/* Sums into `dst` or `update`. A tall matrix is first reduced to a row per chunk, to keep the GPU busy. */
void sum_columns(const nerv_matrix *dst, const nerv_update *update, const nerv_matrix *src) {
    nerv_device *device = src->device;
    int64_t strips = nerv_ceil_div(src->ncol, STRIP), enough = 16 * gpu_of(device)->multiprocessors;
    int64_t chunks = nerv_min(nerv_min(MAX_CHUNKS, src->nrow / (8 * STRIP_ROWS)), enough / strips);
    if (src->nrow <= MAX_CHUNKS || chunks <= 1)
        return launch(device, column_sum_kernel, {dim3(strips), BLOCK}, optional(dst),
                      update ? target_of(update) : update_target{}, *src, src->nrow);
    nerv_matrix partial = nerv_wrap(device, REAL_TYPE, nullptr, chunks, src->ncol);
    partial.data = nerv_scratch(device, chunks * src->ncol * sizeof(real));
    if (!partial.data) return;
    launch(device, column_sum_kernel, {dim3(strips, chunks), BLOCK}, partial, update_target{}, *src,
           nerv_ceil_div(src->nrow, chunks));
    const nerv_kernels *reals = device->kernels[REAL_TYPE];
    update ? reals->apply_gradient(update, &partial) : reals->column_sum(dst, &partial);
}

void column_sum(const nerv_matrix *dst, const nerv_matrix *src) { sum_columns(dst, nullptr, src); }

void apply_gradient(const nerv_update *update, const nerv_matrix *gradient) {
    if (gradient->nrow != update->weight->nrow) return sum_columns(nullptr, update, gradient);
    constexpr int N = 16 / sizeof(real);
    for_each_pack<N>(gradient->device, gradient->nrow, gradient->ncol, false,
                     [target = target_of(update), g = *gradient] __device__(int64_t row, int64_t col, int count) {
                         auto x = load<N>(row_of(&g, row) + col, count);
                         update_weights(target, row, col, count,
                                        pack_of<real, N>([&](int k) { return widen(x.at[k]); }));
                     });
}

/* The share of the sum that falls to one of `blocks`, in double. */
__device__ __forceinline__ double block_total(const nerv_matrix &src, bool squares, unsigned block, unsigned blocks) {
    uint64_t packs_per_row = nerv_ceil_div(src.ncol, PACK), packs = packs_per_row * src.nrow;
    double sum = 0;
    await_inputs();
    for (uint64_t first = block * 4 * BLOCK + threadIdx.x; first < packs; first += blocks * 4 * BLOCK) {
        Pack<elem> x[4];
#pragma unroll
        for (int p = 0; p < 4; p++) {
            uint64_t pack = first + p * BLOCK, row = src.nrow == 1 ? 0 : pack / packs_per_row;
            int64_t col = (pack - row * packs_per_row) * PACK;
            x[p] = load(row_of(&src, row) + col, pack < packs ? nerv_min(PACK, src.ncol - col) : 0);
        }
#pragma unroll
        for (int p = 0; p < 4; p++) {
            real pack_sum = 0;
#pragma unroll
            for (int k = 0; k < PACK; k++) {
                real value = widen(x[p].at[k]);
                if (squares) sum += double(value) * value; /* floats' squares overflow */
                pack_sum += value;
            }
            if (!squares) sum += pack_sum;
        }
    }
    return Team{BLOCK, int(threadIdx.x)}.sum(sum);
}

/* As many as can be kept busy. */
int64_t total_blocks(const nerv_matrix &m) { return nerv_ceil_div(m.nrow * nerv_ceil_div(m.ncol, PACK), 4 * BLOCK); }

__global__ void __launch_bounds__(BLOCK) total_kernel(double *by_block, nerv_matrix src, bool squares) {
    double sum = block_total(src, squares, blockIdx.x, gridDim.x);
    if (threadIdx.x == 0) by_block[blockIdx.x] = sum;
}

void total(const nerv_matrix *dst, const nerv_matrix *src, bool squares) {
    nerv_device *device = src->device;
    nerv_matrix all = nerv_is_dense(src) ? nerv_wrap(device, ELEM_TYPE, src->data, 1, src->nrow * src->ncol) : *src;
    int64_t blocks = nerv_min(total_blocks(all), 32 * gpu_of(device)->multiprocessors);
    auto *by_block = static_cast<double *>(blocks == 1 ? dst->data : nerv_scratch(device, blocks * sizeof(double)));
    if (!by_block) return;
    launch(device, total_kernel, {dim3(blocks), BLOCK}, by_block, all, squares);
    nerv_matrix partial = nerv_wrap(device, NERV_DOUBLE, by_block, 1, blocks);
    if (blocks > 1) device->kernels[NERV_DOUBLE]->row_sum(dst, &partial);
}
