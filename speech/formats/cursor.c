/* Walking and seeking in archives. An archive is a run of keys, each followed by a space and an object. */
#include "speech/formats/cursor.h"

#include "speech/io/lines.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

enum { MAX_ROWS_CUT = 3 };

/* Closes the input too: after a failure nobody knows where it stands. */
static bool fail_here(nerv_cursor *cursor, nerv_error *err) {
    const char *name = cursor->shown.size > 0 ? cursor->shown.data : "";
    if (cursor->key.size > 0)
        nerv_place_error(err, "%s: key \"%s\" at offset %" PRId64, name, cursor->key.data, cursor->offset);
    else if (cursor->offset > 0)
        nerv_place_error(err, "%s: at offset %" PRId64, name, cursor->offset);
    else
        nerv_place_error(err, "%s", name);
    nerv_input_close(&cursor->input);
    return false;
}

static bool set_text(nerv_buffer *buffer, const char *text, nerv_error *err) {
    buffer->size = 0;
    return nerv_buffer_append(buffer, text, (int64_t)strlen(text), err);
}

static bool read_header(nerv_cursor *cursor, nerv_content content, nerv_error *err) {
    if (!nerv_read_header(&cursor->object, &cursor->input, content, err)) return false;
    cursor->extent = (nerv_extent){0, cursor->object.nrow, 0, cursor->object.ncol};
    cursor->rows_cut = 0;
    return true;
}

/* ---- By entry ---- */

static bool apply_range(nerv_cursor *cursor, const nerv_range *range, nerv_error *err) {
    int64_t nrow = cursor->object.nrow, ncol = cursor->object.ncol;
    int64_t row_end = range->last_row < 0 ? nrow : range->last_row + (int64_t)1;
    int64_t col_end = range->last_col < 0 ? ncol : range->last_col + (int64_t)1;
    if (row_end > nrow + MAX_ROWS_CUT || (range->last_row >= 0 && range->first_row >= nrow))
        return nerv_fail(err, "the range asks for rows %d to %d, but there are %" PRId64, range->first_row,
                         range->last_row, nrow);
    if (col_end > ncol)
        return nerv_fail(err, "the range asks for columns %d to %d, but there are %" PRId64, range->first_col,
                         range->last_col, ncol);
    cursor->rows_cut = nerv_max(0, row_end - nrow);
    cursor->extent = (nerv_extent){range->first_row, row_end - cursor->rows_cut - range->first_row, range->first_col,
                                   col_end - range->first_col};
    return true;
}

/* A command has to run to its end before we know that it succeeded. */
static bool finish_command(nerv_cursor *cursor, nerv_error *err) {
    if (!cursor->input.command) return true;
    while (nerv_input_byte(&cursor->input) != EOF) continue;
    return nerv_input_ended_well(&cursor->input, err);
}

bool nerv_cursor_seek(nerv_cursor *cursor, const nerv_index *index, int64_t number, nerv_content content,
                      nerv_error *err) {
    const nerv_entry *entry = nerv_index_entry(index, number);
    const char *name = nerv_index_value(index, number);
    cursor->offset = entry->offset;
    if (!set_text(&cursor->shown, name, err)) return false;
    if (index->spool.file) name = index->spool.path;
    nerv_input *in = &cursor->input;
    if (in->file && (nerv_is_command(name) || strcmp(in->name, name) != 0)) nerv_input_close(in);
    return (set_text(&cursor->key, nerv_name(&index->keys, number), err) &&
            (in->file || nerv_input_open(in, name, err)) && nerv_input_seek(in, entry->offset, err) &&
            read_header(cursor, content, err) && finish_command(cursor, err) &&
            (entry->range < 0 || apply_range(cursor, (const nerv_range *)index->ranges.data + entry->range, err))) ||
           fail_here(cursor, err);
}

/* ---- In order ---- */

bool nerv_cursor_open(nerv_cursor *cursor, const char *archive, nerv_error *err) {
    nerv_cursor_free(cursor);
    cursor->object.held = true; /* there is no payload to skip yet */
    return (set_text(&cursor->shown, archive, err) && nerv_input_open(&cursor->input, archive, err)) ||
           fail_here(cursor, err);
}

