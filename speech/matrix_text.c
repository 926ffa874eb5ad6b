/* Matrices to and from decimal text. Models hold tens of millions of floats, so the common cases go around
 * printf and strtof, which are several times slower. */
#include "speech/matrix_text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The longest values, with their space and printf's NUL: "-0.000123456789 " and "-1.2345678901234567e-308 ". */
enum { FLOAT_WIDTH = 17, WIDE_WIDTH = 26 };

enum { FLOAT_DIGITS = 9, EXACT_DIGITS = 15 }; /* identify any float; fit a double exactly */

static const double POWERS_OF_TEN[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                       1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};

/* Writes what "%.9g " would, except that a tie in the last digit may go the other way. */
static char *format_float(char *text, float value) {
    double magnitude = fabsf(value);
    if (!(magnitude >= 1e-4 && magnitude < 1e8)) return text + snprintf(text, FLOAT_WIDTH, "%.9g ", value);

    int decimals = 1;
    while (magnitude * POWERS_OF_TEN[decimals] < POWERS_OF_TEN[FLOAT_DIGITS - 1]) decimals++;
    uint32_t digits = (uint32_t)(magnitude * POWERS_OF_TEN[decimals] + 0.5);
    for (; decimals > 0 && digits % 10 == 0; decimals--) digits /= 10;

    char reversed[FLOAT_WIDTH];
    int length = 0;
    for (int place = -decimals; place <= 0 || digits > 0; place++, digits /= 10) {
        if (place == 0 && decimals > 0) reversed[length++] = '.';
        reversed[length++] = (char)('0' + digits % 10);
    }
    if (value < 0) *text++ = '-';
    while (length > 0) *text++ = reversed[--length];
    *text++ = ' ';
    return text;
}

static char *format_element(char *text, const void *element, nerv_type type) {
    switch (type) {
    case NERV_FLOAT: return format_float(text, *(const float *)element);
    case NERV_DOUBLE: return text + snprintf(text, WIDE_WIDTH, "%.17g ", *(const double *)element);
    default: return text + snprintf(text, WIDE_WIDTH, "%" PRId64 " ", *(const int64_t *)element);
    }
}

size_t nerv_text_capacity(const nerv_matrix *m) {
    return nerv_is_empty(m) ? 0 : m->nrow * (m->ncol * (m->type == NERV_FLOAT ? FLOAT_WIDTH : WIDE_WIDTH) + 1);
}

size_t nerv_format_elements(char *text, const nerv_matrix *m) {
    if (nerv_is_empty(m)) return 0;
    char *end = text;
    for (int64_t i = 0; i < m->nrow; i++) {
        for (int64_t j = 0; j < m->ncol; j++) end = format_element(end, nerv_at(m, i, j), m->type);
        *end++ = '\n';
    }
    return end - text;
}

static bool ends_value(char c) { return c == '\0' || isspace((unsigned char)c); }

/* True for a double halfway between two floats, which may have been rounded there from either side. */
static bool is_float_tie(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits & 0x1fffffff) == 0x10000000;
}

/* As strtof. A short plain decimal is a quotient of two exact doubles, and so is rounded correctly. */
static float parse_float(const char *text, char **end) {
    const char *c = text + (*text == '-');
    uint64_t digits = 0;
    int count = 0, decimals = 0;
    for (; *c >= '0' && *c <= '9' && count < EXACT_DIGITS; c++, count++) digits = digits * 10 + (*c - '0');
    if (*c == '.')
        for (c++; *c >= '0' && *c <= '9' && count < EXACT_DIGITS; c++, count++, decimals++)
            digits = digits * 10 + (*c - '0');
    double magnitude = (double)digits / POWERS_OF_TEN[decimals];
    if (count == 0 || !ends_value(*c) || is_float_tie(magnitude)) return strtof(text, end);
    *end = (char *)c;
    return (float)(*text == '-' ? -magnitude : magnitude);
}

/* Returns the end of the value, or NULL if the text does not start with one. */
static const char *parse_element(void *element, nerv_type type, const char *text) {
    char *end;
    if (type == NERV_FLOAT) {
        *(float *)element = parse_float(text, &end);
    } else if (type == NERV_DOUBLE) {
        *(double *)element = strtod(text, &end);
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
