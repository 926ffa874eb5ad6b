/* Arithmetic on single elements, written once for all back ends and types.
 * The back end includes element.h and defines MATH(function) first. */
#ifndef NERV_FORMULAS_H
#define NERV_FORMULAS_H

#include <float.h>

/* ---- Element-wise ops ---- */

NERV_INLINE real logistic(real x) { return 1 / (1 + MATH(exp)(-x)); }

/* The standard normal distribution. */
NERV_INLINE real normal_density(real x) { return (real)0.3989422804014327 * MATH(exp)(-x * x / 2); }

/* Floats take Abramowitz and Stegun's 26.2.17, which is within 7.5e-8, and shares its exp with the density. */
NERV_INLINE real normal_below(real x) {
    if (sizeof(real) == sizeof(double)) return (1 + MATH(erf)(x * (real)0.7071067811865476)) / 2;
    real t = 1 / (1 + 0.2316419F * MATH(fabs)(x));
    real series = 0.319381530F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F)));
    real tail = normal_density(x) * t * series;
    return x < 0 ? tail : 1 - tail;
}

/* For a base from 0. Unlike pow, it vectorises. */
NERV_INLINE real power(real base, real exponent) {
    return exponent == 0 || base == 1 ? 1 : MATH(exp)(exponent * MATH(log)(base));
}

/* The gradient at one of an op's inputs. */
NERV_INLINE real map_gradient(nerv_map_op op, bool at_second, real a, real b, real y, real dy, real alpha, real beta) {
    switch (op) {
#define MAP_OP(name, inputs, scalars, formula)
#define MAP_GRADIENTS(name, at_a, at_b)                                                                                \
    case NERV_MAP_##name:                                                                                              \
        if (at_second) return at_b;                                                                                    \
        return at_a;
#include "matrix/generic/map_ops.def"
#undef MAP_OP
    default: return 0;
    }
}

/* With a constant `op`, as in a loop that a back end has specialised, only its formula is left. */
NERV_INLINE real map_formula(nerv_map_op op, real a, real b, real alpha, real beta) {
    switch (op) {
#define MAP_OP(name, inputs, scalars, formula)                                                                         \
    case NERV_MAP_##name:                                                                                              \
        return formula;
#include "matrix/generic/map_ops.def"
#undef MAP_OP
    default: return 0;
    }
}

/* ---- Random numbers ---- */

/* In [0, 1), from as many of the top bits as `real` holds. */
NERV_INLINE real unit_interval(uint64_t bits) {
    if (sizeof(real) == sizeof(float)) return (real)(int32_t)(bits >> 40) * (real)0x1p-24;
    return (real)(int64_t)(bits >> 11) * (real)0x1p-53;
}

/* cos(2 pi x) for x in [0, 1). The GPU's quick cosine is within 5e-7 from -pi to pi. */
NERV_INLINE real cos_of_turns(real x) {
    const real turn = (real)6.283185307179586;
#if defined(__CUDA_ARCH__)
    if (sizeof(real) == sizeof(float)) return -__cosf(turn * (x - (real)0.5));
#endif
    return MATH(cos)(turn * x);
}

NERV_INLINE real random_formula(nerv_distribution distribution, uint64_t key, uint64_t position) {
    uint64_t bits = nerv_random_bits(key, position);
    if (distribution == NERV_UNIFORM) return unit_interval(bits);
    /* Box and Muller's transform; the angle takes the low half of the bits. */
    real radius = MATH(sqrt)(-2 * MATH(log)(1 - unit_interval(bits)));
    return radius * cos_of_turns(unit_interval(bits << 32));
}

NERV_INLINE uint64_t dropout_key(uint64_t key, const double *counter) {
    return counter ? nerv_random_bits(key, (uint64_t)nerv_to_int(*counter)) : key;
}

/* Every type compares the same 24 bits, and so drops the same elements. Adding 0 turns a kept -0 into +0. */
NERV_INLINE real dropout_formula(real x, float rate, real scale, uint64_t key, uint64_t position) {
    bool dropped = (float)(int32_t)(nerv_random_bits(key, position) >> 40) * 0x1p-24F < rate;
    return dropped ? (real)-0.0 : x * scale + 0;
}

/* ---- Losses ---- */

/* `guard` may be NULL. */
NERV_INLINE bool is_tripped(const double *guard) { return guard && guard[NERV_GUARD_TRIPPED] != 0; }

NERV_INLINE void advance_guard(double *guard) {
    bool tripped = is_tripped(guard);
    guard[tripped ? NERV_GUARD_SKIPPED : NERV_GUARD_STEPS] += 1;
    guard[NERV_GUARD_IN_A_ROW] = tripped ? guard[NERV_GUARD_IN_A_ROW] + 1 : 0;
    guard[NERV_GUARD_TRIPPED] = 0;
}

/* Books one row's loss; `tally` is that row's, and either it or `guard` may be NULL. */
NERV_INLINE void tally_row(double *tally, double *guard, real loss, bool correct, double weight) {
    if (guard && loss - loss != 0) {
        guard[NERV_GUARD_TRIPPED] = 1;
    } else if (tally) {
        tally[0] += weight * loss;
        tally[1] += weight * correct;
        tally[2] += weight;
    }
}

