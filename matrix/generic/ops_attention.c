/* The checks of attention. */
#include "matrix/generic/check.h"

#include <inttypes.h>

static bool check_count(int64_t count, const char *name, int least, nerv_error *err) {
    if (count >= least && count <= NERV_MAX_LAYOUT_ROWS) return true;
    return nerv_fail(err, "%s is %" PRId64 "; it needs to be from %d to %d", name, count, least, NERV_MAX_LAYOUT_ROWS);
}

static bool check_settings(const nerv_attention_args *args, nerv_error *err) {
    if (!check_count(args->q->ncol, "the width", 0, err) || !check_count(args->heads, "heads", 1, err) ||
        !check_count(args->chunk, "chunk", 1, err) || !check_count(args->left_chunks, "left_chunks", 0, err) ||
        !check_count(args->skipped, "skipped", 0, err) ||
        !check_count(args->reach, "reach", args->relative != NULL, err) || !nerv_check_rate(args->rate, err))
        return false;
    if (args->q->ncol % args->heads != 0)
        return nerv_fail(err, "q has %" PRId64 " columns; it needs a multiple of the %" PRId64 " heads", args->q->ncol,
                         args->heads);
    bool backward = args->dy;
    if (!args->dq == backward || !args->dk == backward || !args->dv == backward ||
        !args->d_relative == (backward && args->relative))
        return nerv_fail(err, "dy, dq, dk and dv need to come together, and d_relative with them and relative");
    if (backward && args->skipped) return nerv_fail(err, "frames were skipped; a gradient needs all of them");
    return true;
}

bool nerv_attend(const nerv_attention_args *args, nerv_error *err) {
    if (!check_settings(args, err)) return false;
    const nerv_layout *layout = args->layout;
    const nerv_matrix *q = args->q;
    nerv_role results = args->dy ? NERV_READ : NERV_WRITE;
    int64_t terms =
        args->heads * nerv_max(2 * args->reach + 1, args->relative ? args->relative->ncol / args->heads : 0);
    const nerv_operand operands[] = {
        NERV_PADDED("q", q, NERV_READ, NERV_FLOATING, layout, q->ncol),
        NERV_LIKE("k", args->k, NERV_READ, q, "q"),
        NERV_LIKE("v", args->v, NERV_READ, q, "q"),
        NERV_LIKE("y", args->y, results, q, "q"),
        NERV_PADDED("log_sums", args->log_sums, results, NERV_REAL_OF(q), layout, args->heads),
        NERV_PADDED("relative", args->relative, NERV_READ, NERV_ONLY(q->type), layout, terms),
        {"the counter", args->counter, NERV_READ, NERV_ONLY(NERV_DOUBLE), 1, 1, NULL},
        NERV_LIKE("dy", args->dy, NERV_READ, q, "q"),
        NERV_LIKE("dq", args->dq, NERV_WRITE, q, "q"),
        NERV_LIKE("dk", args->dk, NERV_WRITE, q, "q"),
        NERV_LIKE("dv", args->dv, NERV_WRITE, q, "q"),
        NERV_PADDED("d_relative", args->d_relative, NERV_WRITE, NERV_ONLY(q->type), layout, terms),
        NERV_LAYOUT(layout),
    };
    if (!NERV_ADMIT(err, operands)) return false;
    const nerv_kernels *kernels = nerv_kernels_for(q);
    if (args->d_relative && !nerv_is_empty(args->d_relative)) kernels->fill(args->d_relative, 0);
    if (!nerv_is_empty(q)) kernels->attention->attend(args);
    return nerv_finish(q->device, err);
}
