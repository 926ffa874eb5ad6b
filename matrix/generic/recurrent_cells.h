/* What one cell of an LSTM or a GRU does at one frame, for all back ends; they add the products and the loops.
 * The back end includes element.h and defines MATH(function) first. */
#ifndef NERV_RECURRENT_CELLS_H
#define NERV_RECURRENT_CELLS_H

#include "matrix/generic/formulas.h"

/* Where this is a constant, only its own formulas are left. */
typedef struct {
    bool gru, peepholes, projects;
} cell_form;

NERV_INLINE cell_form form_of(const nerv_recurrence *op) {
    bool gru = op->cell == NERV_GRU;
    cell_form form = {gru, !gru && op->cell_weights[0].data, op->projection[0].data != NULL};
    return form;
}

/* ---- Finding a frame ---- */

/* An utterance as one direction reads it. Time t counts from where that direction starts. */
typedef struct {
    int32_t slot, direction, start, length;
} walk;

NERV_INLINE walk walk_of(const nerv_layout *layout, int direction, int64_t slot) {
    int32_t length = layout->length[slot];
    walk w = {(int32_t)slot, direction, layout->first[slot] + (direction ? length - 1 : 0), length};
    return w;
}

/* The utterance that is `rank` places below the longest; an empty one where there is none. */
NERV_INLINE walk ranked_walk(const nerv_layout *layout, int direction, int64_t rank) {
    walk none = {0, direction, 0, 0};
    return rank < layout->slots ? walk_of(layout, direction, layout->by_length[rank]) : none;
}

NERV_INLINE int32_t row_at(walk w, int32_t t) { return w.direction ? w.start - t : w.start + t; }

/* Where the walk's half of a row starts, in a matrix that is `width` wide for each direction. A GPU does
 * this in one instruction. */
NERV_INLINE int64_t offset_at(const nerv_matrix *m, walk w, int32_t t, int32_t width) {
    return (int64_t)((uint64_t)(uint32_t)row_at(w, t) * (uint32_t)m->stride + (uint32_t)(w.direction * width));
}

NERV_INLINE elem *part_at(const nerv_matrix *m, walk w, int32_t t, int32_t width) {
    return (elem *)m->data + offset_at(m, w, t, width);
}

NERV_INLINE real *memory_at(const nerv_recurrence *op, walk w, int32_t t) {
    return (real *)op->memory.data + offset_at(&op->memory, w, t, op->cells);
}

/* The size of `carry`, which each pass needs for itself: a real for each slot, direction and cell. It takes the last
 * memory on the way forward, and holds the gradient at the memory on the way back. */
NERV_INLINE int64_t carry_size(const nerv_recurrence *op) {
    return (int64_t)op->layout.slots * op->directions * op->cells;
}

NERV_INLINE real *carry_of(const nerv_recurrence *op, real *carry, walk w) {
    return carry + (int64_t)w.slot * (op->directions * op->cells) + (int64_t)(w.direction * op->cells);
}

/* One frame's part of each matrix that a pass uses. */
typedef struct {
    int32_t cells;
    real clip;
    const real *cell_weights;
    real *memory, *next_memory, *carry;
    elem *gates, *inner, *output, *next_previous;
    elem *errors, *recurrent_errors, *projection_errors, *peephole_terms;
} frame;

NERV_INLINE frame frame_at(const nerv_recurrence *op, cell_form form, bool backward, real *carry, walk w, int32_t t) {
    int32_t n = op->cells, r = op->outputs, aligned = nerv_aligned_outputs(r), all_gates = (form.gru ? 3 : 4) * n;
    bool last = t + 1 == w.length;
    frame at;
    at.cells = n, at.clip = (real)op->clip, at.cell_weights = (const real *)op->cell_weights[w.direction].data;
    at.carry = carry_of(op, carry, w);
    at.memory = memory_at(op, w, t);
    at.next_memory = last ? at.carry : memory_at(op, w, t + 1);
    at.gates = part_at(&op->gates, w, t, all_gates);
    at.inner = form.gru || form.projects ? part_at(&op->inner, w, t, n) : NULL;
    at.output = part_at(&op->output, w, t, r);
    at.next_previous = last ? at.output : part_at(&op->previous, w, t + 1, aligned); /* the last is written twice */
    at.errors = backward ? part_at(&op->errors, w, t, all_gates) : NULL;
    at.recurrent_errors = backward && form.gru ? part_at(&op->recurrent_errors, w, t, all_gates) : NULL;
    at.projection_errors = backward && form.projects ? part_at(&op->projection_errors, w, t, aligned) : NULL;
    at.peephole_terms = backward && form.peepholes ? part_at(&op->peephole_terms, w, t, 3 * n) : NULL;
    return at;
}

