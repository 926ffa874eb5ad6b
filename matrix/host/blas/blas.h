/* OpenBLAS, as the plug-in libnerv-blas.so gives it. */
#ifndef NERV_BLAS_H
#define NERV_BLAS_H

#include <cblas.h>

typedef struct {
    __typeof__(cblas_sgemm) *sgemm;
    __typeof__(cblas_dgemm) *dgemm;
    __typeof__(openblas_set_num_threads) *set_threads;
    __typeof__(openblas_get_corename) *core_name;
} nerv_blas;

extern const nerv_blas nerv_blas_plugin;

#endif
