/* Sparse matrices of float or double, in compressed sparse row form. They do not change once made.
 * A function that makes one leaves it zeroed on failure. */
#ifndef NERV_SPARSE_H
#define NERV_SPARSE_H

#include "matrix/generic/matrix.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Row i holds entries offsets[i] to offsets[i + 1] - 1, in order of column. Indices are 32-bit, as cuSPARSE's
 * products need, and lie in rows of floats so that the pool and recordings keep track of them. */
typedef struct {
    int64_t nrow, ncol, count;
    nerv_matrix offsets; /* 1 x (nrow + 1) */
    nerv_matrix columns; /* 1 x count */
    nerv_matrix values;  /* 1 x count; its device and type are those of the whole */
} nerv_sparse;

NERV_INLINE int32_t *nerv_sparse_offsets(const nerv_sparse *m) { return (int32_t *)m->offsets.data; }
NERV_INLINE int32_t *nerv_sparse_columns(const nerv_sparse *m) { return (int32_t *)m->columns.data; }

/* A zeroed or released matrix may be released again. */
void nerv_sparse_release(nerv_sparse *m);

/* Keeps the elements that are not zero. On a GPU this waits, to learn how many there are. */
bool nerv_sparse_from_dense(nerv_sparse *dst, const nerv_matrix *src, nerv_error *err);

bool nerv_sparse_to_dense(const nerv_matrix *dst, const nerv_sparse *src, nerv_error *err);

bool nerv_sparse_transpose(nerv_sparse *dst, const nerv_sparse *src, nerv_error *err);

/* c = alpha op(a) op(b) + beta c. With beta 0, c is not read. */
typedef struct {
    const nerv_matrix *c;
    const nerv_sparse *a;
    const nerv_matrix *b;
    bool transpose_a, transpose_b;
    double alpha, beta;
} nerv_sparse_product_args;
bool nerv_sparse_times_dense(const nerv_sparse_product_args *args, nerv_error *err);

/* dst = a b, which may store zeros where terms cancel. On a GPU this waits. */
bool nerv_sparse_times_sparse(nerv_sparse *dst, const nerv_sparse *a, const nerv_sparse *b, nerv_error *err);

/* ---- For back ends ---- */

/* Under the rules of nerv_kernels. Sparse inputs have at least one entry, a sparse output comes with room for its
 * offsets, and operands have been transposed already. */
typedef struct {
    void (*compress)(nerv_sparse *dst, const nerv_matrix *src);
    void (*expand)(const nerv_matrix *dst, const nerv_sparse *src);
    void (*transpose)(nerv_sparse *dst, const nerv_sparse *src);
    void (*times_dense)(const nerv_sparse_product_args *args);
    void (*times_sparse)(nerv_sparse *dst, const nerv_sparse *a, const nerv_sparse *b);
} nerv_sparse_kernels;

/* Gives a kernel's output room for `count` entries, or records a failure on the device. */
bool nerv_sparse_reserve(nerv_sparse *m, int64_t count);

/* The same where offsets[i + 1] holds the length of row i, which this turns into offsets. */
bool nerv_sparse_reserve_rows(nerv_sparse *m);

#ifdef __cplusplus
}
#endif
#endif
