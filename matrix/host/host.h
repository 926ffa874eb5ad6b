/* What the host back end's files share. */
#ifndef NERV_HOST_H
#define NERV_HOST_H

#include "matrix/generic/backend.h"

typedef struct nerv_onednn_thread nerv_onednn_thread;

typedef struct {
    nerv_device base;
    bool onednn_for_float;
    nerv_onednn_thread *onednn[NERV_MAX_THREADS]; /* each made on first use */
} nerv_host;

/* Does part of a job: items [begin, end), on thread number `thread`. */
typedef void nerv_task(const void *job, int64_t begin, int64_t end, int thread);

/* Splits `count` items evenly over the device's threads. `cost` is the rough work per item, in additions;
 * a job too small to repay waking the others runs on the caller's thread. */
void nerv_parallel(const nerv_device *device, nerv_task *task, const void *job, int64_t count, int64_t cost);

/* Asks early for `count` elements from (row + 1, col), if the matrix is there and has that row. */
NERV_INLINE void prefetch_below(const nerv_matrix *m, int64_t row, int64_t col, int64_t count) {
    if (!m || !m->data || row + 1 >= m->nrow) return;
    const char *start = nerv_at(m, row + 1, col);
    for (int64_t at = 0; at < count * nerv_type_size(m->type); at += 64) __builtin_prefetch(start + at, 1);
}

/* c = alpha op(a) op(b) + beta c on the calling thread, by the fastest library; c is real. Only where the
 * device has fast_bf16 may a and b be bf16. `thread` picks the cache, so threads may call this side by side. */
bool nerv_host_gemm(const nerv_product_args *args, int thread);

void nerv_gemm_open(nerv_host *host);
void nerv_gemm_close(nerv_host *host);

bool nerv_onednn_gemm(const nerv_product_args *args, int thread);
void nerv_onednn_open(nerv_host *host);
void nerv_onednn_close(nerv_host *host);

#endif
