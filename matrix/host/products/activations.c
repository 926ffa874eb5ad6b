/* The last step of a product: its sums, which are still in the cache, go through the activation into the output. */
#include "matrix/generic/element.h"
#include "matrix/host/vector_math.h"

#include "matrix/generic/formulas.h"
#include "matrix/host/products/products.h"

NERV_INLINE void activate(nerv_map_op op, const nerv_matrix *result, const nerv_matrix *aux, const nerv_matrix *sums,
                          int64_t row, int64_t col) {
    const int64_t ncol = sums->ncol;
    for (int64_t i = 0; i < sums->nrow; i++) {
        elem *dst = row_of(result, row + i) + col;
        const elem *second = row_of(aux, row + i) + col;
        const real *sum = real_row_of(sums, i);
#pragma omp simd
        for (int64_t j = 0; j < ncol; j++) dst[j] = narrow(map_formula(op, sum[j], widen(second[j]), 0, 0));
    }
}

void store_activated(const nerv_product_args *args, const nerv_matrix *sums, int64_t row, int64_t col) {
    const nerv_matrix *aux = args->aux ? args->aux : args->c;
    if (args->sums) activate(NERV_MAP_identity, args->sums, aux, sums, row, col);
    switch (args->activation) {
#define MAP_OP(name, inputs, scalars, formula)                                                                         \
    case NERV_MAP_##name:                                                                                              \
        if ((scalars) == 0) activate(NERV_MAP_##name, args->c, aux, sums, row, col);                                   \
        break;
#include "matrix/generic/map_ops.def"
#undef MAP_OP
    default: break;
    }
}
