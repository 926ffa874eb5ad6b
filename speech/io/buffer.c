/* Growing buffers. */
#include "speech/io/buffer.h"

#include "matrix/generic/matrix.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool nerv_buffer_reserve(nerv_buffer *buffer, int64_t extra, nerv_error *err) {
    int64_t needed = buffer->size + extra + 1;
    if (needed <= buffer->capacity) return true;
    int64_t capacity = nerv_max(needed, buffer->capacity + buffer->capacity / 2 + 64);
    char *data = realloc(buffer->data, capacity);
    if (!data) return nerv_fail(err, "out of memory for a buffer of %" PRId64 " bytes", capacity);
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

bool nerv_buffer_append(nerv_buffer *buffer, const void *bytes, int64_t size, nerv_error *err) {
    if (!nerv_buffer_reserve(buffer, size, err)) return false;
    if (size > 0) memcpy(buffer->data + buffer->size, bytes, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
    return true;
}

void nerv_buffer_free(nerv_buffer *buffer) {
    free(buffer->data);
    *buffer = (nerv_buffer){0};
}
