/* A nameless copy in $TMPDIR of what can be read only once, or only in order. */
#ifndef NERV_SPOOL_H
#define NERV_SPOOL_H

#include "speech/io/input.h"

/* Zeroed, it is closed. */
typedef struct {
    FILE *file;
    char path[32]; /* each opening of it has a position of its own */
} nerv_spool;

/* Copies `head`, which may be empty, and all that is left of the input. nerv_spool_close is due whether or not this
 * succeeds. */
bool nerv_spool_input(nerv_spool *spool, const nerv_buffer *head, nerv_input *in, nerv_error *err);

void nerv_spool_close(nerv_spool *spool);

#endif
