/* Lines and fields of text. */
#include "speech/io/lines.h"

#include <inttypes.h>
#include <string.h>

char *nerv_skip_byte_order_mark(char *text) { return strncmp(text, "\xef\xbb\xbf", 3) == 0 ? text + 3 : text; }

bool nerv_read_line(char **text, nerv_buffer *buffer, nerv_input *in, nerv_error *err) {
    *text = NULL;
    int byte;
    for (buffer->size = 0;; buffer->data[buffer->size++] = (char)byte) {
        if (buffer->size + 1 >= buffer->capacity && !nerv_buffer_reserve(buffer, 1, err)) return false;
        byte = nerv_input_byte(in);
        if (byte <= 0 || nerv_is_line_end(byte)) break;
        if (buffer->size == NERV_MAX_LINE_BYTES)
            return nerv_fail(err, "the line has over %" PRId64 " MB; a line end is needed", NERV_MAX_LINE_BYTES >> 20);
    }
    if (byte == '\0') return nerv_fail(err, "found a zero byte, as in binary data or UTF-16; UTF-8 text is needed");
    if (byte == '\r' && nerv_input_peek(in) == '\n') nerv_input_byte(in);
    if (byte == EOF && !nerv_input_ended_well(in, err)) return false;
    if (byte == EOF && buffer->size == 0) return true;
    while (buffer->size > 0 && nerv_is_blank(buffer->data[buffer->size - 1])) buffer->size--;
    buffer->data[buffer->size] = '\0';
    *text = nerv_skip_byte_order_mark(buffer->data);
    while (nerv_is_blank(**text)) ++*text;
    return true;
}

char *nerv_cut_field(char **text) {
    char *field = *text, *end = field + strcspn(field, " \t");
    if (end == field) return NULL;
    *text = end + strspn(end, " \t");
    *end = '\0';
    return field;
}

bool nerv_lines_open(nerv_lines *lines, const char *name, nerv_error *err) {
    *lines = (nerv_lines){0};
    if (!nerv_input_open(&lines->input, name, err)) return nerv_fail_at(err, "%s", name);
    lines->input.gzip_allowance = NERV_LIST_GZIP_ALLOWANCE;
    return true;
}

static bool fail_at_line(const nerv_lines *lines, nerv_error *err) {
    return nerv_fail_at(err, "%s:%" PRId64, lines->input.name, lines->number);
}

bool nerv_lines_next(char **text, nerv_lines *lines, nerv_error *err) {
    do {
        lines->number++;
        if (!nerv_read_line(text, &lines->buffer, &lines->input, err)) return fail_at_line(lines, err);
    } while (*text && **text == '\0');
    return true;
}

void nerv_lines_close(nerv_lines *lines) {
    nerv_input_close(&lines->input);
    nerv_buffer_free(&lines->buffer);
}

bool nerv_for_each_line(const char *name, nerv_line_handler *take, void *context, nerv_error *err) {
    nerv_lines lines;
    char *text = NULL;
    bool ok = nerv_lines_open(&lines, name, err);
    while (ok && (ok = nerv_lines_next(&text, &lines, err)) && text)
        ok = take(context, text, err) || fail_at_line(&lines, err);
    nerv_lines_close(&lines);
    return ok;
}
