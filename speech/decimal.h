/* Numbers to and from decimal text, with the results of printf and strtod. Files hold tens of millions, so the common
 * cases go around those functions, which are several times slower. */
#ifndef NERV_DECIMAL_H
#define NERV_DECIMAL_H

#include <stdint.h>

enum { NERV_DECIMAL_BYTES = 25 }; /* of the longest, "-1.2345678901234567e-308", with a NUL */

/* Each returns the end of what it has written, which is not terminated. */
char *nerv_format_float(char *text, float value, int digits); /* as "%.*g", for up to 9 digits */
char *nerv_format_double(char *text, double value);           /* as "%.17g" */
char *nerv_format_integer(char *text, int64_t value);

/* As strtof and strtod. */
float nerv_parse_float(const char *text, char **end);
double nerv_parse_double(const char *text, char **end);

#endif
