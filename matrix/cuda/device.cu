/* The GPU as a device: opening it, its memory, streams and graphs, and the faults that kernels report. */
#include "matrix/cuda/gpu.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>

bool nerv_cuda_ok(nerv_device *device, cudaError_t status) {
    if (status == cudaSuccess) return true;
    cudaGetLastError(); /* or an unrelated call would report it again */
    nerv_device_fail(device, "CUDA failed on %s: %s", device->info.name, cudaGetErrorString(status));
    return false;
}

void nerv_cuda_order(nerv_device *device, cudaStream_t first, cudaEvent_t reached, cudaStream_t then) {
    nerv_cuda_ok(device, cudaEventRecord(reached, first));
    nerv_cuda_ok(device, cudaStreamWaitEvent(then, reached));
}

nerv_fault_site nerv_cuda_fault_site(nerv_device *device, const char *caller, const char *what, int64_t limit) {
    nerv_fault_site site = {"", 0, limit, gpu_of(device)->fault, gpu_of(device)->claimed};
    snprintf(site.what, sizeof site.what, "%.70s%s%s", caller ? caller : "", caller ? ": " : "", what);
    return site;
}

namespace {

void make_current(nerv_device *device) { nerv_cuda_ok(device, cudaSetDevice(gpu_of(device)->index)); }

void *allocate(nerv_device *, int64_t bytes) {
    void *data;
    if (cudaMalloc(&data, bytes) == cudaSuccess) return data;
    cudaGetLastError();
    return nullptr;
}

void release(nerv_device *, void *data) { cudaFree(data); }

/* Rows start on 16 bytes, which vector loads and the tensor cores need, and long rows on a cache line. */
int64_t stride(nerv_type type, int64_t ncol) {
    int64_t size = nerv_type_size(type);
    return ncol <= 1 ? ncol : nerv_round_up(ncol, (ncol * size > 512 ? 128 : 16) / size);
}

void wait(nerv_device *device) {
    for (int lane = 0; lane < NERV_LANE_COUNT; lane++)
        if (lane == 0 || device->busy_lanes & 1U << lane)
            nerv_cuda_ok(device, cudaStreamSynchronize(gpu_of(device)->lanes[lane].stream));
}

void poll(nerv_device *device) {
    nerv_gpu *gpu = gpu_of(device);
    if (!gpu->fault->raised) return;
    wait(device);
    nerv_error err;
    const nerv_fault *fault = gpu->fault;
    nerv_describe_bad_index(&err, fault->site.what, fault->value, fault->position, fault->site.least,
                            fault->site.limit);
    nerv_device_fail(device, "queued GPU work failed: %s", err.message);
    gpu->fault->raised = 0;
    nerv_cuda_ok(device, cudaMemsetAsync(gpu->claimed, 0, sizeof(int), gpu->lanes[0].stream));
}

/* From pageable memory, the call returns once `src` has been read. */
void upload(nerv_device *device, void *dst, const void *src, int64_t bytes) {
    nerv_cuda_ok(device, cudaMemcpyAsync(dst, src, bytes, cudaMemcpyHostToDevice, stream_of(device)));
}

void download(nerv_device *device, void *dst, const void *src, int64_t bytes) {
    nerv_cuda_ok(device, cudaMemcpyAsync(dst, src, bytes, cudaMemcpyDeviceToHost, stream_of(device)));
    nerv_cuda_ok(device, cudaStreamSynchronize(stream_of(device)));
}

void *allocate_pinned(nerv_device *, int64_t bytes) {
    void *data;
    if (cudaMallocHost(&data, nerv_max(bytes, sizeof(void *))) == cudaSuccess) return data;
    cudaGetLastError();
    return nullptr;
}

void free_spent_pinned(nerv_gpu *gpu) {
    while (void *block = gpu->spent_pinned) {
        gpu->spent_pinned = *static_cast<void **>(block);
        cudaFreeHost(block);
    }
}

/* Freeing waits for the whole GPU, which would spoil a capture that a finalizer has interrupted. */
void release_pinned(nerv_device *device, void *data) {
    nerv_gpu *gpu = gpu_of(device);
    cudaStreamSynchronize(gpu->sends);
    *static_cast<void **>(data) = gpu->spent_pinned;
    gpu->spent_pinned = data;
    if (!device->recording) free_spent_pinned(gpu);
}

void send_pinned(nerv_device *device, void *dst, const void *pinned, int64_t bytes) {
    nerv_gpu *gpu = gpu_of(device);
    nerv_cuda_order(device, gpu->lanes[0].stream, gpu->lanes[0].reached, gpu->sends);
    nerv_cuda_ok(device, cudaMemcpyAsync(dst, pinned, bytes, cudaMemcpyHostToDevice, gpu->sends));
}

void await_sent(nerv_device *device) { nerv_cuda_ok(device, cudaStreamSynchronize(gpu_of(device)->sends)); }

void mark_range(const char *name) { name ? nvtxRangePushA(name) : nvtxRangePop(); }

void order_lanes(nerv_device *device, int first, int then) {
    const nerv_lane *lanes = gpu_of(device)->lanes;
    nerv_cuda_order(device, lanes[first].stream, lanes[first].reached, lanes[then].stream);
}

/* Relaxed, so that the pool may grow and other threads may call CUDA meanwhile. */
void record_begin(nerv_device *device) {
    nerv_cuda_ok(device, cudaStreamBeginCapture(gpu_of(device)->lanes[0].stream, cudaStreamCaptureModeRelaxed));
}

void *record_end(nerv_device *device) {
    cudaGraph_t graph;
    cudaGraphExec_t executable = nullptr;
    if (!nerv_cuda_ok(device, cudaStreamEndCapture(gpu_of(device)->lanes[0].stream, &graph))) return nullptr;
    nerv_cuda_ok(device, cudaGraphInstantiate(&executable, graph, cudaGraphInstantiateFlagUseNodePriority));
    cudaGraphDestroy(graph);
    return executable;
}

void replay(nerv_device *device, void *graph) {
    nerv_cuda_ok(device, cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), stream_of(device)));
}

