/* Softmax, its gradient, and cross-entropy: one kernel each. Also the books that losses keep. */

__device__ __forceinline__ real exp_sum(const Row &row, real max) {
    return row.sum([&](int64_t, real x) { return exp(x - max); });
}

void softmax(const nerv_softmax_args *args) {
    nerv_matrix dst = *args->dst, src = *args->src, index = optional(args->index);
    bool logarithm = args->log;
    for_each_row(&src, [=] __device__(const Team &team) {
        Row row(team, src);
        real max = row.max();
        if (index.data) {
            int64_t position = row.position_of(max);
            if (team.leads()) *real_row_of(&index, team.row) = position;
        }
        real sum = exp_sum(row, max);
        if (logarithm)
            row.write(dst, [&, log_sum = log(sum)](int64_t, real x) { return x - max - log_sum; });
        else
            row.write(dst, [&, scale = 1 / sum](int64_t, real x) { return scale * exp(x - max); });
    });
}

void softmax_grad(const nerv_matrix *dx_, const nerv_matrix *dy_, const nerv_matrix *y_) {
    for_each_row(dx_, [dx = *dx_, dy = *dy_, y = *y_] __device__(const Team &team) {
        Row row(team, dy);
        const elem *outputs = row_of(&y, team.row);
        real dot = 0;
        row.each_pack([&](int64_t col, int count, const Pack<elem> &error) {
            Pack<elem> output = load(outputs + col, count);
#pragma unroll
            for (int k = 0; k < PACK; k++) dot += widen(error.at[k]) * widen(output.at[k]);
        });
        dot = team.sum(dot);
        row.each_pack([&](int64_t col, int count, const Pack<elem> &error) {
            Pack<elem> output = load(outputs + col, count);
            auto gradient = pack_of([&](int k) { return narrow(widen(output.at[k]) * (widen(error.at[k]) - dot)); });
            store(row_of(&dx, team.row) + col, gradient, count);
        });
    });
}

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
        Row row(team, ce.logits);
        int64_t label = checked_index(ce.truth, team.row, site);
        real chosen = label >= 0 ? widen(row.data[label]) : NAN, weight = label >= 0 ? ce.weight(team) : 0;
        real max = row.max(), sum = exp_sum(row, max);
        bool correct = row.position_of(max) == label;
        __syncwarp(); /* every member has read `chosen`, which the gradient may overwrite */
        if (ce.gradient.data)
            row.write(ce.gradient, [&, scale = 1 / sum](int64_t col, real x) {
                return weight * (scale * exp(x - max) - (col == label));
            });
        ce.book(team, log(sum) - (chosen - max), correct);
    });
}

void target_loss(const CrossEntropy &ce) {
    for_each_row(&ce.logits, [=] __device__(const Team &team) {
        Row row(team, ce.logits);
        const real *target = real_row_of(&ce.truth, team.row);
        real max = row.max(), sum = exp_sum(row, max), weight = ce.weight(team);
        real mass = 0, margin = 0, likeliest = -INFINITY;
        int64_t label = INT64_MAX;
        row.each([&](int64_t col, real x) {
            real share = target[col];
            mass += share;
            if (share != 0) margin += share * (x - max);
            if (share > likeliest) likeliest = share, label = col;
        });
        mass = team.sum(mass), margin = team.sum(margin);
        if (likeliest < team.reduce(
                            likeliest, [](real a, real b) { return fmax(a, b); }))
            label = INT64_MAX;
        label = team.reduce(label, [](int64_t a, int64_t b) { return nerv_min(a, b); });
        bool correct = row.position_of(max) == label;
        if (ce.gradient.data)
            row.write(ce.gradient, [&, scale = mass / sum](int64_t col, real x) {
                return weight * (scale * exp(x - max) - target[col]);
            });
        ce.book(team, mass * log(sum) - margin, correct);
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
                       args->weighs_tally};
    if (!args->labels) return target_loss(ce);
    label_loss(ce, nerv_cuda_fault_site(ce.logits.device, args->site, "the label of row", ce.logits.ncol));
}

void tally_losses(const nerv_matrix *tally, const nerv_matrix *guard, const nerv_matrix *losses) {
    auto *guard_values = static_cast<double *>(optional(guard).data);
    for_each_pack<1>(losses->device, 1, losses->nrow, false,
                     [to = *tally, from = *losses, guard_values] __device__(int64_t, int64_t i, int) {
                         tally_row(static_cast<double *>(nerv_at(&to, i, 0)), guard_values, widen(*row_of(&from, i)),
                                   false, 1);
                     });
}

void guard_advance(const nerv_matrix *guard) {
    for_each_pack<1>(
        guard->device, 1, 1, true,
        [values = static_cast<double *>(guard->data)] __device__(int64_t, int64_t, int) { advance_guard(values); });
}
