/* Softmax and its gradient: one kernel each. */

__device__ __forceinline__ real exp_sum(Row &row, real max) {
    return row.sum([&](real x) { return exp(x - max); });
}

/* Writes gain * softmax(row) to `dst`, using up the row. Returns the sum of exp(x - max). */
__device__ __forceinline__ real scaled_softmax(const nerv_matrix &dst, Row &row, real max, real gain) {
    constexpr bool KEEPS_TERMS = ELEM_TYPE != NERV_BF16; /* which is too coarse to hold them between the passes */
    real sum = 0;
    row.each_pack([&](auto, int, Pack<elem> &x) {
#pragma unroll
        for (int k = 0; k < PACK; k++) {
            real term = exp(widen(x.at[k]) - max);
            sum += term;
            if (KEEPS_TERMS) x.at[k] = narrow(term);
        }
    });
    sum = row.team.sum(sum);
    auto writer = [&, scale = gain / sum, to = row_of(&dst, row.team.row)](bool has_terms) {
        return [=](auto col, int count, const Pack<elem> &x) {
            auto y = pack_of(
                [&](int k) { return narrow(scale * (has_terms ? widen(x.at[k]) : exp(widen(x.at[k]) - max))); });
            store(to + col, y, count);
        };
    };
    row.each_held(writer(KEEPS_TERMS)), row.each_beyond(writer(false));
    return sum;
}

template <bool LOG>
void softmax_rows(nerv_matrix dst, nerv_matrix src, nerv_matrix index) {
    for_each_row(&src, [=] __device__(const Team &team) {
        Row row(team, src, -INFINITY);
        Row::Maximum max = row.maximum(index.data);
        if (index.data && team.leads()) *real_row_of(&index, team.row) = max.position;
        if (LOG)
            row.write(dst, [&, log_sum = log(exp_sum(row, max.value))](real x) { return x - max.value - log_sum; });
        else
            scaled_softmax(dst, row, max.value, 1);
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
