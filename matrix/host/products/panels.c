/* Packs weights into panels, and multiplies by those. */
#include "matrix/generic/element.h"
#include "matrix/host/host.h"

#include "matrix/host/products/panels.h"

enum {
    VECTORS = PANEL / VECTOR_LANES,
    FINISH_WORDS = 1024, /* rows x words of arithmetic that repay a call of `finish` */
    SLAB = 512,          /* words of the inner dimension, so few that their part of a panel stays in the second cache */
};

/* ---- Packing ---- */

typedef struct {
    const packed_weights *packed;
    real *data;
    const elem *source; /* the term k of column j is at source[k * term_step + j * column_step] */
    int64_t term_step, column_step;
} pack_job;

NERV_INLINE void pack_word(real *restrict dst, const elem *terms, int64_t columns, bool has_second, int64_t term_step,
                           int64_t column_step) {
    if (!pairs_terms())
        for (int64_t j = 0; j < columns; j++) dst[j] = widen(terms[j * column_step]);
    else if (has_second)
        for (int64_t j = 0; j < columns; j++)
            dst[j] = pair_of(terms[j * column_step], terms[j * column_step + term_step]);
    else
        for (int64_t j = 0; j < columns; j++) dst[j] = pair_of(terms[j * column_step], 0);
    for (int64_t j = columns; j < PANEL; j++) dst[j] = 0;
}

/* A few words of every panel at a time, which reads the source in the order in which it lies, either way round. */
static void pack_panels(const void *context, int64_t begin, int64_t end, int thread) {
    enum { BAND = 16 };
    (void)thread;
    const pack_job *job = context;
    const packed_weights *w = job->packed;
    int64_t words = w->taps * w->words, band = job->column_step == 1 ? BAND : words;
    for (int64_t top = 0; top < words; top += band)
        for (int64_t panel = begin; panel < end; panel++)
            for (int64_t word = top; word < nerv_min(top + band, words); word++) {
                int64_t k = word % w->words * (pairs_terms() ? 2 : 1), term = word / w->words * w->depth + k;
                int64_t columns = columns_in(panel, w->width);
                real *dst = job->data + (panel * words + word) * PANEL;
                const elem *terms = job->source + term * job->term_step + panel * PANEL * job->column_step;
                if (job->column_step == 1)
                    pack_word(dst, terms, columns, k + 1 < w->depth, job->term_step, 1);
                else
                    pack_word(dst, terms, columns, k + 1 < w->depth, 1, job->column_step);
            }
}

bool find_packed(packed_weights *packed, const nerv_matrix *weights, bool transposed, int64_t taps) {
    packed_weights w = {.taps = taps, .width = transposed ? weights->nrow : weights->ncol};
    w.depth = (transposed ? weights->ncol : weights->nrow) / taps;
    w.words = words_for(w.depth), w.panels = nerv_ceil_div(w.width, PANEL);
    int64_t panel_size = taps * w.words * PANEL;
    bool is_filled;
    real *data =
        nerv_derived(weights, transposed ? -taps : taps, w.panels * panel_size * (int64_t)sizeof(real), &is_filled);
    if (!data) return false;
    w.data = data, *packed = w;
    pack_job job = {packed, data, weights->data, transposed ? 1 : weights->stride, transposed ? weights->stride : 1};
    if (!is_filled) nerv_parallel(weights->device, pack_panels, &job, w.panels, panel_size);
    return true;
}

/* ---- Multiplying ---- */

/* One slab of one tap of a panel. */
typedef struct {
    const vector *weights;
    int64_t words;
    const char *rows[TILE_ROWS]; /* at the slab's first word */
    const vector *start;         /* the sums so far, `start_pitch` apart */
    vector *sums;
    int64_t start_pitch, sum_pitch;
    const char *ahead; /* weights that are needed soon, of which each word fetches `pace` bytes */
    int64_t pace;
} slab_job;