/* ---- Products ---- */

/* A step's products: one with the recurrent weights and, if there is one, one with the projection. */
typedef enum { RECURRENT, PROJECTION, PRODUCT_COUNT } step_product;

NERV_INLINE const nerv_matrix *weights_of(const nerv_recurrence *op, step_product product, int direction) {
    return product == RECURRENT ? &op->weights[direction] : &op->projection[direction];
}

/* The terms in each of a product's sums, and the number of those. The backward pass transposes the weights. */
NERV_INLINE int32_t depth_of(const nerv_recurrence *op, step_product product, bool backward) {
    const nerv_matrix *weights = weights_of(op, product, 0);
    return (int32_t)(backward ? weights->ncol : weights->nrow);
}

NERV_INLINE int32_t width_of(const nerv_recurrence *op, step_product product, bool backward) {
    return depth_of(op, product, !backward);
}

NERV_INLINE const nerv_matrix *operand_of(const nerv_recurrence *op, step_product product, bool backward) {
    if (product == PROJECTION) return backward ? &op->projection_errors : &op->inner;
    return !backward ? &op->previous : op->cell == NERV_GRU ? &op->recurrent_errors : &op->errors;
}

/* The row that a product takes for time t of a walk; NULL stands for zeros. */
NERV_INLINE const elem *operand_at(const nerv_recurrence *op, step_product product, bool backward, walk w, int32_t t) {
    t += backward && product == RECURRENT; /* a frame's output reaches the gates of the next */
    const nerv_matrix *operand = operand_of(op, product, backward);
    return t < w.length ? part_at(operand, w, t, (int32_t)operand->ncol / op->directions) : NULL;
}

/* ---- The ends of a walk that is not empty. Each function takes elements begin, begin + stride, ... ---- */

NERV_INLINE real *state_of(const nerv_recurrence *op, walk w) {
    return w.direction == 0 && w.slot < op->state.nrow ? real_row_of(&op->state, w.slot) : NULL;
}

/* A state may hold any NaN, and a GPU gives one of them a meaning. */
NERV_INLINE real plain(real x) { return x == x ? x : (real)NAN; }

NERV_INLINE void start_forward(const nerv_recurrence *op, walk w, int begin, int stride) {
    const real *state = state_of(op, w);
    real *memory = memory_at(op, w, 0);
    elem *previous = part_at(&op->previous, w, 0, nerv_aligned_outputs(op->outputs));
    for (int j = begin; j < op->cells; j += stride) memory[j] = state ? state[j] : 0;
    for (int j = begin; j < op->outputs; j += stride) previous[j] = narrow(state ? plain(state[op->cells + j]) : 0);
}

NERV_INLINE void save_state(const nerv_recurrence *op, real *carry, walk w, int begin, int stride) {
    real *state = state_of(op, w);
    frame last = frame_at(op, form_of(op), false, carry, w, w.length - 1);
    for (int j = begin; state && j < op->cells; j += stride) state[j] = last.carry[j];
    for (int j = begin; state && j < op->outputs; j += stride) state[op->cells + j] = widen(last.output[j]);
}

NERV_INLINE void start_backward(const nerv_recurrence *op, real *carry, walk w, int begin, int stride) {
    real *own = carry_of(op, carry, w);
    for (int j = begin; j < op->cells; j += stride) own[j] = 0;
}

/* ---- The formulas ---- */

enum { INPUT_GATE, FORGET_GATE, CANDIDATE, OUTPUT_GATE, MAX_GATES, RESET_GATE = 0, UPDATE_GATE };

