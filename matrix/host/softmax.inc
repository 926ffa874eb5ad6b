/* Softmax, its gradient, and cross-entropy, a row at a time. */

enum { SOFTMAX_COST = 8 };

/* The sum of exp(x - max). */
static real exp_sum(const elem *x, int64_t count, real max) {
    double sum;
    BLOCKED_SUM(sum, count, MATH(exp)(widen(x[j]) - max));
    return (real)sum;
}

/* y = gain * softmax(x), where y may be x. Returns the sum of exp(x - max). */
static real scaled_softmax(elem *y, const elem *x, int64_t count, real max, real gain) {
#ifdef NERV_ELEMENT_bf16
    /* y is too coarse to hold the terms between the passes; those beyond this buffer are computed twice. */
    real terms[8192];
    int64_t kept = nerv_min(count, sizeof terms / sizeof *terms);
    double sum;
    BLOCKED_SUM(sum, kept, terms[j] = MATH(exp)(widen(x[j]) - max));
    sum += exp_sum(x + kept, count - kept, max);
    real scale = (real)(gain / sum);
    for (int64_t j = 0; j < kept; j++) y[j] = narrow(scale * terms[j]);
#pragma omp simd
    for (int64_t j = kept; j < count; j++) y[j] = narrow(scale * MATH(exp)(widen(x[j]) - max));
#else
    double sum;
    BLOCKED_SUM(sum, count, y[j] = MATH(exp)(x[j] - max));
    real scale = (real)(gain / sum);
    for (int64_t j = 0; j < count; j++) y[j] *= scale;
#endif
    return (real)sum;
}

static void softmax_rows(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const nerv_softmax_args *args = job;
    int64_t count = args->src->ncol;
    for (int64_t i = begin; i < end; i++) {
        const elem *x = row_of(args->src, i);
        elem *y = row_of(args->dst, i);
        real max = max_of(x, count);
        if (args->index) *real_row_of(args->index, i) = (real)position_of_max(x, count, max);
        if (args->log) {
            real log_sum = MATH(log)(exp_sum(x, count, max));
#pragma omp simd
            for (int64_t j = 0; j < count; j++) y[j] = narrow(widen(x[j]) - max - log_sum);
        } else {
            scaled_softmax(y, x, count, max, 1);
        }
    }
}

static void softmax(const nerv_softmax_args *args) {
    nerv_parallel(args->dst->device, softmax_rows, args, args->dst->nrow, SOFTMAX_COST * args->dst->ncol);
}

static void softmax_grad_rows(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const operands *o = job;
    int64_t count = o->dst->ncol;
    for (int64_t i = begin; i < end; i++) {
        const elem *dy = row_of(o->src, i), *y = row_of(o->other, i);
        elem *dx = row_of(o->dst, i);
        double dot;
        BLOCKED_SUM(dot, count, widen(dy[j]) * widen(y[j]));
#pragma omp simd
        for (int64_t j = 0; j < count; j++) dx[j] = narrow(widen(y[j]) * (widen(dy[j]) - (real)dot));
    }
}

static void softmax_grad(const nerv_matrix *dx, const nerv_matrix *dy, const nerv_matrix *y) {
    nerv_parallel(dx->device, softmax_grad_rows, &(operands){.dst = dx, .src = dy, .other = y}, dx->nrow, 2 * dx->ncol);
}

static void spread_labels(const nerv_matrix *dst, const nerv_matrix *labels, const nerv_matrix *shares) {
    fill(dst, 0);
    for (int64_t i = 0; i < dst->nrow; i++)
        for (int64_t k = 0; k < labels->ncol; k++) {
            int64_t label = *(const int64_t *)nerv_at(labels, i, k);
            if (label >= 0 && label < dst->ncol) real_row_of(dst, i)[label] += shares ? real_row_of(shares, i)[k] : 1;
        }
}

/* Each of these returns a row's loss and writes its gradient, unless that is NULL. */
static real label_loss(elem *gradient, const elem *x, int64_t count, real max, int64_t label, real weight) {
    real margin = widen(x[label]) - max;
    real sum = gradient ? scaled_softmax(gradient, x, count, max, weight) : exp_sum(x, count, max);
    if (gradient) gradient[label] = narrow(weight * (MATH(exp)(margin) / sum - 1));
    return MATH(log)(sum) - margin;
}

/* A row's target: a distribution, or without one a label; smoothing keeps a part of it, and adds `floor` to all. */
typedef struct {
    const real *shares;
    int64_t label;
    real kept, floor;
} row_target;

NERV_INLINE real share_of(row_target t, int64_t j) {
    return t.kept * (t.shares ? t.shares[j] : (real)(j == t.label)) + t.floor;
}

static real target_loss(elem *gradient, const elem *x, int64_t count, real max, row_target target, real weight) {
    real sum = exp_sum(x, count, max);
    double mass, margin;
    BLOCKED_SUM(mass, count, share_of(target, j));
    BLOCKED_SUM(margin, count, share_of(target, j) != 0 ? share_of(target, j) * (widen(x[j]) - max) : 0);
    real scale = (real)mass / sum;
    if (gradient) {
#pragma omp simd
        for (int64_t j = 0; j < count; j++)
            gradient[j] = narrow(weight * (scale * MATH(exp)(widen(x[j]) - max) - share_of(target, j)));
    }
    return (real)(mass * MATH(log)(sum) - margin);
}

static int64_t likeliest(const real *target, int64_t count) {
    int64_t best = 0;
    for (int64_t j = 1; j < count; j++) best = target[j] > target[best] ? j : best;
    return best;
}

static void cross_entropy_rows(const void *job, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const nerv_cross_entropy_args *args = job;
    int64_t count = args->logits->ncol;
    double guard[NERV_GUARD_SIZE] = {0};
    for (int64_t i = begin; i < end; i++) {
        const elem *x = row_of(args->logits, i);
        const real *target = args->targets ? real_row_of(args->targets, i) : NULL;
        elem *gradient = args->gradient ? row_of(args->gradient, i) : NULL;
        int64_t label = target ? likeliest(target, count) : (int64_t)nerv_read(args->labels, i, 0);
        real max = max_of(x, count), weight = args->weights ? *real_row_of(args->weights, i) : 1;
        bool correct = widen(x[label]) == max && position_of_max(x, label + 1, max) == label;
        row_target smoothed = {target, label, (real)(1 - args->smoothing), (real)(args->smoothing / (double)count)};
        real loss = target || args->smoothing != 0 ? target_loss(gradient, x, count, max, smoothed, weight)
                                                   : label_loss(gradient, x, count, max, label, weight);
        if (args->log_likelihood) *real_row_of(args->log_likelihood, i) = -loss;
        tally_row(args->tally ? nerv_at(args->tally, i, 0) : NULL, args->guard ? guard : NULL, loss, correct,
                  args->weighs_tally ? weight : 1);
    }
    if (args->guard && guard[NERV_GUARD_TRIPPED] != 0) {
#pragma omp atomic write
        ((double *)args->guard->data)[NERV_GUARD_TRIPPED] = 1;
    }
}

static void cross_entropy(const nerv_cross_entropy_args *args) {
    const nerv_matrix *logits = args->logits;
    nerv_parallel(logits->device, cross_entropy_rows, args, logits->nrow, SOFTMAX_COST * logits->ncol);
}
