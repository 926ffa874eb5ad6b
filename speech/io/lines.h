/* The one reader of text as people save it: any line ending, byte-order marks, blank lines, tabs and stray
 * spaces. Other bytes pass through, so any script does. */
#ifndef NERV_LINES_H
#define NERV_LINES_H

#include "speech/io/input.h"

static inline bool nerv_is_blank(int c) { return c == ' ' || c == '\t'; }
static inline bool nerv_is_line_end(int c) { return c == '\n' || c == '\r'; }

/* Reads up to and including the end of the line. *text lies in `buffer`, trimmed; it is NULL at the end of input. */
bool nerv_read_line(char **text, nerv_buffer *buffer, nerv_input *in, nerv_error *err);

char *nerv_skip_byte_order_mark(char *text);

/* Cuts the first field off *text, which moves to the second. NULL when there is none. */
char *nerv_cut_field(char **text);

/* A text file, by its lines that are not blank. */
typedef struct {
    nerv_input input;
    nerv_buffer buffer;
    int64_t number; /* of the last line read, from 1 */
} nerv_lines;

/* These name the file in their messages. nerv_lines_close is due whether or not opening succeeds. */
bool nerv_lines_open(nerv_lines *lines, const char *name, nerv_error *err);
bool nerv_lines_next(char **text, nerv_lines *lines, nerv_error *err);
void nerv_lines_close(nerv_lines *lines);

/* Calls `take` on each line, which it may change, and puts the file and line before any message of its. */
typedef bool nerv_line_handler(void *context, char *text, nerv_error *err);
bool nerv_for_each_line(const char *name, nerv_line_handler *take, void *context, nerv_error *err);

#endif
