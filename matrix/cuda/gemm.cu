/* Products through cuBLAS. */
#include "matrix/cuda/gpu.h"

#include <cstdio>
#include <cublas_v2.h>

namespace {

constexpr size_t WORKSPACE_BYTES = 32 << 20; /* what the cuBLAS manual asks for from Hopper on */

bool blas_ok(nerv_device *device, cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS) nerv_device_fail(device, "cuBLAS failed: %s", cublasGetStatusString(status));
    return status == CUBLAS_STATUS_SUCCESS;
}

cublasHandle_t handle_of(nerv_device *device) {
    nerv_lane *lane = &gpu_of(device)->lanes[device->lane];
    if (lane->blas) return lane->blas;
    cublasHandle_t blas;
    if ((!lane->workspace && !nerv_cuda_ok(device, cudaMalloc(&lane->workspace, WORKSPACE_BYTES))) ||
        !blas_ok(device, cublasCreate(&blas)))
        return nullptr;
    /* In this order, since setting the stream discards the workspace. */
    if (blas_ok(device, cublasSetStream(blas, lane->stream)) &&
        blas_ok(device, cublasSetWorkspace(blas, lane->workspace, WORKSPACE_BYTES)) &&
        blas_ok(device, cublasSetMathMode(blas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)))
        return lane->blas = blas;
    cublasDestroy(blas);
    return nullptr;
}

cudaDataType data_type(const nerv_matrix *m) {
    return m->type == NERV_DOUBLE ? CUDA_R_64F : m->type == NERV_FLOAT ? CUDA_R_32F : CUDA_R_16BF;
}

void gemm(const nerv_product_args *args) {
    const nerv_matrix *a = args->a, *b = args->b, *c = args->c;
    cublasHandle_t blas = handle_of(a->device);
    if (!blas) return;
    bool doubles = a->type == NERV_DOUBLE;
    float alpha = args->alpha, beta = args->beta;
    cublasComputeType_t compute = doubles                               ? CUBLAS_COMPUTE_64F
                                  : args->tf32 && a->type == NERV_FLOAT ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                        : CUBLAS_COMPUTE_32F;
    /* cuBLAS is column-major, so it sees every matrix transposed and computes c' = op(b)' op(a)'. */
    blas_ok(a->device,
            cublasGemmEx(blas, args->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N,
                         args->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N, c->ncol, c->nrow, nerv_inner_size(args),
                         doubles ? static_cast<const void *>(&args->alpha) : &alpha, b->data, data_type(b), b->stride,
                         a->data, data_type(a), a->stride, doubles ? static_cast<const void *>(&args->beta) : &beta,
                         c->data, data_type(c), c->stride, compute, CUBLAS_GEMM_DEFAULT));
}

int64_t unit_of(const nerv_product_args *args) { return 16 / nerv_type_size(args->a->type); }

/* The tensor cores' fast kernels need the lengths of rows in multiples of 16 bytes; with 3001 columns, cuBLAS takes
 * four times as long as with 3000. So a large product is split along each such length, and the few columns that are
 * left over make a small product of their own. `axis` is the first of NERV_AXIS_... that is still to be looked at. */
void gemm_in_aligned_parts(const nerv_product_args *args, int axis) {
    if (axis == NERV_AXIS_COUNT) return gemm(args);
    bool along_rows[] = {args->transpose_a, true, !args->transpose_a || args->transpose_b};
    int64_t size = nerv_product_extent(args, nerv_axis(axis)), unit = unit_of(args);
    int64_t aligned = along_rows[axis] && size > unit ? size / unit * unit : size;
    nerv_product_part main, rest;
    gemm_in_aligned_parts(nerv_slice_product(&main, args, nerv_axis(axis), 0, aligned), axis + 1);
    if (aligned < size) gemm(nerv_slice_product(&rest, args, nerv_axis(axis), aligned, size - aligned));
}

/* Where cuBLAS 12 or 13 shares a long sum out among blocks, it can lose the terms after the last whole step of its
 * kernel: on Hopper, the last 2 of 9794. So it is given whole steps, and then a rest that is too short to share. */
int64_t safe_terms(const nerv_product_args *args) {
    constexpr int64_t LONGEST_STEP = 128;
    int64_t terms = nerv_inner_size(args);
    return terms > 2 * LONGEST_STEP ? terms / LONGEST_STEP * LONGEST_STEP : terms;
}

bool on_tensor_cores(const nerv_product_args *args) {
    return args->a->type == NERV_BF16 || (args->a->type == NERV_FLOAT && args->tf32);
}

/* Whether it takes far longer than a launch. */
bool is_large(const nerv_product_args *args) {
    return double(args->c->nrow) * double(args->c->ncol) * double(nerv_inner_size(args)) >= 2e8;
}

} // namespace

bool nerv_cuda_gemm_splits_sum(const nerv_product_args *args) {
    int64_t terms = nerv_inner_size(args);
    return on_tensor_cores(args) && (safe_terms(args) < terms || (is_large(args) && terms % unit_of(args) != 0));
}

void nerv_cuda_gemm(const nerv_product_args *args) {
    if (!on_tensor_cores(args)) return gemm(args);
    int64_t terms = safe_terms(args), rest = nerv_inner_size(args) - terms;
    nerv_product_part part;
    nerv_slice_product(&part, args, NERV_AXIS_INNER, 0, terms);
    is_large(&part.args) ? gemm_in_aligned_parts(&part.args, 0) : gemm(&part.args);
    if (rest > 0) nerv_cuda_gemm(nerv_slice_product(&part, args, NERV_AXIS_INNER, terms, rest));
}

void nerv_cuda_close_gemm(const nerv_lane *lane) {
    if (lane->blas) cublasDestroy(lane->blas);
    cudaFree(lane->workspace);
}

void nerv_cuda_describe_gemm(nerv_device_info *info) {
    int major = 0, minor = 0;
    cublasGetProperty(MAJOR_VERSION, &major);
    cublasGetProperty(MINOR_VERSION, &minor);
    snprintf(info->libraries, sizeof info->libraries, "CUDA %d.%d, cuBLAS %d.%d", CUDART_VERSION / 1000,
             CUDART_VERSION % 1000 / 10, major, minor);
}
