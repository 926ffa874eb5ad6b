/* Kernels that place elements: fills, conversions, transposition and row shuffles. */

void fill(const nerv_matrix *dst, double value) {
    for_each_pack(dst->device, dst->nrow, dst->ncol, nerv_is_dense(dst),
                  [m = *dst, x = narrow(real(value))] __device__(int64_t row, int64_t col, int count) {
                      store(row_of(&m, row) + col, pack_of([&](int) { return x; }), count);
                  });
}

template <class From>
void convert_from(const nerv_matrix &dst, const nerv_matrix &src) {
    constexpr int N = sizeof(From) > sizeof(elem) ? 2 * 16 / sizeof(From) : PACK;
    bool dense = nerv_is_dense(&dst) && nerv_is_dense(&src);
    int64_t nrow = dense ? 1 : dst.nrow, ncol = dense ? dst.nrow * dst.ncol : dst.ncol;
    for_each_pack<N>(dst.device, nrow, ncol + PACK - 1, false, [=] __device__(int64_t row, int64_t col, int count) {
        if (!align_pack<N>(row_of(&dst, row), ncol, col, count)) return;
        auto x = load<N>(static_cast<const From *>(src.data) + row * src.stride + col, count);
        auto converted = pack_of<elem, N>([&](int k) {
            if (std::is_same_v<From, elem>) return elem(x.at[k]);
            return narrow(std::is_same_v<From, nerv_bf16> ? nerv_from_bf16(x.at[k]) : real(x.at[k]));
        });
        store(row_of(&dst, row) + col, converted, count);
    });
}

void convert(const nerv_matrix *dst, const nerv_matrix *src) {
    switch (src->type) {
    case NERV_FLOAT: return convert_from<float>(*dst, *src);
    case NERV_DOUBLE: return convert_from<double>(*dst, *src);
    case NERV_BF16: return convert_from<nerv_bf16>(*dst, *src);
    default: return convert_from<int64_t>(*dst, *src);
    }
}

constexpr int TRANSPOSE_TILE = 64;

__global__ void __launch_bounds__(BLOCK) transpose_kernel(nerv_matrix dst, nerv_matrix src, unsigned tiles_across) {
    __shared__ elem tile[TRANSPOSE_TILE][TRANSPOSE_TILE + 1];
    int64_t row = int64_t(blockIdx.x / tiles_across) * TRANSPOSE_TILE;
    int64_t col = int64_t(blockIdx.x % tiles_across) * TRANSPOSE_TILE;
    int x = threadIdx.x % TRANSPOSE_TILE, first = threadIdx.x / TRANSPOSE_TILE;
    constexpr int STEP = BLOCK / TRANSPOSE_TILE, EACH = TRANSPOSE_TILE / STEP;
    await_inputs();
    auto held = pack_of<elem, EACH>([&](int k) {
        int y = first + k * STEP;
        return row + y < src.nrow && col + x < src.ncol ? row_of(&src, row + y)[col + x] : elem(0);
    });
#pragma unroll
    for (int k = 0; k < EACH; k++) tile[first + k * STEP][x] = held.at[k];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < EACH; k++) {
        int y = first + k * STEP;
        if (col + y < dst.nrow && row + x < dst.ncol) row_of(&dst, col + y)[row + x] = tile[x][y];
    }
}

void transpose(const nerv_matrix *dst, const nerv_matrix *src) {
    unsigned across = nerv_ceil_div(src->ncol, TRANSPOSE_TILE);
    launch(dst->device, transpose_kernel, {dim3(across * nerv_ceil_div(src->nrow, TRANSPOSE_TILE)), BLOCK}, *dst, *src,
           across);
}

