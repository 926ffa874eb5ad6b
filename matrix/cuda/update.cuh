/* The optimizers' step on a few weights, and the guard that can cancel it. */

void tally_losses(const nerv_matrix *tally, const nerv_matrix *guard, const nerv_matrix *losses) {
    auto *guard_values = static_cast<double *>(optional(guard).data);
    for_each_pack<1>(losses->device, 1, losses->nrow, false,
                     [to = *tally, from = *losses, guard_values] __device__(int64_t, int64_t i, int) {
                         tally_row(static_cast<double *>(nerv_at(&to, i, 0)), guard_values, widen(*row_of(&from, i)),
                                   false);
                     });
}

void guard_advance(const nerv_matrix *guard) {
    for_each_pack<1>(
        guard->device, 1, 1, true,
        [values = static_cast<double *>(guard->data)] __device__(int64_t, int64_t, int) { advance_guard(values); });
}

/* N neighbouring weights and their moments. Reading is apart from stepping, so that several reads can be in flight. */
template <int N>
struct Weights {
    Pack<real, N> weight, first, second;

    __device__ __forceinline__ void read(const update_target &target, bool adamw, int64_t row, int64_t col, int count) {
        weight = load<N>(real_row_of(&target.weight, row) + col, count);
        first = load<N>(real_row_of(&target.first, row) + col, count);
        if (adamw) second = load<N>(real_row_of(&target.second, row) + col, count);
    }

    __device__ __forceinline__ void step(const update_target &target, const update_rule &rule, bool adamw, int64_t row,
                                         int64_t col, int count, const Pack<real, N> &gradient) {
        weight = pack_of<real, N>([&](int k) {
            return adamw ? adamw_formula(&rule, weight.at[k], &first.at[k], &second.at[k], gradient.at[k])
                         : sgd_formula(&rule, weight.at[k], &first.at[k], gradient.at[k]);
        });
        store(real_row_of(&target.weight, row) + col, weight, count);
        store(real_row_of(&target.first, row) + col, first, count);
        if (adamw) store(real_row_of(&target.second, row) + col, second, count);
        if (target.rounded.data)
            store(static_cast<nerv_bf16 *>(target.rounded.data) + row * target.rounded.stride + col,
                  pack_of<nerv_bf16, N>([&](int k) { return nerv_to_bf16(weight.at[k]); }), count);
    }
};

template <int N>
__device__ __forceinline__ void update_weights(const update_target &target, int64_t row, int64_t col, int count,
                                               const Pack<real, N> &gradient) {
    bool adamw = target.second.data;
    Weights<N> weights;
    weights.read(target, adamw, row, col, count);
    update_rule rule = rule_of(&target);
    if (!is_skipped(&target)) weights.step(target, rule, adamw, row, col, count, gradient);
}
