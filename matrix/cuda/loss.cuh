/* Cross-entropy in one kernel, its targets, and the books that losses keep. */

void spread_labels(const nerv_matrix *dst, const nerv_matrix *labels_, const nerv_matrix *shares_) {
    nerv_matrix m = *dst, labels = *labels_, shares = optional(shares_);
    for_each_pack(m.device, m.nrow, m.ncol, false, [=] __device__(int64_t row, int64_t col, int count) {
        const int64_t *label = static_cast<const int64_t *>(labels.data) + row * labels.stride;
        auto sums = pack_of([&](int k) {
            real sum = 0;
            for (int64_t slot = 0; slot < labels.ncol; slot++)
                if (label[slot] == col + k) sum += shares.data ? real_row_of(&shares, row)[slot] : 1;
            return narrow(sum);
        });
        store(row_of(&m, row) + col, sums, count);
    });
}

/* A nerv_cross_entropy_args by value. */
struct CrossEntropy {
    nerv_matrix logits, truth, weights, log_likelihood, gradient, tally;
    double *guard;
    bool weighs_tally;
    real smoothing;

    __device__ real weight(const Team &team) const { return weights.data ? *real_row_of(&weights, team.row) : 1; }

    __device__ void book(const Team &team, real loss, bool correct) const {
        if (!team.leads()) return;
        if (log_likelihood.data) *real_row_of(&log_likelihood, team.row) = -loss;
        tally_row(tally.data ? static_cast<double *>(nerv_at(&tally, team.row, 0)) : nullptr, guard, loss, correct,
                  weighs_tally ? weight(team) : 1);
    }
};

/* A bad label gives a NaN loss, which trips the guard, and no gradient. */
void label_loss(const CrossEntropy &ce, const nerv_fault_site &site) {
    for_each_row(&ce.logits, [=] __device__(const Team &team) {
        Row row(team, ce.logits, -INFINITY);
        int64_t label = checked_index(ce.truth, team.row, site);
        bool holds_label = label >= 0 && team.ncol > 0 && (label / PACK & (team.size - 1)) == team.rank;
        real chosen = label >= 0 ? widen(row.data[label]) : NAN, weight = label >= 0 ? ce.weight(team) : 0;
        Row::Maximum max = row.maximum();
        __syncwarp(); /* every member has read `chosen`, which the gradient may overwrite */
        real sum = ce.gradient.data ? scaled_softmax(ce.gradient, row, max.value, weight) : exp_sum(row, max.value);
        if (ce.gradient.data && holds_label)
            row_of(&ce.gradient, team.row)[label] = narrow(weight * (exp(chosen - max.value) / sum - 1));
        ce.book(team, log(sum) - (chosen - max.value), max.position(team) == label);
    });
}

/* For distributions, and for labels that are smoothed; a bad one counts as above. */
void target_loss(const CrossEntropy &ce, bool has_labels, const nerv_fault_site &site) {
    for_each_row(&ce.logits, [=] __device__(const Team &team) {
        Row row(team, ce.logits, -INFINITY);
        int64_t given = has_labels ? checked_index(ce.truth, team.row, site) : 0, label = INT64_MAX;
        auto shares_at = [&, floor = ce.smoothing / real(ce.logits.ncol)](int64_t col, int count) {
            Pack<real> plain = has_labels ? pack_of<real>([&](int k) { return real(col + k == given); })
                                          : load(real_row_of(&ce.truth, team.row) + col, count);
            return pack_of<real>([&](int k) { return k < count ? (1 - ce.smoothing) * plain.at[k] + floor : 0; });
        };
        Row::Maximum max = row.maximum();
        real sum = exp_sum(row, max.value), weight = given >= 0 ? ce.weight(team) : 0;
        real mass = 0, margin = given >= 0 ? 0 : NAN, likeliest = -INFINITY;
        row.each_pack([&](int64_t col, int count, const Pack<elem> &x) {
            Pack<real> shares = shares_at(col, count);
#pragma unroll
            for (int k = 0; k < PACK; k++) {
                mass += shares.at[k];
                if (shares.at[k] != 0) margin += shares.at[k] * (widen(x.at[k]) - max.value);
                if (shares.at[k] > likeliest && k < count) likeliest = shares.at[k], label = col + k;
            }
        });
        mass = team.sum(mass), margin = team.sum(margin);
        real top_share = team.reduce(likeliest, [](real a, real b) { return larger(a, b); });
        label =
            team.reduce(likeliest < top_share ? INT64_MAX : label, [](int64_t a, int64_t b) { return nerv_min(a, b); });
        if (ce.gradient.data)
            row.each_pack([&, scale = mass / sum](int64_t col, int count, const Pack<elem> &x) {
                Pack<real> shares = shares_at(col, count);
                auto gradient = pack_of(
                    [&](int k) { return narrow(weight * (scale * exp(widen(x.at[k]) - max.value) - shares.at[k])); });
                store(row_of(&ce.gradient, team.row) + col, gradient, count);
            });
        ce.book(team, mass * log(sum) - margin, max.position(team) == label);
    });
}

void cross_entropy(const nerv_cross_entropy_args *args) {
    CrossEntropy ce = {*args->logits,
                       args->labels ? *args->labels : *args->targets,
                       optional(args->weights),
                       optional(args->log_likelihood),
                       optional(args->gradient),
                       optional(args->tally),
                       static_cast<double *>(optional(args->guard).data),
                       args->weighs_tally,
                       real(args->smoothing)};
    if (!args->labels) return target_loss(ce, false, {});
    nerv_fault_site site = nerv_cuda_fault_site(ce.logits.device, args->site, "the label of row", ce.logits.ncol);
    args->smoothing != 0 ? target_loss(ce, true, site) : label_loss(ce, site);
}

void tally_losses(const nerv_matrix *tally, const nerv_matrix *guard, const nerv_matrix *losses,
                  const nerv_matrix *weights) {
    auto *guard_values = static_cast<double *>(optional(guard).data);
    for_each_pack<1>(
        losses->device, 1, losses->nrow, false,
        [to = *tally, from = *losses, by = optional(weights), guard_values] __device__(int64_t, int64_t i, int) {
            tally_row(static_cast<double *>(nerv_at(&to, i, 0)), guard_values, widen(*row_of(&from, i)), false,
                      by.data ? widen(*row_of(&by, i)) : 1);
        });
}

void guard_advance(const nerv_matrix *guard) {
    for_each_pack<1>(
        guard->device, 1, 1, true,
        [values = static_cast<double *>(guard->data)] __device__(int64_t, int64_t, int) { advance_guard(values); });
}
