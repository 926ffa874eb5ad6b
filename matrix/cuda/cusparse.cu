/* Sparse products and transposition through cuSPARSE. With its own dependencies that is a quarter of a gigabyte,
 * so it is loaded when first needed. */
#include "matrix/cuda/gpu.h"

#include <cstdio>
#include <cusparse.h>
#include <dlfcn.h>

/* clang-format off */
#define CUSPARSE_FUNCTIONS(X)                                                                                          \
    X(Create) X(Destroy) X(SetStream) X(GetErrorString)                                                                \
    X(CreateCsr) X(CsrSetPointers) X(SpMatGetSize) X(DestroySpMat) X(CreateDnMat) X(DestroyDnMat)                      \
    X(Csr2cscEx2_bufferSize) X(Csr2cscEx2) X(SpMM_bufferSize) X(SpMM)                                                  \
    X(SpGEMM_createDescr) X(SpGEMM_workEstimation) X(SpGEMM_compute) X(SpGEMM_copy) X(SpGEMM_destroyDescr)
/* clang-format on */

struct nerv_cusparse {
    nerv_device *device;
    cusparseHandle_t handle;
#define DECLARE(name) decltype(&cusparse##name) name;
    CUSPARSE_FUNCTIONS(DECLARE)
#undef DECLARE

    bool ok(cusparseStatus_t status) const {
        if (status != CUSPARSE_STATUS_SUCCESS) nerv_device_fail(device, "cuSPARSE failed: %s", GetErrorString(status));
        return status == CUSPARSE_STATUS_SUCCESS;
    }
};

namespace {

constexpr cusparseOperation_t AS_IS = CUSPARSE_OPERATION_NON_TRANSPOSE;

bool load(nerv_cusparse *library) {
    char name[32];
    snprintf(name, sizeof name, "libcusparse.so.%d", CUSPARSE_VER_MAJOR);
    void *module = dlopen(name, RTLD_LAZY); /* never closed, like the rest of CUDA */
    bool found = module;
#define FIND(name) found = found && (library->name = decltype(library->name)(dlsym(module, "cusparse" #name)));
    CUSPARSE_FUNCTIONS(FIND)
#undef FIND
    if (!found) nerv_device_fail(library->device, "sparse matrices on a GPU need cuSPARSE: %s", dlerror());
    return found && library->ok(library->Create(&library->handle));
}

/* The library, set to the current lane; NULL after recording a failure. */
const nerv_cusparse *library_for(nerv_device *device) {
    nerv_cusparse *&library = gpu_of(device)->cusparse;
    if (!library) {
        nerv_cusparse loaded = {device};
        if (!load(&loaded)) return nullptr;
        library = new nerv_cusparse(loaded);
    }
    return library->ok(library->SetStream(library->handle, stream_of(device))) ? library : nullptr;
}

cudaDataType data_type(nerv_type type) { return type == NERV_DOUBLE ? CUDA_R_64F : CUDA_R_32F; }

/* A number in the type that cuSPARSE computes in. */
union Scalar {
    float single;
    double wide;
    Scalar(double value, nerv_type type) : wide(value) {
        if (type == NERV_FLOAT) single = float(value);
    }
};

/* What one call makes, released when it ends. Each `describe` and `reserve` records its own failure. */
struct Call {
    const nerv_cusparse *library;
    cusparseSpMatDescr_t sparse[3] = {};
    cusparseDnMatDescr_t dense[2] = {};
    cusparseSpGEMMDescr_t plan = nullptr;
    nerv_matrix buffers[2] = {};

    ~Call() {
        if (plan) library->SpGEMM_destroyDescr(plan);
        for (auto descriptor : sparse)
            if (descriptor) library->DestroySpMat(descriptor);
        for (auto descriptor : dense)
            if (descriptor) library->DestroyDnMat(descriptor);
        for (nerv_matrix &buffer : buffers) nerv_release(&buffer);
    }

    bool describe(int slot, const nerv_sparse *m) {
        return library->ok(library->CreateCsr(&sparse[slot], m->nrow, m->ncol, m->count, m->offsets.data,
                                              m->columns.data, m->values.data, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I,
                                              CUSPARSE_INDEX_BASE_ZERO, data_type(m->values.type)));
    }

    bool describe(int slot, const nerv_matrix *m) {
        return library->ok(library->CreateDnMat(&dense[slot], m->nrow, m->ncol, m->stride, m->data, data_type(m->type),
                                                CUSPARSE_ORDER_ROW));
    }

