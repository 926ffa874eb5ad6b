/* A host matrix's elements as text: a line per row, with a space after each value. The text reads back to the
 * same bits (a NaN keeps only its sign), and scanf understands it. Matrices are float, double or integer. */
#ifndef NERV_MATRIX_TEXT_H
#define NERV_MATRIX_TEXT_H

#include "matrix/generic/matrix.h"

/* The most bytes that nerv_format_elements may write for m. */
size_t nerv_text_capacity(const nerv_matrix *m);

/* Returns the length of the text, which is not terminated. */
size_t nerv_format_elements(char *text, const nerv_matrix *m);

/* Fills m from NUL-terminated text, moving *cursor past the last value, or to the place of a fault. */
bool nerv_parse_elements(const nerv_matrix *m, const char **cursor, nerv_error *err);

#endif
