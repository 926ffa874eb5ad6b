/* Products of a few rows with weights that are used again and again. A library would repack the weights at every
 * call, which takes as long as the product; here they are packed once. Each sum adds its terms in the same order
 * whatever the other rows are. */

#include "matrix/host/layers/words.inc"

enum { SLAB = 128 }; /* words of the inner dimension, so few that a panel and the rows stay in the first cache */

/* Weights, slab by slab; in a slab, panel by panel; in a panel, word by word. */
typedef struct {
    real *data;
    int64_t depth, words;  /* terms in each sum, and the words that hold them */
    int64_t width, panels; /* sums in a row, and the panels that hold them */
    int64_t row_pitch,
        sum_pitch; /* which keep the rows of the other operand, and of the sums, in separate cache sets */
    bool paired;
} packed_weights;

static packed_weights plan_packing(int64_t depth, int64_t width) {
    packed_weights w = {.depth = depth, .width = width, .paired = pairs_terms()};
    w.words = w.paired ? nerv_ceil_div(depth, 2) : depth, w.panels = nerv_ceil_div(width, PANEL);
    w.row_pitch = nerv_round_up(w.words, 2 * LINE) + LINE, w.sum_pitch = nerv_round_up(width, 2 * LINE) + LINE;
    return w;
}

static int64_t packed_size(const packed_weights *w) { return nerv_round_up(w->words * w->panels * PANEL, LINE); }

/* The term k of column j is at source[k * term_step + j * column_step]. */
NERV_INLINE void pack_panel(const packed_weights *w, int64_t panel, const elem *source, int64_t term_step,
                            int64_t column_step) {
    int64_t columns = nerv_min(PANEL, w->width - panel * PANEL);
    source += panel * PANEL * column_step;
    for (int64_t word = 0; word < w->words; word++) {
        int64_t slab = word / SLAB * SLAB, height = nerv_min(SLAB, w->words - slab);
        real *restrict dst = w->data + (slab * w->panels + panel * height + word - slab) * PANEL;
        const elem *terms = source + (w->paired ? 2 * word : word) * term_step;
        if (!w->paired)
            for (int64_t j = 0; j < columns; j++) dst[j] = widen(terms[j * column_step]);
        else if (2 * word + 1 < w->depth)
            for (int64_t j = 0; j < columns; j++)
                dst[j] = pair_of(terms[j * column_step], terms[j * column_step + term_step]);
        else
            for (int64_t j = 0; j < columns; j++) dst[j] = pair_of(terms[j * column_step], 0);
        for (int64_t j = columns; j < PANEL; j++) dst[j] = 0;
    }
}

static void pack_weights(const packed_weights *w, int64_t panel, const nerv_matrix *weights, bool transposed) {
    if (transposed)
        pack_panel(w, panel, weights->data, 1, weights->stride);
    else
        pack_panel(w, panel, weights->data, weights->stride, 1);
}

/* Makes a row of the other operand. */
static void pack_row(const packed_weights *w, real *restrict dst, const elem *row) {
    if (w->paired) {
        dst[w->words - 1] = 0;
        memcpy(dst, row, (size_t)w->depth * sizeof(elem));
    } else {
        for (int64_t k = 0; k < w->depth; k++) dst[k] = widen(row[k]);
    }
}

/* One panel of one slab. */
typedef struct {
    const vector *panel;
    int64_t height;
    bool adds;
    const char *ahead; /* weights that are needed soon, of which each word fetches `pace` bytes */
    int64_t pace;
} panel_job;

NERV_INLINE void multiply_tile(int nrow, bool paired, const packed_weights *w, panel_job *job, real *sums,
                               const real *rows) {
    vector left[TILE_ROWS], right[TILE_ROWS], zero = {0};
    const int64_t row_pitch = w->row_pitch, sum_pitch = w->sum_pitch, pace = job->pace;
    const char *ahead = job->ahead;
#pragma GCC unroll 8
    for (int i = 0; i < nrow; i++) {
        const vector *before = (const vector *)(sums + i * sum_pitch);
        left[i] = job->adds ? before[0] : zero, right[i] = job->adds ? before[1] : zero;
    }
    for (int64_t k = 0; k < job->height; k++, ahead += pace) {
        vector first = job->panel[2 * k], second = job->panel[2 * k + 1];
        __builtin_prefetch(ahead);
#pragma GCC unroll 8
        for (int i = 0; i < nrow; i++) {
            vector word = rows[i * row_pitch + k] - zero; /* which copies it to all lanes */
            left[i] = paired ? add_pairs(left[i], word, first) : left[i] + word * first;
            right[i] = paired ? add_pairs(right[i], word, second) : right[i] + word * second;
        }
    }
#pragma GCC unroll 8
    for (int i = 0; i < nrow; i++) {
        vector *after = (vector *)(sums + i * sum_pitch);
        after[0] = left[i], after[1] = right[i];
    }
    job->ahead = ahead;
}

NERV_INLINE void multiply_panel(bool paired, const packed_weights *w, panel_job *job, real *sums, const real *rows,
                                int64_t nrow) {
    for (int64_t i = 0, left; (left = nrow - i) > 0;) {
        real *own_sums = sums + i * w->sum_pitch;
        const real *own_rows = rows + i * w->row_pitch;
        if (left >= TILE_ROWS)
            multiply_tile(TILE_ROWS, paired, w, job, own_sums, own_rows), i += TILE_ROWS;
        else if (left >= 4)
            multiply_tile(4, paired, w, job, own_sums, own_rows), i += 4;
        else if (left >= 2)
            multiply_tile(2, paired, w, job, own_sums, own_rows), i += 2;
        else
            multiply_tile(1, paired, w, job, own_sums, own_rows), i += 1;
    }
}

/* sums = rows w, for rows that pack_row has made. */
static void multiply_packed(const packed_weights *w, real *sums, const real *rows, int64_t nrow) {
    const vector *weights = (const vector *)w->data;
    int64_t pace = PANEL * (int64_t)sizeof(real) / nerv_max(1, nerv_ceil_div(nrow, TILE_ROWS));
    for (int64_t slab = 0; slab < w->words; slab += SLAB) {
        int64_t height = nerv_min(SLAB, w->words - slab);
        for (int64_t panel = 0; panel < w->panels; panel++, weights += 2 * height) {
            panel_job job = {weights, height, slab > 0, (const char *)(weights + 2 * height), pace};
            if (ELEM_TYPE == NERV_BF16 && w->paired)
                multiply_panel(true, w, &job, sums + panel * PANEL, rows + slab, nrow);
            else
                multiply_panel(false, w, &job, sums + panel * PANEL, rows + slab, nrow);
        }
    }
}