    bool reserve(int slot, size_t bytes) {
        nerv_device *device = library->device;
        int64_t count = int64_t(bytes / sizeof(double)) + 1;
        return !(device->failed |= !nerv_alloc(&buffers[slot], device, NERV_DOUBLE, count, 1, &device->failure));
    }
};

} // namespace

void nerv_cusparse_transpose(nerv_sparse *dst, const nerv_sparse *src) {
    const nerv_cusparse *library = library_for(src->values.device);
    if (!library || !nerv_sparse_reserve(dst, src->count)) return;
    /* The columns of a matrix, compressed, are the rows of its transpose. */
    auto convert = [&](auto function, auto last) {
        return library->ok(function(library->handle, int(src->nrow), int(src->ncol), int(src->count), src->values.data,
                                    nerv_sparse_offsets(src), nerv_sparse_columns(src), dst->values.data,
                                    nerv_sparse_offsets(dst), nerv_sparse_columns(dst), data_type(src->values.type),
                                    CUSPARSE_ACTION_NUMERIC, CUSPARSE_INDEX_BASE_ZERO, CUSPARSE_CSR2CSC_ALG1, last));
    };
    Call call = {library};
    size_t bytes = 0;
    if (convert(library->Csr2cscEx2_bufferSize, &bytes) && call.reserve(0, bytes))
        convert(library->Csr2cscEx2, call.buffers[0].data);
}

void nerv_cusparse_times_dense(const nerv_sparse_product_args *args) {
    const nerv_matrix *c = args->c;
    const nerv_cusparse *library = library_for(c->device);
    Call call = {library};
    if (!library || !call.describe(0, args->a) || !call.describe(0, args->b) || !call.describe(1, c)) return;
    Scalar alpha(args->alpha, c->type), beta(args->beta, c->type);
    /* The third algorithm is the one whose results repeat. */
    auto multiply = [&](auto function, auto last) {
        return library->ok(function(library->handle, AS_IS, AS_IS, &alpha, call.sparse[0], call.dense[0], &beta,
                                    call.dense[1], data_type(c->type), CUSPARSE_SPMM_CSR_ALG3, last));
    };
    size_t bytes = 0;
    if (!multiply(library->SpMM_bufferSize, &bytes)) return;
    void *workspace = nerv_scratch(c->device, int64_t(bytes) + 1);
    if (!workspace) return;
    if (args->beta == 0) c->device->kernels[c->type]->fill(c, 0); /* cuSPARSE does not promise to ignore NaN there */
    multiply(library->SpMM, workspace);
}

void nerv_cusparse_times_sparse(nerv_sparse *dst, const nerv_sparse *a, const nerv_sparse *b) {
    nerv_device *device = a->values.device;
    nerv_type type = a->values.type;
    const nerv_cusparse *library = library_for(device);
    Call call = {library};
    if (!library || !call.describe(0, a) || !call.describe(1, b) || !call.describe(2, dst) ||
        !library->ok(library->SpGEMM_createDescr(&call.plan)))
        return;
    Scalar one(1, type), zero(0, type);
    auto multiply = [&](auto function, auto... rest) {
        return library->ok(function(library->handle, AS_IS, AS_IS, &one, call.sparse[0], call.sparse[1], &zero,
                                    call.sparse[2], data_type(type), CUSPARSE_SPGEMM_DEFAULT, call.plan, rest...));
    };
    /* Each stage is called first for the size of its buffer, which must last until the end. */
    auto stage = [&](auto function, int slot) {
        size_t bytes = 0;
        return multiply(function, &bytes, static_cast<void *>(nullptr)) && call.reserve(slot, bytes) &&
               multiply(function, &bytes, call.buffers[slot].data);
    };
    int64_t nrow, ncol, count;
    if (!stage(library->SpGEMM_workEstimation, 0) || !stage(library->SpGEMM_compute, 1) ||
        !library->ok(library->SpMatGetSize(call.sparse[2], &nrow, &ncol, &count)) || !nerv_sparse_reserve(dst, count))
        return;
    if (count == 0)
        device->kernels[NERV_FLOAT]->fill(&dst->offsets, 0);
    else if (library->ok(
                 library->CsrSetPointers(call.sparse[2], dst->offsets.data, dst->columns.data, dst->values.data)))
        multiply(library->SpGEMM_copy);
}

void nerv_cusparse_close(nerv_cusparse *library) {
    if (library) library->Destroy(library->handle);
    delete library;
}
