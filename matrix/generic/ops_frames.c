/* The checks of the ops that regroup frames. */
#include "matrix/generic/check.h"
#include "matrix/generic/scalar.h"

#include <inttypes.h>

static bool check_slots(const nerv_layout *layout, const nerv_layout *output_layout, nerv_error *err) {
    if (layout->slots == output_layout->slots) return true;
    return nerv_fail(err, "the output's layout has %d slots; it needs %d, like the input's", output_layout->slots,
                     layout->slots);
}

static bool check_pooling(const nerv_layout *layout, const nerv_layout *output_layout, nerv_error *err) {
    if (output_layout->longest <= 1) return check_slots(layout, output_layout, err);
    return nerv_fail(err, "the output's layout takes %d frames in an utterance; it needs to take 1",
                     output_layout->longest);
}

bool nerv_stack(const nerv_stack_args *args, nerv_error *err) {
    const nerv_matrix *frames = args->frames, *stacked = args->stacked;
    if (args->stride < 1 || args->stride > NERV_MAX_LAYOUT_ROWS)
        return nerv_fail(err, "the stride is %" PRId64 "; it needs to be from 1 to %d", args->stride,
                         NERV_MAX_LAYOUT_ROWS);
    int64_t count = nerv_max(1, nerv_min(args->stride, stacked->ncol / nerv_max(1, frames->ncol)));
    const nerv_operand operands[] = {
        NERV_PADDED("the frame matrix", frames, args->backward ? NERV_WRITE : NERV_READ, NERV_FLOATING, args->layout,
                    frames->ncol),
        NERV_PADDED("the stacked matrix", stacked, args->backward ? NERV_READ : NERV_WRITE, NERV_ONLY(frames->type),
                    args->output_layout, count * frames->ncol),
        NERV_LAYOUT(args->layout),
        NERV_LAYOUT(args->output_layout),
    };
    if (!check_slots(args->layout, args->output_layout, err) || !NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(args->backward ? frames : stacked)) nerv_kernels_for(frames)->frames->stack(args);
    return nerv_finish(frames->device, err);
}

static bool check_axis(nerv_kernel_axis axis, const char *name, nerv_error *err) {
    if (axis.size % 2 == 1 && axis.size <= NERV_MAX_KERNEL && axis.stride >= 1 && axis.stride <= NERV_MAX_KERNEL)
        return true;
    return nerv_fail(err,
                     "along %s the kernel has size %" PRId64 " and stride %" PRId64
                     "; both need to be from 1 to %d, and the size odd",
                     name, axis.size, axis.stride, NERV_MAX_KERNEL);
}

bool nerv_unfold(const nerv_unfold_args *args, nerv_error *err) {
    enum { MAX_WIDTH = INT32_MAX / NERV_MAX_KERNEL };
    const nerv_matrix *frames = args->frames, *patches = args->patches;
    if (!check_axis(args->time, "time", err) || !check_axis(args->frequency, "frequency", err)) return false;
    if (args->channels < 1 || frames->ncol < 1 || frames->ncol > MAX_WIDTH || frames->ncol % args->channels != 0)
        return nerv_fail(err, "a frame has %" PRId64 " values; it needs a multiple of %" PRId64 " channels, up to %d",
                         frames->ncol, args->channels, MAX_WIDTH);
    int64_t output_bins = nerv_ceil_div(frames->ncol / args->channels, args->frequency.stride);
    const nerv_operand operands[] = {
        NERV_PADDED("the frame matrix", frames, args->backward ? NERV_WRITE : NERV_READ, NERV_FLOATING, args->layout,
                    frames->ncol),
        {"the patch matrix", patches, args->backward ? NERV_READ : NERV_WRITE, NERV_ONLY(frames->type),
         args->output_layout->rows * output_bins, args->time.size * args->frequency.size * args->channels,
         "a row per output bin"},
        NERV_LAYOUT(args->layout),
        NERV_LAYOUT(args->output_layout),
    };
    if (!check_slots(args->layout, args->output_layout, err) || !NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(args->backward ? frames : patches)) nerv_kernels_for(frames)->frames->unfold(args);
    return nerv_finish(frames->device, err);
}

