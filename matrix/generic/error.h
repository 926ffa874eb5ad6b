/* How the core reports failure: it fills the caller's nerv_error and returns false. */
#ifndef NERV_ERROR_H
#define NERV_ERROR_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A fixed buffer, so that an error never needs freeing. */
typedef struct {
    bool out_of_memory; /* the call changed nothing, and may succeed once memory is freed */
    char message[1024];
} nerv_error;

__attribute__((format(printf, 2, 3))) void nerv_set_error(nerv_error *err, const char *format, ...);

/* Both are false, for `return nerv_fail(err, format, ...)`. */
#define nerv_fail(err, ...) (nerv_set_error(err, __VA_ARGS__), false)
#define nerv_fail_memory(err, ...) (nerv_set_error(err, __VA_ARGS__), (err)->out_of_memory = true, false)

#ifdef __cplusplus
}
#endif
#endif
