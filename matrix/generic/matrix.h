/* The matrix: a row-major window on counted storage, on one device. */
#ifndef NERV_MATRIX_H
#define NERV_MATRIX_H

#include "matrix/generic/error.h"

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __CUDACC__
#define NERV_INLINE static __host__ __device__ __forceinline__
#else
#define NERV_INLINE static inline __attribute__((always_inline, unused))
#endif

/* NERV_BF16 is only stored: it is computed in float. NERV_INT is int64_t, for labels and indices. */
typedef enum { NERV_FLOAT, NERV_DOUBLE, NERV_BF16, NERV_INT, NERV_TYPE_COUNT } nerv_type;

extern const char *const nerv_type_names[NERV_TYPE_COUNT + 1]; /* ends in NULL */

typedef struct nerv_device nerv_device;
typedef struct nerv_storage nerv_storage;

/* Ops take `const nerv_matrix *` for outputs too: they change the elements, never the window. */
typedef struct {
    void *data;
    int64_t nrow, ncol;
    int64_t stride; /* elements from one row to the next */
    nerv_type type;
    nerv_device *device;
    nerv_storage *storage; /* NULL when the memory is the caller's */
} nerv_matrix;

NERV_INLINE int64_t nerv_type_size(nerv_type type) { return type == NERV_FLOAT ? 4 : type == NERV_BF16 ? 2 : 8; }

/* The type in which elements are computed, and in which sums and biases are kept. */
NERV_INLINE nerv_type nerv_real_type(nerv_type type) { return type == NERV_BF16 ? NERV_FLOAT : type; }

NERV_INLINE int64_t nerv_min(int64_t a, int64_t b) { return a < b ? a : b; }
NERV_INLINE int64_t nerv_max(int64_t a, int64_t b) { return a > b ? a : b; }
NERV_INLINE int64_t nerv_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
NERV_INLINE int64_t nerv_round_up(int64_t a, int64_t b) { return nerv_ceil_div(a, b) * b; }

NERV_INLINE bool nerv_is_empty(const nerv_matrix *m) { return m->nrow == 0 || m->ncol == 0; }

/* True when no gaps lie between the rows. */
NERV_INLINE bool nerv_is_dense(const nerv_matrix *m) { return m->stride == m->ncol || m->nrow <= 1; }

NERV_INLINE void *nerv_at(const nerv_matrix *m, int64_t row, int64_t col) {
    return (char *)m->data + (row * m->stride + col) * nerv_type_size(m->type);
}

/* An unchecked view that borrows m's reference; nerv_retain gives it one of its own. */
NERV_INLINE nerv_matrix nerv_block(const nerv_matrix *m, int64_t row, int64_t nrow, int64_t col, int64_t ncol) {
    nerv_matrix view = *m;
    view.nrow = nrow;
    view.ncol = ncol;
    if (!nerv_is_empty(&view)) view.data = nerv_at(m, row, col);
    return view;
}

NERV_INLINE nerv_matrix nerv_rows(const nerv_matrix *m, int64_t row, int64_t nrow) {
    return nerv_block(m, row, nrow, 0, m->ncol);
}

/* A dense matrix over the caller's memory, which lies on `device`. */
NERV_INLINE nerv_matrix nerv_wrap(nerv_device *device, nerv_type type, void *data, int64_t nrow, int64_t ncol) {
    nerv_matrix m = {data, nrow, ncol, ncol, type, device, NULL};
    return m;
}

/* Allocates a matrix whose elements are undefined. Host matrices are dense; a GPU's rows may be padded. */
bool nerv_alloc(nerv_matrix *m, nerv_device *device, nerv_type type, int64_t nrow, int64_t ncol, nerv_error *err);

void nerv_retain(const nerv_matrix *m);

/* Drops m's reference and empties it. A zeroed or released matrix may be released again. */
void nerv_release(nerv_matrix *m);

/* The number of matrices that hold m's storage. */
int64_t nerv_reference_count(const nerv_matrix *m);

/* A number that changes whenever m's storage may have been written, so that derived copies can be refreshed. */
uint64_t nerv_version(const nerv_matrix *m);

/* Tells nerv_version that m was written directly, without an op. */
void nerv_mark_written(const nerv_matrix *m);

/* Tells nerv_version that m's address is out of our hands: from now on it changes at each call. */
void nerv_mark_exposed(const nerv_matrix *m);

#ifdef __cplusplus
}
#endif
#endif
