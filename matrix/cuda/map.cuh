/* Element-wise kernels. */

/* Calls f with the op as a compile-time constant, so that one kernel serves all ops and branches only once. */
template <class F>
__device__ __forceinline__ void with_constant_op(nerv_map_op op, F f) {
    switch (op) {
#define MAP_OP(name, inputs, scalars, formula)                                                                         \
    case NERV_MAP_##name:                                                                                              \
        return f(std::integral_constant<nerv_map_op, NERV_MAP_##name>());
#include "matrix/generic/map_ops.def"
#undef MAP_OP
    default: return;
    }
}

void map(const nerv_map_args *args) {
    nerv_matrix dst = *args->dst, a = *args->a, b = optional(args->b);
    nerv_map_op op = args->op;
    real alpha = args->alpha, beta = args->beta;
    bool one_value = args->broadcast == NERV_ONE_COLUMN;
    bool dense = nerv_is_dense(&dst) && nerv_is_dense(&a) && nerv_is_dense(&b) && args->broadcast == NERV_SAME_SHAPE;
    if (args->broadcast == NERV_ONE_ROW) b.stride = 0;
    for_each_pack(dst.device, dst.nrow, dst.ncol, dense, [=] __device__(int64_t row, int64_t col, int count) {
        Pack<elem> x = load(row_of(&a, row) + col, count), y = {};
        if (one_value)
            y = pack_of([value = *row_of(&b, row)](int) { return value; });
        else if (b.data)
            y = load(row_of(&b, row) + col, count);
        with_constant_op(op, [&](auto constant) {
            x = pack_of([&](int k) {
                return narrow(map_formula(constant.value, widen(x.at[k]), widen(y.at[k]), alpha, beta));
            });
        });
        store(row_of(&dst, row) + col, x, count);
    });
}

void fill_random(const nerv_random_args *args) {
    nerv_matrix dst = *args->dst;
    nerv_distribution distribution = args->distribution;
    real offset = args->offset, scale = args->scale;
    uint64_t key = args->key;
    for_each_pack(dst.device, dst.nrow, dst.ncol, nerv_is_dense(&dst),
                  [=] __device__(int64_t row, int64_t col, int count) {
                      int64_t position = row * dst.ncol + col;
                      auto x = pack_of([&](int k) {
                          return narrow(offset + scale * random_formula(distribution, key, position + k));
                      });
                      store(row_of(&dst, row) + col, x, count);
                  });
}

void dropout(const nerv_dropout_args *args) {
    nerv_matrix dst = *args->dst, src = *args->src;
    auto *counter = static_cast<const double *>(optional(args->counter).data);
    float rate = args->rate;
    real scale = 1 / (1 - args->rate);
    uint64_t base_key = args->key;
    bool dense = nerv_is_dense(&dst) && nerv_is_dense(&src);
    for_each_pack(dst.device, dst.nrow, dst.ncol, dense, [=] __device__(int64_t row, int64_t col, int count) {
        Pack<elem> x = load(row_of(&src, row) + col, count);
        uint64_t key = dropout_key(base_key, counter), position = row * dst.ncol + col;
        x = pack_of([&](int k) { return narrow(dropout_formula(widen(x.at[k]), rate, scale, key, position + k)); });
        store(row_of(&dst, row) + col, x, count);
    });
}
