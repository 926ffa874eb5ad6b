/* What a back end gives the core, and what the core gives a back end. */
#ifndef NERV_BACKEND_H
#define NERV_BACKEND_H

#include "matrix/generic/attention.h"
#include "matrix/generic/ctc.h"
#include "matrix/generic/depthwise.h"
#include "matrix/generic/device.h"
#include "matrix/generic/expression.h"
#include "matrix/generic/filterbank.h"
#include "matrix/generic/frames.h"
#include "matrix/generic/gradients.h"
#include "matrix/generic/layer_norm.h"
#include "matrix/generic/layout.h"
#include "matrix/generic/norm.h"
#include "matrix/generic/ops.h"
#include "matrix/generic/positions.h"
#include "matrix/generic/ranks.h"
#include "matrix/generic/recurrent.h"
#include "matrix/generic/sparse.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The loops for one element type. Operands have been checked, and the output is not empty.
 * A kernel that fails says so through nerv_device_fail. Those from `map` on are NULL for integers. */
typedef struct {
    void (*fill)(const nerv_matrix *dst, double value);
    void (*convert)(const nerv_matrix *dst, const nerv_matrix *src);
    void (*transpose)(const nerv_matrix *dst, const nerv_matrix *src);
    void (*gather)(const nerv_gather_args *args);
    void (*scatter)(const nerv_matrix *dst, const nerv_matrix *src, const nerv_matrix *index);
    void (*rearrange)(const nerv_matrix *dst, const nerv_matrix *src, int64_t step);
    void (*one_hot)(const nerv_matrix *dst, const nerv_matrix *labels);
    void (*repack)(const nerv_repack_args *args);

    void (*map)(const nerv_map_args *args);
    void (*random)(const nerv_random_args *args);
    void (*dropout)(const nerv_dropout_args *args);
    void (*row_sum)(const nerv_matrix *dst, const nerv_matrix *src);
    void (*row_max)(const nerv_matrix *dst, const nerv_matrix *index, const nerv_matrix *src);
    void (*column_sum)(const nerv_matrix *dst, const nerv_matrix *src);
    void (*total)(const nerv_matrix *dst, const nerv_matrix *src, bool squares);
    void (*softmax)(const nerv_softmax_args *args);
    void (*softmax_grad)(const nerv_matrix *dx, const nerv_matrix *dy, const nerv_matrix *y);
    void (*spread_labels)(const nerv_matrix *dst, const nerv_matrix *labels, const nerv_matrix *shares);
    void (*cross_entropy)(const nerv_cross_entropy_args *args);
    void (*tally)(const nerv_matrix *tally, const nerv_matrix *guard, const nerv_matrix *losses,
                  const nerv_matrix *weights);
    void (*guard_advance)(const nerv_matrix *guard);
    void (*apply_gradient)(const nerv_update *update, const nerv_matrix *gradient);
    void (*product)(const nerv_product_args *args);
    void (*sum_gradients)(const nerv_sum_gradients_args *args); /* those of its type; some may be empty */

    const nerv_attention_kernels *attention;
    const nerv_ctc_kernels *ctc;
    const nerv_depthwise_kernels *depthwise;
    const nerv_expression_kernels *expression;
    const nerv_frames_kernels *frames;
    const nerv_layer_norm_kernels *layer_norm;
    const nerv_norm_kernels *norm;
    const nerv_position_kernels *positions;
    const nerv_recurrent_kernels *recurrent;

    /* For float and double. */
    void (*clip_gradients)(const nerv_clip_args *args);
    void (*apply_gradients)(const nerv_pending_update *list, int64_t count);
    const nerv_sparse_kernels *sparse;
} nerv_kernels;

typedef struct {
    void *(*allocate)(nerv_device *device, int64_t bytes); /* NULL when memory is short */
    void (*release)(nerv_device *device, void *data);
    void (*close)(nerv_device *device);

    /* The rest is for devices that work asynchronously, and is NULL on the host. */
    void (*make_current)(nerv_device *device);
    int64_t (*stride)(nerv_type type, int64_t ncol);
    void (*upload)(nerv_device *device, void *dst, const void *src, int64_t bytes);
    void (*download)(nerv_device *device, void *dst, const void *src, int64_t bytes); /* waits */
    void *(*allocate_pinned)(nerv_device *device, int64_t bytes);
    void (*release_pinned)(nerv_device *device, void *data);                         /* waits for what has been sent */
    void (*send)(nerv_device *device, void *dst, const void *pinned, int64_t bytes); /* see transfer.h */
    void (*await_sent)(nerv_device *device);
    void (*wait)(nerv_device *device);
    void (*poll)(nerv_device *device); /* reports a fault that finished work has met */
    void (*mark_range)(const char *name);
    void (*order_lanes)(nerv_device *device, int first, int then);
    void (*record_begin)(nerv_device *device);
    void *(*record_end)(nerv_device *device);
    void (*replay)(nerv_device *device, void *graph);
    void (*free_graph)(void *graph);
    void (*filterbank)(const nerv_filterbank_args *args); /* all its pointers are to the device's memory */
    const nerv_links *links;
} nerv_backend;

