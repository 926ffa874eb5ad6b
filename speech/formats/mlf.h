/* HTK's master label files, held in memory. Threads may share one. */
#ifndef NERV_MLF_H
#define NERV_MLF_H

#include "speech/formats/names.h"

typedef struct {
    int64_t start, stop; /* in units of 100 ns, or -1 where the file gives none */
    int32_t label;       /* in `labels` */
} nerv_segment;

/* Zeroed, it is empty. */
typedef struct {
    nerv_names keys, labels;
    nerv_buffer segments;
    nerv_buffer ends;     /* int64_t: for each key, the segments up to the end of its entry */
    nerv_buffer patterns; /* int32_t: the keys that hold a wildcard */
} nerv_mlf;

bool nerv_read_mlf(nerv_mlf *mlf, const char *name, nerv_error *err);
void nerv_mlf_free(nerv_mlf *mlf);

/* The first entry whose key is this one, or matches it through "*" and "?"; or -1. */
int32_t nerv_mlf_find(const nerv_mlf *mlf, const char *key);

const nerv_segment *nerv_mlf_segments(int64_t *count, const nerv_mlf *mlf, int64_t entry);

/* The frames of `period` x 100 ns that an entry covers. Fails unless its segments have times and, in frames, follow
 * one another from 0. */
bool nerv_mlf_frame_count(int64_t *frames, const nerv_mlf *mlf, int64_t entry, int64_t period, nerv_error *err);

/* After that check, gives each frame the number that its label has in `label_list`. */
bool nerv_mlf_frame_labels(int64_t *labels, const nerv_mlf *mlf, int64_t entry, int64_t period,
                           const nerv_names *label_list, nerv_error *err);

/* HTK's spelling of names; each works in place. Labels escape with backslashes, and bytes beyond ASCII in octal.
 * A file's key is its name without folder and extension. */
char *nerv_htk_unquote(char *text);
char *nerv_htk_unescape(char *label);
char *nerv_htk_key(char *path);

#endif
