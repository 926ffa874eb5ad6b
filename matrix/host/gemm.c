/* Single-threaded products. Our own pool spreads a product's tiles over the cores. */
#include "matrix/host/host.h"

#include <cblas.h>
#include <pthread.h>
#include <stdio.h>

static void use_one_thread(void) { openblas_set_num_threads(1); }

static void cblas_gemm(const nerv_product_args *args) {
    /* Only now, since a program that embeds us may share the library. */
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, use_one_thread);
    const nerv_matrix *a = args->a, *b = args->b, *c = args->c;
    enum CBLAS_TRANSPOSE op_a = args->transpose_a ? CblasTrans : CblasNoTrans;
    enum CBLAS_TRANSPOSE op_b = args->transpose_b ? CblasTrans : CblasNoTrans;
    int m = (int)c->nrow, n = (int)c->ncol, k = (int)nerv_inner_size(args);
    if (a->type == NERV_DOUBLE)
        cblas_dgemm(CblasRowMajor, op_a, op_b, m, n, k, args->alpha, a->data, (int)a->stride, b->data, (int)b->stride,
                    args->beta, c->data, (int)c->stride);
    else
        cblas_sgemm(CblasRowMajor, op_a, op_b, m, n, k, (float)args->alpha, a->data, (int)a->stride, b->data,
                    (int)b->stride, (float)args->beta, c->data, (int)c->stride);
}

bool nerv_host_gemm(const nerv_product_args *args, int thread) {
#ifdef NERV_ONEDNN
    bool floats_too = ((const nerv_host *)args->a->device)->onednn_for_float;
    if (args->a->type == NERV_BF16 || (args->a->type == NERV_FLOAT && floats_too))
        return nerv_onednn_gemm(args, thread);
#endif
    (void)thread;
    cblas_gemm(args);
    return true;
}

void nerv_gemm_open(nerv_host *host) {
    nerv_device_info *info = &host->base.info;
    snprintf(info->libraries, sizeof info->libraries, "OpenBLAS (%s)", openblas_get_corename());
#ifdef NERV_ONEDNN
    nerv_onednn_open(host);
#endif
}

void nerv_gemm_close(nerv_host *host) {
#ifdef NERV_ONEDNN
    nerv_onednn_close(host);
#endif
    (void)host;
}
