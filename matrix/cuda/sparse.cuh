/* Between dense and sparse, a warp to a row. Products and transposition are cuSPARSE's; see cusparse.cu. */

template <class F>
__global__ void __launch_bounds__(BLOCK) sparse_row_kernel(int64_t nrow, F f) {
    int64_t row = (int64_t(blockIdx.x) * BLOCK + threadIdx.x) / WARP;
    await_inputs();
    if (row < nrow) f(row, int(threadIdx.x % WARP));
}

/* Calls f(row, lane) on each thread of a warp per row. */
template <class F>
void for_each_sparse_row(nerv_device *device, int64_t nrow, F f) {
    launch(device, sparse_row_kernel<F>, {dim3(nerv_ceil_div(nrow, BLOCK / WARP)), BLOCK}, nrow, f);
}

void compress(nerv_sparse *dst, const nerv_matrix *src) {
    nerv_matrix dense = *src;
    int32_t *offsets = nerv_sparse_offsets(dst);
    for_each_sparse_row(dense.device, dense.nrow, [=] __device__(int64_t row, int lane) {
        const elem *x = row_of(&dense, row);
        int count = 0;
#pragma unroll 8
        for (int64_t col = lane; col < dense.ncol; col += WARP) count += x[col] != 0;
        for (int distance = WARP / 2; distance > 0; distance /= 2) count += __shfl_xor_sync(~0U, count, distance);
        if (lane == 0) offsets[row + 1] = count;
    });
    if (!nerv_sparse_reserve_rows(dst)) return;

    int32_t *columns = nerv_sparse_columns(dst);
    elem *values = row_of(&dst->values, 0);
    for_each_sparse_row(dense.device, dense.nrow, [=] __device__(int64_t row, int lane) {
        constexpr int DEPTH = 4; /* loads in flight */
        const elem *x = row_of(&dense, row);
        for (int64_t col = lane, next = offsets[row], end = offsets[row + 1]; next < end; col += DEPTH * WARP) {
            elem loaded[DEPTH];
#pragma unroll
            for (int k = 0; k < DEPTH; k++) loaded[k] = col + k * WARP < dense.ncol ? x[col + k * WARP] : 0;
#pragma unroll
            for (int k = 0; k < DEPTH; k++) {
                unsigned kept = __ballot_sync(~0U, loaded[k] != 0);
                int64_t entry = next + __popc(kept & ((1U << lane) - 1));
                if (loaded[k] != 0) columns[entry] = int32_t(col + k * WARP), values[entry] = loaded[k];
                next += __popc(kept);
            }
        }
    });
}

void expand(const nerv_matrix *dst, const nerv_sparse *src) {
    fill(dst, 0);
    nerv_matrix dense = *dst;
    const int32_t *offsets = nerv_sparse_offsets(src), *columns = nerv_sparse_columns(src);
    const elem *values = row_of(&src->values, 0);
    for_each_sparse_row(dense.device, dense.nrow, [=] __device__(int64_t row, int lane) {
        for (int64_t entry = int64_t(offsets[row]) + lane, end = offsets[row + 1]; entry < end; entry += WARP)
            row_of(&dense, row)[columns[entry]] = values[entry];
    });
}

const nerv_sparse_kernels sparse_kernels = {compress, expand, nerv_cusparse_transpose, nerv_cusparse_times_dense,
                                            nerv_cusparse_times_sparse};
