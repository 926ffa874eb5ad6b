/* Single elements of any type, and random bits; for host and device code alike. */
#ifndef NERV_SCALAR_H
#define NERV_SCALAR_H

#include "matrix/generic/matrix.h"

#include <string.h>

/* The upper half of a float. */
typedef uint16_t nerv_bf16;

NERV_INLINE float nerv_from_bf16(nerv_bf16 x) {
    uint32_t bits = (uint32_t)x << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Rounds to nearest, ties to even. */
NERV_INLINE nerv_bf16 nerv_to_bf16(float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    uint32_t pair; /* the instruction for two is four times as fast as that for one */
    asm("cvt.rn.bf16x2.f32 %0, %1, %1;" : "=r"(pair) : "f"(x));
    return (nerv_bf16)pair;
#else
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return (nerv_bf16)((x != x ? 0x7fc00000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
#endif
}

/* Truncates and saturates; NaN gives 0. */
NERV_INLINE int64_t nerv_to_int(double x) {
    return x >= 0x1p63 ? INT64_MAX : x <= -0x1p63 ? INT64_MIN : x != x ? 0 : (int64_t)x;
}

NERV_INLINE double nerv_read_as(nerv_type type, const void *data, int64_t offset) {
    switch (type) {
    case NERV_FLOAT: return ((const float *)data)[offset];
    case NERV_DOUBLE: return ((const double *)data)[offset];
    case NERV_BF16: return nerv_from_bf16(((const nerv_bf16 *)data)[offset]);
    default: return (double)((const int64_t *)data)[offset];
    }
}

NERV_INLINE double nerv_read(const nerv_matrix *m, int64_t row, int64_t col) {
    return nerv_read_as(m->type, m->data, row * m->stride + col);
}

NERV_INLINE void nerv_write(const nerv_matrix *m, int64_t row, int64_t col, double value) {
    void *element = nerv_at(m, row, col);
    switch (m->type) {
    case NERV_FLOAT: *(float *)element = (float)value; break;
    case NERV_DOUBLE: *(double *)element = value; break;
    case NERV_BF16: *(nerv_bf16 *)element = nerv_to_bf16((float)value); break;
    default: *(int64_t *)element = nerv_to_int(value); break;
    }
}

/* Element i of a matrix that is one row or one column. */
NERV_INLINE double nerv_read_vector(const nerv_matrix *m, int64_t i) {
    return m->nrow == 1 ? nerv_read(m, 0, i) : nerv_read(m, i, 0);
}

NERV_INLINE bool nerv_is_index(double value, int64_t limit) {
    return value >= 0 && value < (double)limit && value == (double)(int64_t)value;
}

/* Output n of the SplitMix64 generator seeded with `key`, which can be computed in any order. */
NERV_INLINE uint64_t nerv_random_bits(uint64_t key, uint64_t n) {
    uint64_t z = key + (n + 1) * UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

#endif
