/* The checks of CTC. */
#include "matrix/generic/check.h"
#include "matrix/generic/scalar.h"

int64_t nerv_count_labels(const nerv_matrix *targets, int64_t row) {
    int64_t count = targets->ncol;
    while (count > 0 && nerv_read(targets, row, count - 1) == NERV_NO_LABEL) count--;
    return count;
}

/* A GPU's kernels check their own. */
static bool check_labels(const nerv_ctc_args *args, nerv_error *err) {
    int64_t classes = args->logits->ncol;
    for (int64_t slot = 0; slot < nerv_min(*args->utterances->frames, args->layout->slots); slot++)
        for (int64_t j = 0, count = nerv_count_labels(args->targets, slot); j < count; j++) {
            double label = nerv_read(args->targets, slot, j);
            if (label != 0 && nerv_is_index(label, classes)) continue;
            nerv_describe_bad_index(err, NERV_CTC_LABEL, label, slot, 1, classes);
            return false;
        }
    return true;
}

bool nerv_ctc(const nerv_ctc_args *args, nerv_error *err) {
    const nerv_matrix *logits = args->logits, *targets = args->targets;
    int64_t slots = args->layout->slots;
    if (logits->ncol == 0 || logits->ncol > INT32_MAX)
        return nerv_fail(err, "the logits need a column for the blank, and fewer than 2^31 in all");
    if (targets->ncol >= NERV_MAX_LAYOUT_ROWS) return nerv_fail(err, "the targets need fewer than 2^30 columns");
    const nerv_operand operands[] = {
        NERV_PADDED("the logit matrix", logits, NERV_READ, NERV_FLOATING, args->layout, logits->ncol),
        {"the target matrix", targets, NERV_READ, NERV_ANY_TYPE, slots, targets->ncol, "a row per utterance"},
        {"the weight matrix", args->weights, NERV_READ, NERV_REAL_OF(logits), slots, 1, "a weight per utterance"},
        {"the output", args->log_likelihood, NERV_WRITE, NERV_REAL_OF(logits), slots, 1, "a value per utterance"},
        NERV_LIKE("the gradient", args->gradient, NERV_WRITE, logits, "the logits"),
        {"the tally", args->tally, NERV_WRITE, NERV_ONLY(NERV_DOUBLE), slots, NERV_CTC_TALLY_SIZE, NULL},
        NERV_GUARD(args->guard, NERV_WRITE),
        NERV_LAYOUT(args->layout),
        NERV_LAYOUT(args->utterances),
    };
    if (!NERV_ADMIT(err, operands) || (nerv_is_host(logits->device) && !check_labels(args, err))) return false;
    nerv_kernels_for(logits)->ctc->loss(args);
    return nerv_finish(logits->device, err);
}
