/* Writes a large file on a thread of its own, atomically and with a checksum. */
#ifndef NERV_WRITER_H
#define NERV_WRITER_H

#include "speech/io/buffer.h"

#include <pthread.h>
#include <stdatomic.h>

enum { NERV_CHECKSUM_DIGITS = 8 };

/* Zeroed, it is idle. Only then may the caller touch its buffers, which keep their memory from file to file. */
typedef struct {
    nerv_buffer contents;
    int64_t checksum_at;  /* where in them the CRC-32 of all the other bytes goes, in hexadecimal */
    nerv_buffer paths;    /* each with its NUL: the file's name, and then any more that it is to have */
    nerv_buffer obsolete; /* likewise the files to remove, once it is on disk */

    bool started, ok;
    atomic_bool ended;
    pthread_t thread;
    nerv_error failure;
} nerv_writer;

bool nerv_writer_start(nerv_writer *writer, nerv_error *err);

/* Makes the writer idle: waits for the file in progress, if there is one, and reports what became of it. */
bool nerv_writer_finish(nerv_writer *writer, nerv_error *err);

void nerv_writer_free(nerv_writer *writer);

#endif
