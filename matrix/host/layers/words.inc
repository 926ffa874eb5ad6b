/* The vectors and register tiles of the products that layers work out by themselves. */

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64, TILE_ROWS = 8 };
#elif defined(__AVX2__)
enum { VECTOR_BYTES = 32, TILE_ROWS = 6 };
#else
enum { VECTOR_BYTES = 16, TILE_ROWS = 6 };
#endif

typedef real vector __attribute__((vector_size(VECTOR_BYTES)));

enum {
    LANES = VECTOR_BYTES / sizeof(real),
    PANEL = 2 * LANES, /* columns that are multiplied together */
    LINE = 64 / sizeof(real),
};

/* Both operands are made of words: a real each or, for a CPU with bf16 dot products, two neighbouring terms. */
#if defined(NERV_ELEMENT_bf16) && defined(__AVX512F__)
static bool pairs_terms(void) { return __builtin_cpu_supports("avx512bf16"); }

NERV_INLINE vector add_pairs(vector sums, vector a, vector b) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}
#else
static bool pairs_terms(void) { return false; }
NERV_INLINE vector add_pairs(vector sums, vector a, vector b) { return sums + a * b; }
#endif

NERV_INLINE real pair_of(elem first, elem second) {
    real word = 0;
    if (ELEM_TYPE == NERV_BF16) memcpy(&word, &(uint32_t){(uint32_t)first | (uint32_t)second << 16}, sizeof(uint32_t));
    return word;
}
