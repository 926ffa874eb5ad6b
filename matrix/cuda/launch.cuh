/* Launching kernels, and the 16-byte packs in which their threads move elements. */

constexpr int BLOCK = 256, WARP = 32;

/* From Hopper on, a kernel can be launched while the one before it still runs, which hides the gap between them. */
__device__ __forceinline__ void release_next() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/* Every kernel calls this before it touches memory, to wait for the results of the one before it. */
__device__ __forceinline__ void await_inputs(bool releases_next = true) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    if (releases_next) release_next();
}

/* A warp asks for its block's share of a matrix to be brought to the L2 cache, unless the whole has more than `most`
 * bytes. That is only a hint, and so may come before await_inputs. */
[[maybe_unused]] __device__ __forceinline__ void prefetch_share(const nerv_matrix &m, int most = 20 << 20) {
#if __CUDA_ARCH__ >= 900
    constexpr unsigned PIECE = 2048;
    int64_t all = ((m.nrow - 1) * m.stride + m.ncol) * int64_t(sizeof(elem));
    if (!m.data || all <= 0 || all > most || m.stride > 2 * m.ncol || reinterpret_cast<uintptr_t>(m.data) % 16 != 0)
        return;
    unsigned bytes = unsigned(all) & ~15U, blocks = gridDim.x * gridDim.y * gridDim.z;
    unsigned each = (bytes / PIECE + blocks) / blocks; /* pieces */
    unsigned first = ((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x) * each;
    for (unsigned piece = first + threadIdx.x % WARP; piece < first + each && piece < (bytes + PIECE - 1) / PIECE;
         piece += WARP)
        asm volatile(
            "cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(static_cast<const char *>(m.data) + piece * PIECE),
            "r"(min(PIECE, bytes - piece * PIECE)));
#endif
}

struct Shape {
    dim3 grid, block;
    size_t shared_bytes = 0;
    unsigned cluster_depth = 1; /* blocks along z that can reach one another's shared memory */
    bool cooperative = false;   /* all blocks run at once, so they may wait for one another */
};

template <class... Parameters, class... Arguments>
void launch(nerv_device *device, void (*kernel)(Parameters...), Shape shape, const Arguments &...arguments) {
    cudaLaunchAttribute attributes[2];
    cudaLaunchConfig_t config = {shape.grid, shape.block, shape.shared_bytes, stream_of(device), attributes, 0};
    if (shape.cooperative) {
        attributes[config.numAttrs].id = cudaLaunchAttributeCooperative;
        attributes[config.numAttrs++].val.cooperative = 1;
    } else if (gpu_of(device)->chains_launches) {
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

/* Rows are `padded` where they are known to be aligned, and to be safe to read up to the next whole pack. */
enum class Rows { any, padded };

/* A pack as the widest words that move it. Left to itself, the compiler would move 16-bit elements one by one. */
template <class P>
struct Words {
    using Word = std::conditional_t<alignof(P) == 16, uint4, std::conditional_t<alignof(P) == 8, uint2, uint32_t>>;
    static_assert(sizeof(P) % sizeof(Word) == 0);
    Word at[sizeof(P) / sizeof(Word)];
};

/* Moves the first `count` elements: in one access if that is all of them and they are aligned. */
template <int N = PACK, Rows ROWS = Rows::any, class T>
__device__ __forceinline__ Pack<T, N> load(const T *src, int count, T rest = 0) {
    /* The branches meet as words: taking those apart would wait for the data, and so for each load in turn. */
    Words<Pack<T, N>> words;
    Pack<T, N> pack;
    if (ROWS == Rows::padded || (count >= N && is_aligned_for<Pack<T, N>>(src))) {
        words = *reinterpret_cast<const decltype(words) *>(src);
    } else {
#pragma unroll
        for (int k = 0; k < N; k++) pack.at[k] = k < count ? src[k] : rest;
        memcpy(&words, &pack, sizeof words);
    }
    memcpy(&pack, &words, sizeof pack);
    return pack;
}

template <Rows ROWS = Rows::any, class T, int N>
__device__ __forceinline__ void store(T *dst, const Pack<T, N> &pack, int count) {
    if constexpr (N > 1) {
        if (count >= N && (ROWS == Rows::padded || is_aligned_for<Pack<T, N>>(dst))) {
            Words<Pack<T, N>> words;
            memcpy(&words, &pack, sizeof words);
            auto *place = reinterpret_cast<typename decltype(words)::Word *>(dst);
#pragma unroll
            for (auto word : words.at) __stwb(place++, word);
            return;
        }
    }
#pragma unroll
    for (int k = 0; k < N - (ROWS == Rows::padded); k++)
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

template <int N>
__device__ __forceinline__ Pack<real, N> widened(const Pack<elem, N> &x) {
    return pack_of<real, N>([&](int k) { return widen(x.at[k]); });
}

template <int N>
__device__ __forceinline__ Pack<elem, N> narrowed(const Pack<real, N> &x) {
    return pack_of<elem, N>([&](int k) { return narrow(x.at[k]); });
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

/* For rows that start anywhere: moves a thread's pack back so that it is aligned in `row`, since stores of parts of
 * packs are slow. The launch has PACK - 1 spare columns for that. False if nothing of the pack is left. */
template <int N = PACK>
__device__ __forceinline__ bool align_pack(const elem *row, int64_t ncol, int64_t &col, int &count) {
    int64_t start = col - int64_t(reinterpret_cast<uintptr_t>(row) / sizeof(elem) % PACK);
    col = nerv_max(start, 0);
    count = int(nerv_min(start + N, ncol) - col);
    return count > 0;
}

[[maybe_unused]] __device__ void report_bad_index(const nerv_fault_site &site, double value, int64_t position) {
    if (atomicExch(site.claimed, 1) != 0) return;
    site.fault->site = site;
    site.fault->value = value;
    site.fault->position = position;
    __threadfence_system();
    site.fault->raised = 1;
}

/* Entry `position` of an index vector, or -1 after reporting one that is out of range. */
[[maybe_unused]] __device__ int64_t checked_index(const nerv_matrix &index, int64_t position,
                                                  const nerv_fault_site &site) {
    double value = nerv_read_vector(&index, position);
    if (nerv_is_index(value, site.limit)) return int64_t(value);
    report_bad_index(site, value, position);
    return -1;
}
