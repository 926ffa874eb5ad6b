/* The indexing and arithmetic of expression.h, for all back ends and types. They include formulas.h first. */
#ifndef NERV_EXPRESSION_STEPS_H
#define NERV_EXPRESSION_STEPS_H

typedef struct {
    void *data;
    int64_t stride;  /* 0 for a row that is repeated */
    bool holds_real; /* rather than elem */
    bool one_column, by_utterance;
} step_operand;

/* A nerv_step with its scalars, whose kind and op make one number for a switch. */
#define STEP_CODE(kind, op)                                                                                            \
    ((kind) < NERV_STEP_CONSTANT ? NERV_STEP_STORE + 1 + (op)*NERV_STEP_CONSTANT + (kind) : (kind))
typedef struct __attribute__((aligned(8))) {
    uint16_t code;
    uint8_t operand;
    int8_t slot, sources[NERV_SOURCE_COUNT];
    real alpha, beta, scale, shift;
} coded_step;

/* A nerv_evaluate_args by value, fit to hand to a kernel. */
typedef struct {
    const int32_t *owner;                      /* the layout's, or NULL */
    const int32_t *utterance_row, *utterances; /* by slot: the utterance layout's `first` and `length`, or NULL */
    int step_count;
    bool dense; /* all operands can be taken as one long row */
    step_operand operands[NERV_MAX_STEP_OPERANDS];
    coded_step steps[NERV_MAX_STEPS + 1]; /* a GPU reads one ahead */
} expression_job;

static inline void describe_job(expression_job *job, const nerv_evaluate_args *args, const nerv_matrix *output) {
    const nerv_expression *expression = args->expression;
    memset(job, 0, sizeof *job);
    job->step_count = expression->step_count, job->dense = !args->layout;
    if (args->layout) job->owner = args->layout->owner;
    if (args->by_utterance)
        job->utterance_row = args->utterance_layout->first, job->utterances = args->utterance_layout->length;
    for (int i = 0; i < NERV_MAX_STEP_OPERANDS; i++) {
        if (!((expression->loaded | expression->stored) >> i & 1)) continue;
        const nerv_matrix *m = args->operands[i];
        step_operand operand = {m->data, m->nrow == 1 ? 0 : m->stride, m->type == REAL_TYPE, m->ncol != output->ncol,
                                (args->by_utterance >> i & 1) != 0};
        job->operands[i] = operand;
        job->dense &= nerv_is_dense(m) && m->nrow == output->nrow && !operand.one_column;
    }
    for (int i = 0; i < job->step_count; i++) {
        const nerv_step *step = &expression->steps[i];
        coded_step *coded = &job->steps[i];
        coded->code = STEP_CODE(step->kind, step->op), coded->operand = step->operand, coded->slot = step->slot;
        memcpy(coded->sources, step->sources, sizeof step->sources);
        coded->alpha = (real)expression->scalars[i].alpha, coded->beta = (real)expression->scalars[i].beta;
        coded->scale = (real)expression->scalars[i].scale, coded->shift = (real)expression->scalars[i].shift;
    }
}

/* A row, and that of its utterance in the operands that have one for each. */
typedef struct {
    int64_t row, utterance_row;
    bool is_padding;
} step_row;

NERV_INLINE step_row locate_row(const expression_job *job, int64_t row) {
    int32_t slot = job->owner ? job->owner[row] : 0;
    step_row found = {row, 0, slot < 0};
    if (job->utterances && slot >= 0) found.is_padding = job->utterances[slot] < 1;
    if (job->utterances && !found.is_padding) found.utterance_row = job->utterance_row[slot];
    return found;
}

NERV_INLINE int64_t offset_in(const step_operand *operand, const step_row *at, int64_t col) {
    return (operand->by_utterance ? at->utterance_row : at->row) * operand->stride + (operand->one_column ? 0 : col);
}

/* A gradient of zero stays zero, even through an infinite slope. */
NERV_INLINE real step_formula(nerv_step_kind kind, nerv_map_op op, real main, real a, real b, real y, real alpha,
                              real beta) {
    if (kind == NERV_STEP_APPLY) return map_formula(op, main, b, alpha, beta);
    real gradient = map_gradient(op, kind == NERV_STEP_GRADIENT_B, a, b, y, main, alpha, beta);
    return main == 0 ? 0 : gradient;
}

/* A back end defines STEP_CASE(kind, name), and makes the cases of a switch by including map_ops.def with this as its
 * MAP_GRADIENTS. */
#define STEP_CASES(name, at_a, at_b)                                                                                   \
    STEP_CASE(NERV_STEP_APPLY, name) STEP_CASE(NERV_STEP_GRADIENT_A, name) STEP_CASE(NERV_STEP_GRADIENT_B, name)

#endif
