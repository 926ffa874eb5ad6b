/* The checks of expressions, and the slots in which their steps' results wait. */
#include "matrix/generic/check.h"

static bool check_step(nerv_expression *expression, int i, nerv_error *err) {
    const nerv_step *step = &expression->steps[i];
    bool moves = step->kind == NERV_STEP_LOAD || step->kind == NERV_STEP_STORE;
    if (moves && step->operand >= NERV_MAX_STEP_OPERANDS)
        return nerv_fail(err, "step %d moves operand %d; there are at most %d", i + 1, step->operand + 1,
                         NERV_MAX_STEP_OPERANDS);
    if (step->kind < NERV_STEP_CONSTANT && !(step->op < NERV_MAP_COUNT && nerv_map_gradients[step->op][0]))
        return nerv_fail(err, "step %d needs an op that has gradients", i + 1);
    for (int s = 0; s < NERV_SOURCE_COUNT; s++) {
        int8_t source = step->sources[s];
        if (source >= i || (source >= 0 && expression->steps[source].kind == NERV_STEP_STORE))
            return nerv_fail(err, "step %d reads step %d; it needs an earlier one with a result", i + 1, source + 1);
    }
    if (moves) *(step->kind == NERV_STEP_LOAD ? &expression->loaded : &expression->stored) |= 1U << step->operand;
    return true;
}

static bool passes_directly(const nerv_step *step, int i, int s) {
    return s == NERV_SOURCE_MAIN && (step->sources[s] < 0 || step->sources[s] == i - 1);
}

bool nerv_expression_link(nerv_expression *expression, nerv_error *err) {
    int last_reader[NERV_MAX_STEPS] = {0}, held_until[NERV_MAX_SLOTS] = {0};
    expression->loaded = expression->stored = 0;
    expression->slot_count = 1; /* a source that is not read names the first */
    for (int i = 0; i < expression->step_count; i++) {
        if (!check_step(expression, i, err)) return false;
        const nerv_step *step = &expression->steps[i];
        for (int s = 0; s < NERV_SOURCE_COUNT; s++)
            if (step->sources[s] >= 0 && !passes_directly(step, i, s)) last_reader[step->sources[s]] = i;
    }
    if (!expression->stored || expression->loaded & expression->stored)
        return nerv_fail(err, "it needs to store an operand, and none that it loads");
    for (int i = 0; i < expression->step_count; i++) {
        nerv_step *step = &expression->steps[i];
        for (int s = 0; s < NERV_SOURCE_COUNT; s++) {
            int held = step->sources[s] < 0 ? 0 : expression->steps[step->sources[s]].slot;
            step->sources[s] = (int8_t)(passes_directly(step, i, s) ? NERV_FROM_LAST : held);
        }
        step->slot = -1;
        if (!last_reader[i]) continue;
        int slot = 0;
        while (slot < NERV_MAX_SLOTS && held_until[slot] > i) slot++;
        if (slot == NERV_MAX_SLOTS) return nerv_fail(err, "it holds more than %d results at once", NERV_MAX_SLOTS);
        step->slot = (int8_t)slot, held_until[slot] = last_reader[i];
        expression->slot_count = (int)nerv_max(expression->slot_count, slot + 1);
    }
    return true;
}

static bool check_layouts(const nerv_evaluate_args *args, nerv_error *err) {
    if (!args->by_utterance) return true;
    if (args->by_utterance & args->expression->stored) return nerv_fail(err, "an output needs a row for each frame");
    const nerv_layout *utterances = args->utterance_layout;
    if (args->layout && utterances && utterances->rows > 0 && args->layout->slots == utterances->slots) return true;
    return nerv_fail(err, "an input with a row for each utterance needs two layouts, with equally many slots");
}

bool nerv_evaluate(const nerv_evaluate_args *args, nerv_error *err) {
    unsigned stored = args->expression->stored, used = stored | args->expression->loaded;
    if (!stored) return nerv_fail(err, "the expression has not been linked");
    if (!check_layouts(args, err)) return false;
    bool any_bf16 = false;
    for (int i = 0; i < NERV_MAX_STEP_OPERANDS; i++) {
        if (used >> i & 1 && !args->operands[i]) return nerv_fail(err, "operand %d is missing", i + 1);
        any_bf16 |= used >> i & 1 && args->operands[i]->type == NERV_BF16;
    }

    const nerv_matrix *output = args->operands[__builtin_ctz(stored)];
    int64_t nrow = args->layout ? args->layout->rows : output->nrow;
    unsigned types =
        (any_bf16 ? NERV_ONLY(NERV_BF16) | NERV_ONLY(NERV_FLOAT) : NERV_ONLY(output->type)) & NERV_FLOATING;
    nerv_operand operands[NERV_MAX_STEP_OPERANDS + 3] = {
        NERV_LEADER("the output", output, NERV_READ_IN_PLACE, NERV_FLOATING)};
    int count = 1;
    if (args->layout) operands[count++] = NERV_LAYOUT(args->layout);
    if (args->by_utterance) operands[count++] = NERV_LAYOUT(args->utterance_layout);
    for (int i = 0; i < NERV_MAX_STEP_OPERANDS; i++) {
        const nerv_matrix *m = args->operands[i];
        if (stored >> i & 1) {
            operands[count++] = (nerv_operand){"an output", m, NERV_WRITE, types, nrow, output->ncol, NULL};
        } else if (used >> i & 1) {
            int64_t rows = args->by_utterance >> i & 1 ? args->utterance_layout->rows : m->nrow == 1 ? 1 : nrow;
            operands[count++] = (nerv_operand){
                "an input", m, NERV_READ, types, rows, m->ncol == 1 ? 1 : output->ncol, "or one row or column of that"};
        }
    }
    if (!nerv_admit_list(operands, count, err)) return false;
    if (!nerv_is_empty(output))
        output->device->kernels[any_bf16 ? NERV_BF16 : output->type]->expression->evaluate(args, output);
    return nerv_finish(output->device, err);
}
