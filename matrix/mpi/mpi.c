/* The ranks of a job, through MPI. MPI is one per process, and so is the state here.
 *
 * All calls are non-blocking ones. MPI moves data only while it is being called, so a thread of ours keeps calling it
 * during sums that run beside other work; and MPI's own waits spin, whereas ours soon sleep. */
#include "matrix/generic/ranks.h"

#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SPIN_NANOSECONDS = 200000, NAP_NANOSECONDS = 50000, BACKGROUND_NAP_NANOSECONDS = 500000 };
enum { STOPPED_BY_SIGNAL = 128 }; /* statuses from this on are no failures: the ranks have agreed to stop */
enum { MOST_AT_ONCE = 1 << 28 };  /* MPI counts in int */

/* A sum that is under way. */
typedef struct pending {
    MPI_Request request;
    nerv_matrix result; /* retained */
    struct pending *next;
    _Alignas(double) char terms[]; /* not all of Open MPI's algorithms work in place */
} pending;

static struct {
    nerv_ranks ranks;
    pthread_mutex_t lock; /* around MPI, and all below */
    pthread_cond_t has_work;
    pending *sums;
    bool busy; /* one of them may be unfinished */
    int background_status;

    /* A rank that exits tells the next one how many calls it has made, so that none waits for it in vain. */
    int64_t calls, calls_of_previous;
    MPI_Request farewell;
} job = {.lock = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER};

#define LOCKED(call) (pthread_mutex_lock(&job.lock), unlock_with(call))

static int unlock_with(int status) {
    pthread_mutex_unlock(&job.lock);
    return status;
}

static bool succeeded(int status, nerv_error *err) {
    if (status == MPI_SUCCESS) return true;
    char message[MPI_MAX_ERROR_STRING];
    int length;
    LOCKED(MPI_Error_string(status, message, &length));
    return nerv_fail(err, "MPI failed: %s", message);
}

static int neighbour(int distance) { return (job.ranks.rank + job.ranks.size + distance) % job.ranks.size; }

/* ---- Waiting ---- */

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static void nap(long nanoseconds) { nanosleep(&(struct timespec){0, nanoseconds}, NULL); }

static bool wait_for(MPI_Request *request, nerv_error *err) {
    for (int64_t start = now();;) {
        int done, left;
        if (!succeeded(LOCKED(MPI_Test(request, &done, MPI_STATUS_IGNORE)), err)) return false;
        if (done) return true;
        if (now() - start < SPIN_NANOSECONDS) continue;
        if (!succeeded(LOCKED(MPI_Test(&job.farewell, &left, MPI_STATUS_IGNORE)), err)) return false;
        if (left && job.calls_of_previous < job.calls)
            return nerv_fail(err, "rank %d has ended; all ranks need to take every step together", neighbour(-1));
        nap(NAP_NANOSECONDS);
    }
}

/* Sees a call through, given the status with which it began. */
static bool complete(int status, MPI_Request *request, nerv_error *err) {
    job.calls++;
    return succeeded(status, err) && wait_for(request, err);
}

static void *keep_sums_moving(void *unused) {
    (void)unused;
    for (;;) {
        pthread_mutex_lock(&job.lock);
        while (!job.busy) pthread_cond_wait(&job.has_work, &job.lock);
        job.busy = false;
        for (pending *sum = job.sums; sum && job.background_status == MPI_SUCCESS; sum = sum->next) {
            int done = 0;
            job.background_status = MPI_Test(&sum->request, &done, MPI_STATUS_IGNORE);
            job.busy |= !done;
        }
        pthread_mutex_unlock(&job.lock);
        nap(BACKGROUND_NAP_NANOSECONDS);
    }
    return NULL;
}

/* ---- The calls ---- */

static bool gather(void *all, const void *own, int bytes, nerv_error *err) {
    MPI_Request request;
    return complete(LOCKED(MPI_Iallgather(own, bytes, MPI_BYTE, all, bytes, MPI_BYTE, MPI_COMM_WORLD, &request)),
                    &request, err);
}

static bool broadcast(void *data, int64_t bytes, int root, nerv_error *err) {
    for (int64_t done = 0; done < bytes; done += MOST_AT_ONCE) {
        MPI_Request request;
        int count = (int)nerv_min(MOST_AT_ONCE, bytes - done);
        if (!complete(LOCKED(MPI_Ibcast((char *)data + done, count, MPI_BYTE, root, MPI_COMM_WORLD, &request)),
                      &request, err))
            return false;
    }
    return true;
}

