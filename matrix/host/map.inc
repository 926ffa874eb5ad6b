/* Element-wise kernels. Their outputs may be their inputs, which `omp simd` tells the compiler is harmless. */

/* Rounding is most of the work in bf16. Ops that only pick among their inputs need none, and a NaN computed from
 * bf16 has a zero lower half, which cannot carry and so needs no test. */
NERV_INLINE elem narrow_result(nerv_map_op op, real x) {
    bool exact = op == NERV_MAP_identity || op == NERV_MAP_abs || op == NERV_MAP_max_elem || op == NERV_MAP_min_elem ||
                 op == NERV_MAP_equal_elem || op == NERV_MAP_relu || op == NERV_MAP_relu_grad;
    if (ELEM_TYPE != NERV_BF16) return narrow(x);
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return (elem)((exact ? bits : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* `b_step` is 1, or 0 where b is one value. */
NERV_INLINE void map_loop(nerv_map_op op, elem *dst, const elem *a, const elem *b, int b_step, int64_t count,
                          real alpha, real beta) {
#pragma omp simd
    for (int64_t j = 0; j < count; j++)
        dst[j] = narrow_result(op, map_formula(op, widen(a[j]), widen(b[j * b_step]), alpha, beta));
}

static void map_span(const void *job, int64_t row, int64_t col, int64_t count) {
    const nerv_map_args *args = job;
    elem *dst = row_of(args->dst, row) + col;
    const elem *a = row_of(args->a, row) + col, *b = a;
    bool one_value = args->broadcast == NERV_ONE_COLUMN;
    if (args->b) b = row_of(args->b, args->broadcast == NERV_ONE_ROW ? 0 : row) + (one_value ? 0 : col);
    real alpha = (real)args->alpha, beta = (real)args->beta;
    switch (args->op) {
#define MAP_OP(name, inputs, scalars, formula)                                                                         \
    case NERV_MAP_##name:                                                                                              \
        if ((inputs) == 2 && one_value)                                                                                \
            map_loop(NERV_MAP_##name, dst, a, b, 0, count, alpha, beta);                                               \
        else                                                                                                           \
            map_loop(NERV_MAP_##name, dst, a, b, 1, count, alpha, beta);                                               \
        break;
#include "matrix/generic/map_ops.def"
#undef MAP_OP
    default: break;
    }
}

/* A long row that starts inside a cache line would have every vector straddle two. */
static void map_row(const void *job, int64_t row, int64_t col, int64_t count) {
    enum { LINE = 64, LONG_ROW = 8 * LINE };
    const nerv_map_args *args = job;
    int64_t head = count < LONG_ROW ? 0 : (int64_t)(-(uintptr_t)(row_of(args->dst, row) + col) % LINE / sizeof(elem));
    if (head > 0) map_span(job, row, col, head);
    map_span(job, row, col + head, count - head);
}

static void map(const nerv_map_args *args) {
    bool dense = nerv_is_dense(args->dst) && nerv_is_dense(args->a) &&
                 (!args->b || (args->broadcast == NERV_SAME_SHAPE && nerv_is_dense(args->b)));
    for_each_span(args->dst, dense, map_row, args, 1);
}

NERV_INLINE void random_loop(nerv_distribution distribution, const nerv_random_args *args, elem *dst, int64_t position,
                             int64_t count) {
    real offset = (real)args->offset, scale = (real)args->scale;
    uint64_t key = args->key;
#pragma omp simd
    for (int64_t j = 0; j < count; j++)
        dst[j] = narrow(offset + scale * random_formula(distribution, key, (uint64_t)(position + j)));
}

static void random_span(const void *job, int64_t row, int64_t col, int64_t count) {
    const nerv_random_args *args = job;
    elem *dst = row_of(args->dst, row) + col;
    if (args->distribution == NERV_UNIFORM)
        random_loop(NERV_UNIFORM, args, dst, row * args->dst->ncol + col, count);
    else
        random_loop(NERV_NORMAL, args, dst, row * args->dst->ncol + col, count);
}

static void fill_random(const nerv_random_args *args) {
    for_each_span(args->dst, nerv_is_dense(args->dst), random_span, args, 8);
}

static void dropout_span(const void *job, int64_t row, int64_t col, int64_t count) {
    const nerv_dropout_args *args = job;
    elem *dst = row_of(args->dst, row) + col;
    const elem *src = row_of(args->src, row) + col;
    uint64_t key = dropout_key(args->key, optional(args->counter).data);
    int64_t position = row * args->dst->ncol + col;
    float rate = (float)args->rate;
    real scale = (real)(1 / (1 - args->rate));
#pragma omp simd
    for (int64_t j = 0; j < count; j++)
        dst[j] = narrow(dropout_formula(widen(src[j]), rate, scale, key, (uint64_t)(position + j)));
}

static void dropout(const nerv_dropout_args *args) {
    for_each_span(args->dst, nerv_is_dense(args->dst) && nerv_is_dense(args->src), dropout_span, args, 8);
}
