/* The optimizers' step on a few weights, for the kernels that end in one. */

/* N neighbouring weights and their moments. Reading is apart from stepping, so that several reads can be in flight. */
template <int N, Rows ROWS = Rows::any>
struct Weights {
    Pack<real, N> weight, first, second;

    __device__ __forceinline__ void read(const update_target &target, bool adamw, int64_t row, int64_t col, int count) {
        weight = load<N, ROWS>(real_row_of(&target.weight, row) + col, count);
        first = load<N, ROWS>(real_row_of(&target.first, row) + col, count);
        if (adamw) second = load<N, ROWS>(real_row_of(&target.second, row) + col, count);
    }

    __device__ __forceinline__ void step(const update_rule &rule, bool adamw, const Pack<real, N> &gradient) {
        weight = pack_of<real, N>([&](int k) {
            return adamw ? adamw_formula(&rule, weight.at[k], &first.at[k], &second.at[k], gradient.at[k])
                         : sgd_formula(&rule, weight.at[k], &first.at[k], gradient.at[k]);
        });
    }

    __device__ __forceinline__ void write(const update_target &target, bool adamw, int64_t row, int64_t col,
                                          int count) const {
        store<ROWS>(real_row_of(&target.weight, row) + col, weight, count);
        store<ROWS>(real_row_of(&target.first, row) + col, first, count);
        if (adamw) store<ROWS>(real_row_of(&target.second, row) + col, second, count);
        if (target.rounded.data)
            store<ROWS>(static_cast<nerv_bf16 *>(target.rounded.data) + row * target.rounded.stride + col,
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
    if (is_skipped(&target)) return;
    weights.step(rule, adamw, gradient);
    weights.write(target, adamw, row, col, count);
}