void free_graph(void *graph) { cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(graph)); }

void close_gpu(nerv_device *device) {
    nerv_gpu *gpu = gpu_of(device);
    nerv_cusparse_close(gpu->cusparse);
#ifdef NERV_NCCL
    nerv_nccl_close(gpu->nccl);
#endif
    for (const nerv_lane &lane : gpu->lanes) {
        nerv_cuda_close_gemm(&lane);
        if (lane.reached) cudaEventDestroy(lane.reached);
        if (lane.stream) cudaStreamDestroy(lane.stream);
    }
    if (gpu->sends) cudaStreamDestroy(gpu->sends);
    free_spent_pinned(gpu);
    cudaFree(gpu->claimed);
    cudaFreeHost(gpu->fault);
    free(gpu);
}

const nerv_backend backend = {
    .allocate = allocate,
    .release = release,
    .close = close_gpu,
    .make_current = make_current,
    .stride = stride,
    .upload = upload,
    .download = download,
    .allocate_pinned = allocate_pinned,
    .release_pinned = release_pinned,
    .send = send_pinned,
    .await_sent = await_sent,
    .wait = wait,
    .poll = poll,
    .mark_range = mark_range,
    .order_lanes = order_lanes,
    .record_begin = record_begin,
    .record_end = record_end,
    .replay = replay,
    .free_graph = free_graph,
    .filterbank = nerv_cuda_filterbank,
#ifdef NERV_NCCL
    .links = &nerv_nccl_links,
#endif
};

/* Its attributes tell which of our architectures the driver has picked, if any. */
__global__ void probe() {}

