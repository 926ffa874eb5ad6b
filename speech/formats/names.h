/* A set of strings, numbered from 0 in order of arrival, at about 20 bytes each beyond their text.
 * A zeroed set is empty. Threads may share one that no longer changes. */
#ifndef NERV_NAMES_H
#define NERV_NAMES_H

#include "speech/io/buffer.h"

typedef struct nerv_name_slot nerv_name_slot;

typedef struct {
    int32_t count;
    nerv_buffer text;   /* the strings, each with its NUL */
    nerv_buffer starts; /* int64_t: where each begins */
    nerv_name_slot *slots;
    int64_t slot_count;
} nerv_names;

/* Gives the name's number, which is the old count if it is new. */
bool nerv_names_intern(int32_t *number, nerv_names *names, const char *name, nerv_error *err);

/* Adds a name that must be new. */
bool nerv_names_add(nerv_names *names, const char *name, nerv_error *err);

/* The name's number, or -1. */
int32_t nerv_names_find(const nerv_names *names, const char *name);

/* The same for up to NERV_NAMES_AT_ONCE names, whose waits for memory overlap. */
enum { NERV_NAMES_AT_ONCE = 64 };
void nerv_names_find_all(int32_t *numbers, const nerv_names *names, const char *const *wanted, int count);

static inline const char *nerv_name(const nerv_names *names, int64_t number) {
    return names->text.data + ((const int64_t *)names->starts.data)[number];
}

void nerv_names_free(nerv_names *names);

#endif
