/* Bytes from what Kaldi calls an rxfilename: a path, "-" for standard input, or "command |". Gzip is undone on
 * the way. Any command that reaches this file is run: lists refuse theirs when they are loaded. */
#ifndef NERV_INPUT_H
#define NERV_INPUT_H

#include "speech/io/buffer.h"
#include "speech/io/limits.h"

#include <stdio.h>
#include <zlib.h>

/* Belongs to one thread at a time. A zeroed input is closed. */
typedef struct {
    char *name;
    gzFile file;
    FILE *command; /* until it has been waited for */
    int64_t size;  /* of a plain file; -1 for streams and gzip */
    int64_t gzip_allowance;
    bool is_gzip_file, overgrown; /* the latter has passed NERV_MAX_GZIP_RATIO, and gives no more */
} nerv_input;

bool nerv_is_command(const char *name);

bool nerv_input_open(nerv_input *in, const char *name, nerv_error *err);

/* Abandons whatever is unread, and with it a command's exit status. */
void nerv_input_close(nerv_input *in);

/* False once a gzip file has unpacked to more than it may. */
bool nerv_input_may_go_on(nerv_input *in);

/* The next byte, or EOF; nerv_input_ended_well then tells the end from a failure. */
static inline int nerv_input_byte(nerv_input *in) {
    return in->file->have > 0 || nerv_input_may_go_on(in) ? gzgetc(in->file) : EOF;
}

static inline int nerv_input_peek(nerv_input *in) {
    int byte = nerv_input_byte(in);
    return byte == EOF ? EOF : gzungetc(byte, in->file);
}

/* After an EOF: fails if its cause was a read error, damaged gzip data or a command that failed. */
bool nerv_input_ended_well(nerv_input *in, nerv_error *err);

/* Reads up to `size` bytes, and returns how many. Fewer are an EOF. */
int64_t nerv_input_some(nerv_input *in, void *bytes, int64_t size);

/* Fails unless all `size` bytes are there. */
bool nerv_input_read(nerv_input *in, void *bytes, int64_t size, nerv_error *err);

/* Appends `size` bytes, or all that are left if that is -1. The buffer grows only as they arrive, and a stream
 * gives at most NERV_MAX_HELD_BYTES, so a size that a damaged file claims is safe to pass. */
bool nerv_input_append(nerv_input *in, nerv_buffer *buffer, int64_t size, nerv_error *err);

/* Fails if a plain file has fewer than `size` bytes left. */
bool nerv_input_check_left(nerv_input *in, int64_t size, nerv_error *err);

static inline int64_t nerv_input_offset(nerv_input *in) { return gztell(in->file); }

bool nerv_input_seek(nerv_input *in, int64_t offset, nerv_error *err);

/* Waits for a command that popen started, and fails unless it succeeded. */
bool nerv_wait_for_command(FILE *command, nerv_error *err);

/* Puts "place: " before err's message. Messages from this file name no place: callers know the key or line too. */
__attribute__((format(printf, 2, 3))) void nerv_place_error(nerv_error *err, const char *format, ...);

#define nerv_fail_at(err, ...) (nerv_place_error(err, __VA_ARGS__), false)

#endif
