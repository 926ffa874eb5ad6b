/* The loss and the weight update. */
#include "matrix/generic/check.h"

bool nerv_guard_advance(const nerv_matrix *guard, nerv_error *err) {
    const nerv_operand operands[] = {NERV_GUARD(guard, NERV_WRITE)};
    if (!NERV_ADMIT(err, operands)) return false;
    nerv_kernels_for(guard)->guard_advance(guard);
    return nerv_finish(guard->device, err);
}

bool nerv_tally(const nerv_matrix *tally, const nerv_matrix *guard, const nerv_matrix *losses,
                const nerv_matrix *weights, nerv_error *err) {
    const nerv_operand operands[] = {
        {"the loss matrix", losses, NERV_READ, NERV_REALS, losses->nrow, 1, "a loss per row"},
        {"the tally", tally, NERV_WRITE, NERV_ONLY(NERV_DOUBLE), losses->nrow, 3, NULL},
        NERV_LIKE("the weight matrix", weights, NERV_READ, losses, "the losses"),
        NERV_GUARD(guard, NERV_WRITE),
    };
    if (!NERV_ADMIT(err, operands)) return false;
    if (losses->nrow > 0) nerv_kernels_for(losses)->tally(tally, guard, losses, weights);
    return nerv_finish(losses->device, err);
}

bool nerv_spread_labels(const nerv_matrix *dst, const nerv_matrix *labels, const nerv_matrix *shares, nerv_error *err) {
    const nerv_operand operands[] = {
        {"the output", dst, NERV_WRITE, NERV_REALS, dst->nrow, dst->ncol, NULL},
        {"the label matrix", labels, NERV_READ, NERV_ONLY(NERV_INT), dst->nrow, labels->ncol, "a row per output row"},
        {"the share matrix", shares, NERV_READ, NERV_ONLY(dst->type), dst->nrow, labels->ncol, "like the labels"},
    };
    if (!NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(dst)) nerv_kernels_for(dst)->spread_labels(dst, labels, shares);
    return nerv_finish(dst->device, err);
}

bool nerv_cross_entropy(const nerv_cross_entropy_args *args, nerv_error *err) {
    const nerv_matrix *logits = args->logits;
    int64_t nrow = logits->nrow;
    if (!args->labels == !args->targets) return nerv_fail(err, "it needs either labels or target distributions");
    if (logits->ncol == 0) return nerv_fail(err, "the logits have 0 columns; they need at least one class");
    const nerv_operand operands[] = {
        NERV_LEADER("the logit matrix", logits, NERV_READ_IN_PLACE, NERV_FLOATING),
        {"the label matrix", args->labels, NERV_READ, NERV_ANY_TYPE, nrow, 1, "a label per row"},
        {"the target matrix", args->targets, NERV_READ, NERV_REAL_OF(logits), nrow, logits->ncol, "like the logits"},
        {"the weight matrix", args->weights, NERV_READ, NERV_REAL_OF(logits), nrow, 1, "a weight per row"},
        {"the output", args->log_likelihood, NERV_WRITE, NERV_REAL_OF(logits), nrow, 1, "a value per row"},
        NERV_LIKE("the gradient", args->gradient, NERV_WRITE, logits, "the logits"),
        {"the tally", args->tally, NERV_WRITE, NERV_ONLY(NERV_DOUBLE), nrow, 3, NULL},
        NERV_GUARD(args->guard, NERV_WRITE),
    };
    if (!NERV_ADMIT(err, operands) || !nerv_admit_indices(args->labels, logits->ncol, "the label of row", err))
        return false;
    if (nrow > 0) nerv_kernels_for(logits)->cross_entropy(args);
    return nerv_finish(logits->device, err);
}

bool nerv_admit_update(const nerv_update *update, const nerv_matrix *source, const nerv_matrix *other_source,
                       nerv_error *err) {
    const nerv_matrix *weight = update->weight;
    const nerv_operand operands[] = {
        NERV_LEADER("the gradient", source, NERV_READ, NERV_FLOATING),
        NERV_LEADER("the gradient", other_source, NERV_READ, NERV_FLOATING),
        NERV_LEADER("the weight", weight, NERV_WRITE, NERV_REAL_OF(source)),
        NERV_LIKE("the first moment", update->first, NERV_WRITE, weight, "the weight"),
        NERV_LIKE("the second moment", update->second, NERV_WRITE, weight, "the weight"),
        {"the rounded weight", update->rounded, NERV_WRITE, NERV_ONLY(NERV_BF16), weight->nrow, weight->ncol, NULL},
        {"the setting list", update->settings, NERV_READ, NERV_ONLY(NERV_DOUBLE), 1, NERV_SETTING_COUNT, NULL},
        {"the factor", update->factor, NERV_READ, NERV_ONLY(NERV_DOUBLE), 1, 1, NULL},
        NERV_GUARD(update->guard, NERV_READ),
    };
    return NERV_ADMIT(err, operands);
}

bool nerv_apply_gradient(const nerv_update *update, const nerv_matrix *gradient, nerv_error *err) {
    const nerv_matrix *weight = update->weight;
    const nerv_operand shape[] = {{"the gradient", gradient, NERV_READ, NERV_FLOATING,
                                   weight->nrow == 1 ? gradient->nrow : weight->nrow, weight->ncol, "like the weight"}};
    if (!NERV_ADMIT(err, shape) || !nerv_admit_update(update, gradient, gradient, err)) return false;
    if (!nerv_is_empty(weight)) nerv_kernels_for(gradient)->apply_gradient(update, gradient);
    return nerv_finish(weight->device, err);
}
