/* Chains of element-wise ops and of their gradients, which one kernel runs without storing what lies between them.
 * The conventions are those of ops.h. */
#ifndef NERV_EXPRESSION_H
#define NERV_EXPRESSION_H

#include "matrix/generic/layout.h"
#include "matrix/generic/ops.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { NERV_MAX_STEPS = 80, NERV_MAX_STEP_OPERANDS = 13, NERV_MAX_SLOTS = 48 };

typedef enum {
    NERV_STEP_APPLY, /* an op of map_ops.def that has gradients */
    NERV_STEP_GRADIENT_A,
    NERV_STEP_GRADIENT_B,
    NERV_STEP_CONSTANT, /* its alpha */
    NERV_STEP_LOAD,
    NERV_STEP_STORE,
} nerv_step_kind;

/* What a step reads: first its a or, if it is a gradient, its dy; then whatever else its formula names. The first alone
 * may be the result of the step before, which then needs no slot. */
enum { NERV_SOURCE_MAIN, NERV_SOURCE_A, NERV_SOURCE_B, NERV_SOURCE_Y, NERV_SOURCE_COUNT };
enum { NERV_FROM_LAST = -1 };

typedef struct {
    uint8_t kind, op;
    uint8_t operand; /* of a load or store */
    int8_t slot;     /* where its result waits; -1 for nowhere */
    int8_t sources[NERV_SOURCE_COUNT];
} nerv_step;

typedef struct {
    int step_count, slot_count;
    unsigned loaded, stored; /* a bit for each operand */
    nerv_step steps[NERV_MAX_STEPS];
    struct {
        double alpha, beta;
        double scale, shift; /* each result is multiplied by the one and gains the other */
    } scalars[NERV_MAX_STEPS];
} nerv_expression;

/* Takes steps whose sources are the numbers of earlier steps, or -1 where they are not read. Checks them, and turns
 * those numbers into slots. */
bool nerv_expression_link(nerv_expression *expression, nerv_error *err);

/* The operands that are stored have one shape. Those that are loaded may also be one row, one column or one element,
 * which is repeated. Any of them may be bf16 where the others are float. */
typedef struct {
    const nerv_expression *expression;
    const nerv_matrix *operands[NERV_MAX_STEP_OPERANDS];
    const nerv_layout *layout;           /* optional; padding is stored as zero */
    const nerv_layout *utterance_layout; /* with equally many slots, for the operands that have a row in each ... */
    unsigned by_utterance;               /* ... and a bit here */
} nerv_evaluate_args;
bool nerv_evaluate(const nerv_evaluate_args *args, nerv_error *err);

typedef struct {
    void (*evaluate)(const nerv_evaluate_args *args, const nerv_matrix *output);
} nerv_expression_kernels;

#ifdef __cplusplus
}
#endif
#endif