typedef struct {
    real at[MAX_GATES];
} gate_values;

typedef struct {
    gate_values gates;   /* the products of the inputs; on the way back, the activations */
    gate_values weights; /* the cell's own elements of `cell_weights` */
    real memory;         /* as the frame finds it */
    real inner, carry;   /* on the way back: what a GRU's reset gate has scaled, and the gradient at the new memory */
} cell_inputs;

/* The comments give what each is on the way forward, and on the way back. */
typedef struct {
    gate_values gates; /* the activations; the errors at the products of the inputs */
    gate_values made;  /* the output, in the first place; the errors at the recurrent product */
    real carried;      /* the new memory; the gradient at the old */
    real inner;        /* a GRU's, forward */
    gate_values peephole_terms;
} cell_results;

/* tanh, by way of the exp that every back end inlines. */
NERV_INLINE real squash(real x) { return 2 * logistic(2 * x) - 1; }

NERV_INLINE real clipped(real x, real bound) { return x < -bound ? -bound : x > bound ? bound : x; }

/* x, and what a peephole lets through to it. */
NERV_INLINE real peep(cell_form form, real x, real weight, real seen) { return form.peepholes ? x + weight * seen : x; }

NERV_INLINE cell_results lstm_forward(cell_form form, real clip, cell_inputs x, gate_values sums) {
    real input = logistic(peep(form, x.gates.at[INPUT_GATE] + sums.at[INPUT_GATE], x.weights.at[0], x.memory));
    real forget = logistic(peep(form, x.gates.at[FORGET_GATE] + sums.at[FORGET_GATE], x.weights.at[1], x.memory));
    real candidate = squash(x.gates.at[CANDIDATE] + sums.at[CANDIDATE]);
    real memory = clipped(forget * x.memory + input * candidate, clip);
    real output = logistic(peep(form, x.gates.at[OUTPUT_GATE] + sums.at[OUTPUT_GATE], x.weights.at[2], memory));
    cell_results y = {{{input, forget, candidate, output}}, {{output * squash(memory)}}, memory, 0, {{0}}};
    return y;
}

/* The new memory is computed again, which costs less than reading it. */
NERV_INLINE cell_results lstm_backward(cell_form form, real clip, cell_inputs x, real dy) {
    real input = x.gates.at[INPUT_GATE], forget = x.gates.at[FORGET_GATE];
    real candidate = x.gates.at[CANDIDATE], output = x.gates.at[OUTPUT_GATE];
    real unclipped = forget * x.memory + input * candidate, memory = clipped(unclipped, clip);
    real squashed = squash(memory), d_output = dy * squashed * output * (1 - output);
    real d_memory = peep(form, x.carry + dy * output * (1 - squashed * squashed), x.weights.at[2], d_output);
    d_memory = MATH(fabs)(unclipped) > clip ? 0 : d_memory;
    real d_input = d_memory * candidate * input * (1 - input), d_forget = d_memory * x.memory * forget * (1 - forget);
    real carried = peep(form, peep(form, d_memory * forget, x.weights.at[0], d_input), x.weights.at[1], d_forget);
    gate_values errors = {{d_input, d_forget, d_memory * input * (1 - candidate * candidate), d_output}};
    cell_results y = {errors, errors, carried, 0, {{d_input * x.memory, d_forget * x.memory, d_output * memory}}};
    return y;
}

/* A GRU's memory is its output, kept unrounded. */
NERV_INLINE cell_results gru_forward(cell_inputs x, gate_values sums) {
    real reset = logistic(x.gates.at[RESET_GATE] + sums.at[RESET_GATE]);
    real update = logistic(x.gates.at[UPDATE_GATE] + sums.at[UPDATE_GATE]);
    real inner = sums.at[CANDIDATE] + x.weights.at[0], candidate = squash(x.gates.at[CANDIDATE] + reset * inner);
    real output = candidate + update * (x.memory - candidate);
    cell_results y = {{{reset, update, candidate}}, {{output}}, output, inner, {{0}}};
    return y;
}

