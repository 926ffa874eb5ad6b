/* Two ways for the blocks of a running kernel to pass numbers to one another. In both the data is its own flag, and
 * a reader repeats its loads until they look right; so there is no fence or barrier, only one trip through the second
 * cache. */

/* Calls `load` until it has what `is_complete` wants, and `meanwhile` while the first loads are on their way. */
template <class Load, class Test, class Work>
__device__ __forceinline__ void await(Load load, Test is_complete, Work meanwhile) {
    constexpr int PATIENCE = 1 << 24; /* seconds' worth, after which an error is better than a hung GPU */
    load();
    meanwhile();
    for (int attempt = 0; !is_complete(); attempt++) {
        if (attempt == PATIENCE) __trap();
        load();
    }
    __syncwarp();
}

/* ---- Elements of a matrix ----
 * Each pair is written once, and until then has all bits set: NaNs that no sum gives. */

__device__ __forceinline__ void share(elem *place, Pair<elem> pair) {
    std::conditional_t<sizeof(elem) == 2, uint32_t, uint64_t> word;
    memcpy(&word, &pair, sizeof word);
#ifdef NERV_ELEMENT_bf16
    asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(place), "r"(word) : "memory");
#else
    asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(place), "l"(word) : "memory");
#endif
}

__device__ __forceinline__ uint4 load_shared_pack(const elem *place) {
    uint4 x;
    asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
                 : "l"(place)
                 : "memory");
    return x;
}

template <int N>
__device__ __forceinline__ bool are_written(const uint4 (&packs)[N]) {
    uint32_t first = 0, second = 0;
#pragma unroll
    for (uint4 x : packs) first = __vimax3_u32(first, x.x, x.y), second = __vimax3_u32(second, x.z, x.w);
    return max(first, second) != UINT32_MAX;
}

/* ---- Parts of sums ----
 * They are pairs of floats in one 64-bit word. Turns alternate between two buffers, which start with all bits set, and
 * a word's last bit says whether it is of this turn or of the one before last. That is safe as long as every block
 * takes parts from all blocks at every turn, and has a barrier before it gives its next. */

__device__ __forceinline__ uint32_t mark_of(uint32_t turn) { return turn >> 1 & 1; }

__device__ __forceinline__ void give_parts(void *place, float2 first, float2 second, uint32_t turn) {
    auto marked = [&](float2 x) {
        return uint64_t(__float_as_uint(x.y)) << 32 | (__float_as_uint(x.x) & ~1U) | mark_of(turn);
    };
    asm volatile("st.relaxed.gpu.global.v2.b64 [%0], {%1, %2};" ::"l"(place), "l"(marked(first)), "l"(marked(second))
                 : "memory");
}

__device__ __forceinline__ float2 load_parts(const void *place) {
    uint64_t x;
    asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];" : "=l"(x) : "l"(place) : "memory");
    return {__uint_as_float(uint32_t(x)), __uint_as_float(x >> 32)};
}

/* A word whose last bit is set unless the parts are of this turn. */
__device__ __forceinline__ uint32_t staleness(float2 parts, uint32_t turn) {
    return __float_as_uint(parts.x) ^ mark_of(turn);
}
