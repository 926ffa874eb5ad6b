/* Ops that regroup frames: into fewer and wider ones, into patches, by utterance, or by token. The conventions are
 * those of ops.h. */
#ifndef NERV_FRAMES_H
#define NERV_FRAMES_H

#include "matrix/generic/layout.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Frame i of an utterance in `stacked` is its frames from i * stride in `frames`, side by side: as many as fit, which
 * may not be more than `stride`. With `backward` the copy goes the other way. What has no source is written as zero. */
typedef struct {
    const nerv_layout *layout, *output_layout; /* with equally many slots */
    const nerv_matrix *frames, *stacked;
    int64_t stride;
    bool backward;
} nerv_stack_args;
bool nerv_stack(const nerv_stack_args *args, nerv_error *err);

/* How a convolution's kernel moves along one axis. Its size is odd, and output i is centred on input i * stride. */
typedef struct {
    int64_t size, stride;
} nerv_kernel_axis;

enum { NERV_MAX_KERNEL = 255 };

/* An utterance is an image whose frames hold bins x channels values. `patches` has a row for each output bin of each
 * of the output layout's rows, with all that the kernel covers there: frames x bins x channels, and zeros outside the
 * image. With `backward`, each value of `frames` becomes the sum of its places in `patches`. Padding becomes zero. */
typedef struct {
    const nerv_layout *layout, *output_layout; /* with equally many slots */
    const nerv_matrix *frames, *patches;
    int64_t channels;
    nerv_kernel_axis time, frequency;
    bool backward;
} nerv_unfold_args;
bool nerv_unfold(const nerv_unfold_args *args, nerv_error *err);

/* An utterance's row of `pooled` is the mean of its frames in x, and then sqrt(variance + epsilon). Given dx, which
 * it writes, `pooled` is the gradient at that output. */
typedef struct {
    const nerv_layout *layout, *output_layout; /* with equally many slots, and a frame for each in the second */
    const nerv_matrix *x, *pooled, *dx;
    double epsilon;
} nerv_pool_args;
bool nerv_pool_frames(const nerv_pool_args *args, nerv_error *err);

typedef enum { NERV_REDUCE_SUM, NERV_REDUCE_MEAN, NERV_REDUCE_MAX } nerv_reduction;

/* An utterance's row of `reduced` sums up its frames in x, column by column; it is zero if there are none. With
 * `backward`, x is written, as the gradient of a sum or a mean whose own is `reduced`. Padding is written as zero. */
typedef struct {
    const nerv_layout *layout, *output_layout; /* as in nerv_pool_args */
    const nerv_matrix *x, *reduced;            /* the second is real */
    nerv_reduction reduction;
    bool backward;
} nerv_reduce_args;
bool nerv_reduce_utterances(const nerv_reduce_args *args, nerv_error *err);

/* Each frame of y becomes the row of the table that its token names, and padding becomes zero. A bad token is reported
 * by its row in the tight matrix. */
typedef struct {
    const nerv_layout *layout;
    const nerv_matrix *y, *table;
    const nerv_matrix *tokens; /* a column of any type */
    const char *site;          /* optional; names the caller where a GPU reports that later */
} nerv_look_up_args;
bool nerv_look_up(const nerv_look_up_args *args, nerv_error *err);

#define NERV_TOKEN_OF_ROW "the token of row"

/* Row k of the real dst becomes the sum of the rows i of src with index[i] = k, in an order that repeats. The index
 * is a column of any type; an entry that names no row of dst adds nothing. */
bool nerv_sum_by_index(const nerv_matrix *dst, const nerv_matrix *src, const nerv_matrix *index, nerv_error *err);

typedef struct {
    void (*stack)(const nerv_stack_args *args);
    void (*unfold)(const nerv_unfold_args *args);
    void (*pool)(const nerv_pool_args *args);     /* leaves the padding of dx alone */
    void (*reduce)(const nerv_reduce_args *args); /* likewise */
    void (*look_up)(const nerv_look_up_args *args);
    void (*sum_by_index)(const nerv_matrix *dst, const nerv_matrix *src, const nerv_matrix *index);
} nerv_frames_kernels;

#ifdef __cplusplus
}
#endif
#endif
