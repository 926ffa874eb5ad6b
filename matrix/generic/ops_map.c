/* Element-wise arithmetic and random numbers. */
#include "matrix/generic/check.h"
#include "matrix/generic/scalar.h"

const nerv_map_signature nerv_map_signatures[NERV_MAP_COUNT] = {
#define MAP_OP(name, inputs, scalars, formula) {#name, inputs, scalars},
#include "matrix/generic/map_ops.def"
#undef MAP_OP
};

const char *const nerv_map_gradients[NERV_MAP_COUNT][2] = {
#define MAP_OP(name, inputs, scalars, formula)
#define MAP_GRADIENTS(name, at_a, at_b) [NERV_MAP_##name] = {#at_a, #at_b},
#include "matrix/generic/map_ops.def"
#undef MAP_OP
};

bool nerv_map(const nerv_map_args *args, nerv_error *err) {
    static const char *const reasons[] = {"like the output", "a value per column", "a value per row"};
    const nerv_matrix *dst = args->dst;
    if ((nerv_map_signatures[args->op].inputs == 2) != (args->b != NULL))
        return nerv_fail(err, "it takes %d inputs", nerv_map_signatures[args->op].inputs);
    const nerv_operand operands[] = {
        NERV_LEADER("the output", dst, NERV_WRITE, NERV_FLOATING),
        NERV_LIKE("a", args->a, NERV_READ_IN_PLACE, dst, "the output"),
        {args->broadcast ? "the vector" : "b", args->b, NERV_READ_IN_PLACE, NERV_ONLY(dst->type),
         args->broadcast == NERV_ONE_ROW ? 1 : dst->nrow, args->broadcast == NERV_ONE_COLUMN ? 1 : dst->ncol,
         reasons[args->broadcast]},
    };
    if (!NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(dst)) nerv_kernels_for(dst)->map(args);
    return nerv_finish(dst->device, err);
}

bool nerv_random(const nerv_random_args *args, nerv_error *err) {
    const nerv_operand operands[] = {NERV_LEADER("the matrix", args->dst, NERV_WRITE, NERV_FLOATING)};
    if (!NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(args->dst)) nerv_kernels_for(args->dst)->random(args);
    return nerv_finish(args->dst->device, err);
}

bool nerv_dropout(const nerv_dropout_args *args, nerv_error *err) {
    const nerv_matrix *dst = args->dst;
    if (!nerv_check_rate(args->rate, err)) return false;
    const nerv_operand operands[] = {
        NERV_LEADER("the output", dst, NERV_WRITE, NERV_FLOATING),
        NERV_LIKE("a", args->src, NERV_READ_IN_PLACE, dst, "the output"),
        {"the counter", args->counter, NERV_READ, NERV_ONLY(NERV_DOUBLE), 1, 1, NULL},
    };
    if (!NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(dst)) nerv_kernels_for(dst)->dropout(args);
    return nerv_finish(dst->device, err);
}

uint64_t nerv_derive_key(uint64_t key, uint64_t n) { return nerv_random_bits(key, n); }

void nerv_permutation(int64_t *order, int64_t n, uint64_t key) {
    for (int64_t i = 0; i < n; i++) {
        int64_t j = (int64_t)((unsigned __int128)nerv_random_bits(key, (uint64_t)i) * (uint64_t)(i + 1) >> 64);
        order[i] = j < i ? order[j] : i;
        order[j] = i;
    }
}
