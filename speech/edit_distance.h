/* The errors that turn a reference into a hypothesis, for word error rates. */
#ifndef NERV_EDIT_DISTANCE_H
#define NERV_EDIT_DISTANCE_H

#include "matrix/generic/error.h"

#include <stdint.h>

typedef struct {
    int32_t insertions, deletions, substitutions;
} nerv_edits;

/* Of the alignments with the fewest errors, counts the one that Kaldi's compute-wer does. */
bool nerv_count_edits(nerv_edits *edits, const int32_t *reference, int64_t reference_length, const int32_t *hypothesis,
                      int64_t hypothesis_length, nerv_error *err);

#endif
