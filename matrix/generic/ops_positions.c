/* The checks of positions.h. */
#include "matrix/generic/check.h"

#include <inttypes.h>

bool nerv_mark_positions(const nerv_position_args *args, nerv_error *err) {
    const nerv_matrix *y = args->y;
    bool rotates = args->code != NERV_ADD_SINUSOIDS;
    if (args->width < 1 || y->ncol % args->width != 0 || (rotates && args->width % 2 != 0))
        return nerv_fail(err, "the width is %" PRId64 "; it needs to %sdivide the %" PRId64 " columns", args->width,
                         rotates ? "be even and to " : "", y->ncol);
    const nerv_operand operands[] = {
        NERV_PADDED("y", y, NERV_WRITE, NERV_FLOATING, args->layout, y->ncol),
        NERV_LIKE("x", args->x, NERV_READ_IN_PLACE, y, "y"),
        NERV_LAYOUT(args->layout),
    };
    if (!NERV_ADMIT(err, operands)) return false;
    if (!nerv_is_empty(y)) nerv_kernels_for(y)->positions->mark(args);
    return nerv_finish(y->device, err);
}
