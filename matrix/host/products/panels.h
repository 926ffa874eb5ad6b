/* Products with weights that are used again and again. A library would repack the weights at every call, which for a
 * few rows takes as long as the product; here they are packed once, and stay so until they are written. Each sum adds
 * its terms in the same order whatever the other rows are. The includer has element.h. */
#ifndef NERV_PANELS_H
#define NERV_PANELS_H

#include "matrix/host/products/words.h"

enum {
    PANEL = 4 * VECTOR_LANES, /* columns that lie together */
    TILE_ROWS = 6,            /* whose sums stay in registers */
};

/* Of a matrix that is `width` wide; only its last panel has fewer than PANEL. */
NERV_INLINE int64_t columns_in(int64_t panel, int64_t width) { return nerv_min(PANEL, width - panel * PANEL); }

/* Weights, panel by panel; in a panel, tap by tap; in a tap, word by word. */
typedef struct {
    const real *data;
    int64_t taps, depth, words; /* each tap has `depth` terms, in that many words */
    int64_t width, panels;
} packed_weights;

/* Packs `weights` or their transpose, unless that has been done. Returns false after recording a failure. */
#define find_packed NERV_FAMILY(find_packed)
bool find_packed(packed_weights *packed, const nerv_matrix *weights, bool transposed, int64_t taps);

/* Whether a row of elements is a row of words as it stands. */
NERV_INLINE bool is_in_words(int64_t depth) { return ELEM_TYPE == REAL_TYPE || (pairs_terms() && depth % 2 == 0); }

/* Rows [first, first + count) of a product, in one panel's columns. */
typedef struct panel_product {
    const packed_weights *weights;
    int64_t panel, next_panel; /* the second is fetched meanwhile */
    const char *rows;          /* of words; there are `height`, `pitch` bytes apart, and zeros around them */
    int64_t height, pitch;
    nerv_taps taps;
    int64_t first, count;
    const real *bias; /* optional: a value for each of the panel's columns, from which its sums start */
    real *sums;       /* aligned, for row `first` and on; all PANEL columns may be written */
    int64_t sum_pitch;
    /* Optional. Takes a few rows of sums at a time, so that its stores overlap the arithmetic of the next. */
    void (*finish)(const struct panel_product *product, int64_t row, int64_t count);
    const void *context;
} panel_product;

#define multiply_panel NERV_FAMILY(multiply_panel)
void multiply_panel(const panel_product *product);

#endif
