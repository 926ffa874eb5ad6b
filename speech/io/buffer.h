/* A growing run of bytes, which also serves as an array of anything. A zeroed buffer is empty. */
#ifndef NERV_BUFFER_H
#define NERV_BUFFER_H

#include "matrix/generic/error.h"

#include <stdint.h>

typedef struct {
    char *data;
    int64_t size, capacity;
} nerv_buffer;

/* Makes room for `extra` bytes after the last, and one more for a terminator. The data may move. */
bool nerv_buffer_reserve(nerv_buffer *buffer, int64_t extra, nerv_error *err);

/* Leaves a NUL after the new end, so that text in a buffer is a C string. */
bool nerv_buffer_append(nerv_buffer *buffer, const void *bytes, int64_t size, nerv_error *err);

void nerv_buffer_free(nerv_buffer *buffer);

#endif
