/* Softmax and its gradient: one kernel each. */

__device__ __forceinline__ real exp_sum(Row &row, real max) {
    return row.sum([&](real x) { return exp(x - max); });
}

/* Writes gain * softmax(row) to `dst`. Returns the sum of exp(x - max). */
__device__ __forceinline__ real scaled_softmax(const nerv_matrix &dst, Row &row, real max, real gain) {
    auto terms_of = [&](const Pack<elem> &x) {
        return pack_of<real>([&](int k) { return exp(widen(x.at[k]) - max); });
    };
    real sum = 0;
    auto add = [&](const Pack<real> &terms) {
#pragma unroll
        for (real term : terms.at) sum += term;
    };
    Pack<real> held[HELD_PACKS];
#pragma unroll
    for (int p = 0; p < HELD_PACKS; p++)
        if (row.column(p) < row.held_columns) add(held[p] = terms_of(row.held[p]));
    row.each_beyond([&](auto, int, const Pack<elem> &x) { add(terms_of(x)); });
    sum = row.team.sum(sum);

    auto write = [scale = gain / sum, to = row_of(&dst, row.team.row)](auto col, int count, const Pack<real> &terms) {
        store(to + col, pack_of([&](int k) { return narrow(scale * terms.at[k]); }), count);
    };
#pragma unroll
    for (int p = 0; p < HELD_PACKS; p++)
        if (row.column(p) < row.held_columns) write(row.column(p), row.held_columns - row.column(p), held[p]);
    row.each_beyond([&](auto col, int count, const Pack<elem> &x) { write(col, count, terms_of(x)); });
    return sum;
}

template <bool LOG>
void softmax_rows(nerv_matrix dst, nerv_matrix src, nerv_matrix index) {
    for_each_row(&src, [=] __device__(const Team &team) {
        Row row(team, src, -INFINITY);
        Row::Maximum max = row.maximum();
        if (LOG)
            row.write(dst, [&, log_sum = log(exp_sum(row, max.value))](real x) { return x - max.value - log_sum; });
        else
            scaled_softmax(dst, row, max.value, 1);
        if (!index.data) return;
        int64_t position = max.position(team);
        if (team.leads()) *real_row_of(&index, team.row) = position;
    });
}

void softmax(const nerv_softmax_args *args) {
    (args->log ? softmax_rows<true> : softmax_rows<false>)(*args->dst, *args->src, optional(args->index));
}

void softmax_grad(const nerv_matrix *dx_, const nerv_matrix *dy_, const nerv_matrix *y_) {
    for_each_row(dx_, [dx = *dx_, dy = *dy_, y = *y_] __device__(const Team &team) {
        Row row(team, dy, 0);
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
