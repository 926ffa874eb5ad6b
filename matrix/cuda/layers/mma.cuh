/* A warp's product on the tensor cores of sm_80 and later, in bf16 or tf32. */

/* The tensor cores ignore the last 13 bits of a float, so this rounds it. */
__device__ __forceinline__ uint4 rounded(uint4 x) {
#ifdef NERV_ELEMENT_float
    for (uint32_t *word : {&x.x, &x.y, &x.z, &x.w})
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(*word) : "f"(__uint_as_float(*word)));
#endif
    return x;
}

/* Two bf16 in a word, with the first in its low half. */
[[maybe_unused]] __device__ __forceinline__ uint32_t bf16_pair(float first, float second) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

/* Adds 16 rows times 8 columns, of 32 bytes of terms each. Lane l has words l % 4 and l % 4 + 4 of those: in `rows`, of
 * rows l / 4 and l / 4 + 8 in turn, and in `first` and `second`, of column l / 4. sums[2 i + j] is then that of row
 * l / 4 + 8 i and column l % 4 * 2 + j. */
__device__ __forceinline__ void multiply_add(float (&sums)[4], uint4 rows, uint32_t first, uint32_t second) {
    asm("mma.sync.aligned."
#ifdef NERV_ELEMENT_bf16
        "m16n8k16.row.col.f32.bf16.bf16.f32"
#else
        "m16n8k8.row.col.f32.tf32.tf32.f32"
#endif
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(rows.x), "r"(rows.y), "r"(rows.z), "r"(rows.w), "r"(first), "r"(second));
}
