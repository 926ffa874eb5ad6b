/* The part of an LSTM or a GRU that has to go frame by frame. Its caller makes the products of the inputs before,
 * and the gradients of all weights after, for all frames at once. */
#ifndef NERV_RECURRENT_H
#define NERV_RECURRENT_H

#include "matrix/generic/layout.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Their gates lie side by side in PyTorch's order: input, forget, candidate, output; and reset, update, candidate. */
typedef enum { NERV_LSTM, NERV_GRU } nerv_cell;

NERV_INLINE int nerv_gate_count(nerv_cell cell) { return cell == NERV_LSTM ? 4 : 3; }

enum { NERV_MAX_DIRECTIONS = 2, NERV_MAX_CELLS = 1 << 24 };

/* The columns that a direction's outputs take where they are the operand of a product, so that each starts aligned. */
NERV_INLINE int nerv_aligned_outputs(int outputs) { return (outputs + 7) & ~7; }

/* Fit to hand to a kernel by value; a matrix that is absent is zeroed. Below, g is the number of gates, n is `cells`
 * and r is `outputs`. Matrices hold the type of `gates` unless they are called real. */
typedef struct {
    nerv_cell cell;
    int directions;     /* the second runs from each utterance's last frame to its first */
    int cells, outputs; /* of a direction; they are equal unless there is a projection */
    double clip;        /* the bound of an LSTM's memory; may be infinite */
    bool tf32;
    bool stepwise; /* asks a GPU for its general path */
    nerv_layout layout;

    nerv_matrix weights[NERV_MAX_DIRECTIONS];      /* r x gn */
    nerv_matrix projection[NERV_MAX_DIRECTIONS];   /* n x r; optional, for an LSTM */
    nerv_matrix cell_weights[NERV_MAX_DIRECTIONS]; /* real. LSTM: optional peepholes of the input, forget and output
                                                      gates, 1 x 3n. GRU: the bias inside its reset gate, 1 x n */

    /* Optional and real, a row for each of the first slots: the first direction's memory and output, n + r wide. The
     * forward pass starts from it, and leaves there what each utterance ends with. */
    nerv_matrix state;

    /* The rest have the layout's rows and, at the widths given, each direction's columns. The forward pass writes
     * these, and the backward pass reads them: */
    nerv_matrix gates;    /* gn: the products of the inputs, which become the activations */
    nerv_matrix memory;   /* n, real: as each frame finds it */
    nerv_matrix previous; /* r, aligned: the output of the frame before */
    nerv_matrix inner;    /* n: what an LSTM projects, if it does; what a GRU's reset gate scales */
    nerv_matrix output;   /* r; the backward pass takes the gradient at the output here */

    /* The backward pass writes these gradients, with zeros on the padding: */
    nerv_matrix errors;            /* gn: at the products of the inputs */
    nerv_matrix recurrent_errors;  /* gn, GRU only: at those of `previous`, where an LSTM's are `errors` too */
    nerv_matrix projection_errors; /* r, aligned, with a projection: at its result */
    nerv_matrix peephole_terms;    /* 3n, with peepholes: their gradient is the sum of these rows */
} nerv_recurrence;

bool nerv_recur_forward(const nerv_recurrence *op, nerv_error *err);
bool nerv_recur_backward(const nerv_recurrence *op, nerv_error *err);

typedef struct {
    void (*forward)(const nerv_recurrence *op);
    void (*backward)(const nerv_recurrence *op);
} nerv_recurrent_kernels;

#ifdef __cplusplus
}
#endif
#endif
