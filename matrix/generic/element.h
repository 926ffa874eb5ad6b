/* The template's parameter. Each back end compiles its kernels once per type, with NERV_ELEMENT_float,
 * _double, _bf16 or _int defined; `elem` is then what is stored and `real` what is computed. */
#ifndef NERV_ELEMENT_H
#define NERV_ELEMENT_H

#include "matrix/generic/backend.h"
#include "matrix/generic/scalar.h"

#if defined(NERV_ELEMENT_float)
typedef float elem, real;
#define ELEM_TYPE NERV_FLOAT
#define ELEM_IS_REAL
#elif defined(NERV_ELEMENT_double)
typedef double elem, real;
#define ELEM_TYPE NERV_DOUBLE
#define ELEM_IS_REAL
#elif defined(NERV_ELEMENT_bf16)
typedef nerv_bf16 elem;
typedef float real;
#define ELEM_TYPE NERV_BF16
#elif defined(NERV_ELEMENT_int)
typedef int64_t elem;
typedef double real;
#define ELEM_TYPE NERV_INT
#endif

/* The name of the table of a family of layers' kernels, such as nerv_avx2_float_ctc. */
#define NERV_JOIN(a, b) a##_##b
#define NERV_JOIN_EXPANDED(a, b) NERV_JOIN(a, b)
#define NERV_FAMILY(name) NERV_JOIN_EXPANDED(NERV_KERNELS, name)

#define REAL_TYPE (sizeof(real) == sizeof(float) ? NERV_FLOAT : NERV_DOUBLE)

#if defined(NERV_ELEMENT_bf16)
NERV_INLINE real widen(elem x) { return nerv_from_bf16(x); }
NERV_INLINE elem narrow(real x) { return nerv_to_bf16(x); }
#elif defined(NERV_ELEMENT_int)
NERV_INLINE real widen(elem x) { return (real)x; }
NERV_INLINE elem narrow(real x) { return nerv_to_int(x); }
#else
NERV_INLINE real widen(elem x) { return x; }
NERV_INLINE elem narrow(real x) { return x; }
#endif

NERV_INLINE elem *row_of(const nerv_matrix *m, int64_t i) { return (elem *)m->data + i * m->stride; }
NERV_INLINE real *real_row_of(const nerv_matrix *m, int64_t i) { return (real *)m->data + i * m->stride; }

/* The row that nerv_gather reads for `row` shifted by `shift`. `bounds` has NULL data where there are none;
 * they are clamped to the source, so that wrong ones cannot read outside it. */
NERV_INLINE int64_t context_row(int64_t row, int64_t shift, const nerv_matrix *bounds, int64_t nrow) {
    row += shift;
    if (bounds->data) {
        const int64_t *range = (const int64_t *)nerv_at(bounds, row - shift, 0);
        row = row < range[0] ? range[0] : row >= range[1] ? nerv_max(range[1], 1) - 1 : row;
    }
    return nerv_max(0, nerv_min(row, nrow - 1));
}

/* The matrix itself, or one with NULL data for an optional operand that is absent. */
NERV_INLINE nerv_matrix optional(const nerv_matrix *m) { return m ? *m : nerv_wrap(NULL, ELEM_TYPE, NULL, 0, 0); }

#endif
