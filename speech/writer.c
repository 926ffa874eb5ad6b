/* Writing a file in the background. */
#include "speech/writer.h"

#include "speech/file.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

static void insert_checksum(const nerv_buffer *contents, int64_t at) {
    const Bytef *bytes = (const Bytef *)contents->data;
    int64_t after = at + NERV_CHECKSUM_DIGITS;
    uint32_t checksum = crc32_z(crc32_z(0, bytes, at), bytes + after, contents->size - after);
    char digits[NERV_CHECKSUM_DIGITS + 1];
    snprintf(digits, sizeof digits, "%08x", checksum);
    memcpy(contents->data + at, digits, NERV_CHECKSUM_DIGITS);
}

static bool write_file(const char *path, const nerv_buffer *contents, nerv_error *err) {
    nerv_output out;
    bool ok = nerv_output_open(&out, path, err) && nerv_output_write(&out, contents->data, contents->size, err) &&
              nerv_output_commit(&out, err);
    nerv_output_discard(&out);
    return ok;
}

/* The name after `name` in a list, or without one the first; NULL at the end. */
static const char *next_name(const nerv_buffer *list, const char *name) {
    int64_t at = name ? name - list->data + (int64_t)strlen(name) + 1 : 0;
    return at < list->size ? list->data + at : NULL;
}

static void *write_all(void *argument) {
    nerv_writer *w = argument;
    const char *first = next_name(&w->paths, NULL);
    insert_checksum(&w->contents, w->checksum_at);
    w->ok = write_file(first, &w->contents, &w->failure);
    for (const char *path = first; w->ok && (path = next_name(&w->paths, path));)
        w->ok = nerv_link_over(path, first) || write_file(path, &w->contents, &w->failure);
    for (const char *path = NULL; w->ok && (path = next_name(&w->obsolete, path));) unlink(path);
    w->ended = true;
    return NULL;
}

bool nerv_writer_start(nerv_writer *writer, nerv_error *err) {
    writer->ended = false;
    errno = pthread_create(&writer->thread, NULL, write_all, writer);
    writer->started = errno == 0;
    return writer->started || nerv_fail(err, "cannot start a thread to write %s: %m", writer->paths.data);
}

bool nerv_writer_finish(nerv_writer *writer, nerv_error *err) {
    if (!writer->started) return true;
    pthread_join(writer->thread, NULL);
    writer->started = false;
    return writer->ok || nerv_fail(err, "%s", writer->failure.message);
}

void nerv_writer_free(nerv_writer *writer) {
    nerv_error ignored;
    nerv_writer_finish(writer, &ignored);
    nerv_buffer_free(&writer->contents);
    nerv_buffer_free(&writer->paths);
    nerv_buffer_free(&writer->obsolete);
}