typedef struct nerv_derivation nerv_derivation;

struct nerv_storage {
    void *data;
    int64_t bytes;
    int64_t references; /* from matrices */
    int64_t pins;       /* from recordings */
    uint64_t version;
    bool exposed;
    nerv_derivation *derivations; /* see nerv_derived */
    nerv_storage *next;           /* in a list of the pool */
};

enum { NERV_SIZE_CLASS_COUNT = 8 * 64 };

typedef struct {
    nerv_storage *unused[NERV_SIZE_CLASS_COUNT];
    nerv_storage *cooling; /* released while a side lane may still be using them */
} nerv_pool;

/* A back end's own device struct begins with this, zeroed but for the first three members. */
struct nerv_device {
    const nerv_backend *backend;
    const nerv_kernels *kernels[NERV_TYPE_COUNT];
    nerv_device_info info;

    nerv_pool pool;
    nerv_matrix scratch[NERV_LANE_COUNT];
    uint64_t clock; /* the source of versions */
    int lane;
    unsigned busy_lanes;       /* a bit for each side lane that has not been joined */
    nerv_recording *recording; /* in progress */
    nerv_recording *discarded; /* freed during that, and so not yet destroyed */
    bool linked;               /* to the GPUs of the other ranks */
    bool closing;              /* with its last matrix */
    bool failed;
    nerv_error failure;
};

/* The CUDA plug-in's entry point; see nerv_open_cuda. */
bool nerv_cuda_plugin_open(nerv_device **device, int index, bool wraps, nerv_error *err);

/* Records the failure that the op in progress will return; the first one stands. */
__attribute__((format(printf, 2, 3))) void nerv_device_fail(nerv_device *device, const char *format, ...);

/* Returns false with the recorded failure, if there is one, and clears it. Every op ends with this. */
bool nerv_finish(nerv_device *device, nerv_error *err);

/* Memory for the op in progress, aligned like a matrix and valid until the next call on this lane.
 * Gives NULL after recording a failure, so an op must ask before it writes anything. */
void *nerv_scratch(nerv_device *device, int64_t bytes);

/* Memory for a copy of m in one of a back end's own forms, which lasts until m's storage is written or released.
 * The caller fills it unless `is_filled`. Gives NULL after recording a failure. */
void *nerv_derived(const nerv_matrix *m, int64_t form, int64_t bytes, bool *is_filled);

/* The message about an index or label that is not a whole number in [least, limit). */
void nerv_describe_bad_index(nerv_error *err, const char *what, double value, int64_t position, int64_t least,
                             int64_t limit);

/* The number of terms in each element of a product, or that each of its taps adds. */
NERV_INLINE int64_t nerv_inner_size(const nerv_product_args *args) {
    return args->transpose_a ? args->a->nrow : args->a->ncol;
}

typedef enum { NERV_AXIS_ROWS, NERV_AXIS_COLUMNS, NERV_AXIS_INNER, NERV_AXIS_COUNT } nerv_axis;

NERV_INLINE int64_t nerv_product_extent(const nerv_product_args *args, nerv_axis axis) {
    return axis == NERV_AXIS_ROWS ? args->c->nrow : axis == NERV_AXIS_COLUMNS ? args->c->ncol : nerv_inner_size(args);
}

typedef struct {
    nerv_matrix a, b, c;
    nerv_product_args args;
} nerv_product_part;

/* Narrows a, b and c to `count` from `start` along an axis. A later part of the inner axis adds to the first. */
const nerv_product_args *nerv_slice_product(nerv_product_part *part, const nerv_product_args *whole, nerv_axis axis,
                                            int64_t start, int64_t count);

/* The plain product by which a tap adds to `sums`, a block of the result from (row, col); NULL if it adds nothing. */
const nerv_product_args *nerv_tap_product(nerv_product_part *part, const nerv_product_args *whole, int64_t tap,
                                          const nerv_matrix *sums, int64_t row, int64_t col);

/* Whether a product's result needs more than alpha and beta. */
NERV_INLINE bool nerv_has_epilogue(const nerv_product_args *args) {
    return args->bias || args->activation != NERV_MAP_identity || args->sums || args->update;
}

#ifdef __cplusplus
}
#endif
#endif
