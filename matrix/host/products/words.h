/* The vectors and words of the products that we work out by ourselves. The includer has element.h. */
#ifndef NERV_WORDS_H
#define NERV_WORDS_H

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64, REGISTERS = 32 };
#elif defined(__AVX2__)
enum { VECTOR_BYTES = 32, REGISTERS = 16 };
#else
enum { VECTOR_BYTES = 16, REGISTERS = 16 };
#endif

typedef real vector __attribute__((vector_size(VECTOR_BYTES)));

enum { VECTOR_LANES = VECTOR_BYTES / sizeof(real), LINE = 64 / sizeof(real) };

/* Both operands are made of words: a real each or, for a CPU with bf16 dot products, two neighbouring terms. */
#if defined(NERV_ELEMENT_bf16) && defined(__AVX512F__)
NERV_INLINE bool pairs_terms(void) { return __builtin_cpu_supports("avx512bf16"); }

NERV_INLINE vector add_pairs(vector sums, vector a, vector b) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}
#else
NERV_INLINE bool pairs_terms(void) { return false; }
NERV_INLINE vector add_pairs(vector sums, vector a, vector b) { return sums + a * b; }
#endif

NERV_INLINE int64_t words_for(int64_t terms) { return pairs_terms() ? nerv_ceil_div(terms, 2) : terms; }

NERV_INLINE real pair_of(elem first, elem second) {
    real word = 0;
    if (ELEM_TYPE == NERV_BF16) memcpy(&word, &(uint32_t){(uint32_t)first | (uint32_t)second << 16}, sizeof(uint32_t));
    return word;
}

/* The words of a row of `depth` terms, from 1. */
NERV_INLINE void pack_row(real *restrict dst, const elem *row, int64_t depth) {
    if (pairs_terms()) {
        dst[(depth - 1) / 2] = 0;
        memcpy(dst, row, (size_t)depth * sizeof(elem));
    } else {
#pragma omp simd
        for (int64_t k = 0; k < depth; k++) dst[k] = widen(row[k]);
    }
}

#endif
