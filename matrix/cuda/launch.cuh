/* Launching kernels, and the 16-byte packs in which their threads move elements. */

constexpr int BLOCK = 256, WARP = 32;

/* Every kernel calls this before it touches memory. From Hopper on, a kernel is launched while the one before it
 * still runs, which hides the gap between them; here it waits for that one's results and lets the next launch. */
__device__ __forceinline__ void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

[[maybe_unused]] int tune(const char *name, int fallback) { // TUNE
    const char *value = getenv(name);                       // TUNE
    return value && *value ? atoi(value) : fallback;        // TUNE
} // TUNE

struct Shape {
    dim3 grid, block;
    size_t shared_bytes = 0;
    unsigned cluster_depth = 1; /* blocks along z that share their shared memory */
};

template <class... Parameters, class... Arguments>
void launch(nerv_device *device, void (*kernel)(Parameters...), Shape shape, const Arguments &...arguments) {
    cudaLaunchAttribute attributes[2];
    cudaLaunchConfig_t config = {shape.grid, shape.block, shape.shared_bytes, stream_of(device), attributes, 0};
    /* Not on side lanes, whose waiting blocks would take the room that lane 0 needs. */
    if (gpu_of(device)->chains_launches && tune("T_PDL", 1) > (device->lane != 0)) {
        attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
        attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (shape.cluster_depth > 1) {
        attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
        attributes[config.numAttrs++].val.clusterDim = {1, 1, shape.cluster_depth};
    }
    nerv_cuda_ok(device, cudaLaunchKernelEx(&config, kernel, arguments...));
}

/* ---- Packs ---- */

constexpr int PACK = 16 / sizeof(elem);

template <class T, int N = PACK>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Pack {
    T at[N];
};

template <class P>
__device__ __forceinline__ bool is_aligned_for(const void *address) {
    return reinterpret_cast<uintptr_t>(address) % alignof(P) == 0;
}

/* Moves the first `count` elements: in one access if that is all of them and they are aligned. */
template <int N = PACK, class T>
__device__ __forceinline__ Pack<T, N> load(const T *src, int count) {
    if (count >= N && is_aligned_for<Pack<T, N>>(src)) return *reinterpret_cast<const Pack<T, N> *>(src);
    Pack<T, N> pack;
#pragma unroll
    for (int k = 0; k < N; k++) pack.at[k] = k < count ? src[k] : T(0);
    return pack;
}

template <class T, int N>
__device__ __forceinline__ void store(T *dst, const Pack<T, N> &pack, int count) {
    if (count >= N && is_aligned_for<Pack<T, N>>(dst)) {
        *reinterpret_cast<Pack<T, N> *>(dst) = pack;
        return;
    }
#pragma unroll
    for (int k = 0; k < N; k++)
        if (k < count) dst[k] = pack.at[k];
}

/* The pack whose element k is f(k). */
template <class T = elem, int N = PACK, class F>
__device__ __forceinline__ Pack<T, N> pack_of(F f) {
    Pack<T, N> pack;
#pragma unroll
    for (int k = 0; k < N; k++) pack.at[k] = f(k);
    return pack;
}

/* ---- Element-wise launches ---- */

template <int N, class F>
__global__ void __launch_bounds__(BLOCK) pack_kernel(int64_t packs, int64_t packs_per_row, int64_t ncol, F f) {
    int64_t pack = int64_t(blockIdx.x) * BLOCK + threadIdx.x;
    int64_t row = packs == packs_per_row ? 0 : uint64_t(pack) / uint64_t(packs_per_row);
    int64_t col = (pack - row * packs_per_row) * N;
    await_inputs();
    if (pack < packs) f(row, col, int(nerv_min(N, ncol - col)));
}

/* Calls f(row, col, count) on a thread for every N columns. If the operands are all dense, they are taken as one
 * long row. */
template <int N = PACK, class F>
void for_each_pack(nerv_device *device, int64_t nrow, int64_t ncol, bool dense, F f) {
    if (dense) ncol *= nrow, nrow = 1;
    int64_t packs_per_row = nerv_ceil_div(ncol, N), packs = nrow * packs_per_row;
    launch(device, pack_kernel<N, F>, {dim3(nerv_ceil_div(packs, BLOCK)), BLOCK}, packs, packs_per_row, ncol, f);
}

/* Entry `position` of an index vector, or -1 after reporting one that is out of range. */
__device__ int64_t checked_index(const nerv_matrix &index, int64_t position, const nerv_fault_site &site) {
    double value = nerv_read_vector(&index, position);
    if (nerv_is_index(value, site.limit)) return int64_t(value);
    if (atomicExch(site.claimed, 1) == 0) {
        site.fault->site = site;
        site.fault->value = value;
        site.fault->position = position;
        __threadfence_system();
        site.fault->raised = 1;
    }
    return -1;
}