/* The sums of `nrow` rows, in `width` vectors from `column`. */
NERV_INLINE void multiply_tile(int nrow, int width, int column, bool paired, slab_job *job) {
    vector tile[TILE_ROWS][VECTORS], zero = {0};
    const vector *weights = job->weights + column;
    const char *ahead = job->ahead;
    const int64_t pace = job->pace, words = job->words;
#pragma GCC unroll 32
    for (int i = 0; i < nrow * width; i++)
        tile[i / width][i % width] = job->start[i / width * job->start_pitch + column + i % width];
    for (int64_t k = 0; k < words; k++, weights += VECTORS, ahead += pace) {
        if (nrow > 2) __builtin_prefetch(ahead, 0, 2);
#pragma GCC unroll 8
        for (int i = 0; i < nrow; i++) {
            real term;
            memcpy(&term, job->rows[i] + k * (int64_t)sizeof term, sizeof term);
            vector word = term - zero; /* which copies it to all lanes */
#pragma GCC unroll 4
            for (int j = 0; j < width; j++)
                tile[i][j] = paired ? add_pairs(tile[i][j], word, weights[j]) : tile[i][j] + word * weights[j];
        }
    }
#pragma GCC unroll 32
    for (int i = 0; i < nrow * width; i++)
        job->sums[i / width * job->sum_pitch + column + i % width] = tile[i / width][i % width];
    job->ahead = ahead;
}

/* The first `vectors` of a panel: all at once if it is whole and the registers hold it. */
NERV_INLINE void multiply_rows(int nrow, int vectors, bool paired, slab_job *job) {
    int column = 0;
    if (vectors == VECTORS && (nrow + 1) * VECTORS < REGISTERS)
        multiply_tile(nrow, VECTORS, column, paired, job), column = VECTORS;
    for (; column + 2 <= vectors; column += 2) multiply_tile(nrow, 2, column, paired, job);
    if (column < vectors) multiply_tile(nrow, 1, column, paired, job);
}

/* Returns how many of the `left` rows it has taken. */
NERV_INLINE int multiply_some(int64_t left, int vectors, bool paired, slab_job *job) {
    if (left >= TILE_ROWS && left != TILE_ROWS + 2) return multiply_rows(TILE_ROWS, vectors, paired, job), TILE_ROWS;
    if (left >= 4) return multiply_rows(4, vectors, paired, job), 4;
    if (left >= 2) return multiply_rows(2, vectors, paired, job), 2;
    return multiply_rows(1, vectors, paired, job), 1;
}

static const _Alignas(vector) real ZEROS[SLAB];

/* The sums of the first slab begin at `start`, which has PANEL values. */
static void multiply_slab(const panel_product *p, const real *start, int64_t tap, int64_t word, int64_t words) {
    const packed_weights *w = p->weights;
    const int vectors = (int)nerv_ceil_div(columns_in(p->panel, w->width), VECTOR_LANES);
    const int64_t shift = p->taps.first + tap * p->taps.step, between_finishes = nerv_ceil_div(FINISH_WORDS, words);
    const bool is_first = tap == 0 && word == 0, is_last = tap == w->taps - 1 && word + words == w->words;
    const real *weights = w->data + ((p->panel * w->taps + tap) * w->words + word) * PANEL;
    slab_job job = {.weights = (const vector *)weights, .words = words, .sum_pitch = p->sum_pitch / VECTOR_LANES};
    job.ahead =
        (const char *)(is_last ? w->data + p->next_panel * w->taps * w->words * PANEL : weights + words * PANEL);
    job.pace = nerv_min(64, PANEL * (int64_t)sizeof(real) / nerv_max(1, p->count / TILE_ROWS * (32 / REGISTERS)));
    job.start_pitch = is_first ? 0 : job.sum_pitch;
    for (int64_t done = 0, finished = 0; done < p->count;) {
        for (int i = 0; i < TILE_ROWS; i++) {
            int64_t row = p->first + done + i + shift;
            bool is_inside = row >= 0 && row < p->height;
            job.rows[i] = is_inside ? p->rows + row * p->pitch + word * (int64_t)sizeof(real) : (const char *)ZEROS;
        }
        job.sums = (vector *)(p->sums + done * p->sum_pitch);
        job.start = !is_first ? job.sums : (const vector *)start;
        done += pairs_terms() ? multiply_some(p->count - done, vectors, true, &job)
                              : multiply_some(p->count - done, vectors, false, &job);
        if (is_last && p->finish && (done == p->count || done - finished >= between_finishes))
            p->finish(p, finished, done - finished), finished = done;
    }
}

void multiply_panel(const panel_product *product) {
    const packed_weights *w = product->weights;
    _Alignas(vector) real bias[PANEL];
    if (product->bias) {
        memset(bias, 0, sizeof bias);
        memcpy(bias, product->bias, (size_t)columns_in(product->panel, w->width) * sizeof(real));
    }
    int64_t slab = nerv_ceil_div(w->words, nerv_ceil_div(w->words, SLAB));
    for (int64_t tap = 0; tap < w->taps; tap++)
        for (int64_t word = 0; word < w->words; word += slab)
            multiply_slab(product, product->bias ? bias : ZEROS, tap, word, nerv_min(slab, w->words - word));
}
