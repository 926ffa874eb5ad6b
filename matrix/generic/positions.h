/* Ops that tell frames where they lie in their utterance. The conventions are those of ops.h. */
#ifndef NERV_POSITIONS_H
#define NERV_POSITIONS_H

#include "matrix/generic/layout.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Columns come in groups of `width`, and pair i of a group has the angle (first_frame + t) / 10000^(2 i / width) at
 * frame t. */
typedef enum {
    NERV_ADD_SINUSOIDS, /* y = scale x, plus the sine in column 2 i and the cosine in column 2 i + 1 */
    NERV_ROTATE,        /* y = scale x, with columns i and i + width / 2 turned by the angle; the width is even */
    NERV_ROTATE_BACK,
} nerv_position_code;

/* y may be x. Padding is written as zero. */
typedef struct {
    const nerv_layout *layout;
    const nerv_matrix *y, *x;
    nerv_position_code code;
    int64_t width, first_frame;
    double scale;
} nerv_position_args;
bool nerv_mark_positions(const nerv_position_args *args, nerv_error *err);

typedef struct {
    void (*mark)(const nerv_position_args *args);
} nerv_position_kernels;

#ifdef __cplusplus
}
#endif
#endif