/* Leaves the key empty at the end of the archive. A line end after the key belongs to a text object. */
static bool read_key(nerv_cursor *cursor, nerv_error *err) {
    nerv_input *in = &cursor->input;
    char text[NERV_MAX_KEY_BYTES + 1], *key;
    int byte;
    do {
        int length = 0;
        while (isspace(nerv_input_peek(in))) nerv_input_byte(in);
        int64_t start = nerv_input_offset(in);
        for (; (byte = nerv_input_peek(in)) > ' ' && length < NERV_MAX_KEY_BYTES; length++)
            text[length] = (char)nerv_input_byte(in);
        text[length] = '\0';
        key = nerv_skip_byte_order_mark(text);
        if (byte > ' ')
            return nerv_fail(err, "the key at offset %" PRId64 " has over %d bytes; a space needs to end it", start,
                             NERV_MAX_KEY_BYTES);
        if (byte != EOF && !isspace(byte))
            return nerv_fail(err, "found the byte 0x%02x in what should be a key, at offset %" PRId64, byte, start);
    } while (*key == '\0' && byte != EOF);
    if (nerv_is_blank(byte)) nerv_input_byte(in);
    return (byte != EOF || nerv_input_ended_well(in, err)) && set_text(&cursor->key, key, err);
}

static bool check_open(const nerv_cursor *cursor, nerv_error *err) {
    return cursor->input.file || nerv_fail(err, "the reader is closed");
}

bool nerv_cursor_next(nerv_cursor *cursor, nerv_content content, nerv_error *err) {
    nerv_input *in = &cursor->input;
    if (!check_open(cursor, err)) return false;
    if (!nerv_skip_object(&cursor->object, in, err) || !read_key(cursor, err)) {
        if (cursor->key.size > 0) nerv_place_error(err, "after its data");
        return fail_here(cursor, err);
    }
    cursor->offset = nerv_input_offset(in);
    cursor->object.held = true;
    cursor->extent = (nerv_extent){0};
    return cursor->key.size == 0 || read_header(cursor, content, err) || fail_here(cursor, err);
}

bool nerv_cursor_decode(const nerv_matrix *dst, nerv_cursor *cursor, nerv_error *err) {
    const nerv_extent *extent = &cursor->extent;
    if (!check_open(cursor, err)) return false;
    if (dst->nrow != extent->nrow || dst->ncol != extent->ncol)
        nerv_set_error(err, "the data is %" PRId64 " x %" PRId64 " where %" PRId64 " x %" PRId64 " is needed",
                       extent->nrow, extent->ncol, dst->nrow, dst->ncol);
    else if (nerv_decode_object(dst, &cursor->object, &cursor->input, extent->row, extent->col, err))
        return true;
    return fail_here(cursor, err);
}

void nerv_cursor_free(nerv_cursor *cursor) {
    nerv_input_close(&cursor->input);
    nerv_object_free(&cursor->object);
    nerv_buffer_free(&cursor->key);
    nerv_buffer_free(&cursor->shown);
    *cursor = (nerv_cursor){0};
}

/* ---- Indexing an archive ---- */

/* Copies the input, and carries on from the start of the copy. */
static bool spool(nerv_index *index, nerv_input *in, nerv_error *err) {
    if (!nerv_spool_input(&index->spool, &(nerv_buffer){0}, in, err)) return false;
    nerv_input_close(in);
    return nerv_input_open(in, index->spool.path, err);
}

bool nerv_index_scan_archive(nerv_index *index, const char *archive, nerv_content content, nerv_error *err) {
    nerv_cursor cursor = {0};
    bool ok = nerv_cursor_open(&cursor, archive, err);
    if (ok && (cursor.input.size < 0 || strcmp(archive, "-") == 0))
        ok = spool(index, &cursor.input, err) || fail_here(&cursor, err);
    while (ok && (ok = nerv_cursor_next(&cursor, content, err)) && cursor.key.size > 0)
        ok = nerv_index_add(index, cursor.key.data, archive, cursor.offset, NULL, err) || fail_here(&cursor, err);
    nerv_cursor_free(&cursor);
    return ok;
}
