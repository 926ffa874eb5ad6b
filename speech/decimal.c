#include "speech/decimal.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXACT_DIGITS = 15 }; /* fit a double exactly */

static const double POWERS_OF_TEN[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                       1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};

/* ---- Writing ---- */

static char *format_fixed(char *text, bool negative, uint64_t digits, int decimals) {
    char reversed[NERV_DECIMAL_BYTES];
    int length = 0;
    for (int place = -decimals; place <= 0 || digits > 0; place++, digits /= 10) {
        if (place == 0 && decimals > 0) reversed[length++] = '.';
        reversed[length++] = (char)('0' + digits % 10);
    }
    if (negative) *text++ = '-';
    while (length > 0) *text++ = reversed[--length];
    return text;
}

/* A float times a power of ten up to 1e12 is exact in double, and so is rounded only once. */
char *nerv_format_float(char *text, float value, int digits) {
    double magnitude = fabsf(value), least = POWERS_OF_TEN[digits - 1];
    if (value == 0) return format_fixed(text, signbit(value), 0, 0);
    if (!(magnitude >= 1e-4 && magnitude < least))
        return text + snprintf(text, NERV_DECIMAL_BYTES, "%.*g", digits, value);
    int decimals = 1;
    while (magnitude * POWERS_OF_TEN[decimals] < least) decimals++;
    uint32_t scaled = (uint32_t)rint(magnitude * POWERS_OF_TEN[decimals]);
    for (; decimals > 0 && scaled % 10 == 0; decimals--) scaled /= 10;
    return format_fixed(text, value < 0, scaled, decimals);
}

char *nerv_format_double(char *text, double value) {
    if (fabs(value) < POWERS_OF_TEN[EXACT_DIGITS] && value == rint(value))
        return format_fixed(text, signbit(value), (uint64_t)fabs(value), 0);
    return text + snprintf(text, NERV_DECIMAL_BYTES, "%.17g", value);
}

char *nerv_format_integer(char *text, int64_t value) {
    return format_fixed(text, value < 0, value < 0 ? -(uint64_t)value : (uint64_t)value, 0);
}

/* ---- Reading ---- */

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

/* A short plain decimal is a quotient of two exact doubles, and so is rounded correctly. False for anything else. */
static bool parse_plain(double *value, const char *text, char **end) {
    const char *c = text + (*text == '-');
    uint64_t digits = 0;
    int count = 0, decimals = 0;
    for (; is_digit(*c) && count < EXACT_DIGITS; c++, count++) digits = digits * 10 + (*c - '0');
    if (*c == '.' && count < EXACT_DIGITS)
        for (c++; is_digit(*c) && count < EXACT_DIGITS; c++, count++, decimals++) digits = digits * 10 + (*c - '0');
    *value = (*text == '-' ? -1 : 1) * ((double)digits / POWERS_OF_TEN[decimals]);
    *end = (char *)c;
    return count > 0 && (unsigned char)*c <= ' ';
}

double nerv_parse_double(const char *text, char **end) {
    double value;
    return parse_plain(&value, text, end) ? value : strtod(text, end);
}

/* True for a double halfway between two floats, which may have been rounded there from either side. */
static bool is_float_tie(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits & 0x1fffffff) == 0x10000000;
}

float nerv_parse_float(const char *text, char **end) {
    double value;
    return parse_plain(&value, text, end) && !is_float_tie(value) ? (float)value : strtof(text, end);
}