NERV_INLINE cell_results gru_backward(cell_inputs x, real dy) {
    real reset = x.gates.at[RESET_GATE], update = x.gates.at[UPDATE_GATE], candidate = x.gates.at[CANDIDATE];
    real d_memory = dy + x.carry, d_candidate = d_memory * (1 - update) * (1 - candidate * candidate);
    real d_reset = d_candidate * x.inner * reset * (1 - reset);
    real d_update = d_memory * (x.memory - candidate) * update * (1 - update);
    gate_values errors = {{d_reset, d_update, d_candidate}}, recurrent = {{d_reset, d_update, d_candidate * reset}};
    cell_results y = {errors, recurrent, d_memory * update, 0, {{0}}};
    return y;
}

NERV_INLINE cell_results forward_cell(cell_form form, real clip, cell_inputs x, gate_values sums) {
    return form.gru ? gru_forward(x, sums) : lstm_forward(form, clip, x, sums);
}

/* `dy` is the gradient at the cell's output, before any projection. */
NERV_INLINE cell_results backward_cell(cell_form form, real clip, cell_inputs x, real dy) {
    return form.gru ? gru_backward(x, dy) : lstm_backward(form, clip, x, dy);
}

/* ---- A frame's work after each product, for back ends that have all of its sums in a row ---- */

NERV_INLINE bool feeds_cells(cell_form form, step_product product, bool backward) {
    return product == (backward && form.projects ? PROJECTION : RECURRENT);
}

NERV_INLINE gate_values read_gates(const elem *first, int count, int step) {
    gate_values values = {
        {widen(*first), widen(first[step]), widen(first[2L * step]), count > 3 ? widen(first[3L * step]) : 0}};
    return values;
}

NERV_INLINE gate_values read_reals(const real *first, int count, int step) {
    gate_values values = {{count > 0 ? *first : 0, count > 1 ? first[step] : 0, count > 2 ? first[2L * step] : 0,
                           count > 3 ? first[3L * step] : 0}};
    return values;
}

NERV_INLINE void write_gates(elem *first, int count, int step, gate_values values) {
    *first = narrow(values.at[0]), first[step] = narrow(values.at[1]), first[2L * step] = narrow(values.at[2]);
    if (count > 3) first[3L * step] = narrow(values.at[3]);
}

NERV_INLINE void finish_cell(cell_form form, bool backward, const frame *at, int j, const real *sums) {
    int n = at->cells, gates = form.gru ? 3 : 4, weights = form.gru ? 1 : form.peepholes ? 3 : 0;
    cell_inputs x = {read_gates(at->gates + j, gates, n), read_reals(weights ? at->cell_weights + j : NULL, weights, n),
                     at->memory[j], backward && form.gru ? widen(at->inner[j]) : 0, backward ? at->carry[j] : 0};
    if (backward) {
        cell_results y = backward_cell(form, at->clip, x, form.projects ? sums[j] : sums[j] + widen(at->output[j]));
        at->carry[j] = y.carried, write_gates(at->errors + j, gates, n, y.gates);
        if (form.gru) write_gates(at->recurrent_errors + j, gates, n, y.made);
        if (form.peepholes) write_gates(at->peephole_terms + j, 3, n, y.peephole_terms);
    } else {
        cell_results y = forward_cell(form, at->clip, x, read_reals(sums + j, gates, n));
        at->next_memory[j] = y.carried, write_gates(at->gates + j, gates, n, y.gates);
        if (form.gru || form.projects) at->inner[j] = narrow(form.gru ? y.inner : y.made.at[0]);
        if (!form.projects) at->output[j] = at->next_previous[j] = narrow(y.made.at[0]);
    }
}

/* Element j is a cell if the product feeds those, and otherwise an output. */
NERV_INLINE void finish_element(cell_form form, step_product product, bool backward, const frame *at, int j,
                                const real *sums) {
    if (feeds_cells(form, product, backward))
        finish_cell(form, backward, at, j, sums);
    else if (backward)
        at->projection_errors[j] = narrow(sums[j] + widen(at->output[j]));
    else
        at->output[j] = at->next_previous[j] = narrow(sums[j]);
}

#endif
