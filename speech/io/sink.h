/* Bytes to what Kaldi calls a wxfilename: a path, "-" for standard output, or "| command". A file appears whole
 * when it is closed, and is gzipped if its name ends in ".gz". Messages name the sink. */
#ifndef NERV_SINK_H
#define NERV_SINK_H

#include "speech/file.h"
#include "speech/io/input.h"

/* A zeroed sink is closed. */
typedef struct {
    char *name;
    gzFile stream;
    nerv_output file;
    FILE *command;
    bool seekable;
    int64_t offset; /* bytes written so far */
} nerv_sink;

/* nerv_sink_close or nerv_sink_discard is due whether or not this succeeds. */
bool nerv_sink_open(nerv_sink *sink, const char *name, nerv_error *err);

bool nerv_sink_write(nerv_sink *sink, const void *bytes, int64_t size, nerv_error *err);
bool nerv_sink_flush(nerv_sink *sink, nerv_error *err);

/* Fails if anything could not be written, or if the command did. The sink is closed either way. */
bool nerv_sink_close(nerv_sink *sink, nerv_error *err);

/* Closes the sink, leaving a file as it was before. */
void nerv_sink_discard(nerv_sink *sink);

#endif
