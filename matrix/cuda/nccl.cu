/* Sums between GPUs through NCCL, which is loaded when first needed. They all go on one stream, so every rank runs
 * them in the same order. */
#include "matrix/cuda/gpu.h"

#include <cstring>
#include <dlfcn.h>
#include <nccl.h>

#define NCCL_FUNCTIONS(X) X(GetUniqueId) X(CommInitRank) X(CommDestroy) X(AllReduce) X(GetErrorString)

struct nerv_nccl {
    nerv_device *device;
    ncclComm_t communicator;
    cudaStream_t stream;
    cudaEvent_t reached;
    bool busy; /* the stream has work that no lane has waited for */
#define DECLARE(name) decltype(&nccl##name) name;
    NCCL_FUNCTIONS(DECLARE)
#undef DECLARE

    void check(ncclResult_t status) const {
        if (status != ncclSuccess) nerv_device_fail(device, "NCCL failed: %s", GetErrorString(status));
    }
};

namespace {

static_assert(sizeof(ncclUniqueId) == NERV_LINK_ID_BYTES);

void load(nerv_device *device) {
    if (gpu_of(device)->nccl) return;
    nerv_nccl nccl = {device};
    void *module = dlopen("libnccl.so.2", RTLD_LAZY); /* never closed, like the rest of CUDA */
    bool found = module;
#define FIND(name) found = found && (nccl.name = decltype(nccl.name)(dlsym(module, "nccl" #name)));
    NCCL_FUNCTIONS(FIND)
#undef FIND
    if (!found) return nerv_device_fail(device, "NCCL does not load: %s", dlerror());
    gpu_of(device)->nccl = new nerv_nccl(nccl);
}

void make_id(nerv_device *device, char bytes[NERV_LINK_ID_BYTES]) {
    const nerv_nccl *nccl = gpu_of(device)->nccl;
    ncclUniqueId id = {};
    nccl->check(nccl->GetUniqueId(&id));
    memcpy(bytes, &id, sizeof id);
}

void connect_ranks(nerv_device *device, const char bytes[NERV_LINK_ID_BYTES], int rank, int size) {
    nerv_nccl *nccl = gpu_of(device)->nccl;
    ncclUniqueId id;
    memcpy(&id, bytes, sizeof id);
    int lowest, highest; /* the other ranks wait for a sum that is kept from starting */
    if (nerv_cuda_ok(device, cudaDeviceGetStreamPriorityRange(&lowest, &highest)) &&
        nerv_cuda_ok(device, cudaStreamCreateWithPriority(&nccl->stream, cudaStreamNonBlocking, highest)) &&
        nerv_cuda_ok(device, cudaEventCreateWithFlags(&nccl->reached, cudaEventDisableTiming)))
        nccl->check(nccl->CommInitRank(&nccl->communicator, size, id, rank));
}

void sum(const nerv_matrix *m, unsigned lanes) {
    nerv_gpu *gpu = gpu_of(m->device);
    nerv_nccl *nccl = gpu->nccl;
    for (int i = 0; i < NERV_LANE_COUNT; i++)
        if (lanes & 1U << i) nerv_cuda_order(m->device, gpu->lanes[i].stream, gpu->lanes[i].reached, nccl->stream);
    nccl->busy = true;
    nccl->check(nccl->AllReduce(m->data, m->data, m->nrow * m->ncol, m->type == NERV_FLOAT ? ncclFloat : ncclDouble,
                                ncclSum, nccl->communicator, nccl->stream));
}

/* A capture may only wait for a stream that has taken part in it. */
void join(nerv_device *device) {
    nerv_nccl *nccl = gpu_of(device)->nccl;
    if (nccl->busy) nerv_cuda_order(device, nccl->stream, nccl->reached, stream_of(device));
    nccl->busy = false;
}

} // namespace

extern const nerv_links nerv_nccl_links = {load, make_id, connect_ranks, sum, join};

void nerv_nccl_close(nerv_nccl *nccl) {
    if (!nccl) return;
    if (nccl->communicator) nccl->CommDestroy(nccl->communicator);
    if (nccl->reached) cudaEventDestroy(nccl->reached);
    if (nccl->stream) cudaStreamDestroy(nccl->stream);
    delete nccl;
}
