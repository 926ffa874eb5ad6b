/* Formatting of errors. */
#include "matrix/generic/error.h"

#include <stdarg.h>
#include <stdio.h>

void nerv_set_error(nerv_error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    err->out_of_memory = false;
}
