/* Takes a surveyed set to a device, one buffer of whole utterances at a time. While the caller trains on one buffer,
 * threads fill the next. The schedule fixes each utterance's place in advance, so the threads share nothing
 * that changes, and their number has no effect on the result. They never touch the device: all calls here are made
 * by the device's own thread.
 *
 *     nerv_loader_rewind
 *     while nerv_loader_receive gives a buffer:
 *         copy what has arrived; nerv_loader_advance; train on the copy, calling nerv_loader_poll now and then */
#ifndef NERV_LOADER_H
#define NERV_LOADER_H

#include "matrix/generic/transfer.h"
#include "speech/loader/augment.h"
#include "speech/loader/gpu_features.h"
#include "speech/loader/schedule.h"

#include <pthread.h>
#include <stdatomic.h>

/* The matrices of a buffer. One that the set has no use for has 0 columns. */
typedef enum {
    NERV_PART_FEATURES,
    NERV_PART_LABELS, /* this and the next two have nerv_target_rows for each utterance */
    NERV_PART_SHARES,
    NERV_PART_WEIGHTS,
    NERV_PART_BOUNDS, /* the rows of the frame's utterance, as nerv_gather takes them */
    NERV_PART_ORDER,  /* the rows in the order of training */
    NERV_PART_PICKS,  /* likewise the rows of the targets, unless batches are of single frames */
    NERV_PART_COUNT
} nerv_part;

extern const char *const nerv_part_names[NERV_PART_COUNT];

typedef struct {
    bool training; /* the pass is shuffled, dithered anew and augmented, by the key */
    uint64_t key;
    nerv_masking masking;
    int threads;
    int64_t skipped; /* batches, or single frames, to leave out; the loader's copy has those of the first buffer */
} nerv_pass;

/* Zeroed, it is closed. */
typedef struct {
    nerv_survey *survey;
    nerv_device *device;
    nerv_schedule schedule;
    nerv_transfer parts[NERV_PART_COUNT];
    nerv_gpu_features gpu; /* open where it makes the features */
    float *means;          /* of the set's columns, which masks leave behind */
    nerv_pass pass;

    /* The buffer that is on its way. */
    enum { NERV_LOADER_IDLE, NERV_LOADER_FILLING, NERV_LOADER_SENT } stage;
    int64_t rows[NERV_PART_COUNT];
    nerv_buffer queue; /* its placements; whole utterances go longest first, so that the threads end together */
    pthread_t thread;
    atomic_bool filled, cancelled;
    int64_t failed_row; /* of the first utterance that could not be read, or -1 */
    nerv_error failure;
} nerv_loader;

/* The survey must be complete, and outlive the loader. nerv_loader_close is due whether or not this succeeds. */
bool nerv_loader_open(nerv_loader *loader, nerv_survey *survey, const nerv_batching *batching, nerv_device *device,
                      nerv_error *err);

/* Abandons any pass in progress, and starts on the first buffer of another. */
bool nerv_loader_rewind(nerv_loader *loader, const nerv_pass *pass, nerv_error *err);

/* Sends the buffer to the device if it has been filled, or once it has if the caller `waits`. */
bool nerv_loader_poll(nerv_loader *loader, bool waits, nerv_error *err);

/* Waits until the buffer lies in the first `rows` of each part's `arrived`, unless the pass has ended. */
bool nerv_loader_receive(bool *received, nerv_loader *loader, nerv_error *err);

/* Starts on the next buffer. Ops that have been issued on what had arrived still see it; later ones must not look. */
bool nerv_loader_advance(nerv_loader *loader, nerv_error *err);

void nerv_loader_close(nerv_loader *loader);

#endif
