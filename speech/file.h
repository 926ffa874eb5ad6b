/* Files that are replaced whole or not at all: whatever happens to the writer, a reader finds the old contents
 * or the new ones. */
#ifndef NERV_FILE_H
#define NERV_FILE_H

#include "matrix/generic/error.h"

#include <stddef.h>
#include <stdio.h>

/* Zeroed, it is closed. Write to `stream` in any way: committing reports errors that went unchecked. */
typedef struct {
    FILE *stream;
    char *path;      /* as the caller spelled it */
    char *target;    /* the file to replace, after symbolic links */
    char *temporary; /* beside the target; NULL for pipes and devices, which are written directly */
    bool unsynced;   /* the caller may set it: a file that replaces none is then not safe from a power cut */
} nerv_output;

/* Leaves `out` closed on failure. */
bool nerv_output_open(nerv_output *out, const char *path, nerv_error *err);

bool nerv_output_write(nerv_output *out, const void *data, size_t size, nerv_error *err);

/* Puts the contents on disk under their name. Closes `out` whether or not that succeeds. */
bool nerv_output_commit(nerv_output *out, nerv_error *err);

/* Closes `out`, if it is open, and leaves the target as it was. */
void nerv_output_discard(nerv_output *out);

/* Replaces `path` atomically by another name of the file `existing`. Some file systems cannot. */
bool nerv_link_over(const char *path, const char *existing);

/* Creates a directory and its missing parents. */
bool nerv_make_directories(const char *path, nerv_error *err);

#endif
