/* Levenshtein's recurrence over one row, carrying the three counts in place of a back-trace. */
#include "speech/edit_distance.h"

#include <stdlib.h>

static int32_t total(nerv_edits edits) { return edits.insertions + edits.deletions + edits.substitutions; }

bool nerv_count_edits(nerv_edits *edits, const int32_t *reference, int64_t reference_length, const int32_t *hypothesis,
                      int64_t hypothesis_length, nerv_error *err) {
    nerv_edits *row = calloc(reference_length + 1, sizeof *row); /* for each prefix of the reference */
    if (!row) return nerv_fail(err, "out of memory for aligning transcripts");
    for (int64_t r = 0; r <= reference_length; r++) row[r].deletions = (int32_t)r;
    for (int64_t h = 0; h < hypothesis_length; h++) {
        nerv_edits diagonal = row[0];
        row[0].insertions++;
        for (int64_t r = 1; r <= reference_length; r++) {
            nerv_edits inserted = row[r], deleted = row[r - 1], matched = diagonal;
            inserted.insertions++;
            deleted.deletions++;
            matched.substitutions += reference[r - 1] != hypothesis[h];
            diagonal = row[r];
            row[r] = total(deleted) < total(inserted) ? deleted : inserted;
            if (total(matched) < total(row[r])) row[r] = matched;
        }
    }
    *edits = row[reference_length];
    free(row);
    return true;
}
