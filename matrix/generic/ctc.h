/* Connectionist temporal classification over a padded batch, fused with log-softmax. Class 0 is the blank. */
#ifndef NERV_CTC_H
#define NERV_CTC_H

#include "matrix/generic/layout.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { NERV_NO_LABEL = -1 };

/* The columns of the tally. */
enum { NERV_CTC_LOSS, NERV_CTC_TOO_SHORT, NERV_CTC_FRAMES, NERV_CTC_TALLY_SIZE };

/* An utterance with fewer frames than labels and adjacent repeats is too short: it has a log-likelihood of -inf, and is
 * counted as such and no more. It gets no gradient, nor does one whose loss is not finite, which trips the guard. */
typedef struct {
    const nerv_layout *layout;
    const nerv_layout *utterances;     /* has one frame for each slot that is in use */
    const nerv_matrix *logits;         /* padded */
    const nerv_matrix *targets;        /* a row per slot, of any type: labels from 1, filled up with NERV_NO_LABEL */
    const nerv_matrix *weights;        /* optional real column, by slot, that scales the gradient */
    const nerv_matrix *log_likelihood; /* optional real column, by slot */
    const nerv_matrix *gradient;       /* optional, like the logits: that of minus the log-likelihood */
    const nerv_matrix *tally;          /* optional double slots x NERV_CTC_TALLY_SIZE, which is added to */
    const nerv_matrix *guard;          /* optional */
    const char *site;                  /* names the caller in the message about a bad label */
    double smoothing; /* the share of the loss that is each frame's cross-entropy against even odds instead */
} nerv_ctc_args;
bool nerv_ctc(const nerv_ctc_args *args, nerv_error *err);

typedef struct {
    void (*loss)(const nerv_ctc_args *args);
} nerv_ctc_kernels;

#define NERV_CTC_LABEL "a label in row"

/* The labels in a row of the targets: all up to the last that is not NERV_NO_LABEL. */
int64_t nerv_count_labels(const nerv_matrix *targets, int64_t row);

#ifdef __cplusplus
}
#endif
#endif
