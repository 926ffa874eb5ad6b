/* Work that the processes of one job (its ranks) do together: on host memory through the MPI plug-in, and between
 * GPUs through NCCL. Every rank has to make the same calls in the same order, and all get the same bits. */
#ifndef NERV_RANKS_H
#define NERV_RANKS_H

#include "matrix/generic/matrix.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What the MPI plug-in gives. It lasts until the process exits, and a failure then ends all ranks. */
typedef struct {
    int rank, size;
    bool (*gather)(void *all, const void *own, int bytes, nerv_error *err); /* `all` has room for each rank's */
    bool (*broadcast)(void *data, int64_t bytes, int root, nerv_error *err);
    bool (*sum)(const nerv_matrix *m, bool waits, nerv_error *err); /* see nerv_sum_ranks */
    bool (*await_sums)(nerv_error *err);
    void (*abort)(int status);
} nerv_ranks;

/* Starts MPI, on the one thread that will use it. */
bool nerv_open_ranks(const nerv_ranks **ranks, nerv_error *err);

/* The MPI plug-in's entry point. */
bool nerv_mpi_plugin_open(const nerv_ranks **ranks, nerv_error *err);

/* NCCL, as a back end gives it. Each records its own failure. */
enum { NERV_LINK_ID_BYTES = 128 };
typedef struct {
    void (*load)(nerv_device *device);
    void (*make_id)(nerv_device *device, char id[NERV_LINK_ID_BYTES]);
    void (*connect)(nerv_device *device, const char id[NERV_LINK_ID_BYTES], int rank, int size);
    void (*sum)(const nerv_matrix *m, unsigned lanes); /* on a queue of its own, behind the lanes whose bits are set */
    void (*join)(nerv_device *device);                 /* makes the current lane wait for that queue */
} nerv_links;

/* Loads what links a GPU to others, or says why there is nothing. Other ranks take no part in this. */
bool nerv_load_links(nerv_device *device, nerv_error *err);

/* Links the GPUs of all ranks, which have to be distinct. */
bool nerv_link_gpus(const nerv_ranks *ranks, nerv_device *device, nerv_error *err);

/* Replaces a dense real matrix, on the host or a linked GPU, by its sum over the ranks. Unless the caller `waits`, the
 * sum follows all lanes and runs beside later ops, which must leave the matrix alone until nerv_await_sums.
 * On a GPU both calls only order its work, and can be recorded. */
bool nerv_sum_ranks(const nerv_ranks *ranks, const nerv_matrix *m, bool waits, nerv_error *err);
bool nerv_await_sums(const nerv_ranks *ranks, nerv_device *device, nerv_error *err);

/* Lays a matrix over the columns of `row` from `*offset`, as nerv_alloc would lay it out, so that one sum serves many.
 * It moves the offset on to where another may start. The row is not checked, and may have NULL data. */
nerv_matrix nerv_carve(const nerv_matrix *row, int64_t *offset, int64_t nrow, int64_t ncol);

#ifdef __cplusplus
}
#endif
#endif
