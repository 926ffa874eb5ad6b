/* How the blocks of a running kernel pass elements to one another. Each place is written once, and until then has all
 * its bits set, which is a NaN that no arithmetic gives. A reader repeats its load until no element looks so. The
 * data is its own flag, so it needs no fence or barrier and arrives after one trip through the second cache. */

constexpr uint32_t UNWRITTEN = sizeof(elem) == 2 ? 0xffff : 0xffffffff;

NERV_INLINE void share(elem *place, real value) {
#ifdef __CUDA_ARCH__
#ifdef NERV_ELEMENT_bf16
    asm volatile("st.relaxed.gpu.global.b16 [%0], %1;" ::"l"(place), "h"(narrow(value)) : "memory");
#else
    uint32_t bits = min(__float_as_uint(value), UNWRITTEN - 1); /* a state may hold any NaN, and is only copied */
    asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(place), "r"(bits) : "memory");
#endif
#endif
}

[[maybe_unused]] __device__ __forceinline__ uint4 load_shared_pack(const elem *place) {
    uint4 x;
    asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
                 : "l"(place)
                 : "memory");
    return x;
}

/* Looks through packs for an element that has not been written. */
struct Inspection {
    uint32_t largest = 0; /* as bits, at each place in a word */

    __device__ __forceinline__ void add(uint4 x) {
        if (sizeof(elem) == 2)
            largest = __vimax3_u16x2(__vimax3_u16x2(largest, x.x, x.y), x.z, x.w);
        else
            largest = __vimax3_u32(__vimax3_u32(largest, x.x, x.y), x.z, x.w);
    }

    __device__ __forceinline__ bool is_complete() const {
        return (largest & UNWRITTEN) != UNWRITTEN && largest >> 16 * (sizeof(elem) == 2) != UNWRITTEN;
    }
};
