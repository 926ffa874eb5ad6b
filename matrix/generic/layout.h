/* Where the utterances of a batch lie in a padded matrix: in the order of their slots, with `gap` guard rows before
 * and after each, and tail rows up to `rows`. A tight matrix holds the same frames end to end. */
#ifndef NERV_LAYOUT_H
#define NERV_LAYOUT_H

#include "matrix/generic/matrix.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { NERV_MAX_LAYOUT_ROWS = 1 << 30 };

/* Fit to hand to a kernel by value. The numbers are fixed for its life, so a recording may rely on them. The lists
 * lie on the device and change with each batch. */
typedef struct {
    int32_t rows;
    int32_t capacity; /* the most frames */
    int32_t slots;    /* the most utterances */
    int32_t longest;  /* the most frames in one */
    int32_t gap;

    const int32_t *frames;    /* [1] */
    const int32_t *first;     /* [slots] the row of each utterance's first frame */
    const int32_t *length;    /* [slots] 0 for an unused slot */
    const int32_t *by_length; /* [slots] the slots, longest first */
    const int32_t *owner;     /* [rows] the slot of each row, or -1 on padding */

    nerv_matrix table; /* one row of doubles: 1 / frames, and then the memory of the lists */
} nerv_layout;

/* The row of a tight matrix that matches a real row of a padded one. */
NERV_INLINE int64_t nerv_tight_row(const nerv_layout *layout, int64_t row) {
    return row - (int64_t)layout->gap * (layout->owner[row] + 1);
}

/* Makes a layout that holds no utterances. */
bool nerv_layout_create(nerv_layout *layout, nerv_device *device, int64_t capacity, int64_t slots, int64_t longest,
                        int64_t gap, nerv_error *err);

/* Takes a zeroed layout too. */
void nerv_layout_release(nerv_layout *layout);

/* Places `count` utterances in the first slots. On a GPU this is queued like an op, but cannot be recorded. */
bool nerv_layout_set(const nerv_layout *layout, const int64_t *lengths, int64_t count, nerv_error *err);

/* Moves frames between the two forms, in any type. Padding is written as zero; spare tight rows are left alone. */
typedef enum { NERV_PAD, NERV_UNPAD, NERV_CLEAR_PADDING } nerv_repacking;

typedef struct {
    const nerv_layout *layout;
    nerv_repacking action;
    const nerv_matrix *padded; /* layout->rows high */
    const nerv_matrix *tight;  /* layout->capacity high; NULL for NERV_CLEAR_PADDING */
} nerv_repack_args;
bool nerv_repack(const nerv_repack_args *args, nerv_error *err);

#ifdef __cplusplus
}
#endif
#endif
