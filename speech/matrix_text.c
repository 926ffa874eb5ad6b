/* Matrices to and from decimal text. */
#include "speech/matrix_text.h"

#include "speech/decimal.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The digits that identify any float, and the longest of those with its space: "-0.000123456789 ". */
enum { FLOAT_DIGITS = 9, FLOAT_WIDTH = 16 };

static char *format_element(char *text, const void *element, nerv_type type) {
    switch (type) {
    case NERV_FLOAT: return nerv_format_float(text, *(const float *)element, FLOAT_DIGITS);
    case NERV_DOUBLE: return nerv_format_double(text, *(const double *)element);
    default: return nerv_format_integer(text, *(const int64_t *)element);
    }
}

size_t nerv_text_capacity(const nerv_matrix *m) {
    int64_t width = m->type == NERV_FLOAT ? FLOAT_WIDTH : NERV_DECIMAL_BYTES;
    return nerv_is_empty(m) ? 0 : m->nrow * (m->ncol * width + 1) + NERV_DECIMAL_BYTES;
}

size_t nerv_format_elements(char *text, const nerv_matrix *m) {
    if (nerv_is_empty(m)) return 0;
    char *end = text;
    for (int64_t i = 0; i < m->nrow; i++) {
        for (int64_t j = 0; j < m->ncol; j++) {
            end = format_element(end, nerv_at(m, i, j), m->type);
            *end++ = ' ';
        }
        *end++ = '\n';
    }
    return end - text;
}

static bool ends_value(char c) { return c == '\0' || isspace((unsigned char)c); }

/* Returns the end of the value, or NULL if the text does not start with one. */
static const char *parse_element(void *element, nerv_type type, const char *text) {
    char *end;
    if (type == NERV_FLOAT) {
        *(float *)element = nerv_parse_float(text, &end);
    } else if (type == NERV_DOUBLE) {
        *(double *)element = nerv_parse_double(text, &end);
    } else {
        errno = 0;
        *(int64_t *)element = strtoll(text, &end, 10);
        if (errno == ERANGE) return NULL;
    }
    return end > text && ends_value(*end) ? end : NULL;
}

static bool reject_element(const nerv_matrix *m, int64_t row, int64_t col, const char *text, nerv_error *err) {
    char found[32] = "missing";
    if (*text) snprintf(found, sizeof found, "\"%.*s\"", (int)nerv_min((int64_t)strcspn(text, " \t\r\n"), 24), text);
    return nerv_fail(err,
                     "element [%" PRId64 "][%" PRId64 "] of a %" PRId64 "x%" PRId64 " matrix is %s; it needs to be %s",
                     row, col, m->nrow, m->ncol, found, m->type == NERV_INT ? "a 64-bit integer" : "a number");
}

bool nerv_parse_elements(const nerv_matrix *m, const char **cursor, nerv_error *err) {
    if (nerv_is_empty(m)) return true;
    nerv_mark_written(m);
    for (int64_t i = 0; i < m->nrow; i++) {
        for (int64_t j = 0; j < m->ncol; j++) {
            while (isspace((unsigned char)**cursor)) ++*cursor;
            const char *end = parse_element(nerv_at(m, i, j), m->type, *cursor);
            if (!end) return reject_element(m, i, j, *cursor, err);
            *cursor = end;
        }
    }
    return true;
}
