/* The one check that every op's operands go through. */
#ifndef NERV_CHECK_H
#define NERV_CHECK_H

#include "matrix/generic/backend.h"

typedef enum {
    NERV_READ,
    NERV_READ_IN_PLACE, /* may be the very matrix that is written */
    NERV_WRITE,
} nerv_role;

#define NERV_ONLY(type) (1U << (type))
#define NERV_REAL_OF(m) NERV_ONLY(nerv_real_type((m)->type))
enum {
    NERV_REALS = NERV_ONLY(NERV_FLOAT) | NERV_ONLY(NERV_DOUBLE),
    NERV_FLOATING = NERV_REALS | NERV_ONLY(NERV_BF16),
    NERV_ANY_TYPE = NERV_FLOATING | NERV_ONLY(NERV_INT),
};

typedef struct {
    const char *name;
    const nerv_matrix *m; /* NULL for an optional operand that is absent */
    nerv_role role;
    unsigned types;
    int64_t nrow, ncol;
    const char *reason; /* for that shape; NULL where it goes without saying */
} nerv_operand;

/* An operand that sets the shape, and one that must match another. */
#define NERV_LEADER(name, m, role, types) ((nerv_operand){name, m, role, types, (m)->nrow, (m)->ncol, NULL})
#define NERV_LIKE(name, m, role, other, other_name)                                                                    \
    ((nerv_operand){name, m, role, NERV_ONLY((other)->type), (other)->nrow, (other)->ncol, "like " other_name})

/* An operand with a row for each of a layout's, and the layout itself, which such an op must list too. */
#define NERV_PADDED(name, m, role, types, layout, ncol)                                                                \
    ((nerv_operand){name, m, role, types, (layout)->rows, ncol, "to fit the layout"})
#define NERV_LAYOUT(layout) NERV_LEADER("the layout", &(layout)->table, NERV_READ, NERV_ANY_TYPE)

#define NERV_GUARD(guard, role)                                                                                        \
    ((nerv_operand){"the guard", guard, role, NERV_ONLY(NERV_DOUBLE), 1, NERV_GUARD_SIZE, NULL})

/* Checks that operands lie on the first one's device, have their types and shapes, and that nothing overlaps
 * an output. Then counts the outputs as written, and ties all to the recording in progress. */
bool nerv_admit_list(const nerv_operand *operands, int count, nerv_error *err);

#define NERV_ADMIT(err, operands) nerv_admit_list(operands, sizeof(operands) / sizeof *(operands), err)

bool nerv_overlap(const nerv_matrix *a, const nerv_matrix *b);

NERV_INLINE bool nerv_is_same_window(const nerv_matrix *a, const nerv_matrix *b) {
    return a->data == b->data && a->nrow == b->nrow && a->ncol == b->ncol && a->stride == b->stride;
}

NERV_INLINE bool nerv_check_rate(double rate, nerv_error *err) {
    return (rate >= 0 && rate < 1) || nerv_fail(err, "the rate is %g; it needs to be at least 0 and below 1", rate);
}

/* Checks that a product's inner sizes agree, and that BLAS can count all its sides. */
bool nerv_check_product_sizes(const nerv_product_args *args, nerv_error *err);

/* Checks an update's own operands. */
bool nerv_admit_update(const nerv_update *update, const nerv_matrix *source, const nerv_matrix *other_source,
                       nerv_error *err);

/* Checks indices now if they lie on the host; a GPU's kernels check their own. */
NERV_INLINE bool nerv_admit_indices(const nerv_matrix *index, int64_t limit, const char *what, nerv_error *err) {
    return !index || !nerv_is_host(index->device) || nerv_check_indices(index, limit, what, err);
}

NERV_INLINE const nerv_kernels *nerv_kernels_for(const nerv_matrix *m) { return m->device->kernels[m->type]; }

#endif
