/* Expressions on the host. Each step is a loop over a strip of elements, whose results stay in the cache. */
#include "matrix/generic/element.h"
#include "matrix/host/host.h"
#include "matrix/host/spans.inc"
#include "matrix/host/vector_math.h"

#include "matrix/generic/formulas.h"

#include "matrix/generic/expression_steps.h"

enum { STRIP = 256 };

static void load_strip(real *dst, const coded_step *step, const step_operand *operand, int64_t offset, int64_t count) {
    const real *reals = (const real *)operand->data + offset, scale = step->scale, shift = step->shift;
    const elem *elems = (const elem *)operand->data + offset;
    if (operand->one_column) {
        real value = (operand->holds_real ? *reals : widen(*elems)) * scale + shift;
        for (int64_t j = 0; j < count; j++) dst[j] = value;
    } else if (operand->holds_real) {
        for (int64_t j = 0; j < count; j++) dst[j] = reals[j] * scale + shift;
    } else {
        for (int64_t j = 0; j < count; j++) dst[j] = widen(elems[j]) * scale + shift;
    }
}

static void store_strip(const step_operand *operand, int64_t offset, const real *src, int64_t count) {
    if (operand->holds_real)
        memcpy((real *)operand->data + offset, src, (size_t)count * sizeof *src);
    else
        for (int64_t j = 0; j < count; j++) ((elem *)operand->data)[offset + j] = narrow(src[j]);
}

/* dst may be any of the sources. */
NERV_INLINE void step_loop(nerv_step_kind kind, nerv_map_op op, real *dst, const coded_step *step,
                           const real *const *sources, int64_t count) {
    const real *main = sources[NERV_SOURCE_MAIN], *a = sources[NERV_SOURCE_A];
    const real *b = sources[NERV_SOURCE_B], *y = sources[NERV_SOURCE_Y];
    real alpha = step->alpha, beta = step->beta, scale = step->scale, shift = step->shift;
#pragma omp simd
    for (int64_t j = 0; j < count; j++)
        dst[j] = step_formula(kind, op, main[j], a[j], b[j], y[j], alpha, beta) * scale + shift;
}

static void compute_strip(real *dst, const coded_step *step, const real *const *sources, int64_t count) {
    switch (step->code) {
    case NERV_STEP_CONSTANT:
        for (int64_t j = 0; j < count; j++) dst[j] = step->alpha * step->scale + step->shift;
        break;
#define STEP_CASE(kind, name)                                                                                          \
    case STEP_CODE(kind, NERV_MAP_##name):                                                                             \
        step_loop(kind, NERV_MAP_##name, dst, step, sources, count);                                                   \
        break;
#define MAP_OP(name, inputs, scalars, formula)
#define MAP_GRADIENTS STEP_CASES
#include "matrix/generic/map_ops.def"
#undef MAP_OP
    default: break;
    }
}

static void evaluate_strip(const expression_job *job, const step_row *at, int64_t col, int64_t count) {
    static const real zeros[STRIP];
    _Alignas(64) real slots[NERV_MAX_SLOTS][STRIP], passing[STRIP];
    const real *last = zeros;
    for (const coded_step *step = job->steps; step < job->steps + job->step_count; step++) {
        const step_operand *operand = &job->operands[step->operand];
        const real *sources[NERV_SOURCE_COUNT];
        for (int s = 0; s < NERV_SOURCE_COUNT; s++) sources[s] = step->sources[s] >= 0 ? slots[step->sources[s]] : last;
        if (step->code == NERV_STEP_STORE) {
            store_strip(operand, offset_in(operand, at, col), at->is_padding ? zeros : sources[NERV_SOURCE_MAIN],
                        count);
        } else if (!at->is_padding) {
            real *result = step->slot >= 0 ? slots[step->slot] : passing;
            if (step->code == NERV_STEP_LOAD)
                load_strip(result, step, operand, offset_in(operand, at, col), count);
            else
                compute_strip(result, step, sources, count);
            last = result;
        }
    }
}

static void evaluate_span(const void *job, int64_t row, int64_t col, int64_t count) {
    step_row at = locate_row(job, row);
    for (int64_t done = 0; done < count; done += STRIP)
        evaluate_strip(job, &at, col + done, nerv_min(STRIP, count - done));
}

static void evaluate(const nerv_evaluate_args *args, const nerv_matrix *output) {
    expression_job job;
    describe_job(&job, args, output);
    for_each_span(output, job.dense, evaluate_span, &job, job.step_count);
}

const nerv_expression_kernels NERV_FAMILY(expression) = {evaluate};
