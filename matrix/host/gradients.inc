/* Summing, clipping and applying all the gradients of a network. */

static void column_sums(const nerv_pending_sum *list, int64_t count) {
    for (const nerv_pending_sum *sum = list; sum < list + count; sum++)
        if (sum->src->type == ELEM_TYPE && sum->src->ncol > 0) column_sum(sum->dst, sum->src);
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