/* ---- Optimizers ---- */

/* A nerv_update by value, fit to hand to a kernel. Absent matrices have NULL data. */
typedef struct {
    nerv_matrix weight, first, second, rounded;
    const double *settings, *guard, *factor;
    double scale, steps;
    bool decays;
} update_target;

NERV_INLINE update_target target_of(const nerv_update *update) {
    update_target target = {*update->weight,
                            *update->first,
                            optional(update->second),
                            optional(update->rounded),
                            (const double *)update->settings->data,
                            (const double *)optional(update->guard).data,
                            (const double *)optional(update->factor).data,
                            update->scale,
                            (double)update->steps,
                            update->decays};
    return target;
}

NERV_INLINE bool is_skipped(const update_target *target) { return is_tripped(target->guard); }

/* The coefficients of one step. */
typedef struct {
    real scale, momentum, rate, decay;
    real first_gain, beta2, second_gain, second_unbias, epsilon; /* AdamW's */
} update_rule;

NERV_INLINE update_rule rule_of(const update_target *target) {
    const double *settings = target->settings;
    double lrate = settings[NERV_LRATE], momentum = settings[NERV_MOMENTUM], beta2 = settings[NERV_BETA2];
    update_rule rule = {(real)(target->scale * (target->factor ? *target->factor : 1)),
                        (real)momentum,
                        (real)(lrate * (1 - momentum)),
                        (real)(target->decays ? lrate * settings[NERV_WCOST] : 0),
                        (real)(1 - momentum),
                        (real)beta2,
                        (real)(1 - beta2),
                        1,
                        (real)settings[NERV_EPSILON]};
    if (target->second.data) {
        /* 1 - beta^t, in a form that stays accurate in float for beta near 1. */
        real t = (real)(target->steps + (target->guard ? target->guard[NERV_GUARD_STEPS] : 0) + 1);
        rule.rate = (real)lrate / -MATH(expm1)(t * MATH(log1p)(-rule.first_gain));
        rule.second_unbias = 1 / MATH(sqrt)(-MATH(expm1)(t * MATH(log1p)(-rule.second_gain)));
    }
    return rule;
}

/* Whether these terms have a weight's gradient for this type's kernels to find. */
NERV_INLINE bool has_product(const nerv_gradient_terms *terms) {
    return terms->error->type == ELEM_TYPE && terms->weight && terms->weight->nrow > 0 && terms->weight->ncol > 0;
}

NERV_INLINE bool has_column_sums(const nerv_gradient_terms *terms) {
    return terms->error->type == ELEM_TYPE && terms->bias && terms->bias->ncol > 0;
}

NERV_INLINE nerv_product_args product_of(const nerv_gradient_terms *terms, const nerv_sum_gradients_args *args) {
    nerv_product_args product;
    memset(&product, 0, sizeof product);
    product.c = terms->weight, product.a = terms->input, product.b = terms->error, product.transpose_a = true;
    product.alpha = 1, product.beta = args->adds, product.activation = NERV_MAP_identity, product.tf32 = args->tf32;
    return product;
}

/* A nerv_clip_args by value, without its gradients. */
typedef struct {
    double *clipped, *guard;
    const double *factor;
    double scale, limit;
} clip_target;

NERV_INLINE clip_target clip_target_of(const nerv_clip_args *args) {
    clip_target target = {(double *)args->clipped->data, (double *)args->guard->data,
                          (const double *)optional(args->factor).data, args->scale, args->limit};
    return target;
}

/* `squares` is the sum over all gradients, before any scaling. */
NERV_INLINE void clip_formula(const clip_target *target, double squares) {
    double factor = target->factor ? *target->factor : 1, norm = target->scale * factor * sqrt(squares);
    *target->clipped = norm > target->limit ? factor * target->limit / norm : factor;
    if (norm - norm != 0) target->guard[NERV_GUARD_TRIPPED] = 1;
}

/* A moment whose gradient stays zero would decay through the subnormal numbers, which CPUs compute slowly. */
NERV_INLINE real flush_moment(real x) { return MATH(fabs)(x) < (real)1e-30 ? 0 : x; }

/* Each returns the new weight. */
NERV_INLINE real sgd_formula(const update_rule *rule, real weight, real *first, real gradient) {
    *first = flush_moment(rule->momentum * *first + rule->scale * gradient);
    real step = rule->rate * *first;
    return weight - (step + rule->decay * (weight - step));
}

NERV_INLINE real adamw_formula(const update_rule *rule, real weight, real *first, real *second, real gradient) {
    gradient *= rule->scale;
    *first = flush_moment(rule->momentum * *first + rule->first_gain * gradient);
    *second = flush_moment(rule->beta2 * *second + rule->second_gain * gradient * gradient);
    real step = rule->rate * *first / (MATH(sqrt)(*second) * rule->second_unbias + rule->epsilon);
    return weight - (step + rule->decay * weight);
}

#endif
