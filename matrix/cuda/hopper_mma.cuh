/* Hopper's warpgroup products (wgmma), in bf16 or tf32. */

/* Orders this thread's accesses to shared memory before those of the copy engine and the tensor cores. */
__device__ __forceinline__ void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/* Describes an operand in shared memory: 128-byte lines, swizzled in groups of 8. `box_bytes` is the distance
 * to the next 128 bytes of outputs, which counts only where lines run along the outputs. */
__device__ __forceinline__ uint64_t operand_descriptor(uint32_t address, uint64_t box_bytes) {
    constexpr uint64_t GROUP_BYTES = 8 * 128, SWIZZLE_128 = 1;
    return (address & 0x3ffff) >> 4 | box_bytes >> 4 << 16 | GROUP_BYTES >> 4 << 32 | SWIZZLE_128 << 62;
}

__device__ __forceinline__ void mma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void mma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/* Waits until at most PENDING commits are unfinished. */
template <int PENDING>
__device__ __forceinline__ void mma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

/* Keeps the compiler from moving uses of the accumulators across this point. */
template <int N>
__device__ __forceinline__ void pin_registers(float (&sums)[N]) {
#pragma unroll
    for (int i = 0; i < N; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

// clang-format off
#define NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define NAMES_16 NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_32 NAMES_16 \
    ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_64 NAMES_32 \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_80 NAMES_64 \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define NAMES_128 NAMES_80 \
    ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95" \
    ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
    ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_8(i) SUMS_4(i), SUMS_4(i + 4)
#define SUMS_16(i) SUMS_8(i), SUMS_8(i + 8)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 32)
#define SUMS_80(i) SUMS_64(i), SUMS_16(i + 64)
#define SUMS_128(i) SUMS_64(i), SUMS_64(i + 64)

#ifdef NERV_ELEMENT_bf16
#define SHAPE(n) "m64n" #n "k16.f32.bf16.bf16"
#define LAYOUTS(operands) ", " operands
#else
#define SHAPE(n) "m64n" #n "k8.f32.tf32.tf32"
#define LAYOUTS(operands)
#endif
#define MMA(n, count, operands, layouts, ...)                                                                          \
    asm volatile("wgmma.mma_async.sync.aligned." SHAPE(n) " {" NAMES_##count "}, " operands ", 1, 1, 1" layouts ";"    \
                 : SUMS_##count(0) : __VA_ARGS__)
// clang-format on

/* sums += a b, for 64 x N outputs and 32 bytes of the inner dimension. An operand is "across" when its lines run
 * along the outputs, which only bf16 allows. */
template <int N, int A_ACROSS, int B_ACROSS>
__device__ __forceinline__ void mma(float (&sums)[N / 2], uint64_t a, uint64_t b) {
#define INPUTS "l"(a), "l"(b), "n"(A_ACROSS), "n"(B_ACROSS)
    if constexpr (N == 64) MMA(64, 32, "%32, %33", LAYOUTS("%34, %35"), INPUTS);
    if constexpr (N == 128) MMA(128, 64, "%64, %65", LAYOUTS("%66, %67"), INPUTS);
    if constexpr (N == 160) MMA(160, 80, "%80, %81", LAYOUTS("%82, %83"), INPUTS);
    if constexpr (N == 256) MMA(256, 128, "%128, %129", LAYOUTS("%130, %131"), INPUTS);
#undef INPUTS
}

/* The same with `a` in registers: rows lane / 4 and 8 below it at word lane % 4, then 4 words on. */
template <int N, int B_ACROSS = 0>
__device__ __forceinline__ void mma(float (&sums)[N / 2], uint2 a_near, uint2 a_far, uint64_t b) {
#define INPUTS "r"(a_near.x), "r"(a_near.y), "r"(a_far.x), "r"(a_far.y), "l"(b), "n"(B_ACROSS)
    if constexpr (N == 16) MMA(16, 8, "{%8, %9, %10, %11}, %12", LAYOUTS("%13"), INPUTS);
    if constexpr (N == 32) MMA(32, 16, "{%16, %17, %18, %19}, %20", LAYOUTS("%21"), INPUTS);
    if constexpr (N == 64) MMA(64, 32, "{%32, %33, %34, %35}, %36", LAYOUTS("%37"), INPUTS);
    if constexpr (N == 128) MMA(128, 64, "{%64, %65, %66, %67}, %68", LAYOUTS("%69"), INPUTS);
    if constexpr (N == 160) MMA(160, 80, "{%80, %81, %82, %83}, %84", LAYOUTS("%85"), INPUTS);
    if constexpr (N == 256) MMA(256, 128, "{%128, %129, %130, %131}, %132", LAYOUTS("%133"), INPUTS);
#undef INPUTS
}
