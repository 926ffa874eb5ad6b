/* Single-threaded products through CBLAS and oneDNN. Our own pool spreads a product's tiles over the cores. */
#include "matrix/host/host.h"

#include <cblas.h>
#include <stdio.h>

static void cblas_gemm(const nerv_product_args *args) {
    const nerv_matrix *a = args->a, *b = args->b, *c = args->c;
    enum CBLAS_TRANSPOSE op_a = args->transpose_a ? CblasTrans : CblasNoTrans;
    enum CBLAS_TRANSPOSE op_b = args->transpose_b ? CblasTrans : CblasNoTrans;
    int m = (int)c->nrow, n = (int)c->ncol, k = (int)(args->transpose_a ? a->nrow : a->ncol);
    if (a->type == NERV_DOUBLE)
        cblas_dgemm(CblasRowMajor, op_a, op_b, m, n, k, args->alpha, a->data, (int)a->stride, b->data, (int)b->stride,
                    args->beta, c->data, (int)c->stride);
    else
        cblas_sgemm(CblasRowMajor, op_a, op_b, m, n, k, (float)args->alpha, a->data, (int)a->stride, b->data,
                    (int)b->stride, (float)args->beta, c->data, (int)c->stride);
}

static void open_cblas(nerv_device_info *info) {
    openblas_set_num_threads(1);
    snprintf(info->libraries, sizeof info->libraries, "OpenBLAS (%s)", openblas_get_corename());
}

bool nerv_host_gemm(const nerv_product_args *args, int thread) {
    (void)thread;
    cblas_gemm(args);
    return true;
}

void nerv_gemm_open(nerv_host *host) { open_cblas(&host->base.info); }

void nerv_gemm_close(nerv_host *host) { (void)host; }
