/* The checks of a recurrence. */
#include "matrix/generic/check.h"

enum { MAX_OPERANDS = 24 };

typedef struct {
    const nerv_recurrence *op;
    nerv_operand operands[MAX_OPERANDS];
    int count;
    const char *misplaced; /* an operand that is missing, or is there and should not be */
    bool missing;
} operand_list;

static bool is_present(const nerv_matrix *m) { return m->device != NULL; }

static void add(operand_list *list, bool wanted, nerv_operand operand) {
    if (wanted != is_present(operand.m))
        list->misplaced = operand.name, list->missing = wanted;
    else if (wanted)
        list->operands[list->count++] = operand;
}

/* A matrix with `width` columns for each direction. */
static void add_padded(operand_list *list, bool wanted, const char *name, const nerv_matrix *m, nerv_role role,
                       int64_t width) {
    const nerv_recurrence *op = list->op;
    unsigned types = m == &op->gates    ? NERV_FLOATING
                     : m == &op->memory ? NERV_REAL_OF(&op->gates)
                                        : NERV_ONLY(op->gates.type);
    add(list, wanted, NERV_PADDED(name, m, role, types, &op->layout, op->directions * width));
}

static bool check_sizes(const nerv_recurrence *op, nerv_error *err) {
    if (op->directions < 1 || op->directions > NERV_MAX_DIRECTIONS)
        return nerv_fail(err, "there are %d directions; there need to be 1 or 2", op->directions);
    if (nerv_min(op->cells, op->outputs) < 1 || nerv_max(op->cells, op->outputs) > NERV_MAX_CELLS)
        return nerv_fail(err, "there are %d cells and %d outputs; both need to be from 1 to %d", op->cells, op->outputs,
                         NERV_MAX_CELLS);
    return op->clip > 0 || nerv_fail(err, "the clip is %g; it needs to be above 0", op->clip);
}

static bool admit(const nerv_recurrence *op, bool backward, nerv_error *err) {
    if (!check_sizes(op, err)) return false;
    int64_t n = op->cells, r = op->outputs, all_gates = nerv_gate_count(op->cell) * n;
    int64_t aligned = nerv_aligned_outputs(op->outputs);
    bool gru = op->cell == NERV_GRU, peepholes = !gru && is_present(&op->cell_weights[0]);
    bool projects = !gru && (n != r || is_present(&op->projection[0]));
    if (gru && n != r) return nerv_fail(err, "a GRU has as many outputs as cells");
    unsigned stored = NERV_ONLY(op->gates.type), real = NERV_REAL_OF(&op->gates);
    nerv_role kept = backward ? NERV_READ : NERV_WRITE;

    operand_list list = {.op = op};
    add_padded(&list, true, "gates", &op->gates, kept, all_gates);
    add_padded(&list, true, "memory", &op->memory, kept, n);
    add_padded(&list, true, "previous", &op->previous, kept, aligned);
    add_padded(&list, gru || projects, "inner", &op->inner, kept, n);
    add_padded(&list, true, "output", &op->output, kept, r);
    add_padded(&list, backward, "errors", &op->errors, NERV_WRITE, all_gates);
    add_padded(&list, backward && gru, "recurrent_errors", &op->recurrent_errors, NERV_WRITE, all_gates);
    add_padded(&list, backward && projects, "projection_errors", &op->projection_errors, NERV_WRITE, aligned);
    add_padded(&list, backward && peepholes, "peephole_terms", &op->peephole_terms, NERV_WRITE, 3 * n);
    add(&list, true, NERV_LAYOUT(&op->layout));
    add(&list, !backward && is_present(&op->state),
        (nerv_operand){"the state", &op->state, NERV_WRITE, real, op->state.nrow, n + r, "for memory and output"});
    for (int d = 0; d < op->directions; d++) {
        add(&list, true, (nerv_operand){"weights", &op->weights[d], NERV_READ, stored, r, all_gates, NULL});
        add(&list, projects, (nerv_operand){"projection", &op->projection[d], NERV_READ, stored, n, r, NULL});
        add(&list, gru || peepholes,
            (nerv_operand){"cell_weights", &op->cell_weights[d], NERV_READ, real, 1, gru ? n : 3 * n, NULL});
    }
    if (list.misplaced)
        return nerv_fail(err, list.missing ? "%s is missing" : "%s has no place in this recurrence", list.misplaced);
    for (const nerv_operand *operand = list.operands; operand < list.operands + list.count; operand++)
        if (operand->m->nrow > 1 && operand->m->stride > INT32_MAX)
            return nerv_fail(err, "the rows of %s are too far apart; they need a stride below 2^31", operand->name);
    return nerv_admit_list(list.operands, list.count, err);
}

bool nerv_recur_forward(const nerv_recurrence *op, nerv_error *err) {
    if (!admit(op, false, err)) return false;
    if (op->layout.rows > 0) nerv_kernels_for(&op->gates)->recurrent->forward(op);
    return nerv_finish(op->gates.device, err);
}

bool nerv_recur_backward(const nerv_recurrence *op, nerv_error *err) {
    if (!admit(op, true, err)) return false;
    if (op->layout.rows > 0) nerv_kernels_for(&op->gates)->recurrent->backward(op);
    return nerv_finish(op->gates.device, err);
}
