/* Sums along a row, in a form that vectorises well. The includer has element.h. */
#ifndef NERV_LANES_H
#define NERV_LANES_H

enum { SUM_BLOCK = 2048 }; /* terms that are added up before they join a double */

/* A reduction runs in this many independent lanes, since one vector would wait on its own last result. */
enum { LANES = 128 / sizeof(real) };

NERV_INLINE real sum_of_lanes(real *lanes) {
#pragma GCC unroll 8
    for (int half = LANES / 2; half > 0; half /= 2)
        for (int k = 0; k < half; k++) lanes[k] += lanes[k + half];
    return lanes[0];
}

/* Sets the double `result` to the sum of `term` over j in [0, count). */
#define BLOCKED_SUM(result, count, term)                                                                               \
    do {                                                                                                               \
        int64_t whole = (count) / LANES * LANES;                                                                       \
        real tail = 0;                                                                                                 \
        if (whole < (count)) {                                                                                         \
            _Pragma("omp simd reduction(+ : tail)") for (int64_t j = whole; j < (count); j++) tail += (term);          \
        }                                                                                                              \
        (result) = tail;                                                                                               \
        for (int64_t start = 0; start < whole;) {                                                                      \
            real lanes[LANES] = {0};                                                                                   \
            for (int64_t stop = nerv_min(start + SUM_BLOCK, whole); start < stop; start += LANES)                      \
                _Pragma("omp simd") for (int64_t k = 0; k < LANES; k++) {                                              \
                    int64_t j = start + k;                                                                             \
                    lanes[k] += (term);                                                                                \
                }                                                                                                      \
            (result) += sum_of_lanes(lanes);                                                                           \
        }                                                                                                              \
    } while (0)

#endif
