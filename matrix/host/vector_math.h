/* The functions behind MATH(), in forms that vectorise. */
#ifndef NERV_VECTOR_MATH_H
#define NERV_VECTOR_MATH_H

#include <math.h>

/* glibc has vector versions of these, but declares them only under -ffast-math, which would lose NaN and -0. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#if __GLIBC_PREREQ(2, 35)
#define VECTORISED __attribute__((simd("notinbranch"), const))
VECTORISED double exp(double), log(double), cos(double), tanh(double);
VECTORISED float logf(float), cosf(float), tanhf(float);
#endif
#endif

#ifdef NERV_ELEMENT_double
#define MATH(function) function
#else
#define MATH(function) function##f
#define expf inline_expf

NERV_INLINE float power_of_two(int32_t exponent) {
    int32_t bits = (exponent + 127) << 23;
    float power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

/* exp is the inner loop of softmax and sigmoid, so it is inlined. exp(x) = 2^n exp(r) with |r| <= ln(2) / 2,
 * where seven terms of the series leave 1 ulp. Results below the smallest normal float are 0. */
NERV_INLINE float inline_expf(float x) {
    const float lowest = -87.33654F, ln2_high = 0.693359375F, ln2_low = -2.12194440e-4F, rounder = 0x1.8p23F;
    float clamped = x > lowest ? x : lowest;
    clamped = clamped < 89 ? clamped : 89;
    float n = clamped * (float)M_LOG2E + rounder - rounder;
    float r = clamped - n * ln2_high - n * ln2_low;
    float series = 1.F / 5040;
    series = series * r + 1.F / 720;
    series = series * r + 1.F / 120;
    series = series * r + 1.F / 24;
    series = series * r + 1.F / 6;
    series = series * r + 1.F / 2;
    series = series * r + 1;
    series = series * r + 1;
    int32_t half = (int32_t)n >> 1; /* 2^128 does not fit one float */
    float result = series * power_of_two(half) * power_of_two((int32_t)n - half);
    return x >= lowest ? result : x != x ? x : 0;
}
#endif

#endif
