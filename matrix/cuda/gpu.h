/* What the CUDA plug-in's files share. It leaves out the headers of cuBLAS and the driver, which take longer to
 * compile than most files of kernels. */
#pragma once

#include "matrix/generic/backend.h"

#include <cuda_runtime.h>

/* Says where a bad index was met; a kernel takes it by value, so that a replay still has it. */
struct nerv_fault_site {
    char what[96];
    int64_t least, limit;
    struct nerv_fault *fault;
    int *claimed; /* in device memory, where the first kernel thread to fail claims the record */
};

/* A bad index that a kernel met. It lies in mapped host memory, so looking at it never waits. */
struct nerv_fault {
    nerv_fault_site site;
    double value;
    int64_t position;
    volatile int raised;
};

struct nerv_lane {
    cudaStream_t stream;
    cudaEvent_t reached;
    struct cublasContext *blas; /* made on first use, each with a workspace of its own for repeatable results */
    void *workspace;
};

struct nerv_gpu {
    nerv_device base;
    int index;
    nerv_lane lanes[NERV_LANE_COUNT];
    cudaStream_t sends; /* uploads that run beside the lanes */
    void *spent_pinned; /* blocks that wait to be freed, each starting with the address of the next */
    nerv_fault *fault;
    int *claimed;
    struct nerv_cusparse *cusparse; /* loaded on first use */
    struct nerv_nccl *nccl;         /* likewise */
    int multiprocessors;
    int cooperative_shared_bytes; /* the most that a block of a cooperative launch can have; 0 without those */
    bool has_mma;                 /* the code in use was compiled for sm_80 or later; see layers/mma.cuh */
    bool chains_launches;         /* a kernel may start while the one before it drains; see launch.cuh */
    bool fast_doubles;            /* its tensor cores multiply doubles as fast as its other units do floats */
    void *encode_tensor_map;      /* cuTensorMapEncodeTiled, where the Hopper kernels can run */
};

inline nerv_gpu *gpu_of(nerv_device *device) { return reinterpret_cast<nerv_gpu *>(device); }
inline cudaStream_t stream_of(nerv_device *device) { return gpu_of(device)->lanes[device->lane].stream; }

/* Records a failed CUDA call as the device's failure. */
bool nerv_cuda_ok(nerv_device *device, cudaError_t status);

/* Makes one stream wait for all that another has been given, through the event `reached`. */
void nerv_cuda_order(nerv_device *device, cudaStream_t first, cudaEvent_t reached, cudaStream_t then);

/* `caller` may be NULL. */
nerv_fault_site nerv_cuda_fault_site(nerv_device *device, const char *caller, const char *what, int64_t limit);

/* c = alpha op(a) op(b) + beta c through cuBLAS; the epilogue is the caller's. */
void nerv_cuda_gemm(const nerv_product_args *args);
/* Whether it may take the sum in parts, each of which is added to c and rounded. */
bool nerv_cuda_gemm_splits_sum(const nerv_product_args *args);
void nerv_cuda_describe_gemm(nerv_device_info *info);
void nerv_cuda_close_gemm(const nerv_lane *lane);

/* Sparse kernels for either type. */
void nerv_cusparse_transpose(nerv_sparse *dst, const nerv_sparse *src);
void nerv_cusparse_times_dense(const nerv_sparse_product_args *args);
void nerv_cusparse_times_sparse(nerv_sparse *dst, const nerv_sparse *a, const nerv_sparse *b);
void nerv_cusparse_close(nerv_cusparse *library);

/* Where NERV_NCCL is defined. Recordings that hold sums have to be freed before NCCL is closed. */
extern const nerv_links nerv_nccl_links;
void nerv_nccl_close(nerv_nccl *nccl);

void nerv_cuda_filterbank(const nerv_filterbank_args *args);

/* A product with its epilogue in one kernel. Each returns false, having done nothing, if it does not cover that. */
bool nerv_hopper_product_float(const nerv_product_args *args);
bool nerv_hopper_product_tf32(const nerv_product_args *args);
bool nerv_hopper_product_bf16(const nerv_product_args *args);

/* Likewise, all the terms of its type that have a product. */
bool nerv_hopper_gradients_tf32(const nerv_sum_gradients_args *args);
bool nerv_hopper_gradients_bf16(const nerv_sum_gradients_args *args);

extern const nerv_kernels nerv_cuda_float, nerv_cuda_double, nerv_cuda_bf16, nerv_cuda_int;
