/* The functions behind MATH(), in forms that vectorise. */
#ifndef NERV_VECTOR_MATH_H
#define NERV_VECTOR_MATH_H

#include <math.h>

/* glibc has vector versions of these, but declares them only under -ffast-math, which would lose NaN and -0. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#if __GLIBC_PREREQ(2, 35)
#define VECTORISED __attribute__((simd("notinbranch"), const))
VECTORISED double exp(double), log(double), log1p(double), cos(double), tanh(double), erf(double);
VECTORISED float logf(float), log1pf(float), cosf(float), tanhf(float), erff(float);
#endif
#endif

#ifdef NERV_ELEMENT_double
#define MATH(function) function
#else
#define MATH(function) function##f
#define expf inline_expf

/* exp is the inner loop of softmax and sigmoid, so it is inlined. exp(x) = 2^(n - 1) * 2 exp(r) with
 * |r| <= ln(2) / 2, where seven terms of the series leave 1 ulp. The first factor is a float for n up to 128, and is 0
 * at n = -126, so results below 1.7e-38 are 0. NaN passes through r. */
NERV_INLINE float inline_expf(float x) {
    const float ln2_high = 0.693359375F, ln2_low = -2.12194440e-4F;
    const float rounder = 0x1.8p23F + 126; /* leaves the first factor's exponent field in a sum's last bits */
    x = x < -87.3F ? -87.3F : x;
    x = x > 89 ? 89 : x;
    float rounded = x * (float)M_LOG2E + rounder, n = rounded - rounder;
    float r = x - n * ln2_high - n * ln2_low;
    float series = 2.F / 5040;
    series = series * r + 2.F / 720;
    series = series * r + 2.F / 120;
    series = series * r + 2.F / 24;
    series = series * r + 2.F / 6;
    series = series * r + 1;
    series = series * r + 2;
    series = series * r + 2;
    uint32_t bits;
    memcpy(&bits, &rounded, sizeof bits);
    bits <<= 23;
    float power;
    memcpy(&power, &bits, sizeof power);
    return series * power;
}
#endif

#endif
