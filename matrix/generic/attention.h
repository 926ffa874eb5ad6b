/* Multi-head self-attention within each utterance of a batch. The conventions are those of ops.h. */
#ifndef NERV_ATTENTION_H
#define NERV_ATTENTION_H

#include "matrix/generic/layout.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Each head has an equal share of the columns of q, k, v and y. For a head of width w and a frame t,
 *
 *     y[t] = the sum over s of dropout(softmax over s of (q[t] . k[s] + relative[t][s - t]) / sqrt(w)) v[s]
 *
 * where s runs over t's own chunk and `left_chunks` before it. No matrix of frames x frames is stored: the way back
 * works the weights out again from `log_sums`. Padding is written as zero. */
typedef struct {
    const nerv_layout *layout;
    const nerv_matrix *q, *k, *v, *y;
    const nerv_matrix *log_sums; /* real, a column per head; only the way back can make sense of it */
    int64_t heads;
    int64_t chunk, left_chunks; /* NERV_MAX_LAYOUT_ROWS stands for no bound */
    int64_t skipped;            /* the first frames of each utterance that are only keys, and whose y is zero */
    bool tf32;

    /* Optional. Each head has an equal share of its columns, which starts with the terms for s - t from -reach to
     * reach. Frames that are further away take the term at that end. */
    const nerv_matrix *relative;
    int64_t reach;

    double rate; /* of dropout, which draws from `key` and the optional `counter` as nerv_dropout does */
    uint64_t key;
    const nerv_matrix *counter;

    /* Given dy, it reads y and log_sums, and writes the others. d_relative comes with `relative`. */
    const nerv_matrix *dy, *dq, *dk, *dv, *d_relative;
} nerv_attention_args;
bool nerv_attend(const nerv_attention_args *args, nerv_error *err);

typedef struct {
    void (*attend)(const nerv_attention_args *args); /* finds d_relative zeroed */
} nerv_attention_kernels;

#ifdef __cplusplus
}
#endif
#endif
