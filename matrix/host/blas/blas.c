#include "matrix/host/blas/blas.h"

const nerv_blas nerv_blas_plugin = {cblas_sgemm, cblas_dgemm, openblas_set_num_threads, openblas_get_corename};