bool describe(nerv_gpu *gpu) {
    nerv_device *device = &gpu->base;
    cudaDeviceProp card;
    cudaFuncAttributes code;
    if (!nerv_cuda_ok(device, cudaGetDeviceProperties(&card, gpu->index)) ||
        !nerv_cuda_ok(device, cudaFuncGetAttributes(&code, probe)))
        return false;
    snprintf(device->info.hardware, sizeof device->info.hardware, "%.80s, sm_%d%d, %.0f GB", card.name, card.major,
             card.minor, card.totalGlobalMem / 1e9);
    for (int i = 0; i < 16; i++) snprintf(device->info.uuid + 2 * i, 3, "%02x", uint8_t(card.uuid.bytes[i]));
    nerv_cuda_describe_gemm(&device->info);
    device->info.fast_tf32 = device->info.fast_bf16 = card.major >= 8;
    gpu->multiprocessors = card.multiProcessorCount;
    gpu->cooperative_shared_bytes = card.cooperativeLaunch ? card.sharedMemPerBlockOptin : 0;
    gpu->has_mma = code.ptxVersion >= 80;
    gpu->chains_launches = code.ptxVersion >= 90 && CUDART_VERSION >= 12030; /* earlier ones cannot capture it */
    /* By name, since the H800 and the H20 are the same chip with its doubles cut down. */
    gpu->fast_doubles = strstr(card.name, "H100") || strstr(card.name, "H200");
#ifdef NERV_HOPPER
    if (card.major == 9 && code.ptxVersion == 90)
        gpu->encode_tensor_map = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuTensorMapEncodeTiled");
#endif
    return true;
}

bool create_queues(nerv_gpu *gpu) {
    nerv_device *device = &gpu->base;
    int lowest, highest;
    if (!nerv_cuda_ok(device, cudaDeviceGetStreamPriorityRange(&lowest, &highest))) return false;
    for (nerv_lane &lane : gpu->lanes) {
        int priority = &lane == gpu->lanes ? highest : lowest; /* side lanes fill the gaps that lane 0 leaves */
        if (!nerv_cuda_ok(device, cudaStreamCreateWithPriority(&lane.stream, cudaStreamNonBlocking, priority)) ||
            !nerv_cuda_ok(device, cudaEventCreateWithFlags(&lane.reached, cudaEventDisableTiming)))
            return false;
    }
    if (!nerv_cuda_ok(device, cudaStreamCreateWithFlags(&gpu->sends, cudaStreamNonBlocking))) return false;
    if (!nerv_cuda_ok(device, cudaHostAlloc(&gpu->fault, sizeof *gpu->fault, cudaHostAllocMapped))) return false;
    gpu->fault->raised = 0;
    return nerv_cuda_ok(device, cudaMalloc(&gpu->claimed, sizeof(int))) &&
           nerv_cuda_ok(device, cudaMemsetAsync(gpu->claimed, 0, sizeof(int), gpu->lanes[0].stream));
}

} // namespace

__attribute__((visibility("default"))) bool nerv_cuda_plugin_open(nerv_device **result, int index, bool wraps,
                                                                  nerv_error *err) {
    int count = 0;
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorNoDevice || status == cudaErrorStubLibrary) {
        nerv_set_error(err, "the driver finds no GPU");
        return true;
    }
    if (status != cudaSuccess) return nerv_fail(err, "CUDA does not start: %s", cudaGetErrorString(status));
    if (wraps && count > 0) index %= count;
    if (index >= count) return nerv_fail(err, "the GPU is number %d; it needs to be from 0 to %d", index, count - 1);

    auto *gpu = static_cast<nerv_gpu *>(calloc(1, sizeof(nerv_gpu)));
    if (!gpu) return nerv_fail_memory(err, "out of memory while opening the GPU");
    nerv_device *device = &gpu->base;
    gpu->index = index;
    device->backend = &backend;
    device->kernels[NERV_FLOAT] = &nerv_cuda_float;
    device->kernels[NERV_DOUBLE] = &nerv_cuda_double;
    device->kernels[NERV_BF16] = &nerv_cuda_bf16;
    device->kernels[NERV_INT] = &nerv_cuda_int;
    snprintf(device->info.name, sizeof device->info.name, "cuda:%d", index);
    if (nerv_cuda_ok(device, cudaSetDevice(index)) && describe(gpu) && create_queues(gpu)) {
        *result = device;
        return true;
    }
    *err = device->failure;
    close_gpu(device);
    return false;
}
