/* Summing, clipping and applying all the gradients of a network. */

static void add_columns(const void *job, int64_t row, int64_t col, int64_t count) {
    const operands *o = job;
    for (int64_t end = col + count; col < end; col += SUM_COLUMNS) {
        real sums[SUM_COLUMNS], *dst = real_row_of(o->dst, row) + col;
        int64_t piece = nerv_min(SUM_COLUMNS, end - col);
        sum_column_strip(sums, o->src, col, piece);
        for (int64_t j = 0; j < piece; j++) dst[j] += sums[j];
    }
}

static void sum_gradients(const nerv_sum_gradients_args *args) {
    for (const nerv_gradient_terms *terms = args->list; terms < args->list + args->count; terms++) {
        nerv_product_args weight = product_of(terms, args);
        operands bias = {.dst = terms->bias, .src = terms->error};
        if (has_product(terms)) product(&weight);
        if (has_column_sums(terms))
            for_each_span(bias.dst, true, args->adds ? add_columns : sum_columns, &bias, bias.src->nrow);
    }
}

#ifdef ELEM_IS_REAL
static void clip_gradients(const nerv_clip_args *args) {
    double squares = 0, own;
    nerv_matrix result = nerv_wrap(args->clipped->device, NERV_DOUBLE, &own, 1, 1);
    for (int64_t i = 0; i < args->count; i++) {
        if (nerv_is_empty(&args->gradients[i])) continue;
        total(&result, &args->gradients[i], true);
        squares += own;
    }
    clip_target target = clip_target_of(args);
    clip_formula(&target, squares);
}

static void apply_gradients(const nerv_pending_update *list, int64_t count) {
    for (const nerv_pending_update *pending = list; pending < list + count; pending++) {
        if (nerv_is_empty(pending->gradient)) continue;
        apply_gradient(&pending->update, pending->gradient);
        if (pending->clears) fill(pending->gradient, 0);
    }
}
#endif