bool nerv_pool_frames(const nerv_pool_args *args, nerv_error *err) {
    const nerv_matrix *x = args->x;
    const nerv_operand operands[] = {
        NERV_PADDED("the input", x, NERV_READ, NERV_FLOATING, args->layout, x->ncol),
        NERV_PADDED("the pooled matrix", args->pooled, args->dx ? NERV_READ : NERV_WRITE, NERV_ONLY(x->type),
                    args->output_layout, 2 * x->ncol),
        NERV_LIKE("the input's gradient", args->dx, NERV_WRITE, x, "the input"),
        NERV_LAYOUT(args->layout),
        NERV_LAYOUT(args->output_layout),
    };
    if (!check_pooling(args->layout, args->output_layout, err) || !NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(args->pooled)) nerv_kernels_for(x)->frames->pool(args);
    if (args->dx) return nerv_repack(&(nerv_repack_args){args->layout, NERV_CLEAR_PADDING, args->dx, NULL}, err);
    return nerv_finish(x->device, err);
}

bool nerv_reduce_utterances(const nerv_reduce_args *args, nerv_error *err) {
    const nerv_matrix *x = args->x;
    if (args->backward && args->reduction == NERV_REDUCE_MAX) return nerv_fail(err, "a maximum has no way back");
    const nerv_operand operands[] = {
        NERV_PADDED("the frame matrix", x, args->backward ? NERV_WRITE : NERV_READ, NERV_FLOATING, args->layout,
                    x->ncol),
        NERV_PADDED("the reduced matrix", args->reduced, args->backward ? NERV_READ : NERV_WRITE, NERV_REAL_OF(x),
                    args->output_layout, x->ncol),
        NERV_LAYOUT(args->layout),
        NERV_LAYOUT(args->output_layout),
    };
    if (!check_pooling(args->layout, args->output_layout, err) || !NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(args->reduced)) nerv_kernels_for(x)->frames->reduce(args);
    if (args->backward) return nerv_repack(&(nerv_repack_args){args->layout, NERV_CLEAR_PADDING, x, NULL}, err);
    return nerv_finish(x->device, err);
}

static bool check_tokens(const nerv_look_up_args *args, nerv_error *err) {
    for (int64_t row = 0; row < args->layout->rows; row++) {
        double token = nerv_read(args->tokens, row, 0);
        if (args->layout->owner[row] < 0 || nerv_is_index(token, args->table->nrow)) continue;
        nerv_describe_bad_index(err, NERV_TOKEN_OF_ROW, token, nerv_tight_row(args->layout, row), 0, args->table->nrow);
        return false;
    }
    return true;
}

bool nerv_look_up(const nerv_look_up_args *args, nerv_error *err) {
    const nerv_matrix *table = args->table;
    const nerv_operand operands[] = {
        NERV_LEADER("the table", table, NERV_READ, NERV_FLOATING),
        NERV_PADDED("the output", args->y, NERV_WRITE, NERV_ONLY(table->type), args->layout, table->ncol),
        NERV_PADDED("the token matrix", args->tokens, NERV_READ, NERV_ANY_TYPE, args->layout, 1),
        NERV_LAYOUT(args->layout),
    };
    if (!NERV_ADMIT(err, operands) || (nerv_is_host(table->device) && !check_tokens(args, err))) return false;
    if (!nerv_is_empty(args->y)) nerv_kernels_for(table)->frames->look_up(args);
    return nerv_finish(table->device, err);
}

bool nerv_sum_by_index(const nerv_matrix *dst, const nerv_matrix *src, const nerv_matrix *index, nerv_error *err) {
    const nerv_operand operands[] = {
        NERV_LEADER("the input", src, NERV_READ, NERV_FLOATING),
        {"the output", dst, NERV_WRITE, NERV_REAL_OF(src), dst->nrow, src->ncol, "as wide as the input"},
        {"the index", index, NERV_READ, NERV_ANY_TYPE, src->nrow, 1, "an entry per row"},
    };
    if (!NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(dst)) nerv_kernels_for(src)->frames->sum_by_index(dst, src, index);
    return nerv_finish(src->device, err);
}
