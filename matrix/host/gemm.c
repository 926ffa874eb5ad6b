/* Single-threaded products. Our own pool spreads a product's tiles over the cores. */
#include "matrix/host/host.h"

#include "matrix/generic/plugin.h"
#include "matrix/host/blas/blas.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static const nerv_blas *blas;  /* NULL if it does not load ... */
static char blas_failure[512]; /* ... for this reason */

static void load_once(void) {
    blas = nerv_plugin_symbol("libnerv-blas.so", "nerv_blas_plugin");
    if (blas)
        blas->set_threads(1);
    else
        snprintf(blas_failure, sizeof blas_failure, "%s", dlerror());
}

static bool load_blas(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return blas != NULL;
}

static bool cblas_gemm(const nerv_product_args *args) {
    if (!load_blas()) {
#pragma omp critical(nerv_blas_failure)
        nerv_device_fail(args->a->device, "OpenBLAS does not load: %s", blas_failure);
        return false;
    }
    const nerv_matrix *a = args->a, *b = args->b, *c = args->c;
    enum CBLAS_TRANSPOSE op_a = args->transpose_a ? CblasTrans : CblasNoTrans;
    enum CBLAS_TRANSPOSE op_b = args->transpose_b ? CblasTrans : CblasNoTrans;
    int m = (int)c->nrow, n = (int)c->ncol, k = (int)nerv_inner_size(args);
    if (a->type == NERV_DOUBLE)
        blas->dgemm(CblasRowMajor, op_a, op_b, m, n, k, args->alpha, a->data, (int)a->stride, b->data, (int)b->stride,
                    args->beta, c->data, (int)c->stride);
    else
        blas->sgemm(CblasRowMajor, op_a, op_b, m, n, k, (float)args->alpha, a->data, (int)a->stride, b->data,
                    (int)b->stride, (float)args->beta, c->data, (int)c->stride);
    return true;
}

bool nerv_host_gemm(const nerv_product_args *args, int thread) {
#ifdef NERV_ONEDNN
    bool floats_too = ((const nerv_host *)args->a->device)->onednn_for_float;
    if (args->a->type == NERV_BF16 || (args->a->type == NERV_FLOAT && floats_too))
        return nerv_onednn_gemm(args, thread);
#endif
    (void)thread;
    return cblas_gemm(args);
}

void nerv_gemm_open(nerv_host *host) {
    nerv_device_info *info = &host->base.info;
    /* Without this variable, which a program that embeds us lacks, OpenBLAS starts a thread per core as it loads.
     * It then waits for a product that needs it; those of inference seldom do. */
    const char *core = !getenv("OPENBLAS_NUM_THREADS") ? "on demand" : load_blas() ? blas->core_name() : "missing";
    snprintf(info->libraries, sizeof info->libraries, "OpenBLAS (%s)", core);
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
