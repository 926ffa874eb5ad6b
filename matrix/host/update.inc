/* The optimizers' step, and the guard that can cancel it. */

static void tally_losses(const nerv_matrix *tally, const nerv_matrix *guard, const nerv_matrix *losses,
                         const nerv_matrix *weights) {
    for (int64_t i = 0; i < losses->nrow; i++)
        tally_row(nerv_at(tally, i, 0), optional(guard).data, widen(*row_of(losses, i)), false,
                  weights ? widen(*row_of(weights, i)) : 1);
}

static void guard_advance(const nerv_matrix *guard) { advance_guard(guard->data); }

typedef struct {
    update_target target;
    update_rule rule;
    const nerv_matrix *gradient;
} update_job;

static update_job update_job_for(const nerv_update *update, const nerv_matrix *gradient) {
    update_job job = {.target = target_of(update), .gradient = gradient};
    job.rule = rule_of(&job.target);
    return job;
}

/* Updates `count` weights from (row, col). */
static void update_weights(const update_job *job, int64_t row, int64_t col, const real *gradient, int64_t count) {
    const update_target *target = &job->target;
    const update_rule rule = job->rule;
    real *weight = real_row_of(&target->weight, row) + col, *first = real_row_of(&target->first, row) + col;
    if (target->second.data) {
        real *second = real_row_of(&target->second, row) + col;
#pragma omp simd
        for (int64_t j = 0; j < count; j++)
            weight[j] = adamw_formula(&rule, weight[j], &first[j], &second[j], gradient[j]);
    } else {
#pragma omp simd
        for (int64_t j = 0; j < count; j++) weight[j] = sgd_formula(&rule, weight[j], &first[j], gradient[j]);
    }
    if (target->rounded.data) {
        nerv_bf16 *rounded = nerv_at(&target->rounded, row, col);
        for (int64_t j = 0; j < count; j++) rounded[j] = nerv_to_bf16((float)weight[j]);
    }
}

/* As update_weights. A tile's rows are too short for the CPU to learn their pattern, so each fetches the next. */
static void update_tile_row(const update_job *job, int64_t row, int64_t col, const real *gradient, int64_t count) {
    enum { PIECE = 64 };
    for (int64_t j = 0; j < count; j += PIECE) {
        int64_t piece = nerv_min(PIECE, count - j);
        prefetch_below(&job->target.weight, row, col + j, piece);
        prefetch_below(&job->target.first, row, col + j, piece);
        prefetch_below(&job->target.second, row, col + j, piece);
        prefetch_below(&job->target.rounded, row, col + j, piece);
        update_weights(job, row, col + j, gradient + j, piece);
    }
}

static void update_span(const void *job, int64_t row, int64_t col, int64_t count) {
    const update_job *update = job;
    if (update->gradient->nrow == update->target.weight.nrow && ELEM_TYPE == REAL_TYPE) {
        update_weights(update, row, col, real_row_of(update->gradient, row) + col, count);
        return;
    }
    nerv_matrix rows = update->target.weight.nrow == 1 ? *update->gradient : nerv_rows(update->gradient, row, 1);
    for (int64_t end = col + count; col < end; col += SUM_COLUMNS) {
        real sums[SUM_COLUMNS];
        sum_column_strip(sums, &rows, col, nerv_min(SUM_COLUMNS, end - col));
        update_weights(update, row, col, sums, nerv_min(SUM_COLUMNS, end - col));
    }
}

static void apply_gradient(const nerv_update *update, const nerv_matrix *gradient) {
    update_job job = update_job_for(update, gradient);
    if (is_skipped(&job.target)) return;
    for_each_span(update->weight, false, update_span, &job, 4 + gradient->nrow / update->weight->nrow);
}