/* After a failure MPI may still use a sum's memory, so that is never freed. */
static bool end_sum(pending *sum, nerv_error *err) {
    if (!wait_for(&sum->request, err)) return false;
    nerv_release(&sum->result);
    free(sum);
    return true;
}

static bool sum_row(const nerv_matrix *row, bool waits, nerv_error *err) {
    size_t bytes = (size_t)(row->ncol * nerv_type_size(row->type));
    pending *sum = malloc(sizeof *sum + bytes);
    if (!sum) return nerv_fail(err, "out of memory for a sum over ranks: %.1f MB asked for", (double)bytes / 1e6);
    memcpy(sum->terms, row->data, bytes);
    sum->result = *row;
    nerv_retain(row);
    job.calls++;
    pthread_mutex_lock(&job.lock);
    int status = MPI_Iallreduce(sum->terms, row->data, (int)row->ncol, row->type == NERV_FLOAT ? MPI_FLOAT : MPI_DOUBLE,
                                MPI_SUM, MPI_COMM_WORLD, &sum->request);
    if (!waits && status == MPI_SUCCESS) {
        sum->next = job.sums, job.sums = sum, job.busy = true;
        pthread_cond_signal(&job.has_work);
    }
    return succeeded(unlock_with(status), err) && (!waits || end_sum(sum, err));
}

static bool sum_matrix(const nerv_matrix *m, bool waits, nerv_error *err) {
    nerv_matrix all = *m;
    all.stride = all.ncol = m->nrow * m->ncol, all.nrow = 1;
    for (int64_t done = 0; done < all.ncol; done += MOST_AT_ONCE) {
        nerv_matrix row = nerv_block(&all, 0, 1, done, nerv_min(MOST_AT_ONCE, all.ncol - done));
        if (!sum_row(&row, waits, err)) return false;
    }
    return true;
}

static bool await_sums(nerv_error *err) {
    pthread_mutex_lock(&job.lock);
    pending *sum = job.sums;
    job.sums = NULL;
    if (!succeeded(unlock_with(job.background_status), err)) return false;
    for (pending *next; sum; sum = next) {
        next = sum->next;
        if (!end_sum(sum, err)) return false;
    }
    return true;
}

/* ---- The beginning and the end ---- */

static void abort_all(int status) { LOCKED(MPI_Abort(MPI_COMM_WORLD, status)); }

static void leave(int status, void *unused) {
    (void)unused;
    if (status > 0 && status < STOPPED_BY_SIGNAL) abort_all(status);
    MPI_Request sent;
    nerv_error err;
    if (!succeeded(LOCKED(MPI_Isend(&job.calls, 1, MPI_INT64_T, neighbour(1), 0, MPI_COMM_WORLD, &sent)), &err) ||
        !wait_for(&sent, &err) || !wait_for(&job.farewell, &err))
        abort_all(EXIT_FAILURE);
    pthread_mutex_lock(&job.lock); /* for good */
    MPI_Finalize();
}

bool nerv_mpi_plugin_open(const nerv_ranks **ranks, nerv_error *err) {
    *ranks = &job.ranks;
    if (job.ranks.size > 0) return true;
    /* Below four ranks Open MPI would sum along a tree, which uses each link in one direction at a time. */
    setenv("OMPI_MCA_coll_libnbc_iallreduce_algorithm", "rabenseifner", 0);
    int provided;
    if (MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided) != MPI_SUCCESS)
        return nerv_fail(err, "MPI does not start");
    if (provided < MPI_THREAD_SERIALIZED) return nerv_fail(err, "this MPI takes no calls from a second thread");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    pthread_t thread;
    if (pthread_create(&thread, NULL, keep_sums_moving, NULL) != 0) return nerv_fail(err, "a thread does not start");
    pthread_detach(thread);
    job.ranks = (nerv_ranks){0, 0, gather, broadcast, sum_matrix, await_sums, abort_all};
    MPI_Comm_rank(MPI_COMM_WORLD, &job.ranks.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.ranks.size);
    on_exit(leave, NULL);
    return succeeded(MPI_Irecv(&job.calls_of_previous, 1, MPI_INT64_T, neighbour(-1), 0, MPI_COMM_WORLD, &job.farewell),
                     err);
}