/* A bad index gives a row of zeros. */
void gather(const nerv_gather_args *args) {
    nerv_matrix dst = *args->dst, src = *args->src, index = optional(args->index), bounds = optional(args->bounds);
    int64_t context = args->context, frames = 2 * context + 1;
    nerv_fault_site site = nerv_cuda_fault_site(dst.device, "gather_rows", "index", src.nrow);
    for_each_pack(dst.device, dst.nrow * frames, src.ncol + PACK - 1, false,
                  [=] __device__(int64_t piece, int64_t col, int count) {
                      int64_t i = context ? uint64_t(piece) / uint64_t(frames) : piece, frame = piece - i * frames;
                      elem *to = row_of(&dst, i) + frame * src.ncol;
                      if (!align_pack(to, src.ncol, col, count)) return;
                      int64_t centre = index.data ? checked_index(index, i, site) : i;
                      Pack<elem> x = {};
                      if (centre >= 0)
                          x = load(row_of(&src, context_row(centre, frame - context, &bounds, src.nrow)) + col, count);
                      store(to + col, x, count);
                  });
}

/* The last source row for each output row is found first, so that the result does not depend on timing. */
void scatter(const nerv_matrix *dst_, const nerv_matrix *src_, const nerv_matrix *index_) {
    nerv_matrix dst = *dst_, src = *src_, index = *index_;
    auto *last = static_cast<long long *>(nerv_scratch(dst.device, dst.nrow * sizeof(long long)));
    if (!last) return;
    nerv_fault_site site = nerv_cuda_fault_site(dst.device, "scatter_rows", "index", dst.nrow);
    nerv_cuda_ok(dst.device, cudaMemsetAsync(last, 0, dst.nrow * sizeof *last, stream_of(dst.device)));
    for_each_pack<1>(dst.device, 1, src.nrow, false, [=] __device__(int64_t, int64_t i, int) {
        int64_t row = checked_index(index, i, site);
        if (row >= 0) atomicMax(&last[row], static_cast<long long>(i));
    });
    for_each_pack(dst.device, src.nrow, src.ncol, false, [=] __device__(int64_t i, int64_t col, int count) {
        int64_t row = checked_index(index, i, site);
        if (row >= 0 && last[row] == i) store(row_of(&dst, row) + col, load(row_of(&src, i) + col, count), count);
    });
}

void rearrange(const nerv_matrix *dst, const nerv_matrix *src, int64_t step) {
    for_each_pack(
        dst->device, dst->nrow, dst->ncol, false,
        [to = *dst, from = *src, step, width = dst->ncol / step] __device__(int64_t row, int64_t col, int count) {
            int64_t feature = uint64_t(col) / uint64_t(step), frame = col - feature * step;
            auto x = pack_of([&](int k) {
                elem value = k < count ? row_of(&from, row)[frame * width + feature] : elem(0);
                if (++frame == step) frame = 0, feature++;
                return value;
            });
            store(row_of(&to, row) + col, x, count);
        });
}

void one_hot(const nerv_matrix *dst, const nerv_matrix *labels) {
    nerv_fault_site site = nerv_cuda_fault_site(dst->device, "decompress", "the label of row", dst->ncol);
    fill(dst, 0);
    for_each_pack<1>(dst->device, 1, dst->nrow, false,
                     [m = *dst, index = *labels, site] __device__(int64_t, int64_t row, int) {
                         int64_t label = checked_index(index, row, site);
                         if (label >= 0) row_of(&m, row)[label] = narrow(1);
                     });
}

void repack(const nerv_repack_args *args) {
    for_each_pack(args->padded->device, args->padded->nrow, args->padded->ncol, false,
                  [layout = *args->layout, action = args->action, padded = *args->padded,
                   tight = optional(args->tight)] __device__(int64_t row, int64_t col, int count) {
                      elem *here = row_of(&padded, row) + col;
                      if (layout.owner[row] < 0) {
                          if (action != NERV_UNPAD) store(here, Pack<elem>{}, count);
                      } else if (action != NERV_CLEAR_PADDING) {
                          elem *there = row_of(&tight, nerv_tight_row(&layout, row)) + col;
                          bool pads = action == NERV_PAD;
                          store(pads ? here : there, load(pads ? there : here, count), count);
                      }
                  });
}
