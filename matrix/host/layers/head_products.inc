/* The small products of attention, and the forms in which they take a head's frames. All sizes are in words. */

#include "matrix/host/products/words.h"

enum {
    PANEL = 2 * VECTOR_LANES,           /* columns that are multiplied together */
    TILE_ROWS = REGISTERS > 16 ? 8 : 6, /* whose sums stay in registers */
    QUERIES = 32,                       /* that are taken together, one in each lane of a few vectors */
};
_Static_assert(QUERIES % PANEL == 0, "a product fills whole panels");

/* ---- Products ---- */

/* sums[i][j] = the sum over k of left[i * row_step + k * word_step] right[k][j]. The rows of `right` and of the sums
 * are `pitch` wide, which is a whole number of panels. */
typedef struct {
    real *sums;
    const real *left, *right;
    int64_t row_step, word_step;
    int64_t nrow, words, pitch;
    bool adds;
} small_product;

NERV_INLINE void multiply_rows(int nrow, bool paired, const small_product *p, int64_t row) {
    const int64_t pitch = p->pitch / VECTOR_LANES, row_step = p->row_step, word_step = p->word_step, words = p->words;
    for (int64_t panel = 0; panel < pitch; panel += 2) {
        vector *sums = (vector *)p->sums + row * pitch + panel, tile[TILE_ROWS][2], zero = {0};
        const vector *right = (const vector *)p->right + panel;
        const real *left = p->left + row * row_step;
#pragma GCC unroll 16
        for (int i = 0; i < 2 * nrow; i++) tile[i / 2][i % 2] = p->adds ? sums[i / 2 * pitch + i % 2] : zero;
        for (int64_t k = 0; k < words; k++, left += word_step, right += pitch) {
#pragma GCC unroll 16
            for (int i = 0; i < 2 * nrow; i++) {
                vector word = left[i / 2 * row_step] - zero, *sum = &tile[i / 2][i % 2];
                *sum = paired ? add_pairs(*sum, word, right[i % 2]) : *sum + word * right[i % 2];
            }
        }
#pragma GCC unroll 16
        for (int i = 0; i < 2 * nrow; i++) sums[i / 2 * pitch + i % 2] = tile[i / 2][i % 2];
    }
}

NERV_INLINE void multiply_as(bool paired, const small_product *p) {
    int64_t row = 0;
    for (; row + TILE_ROWS <= p->nrow; row += TILE_ROWS) multiply_rows(TILE_ROWS, paired, p, row);
    if (row + 4 <= p->nrow) multiply_rows(4, paired, p, row), row += 4;
    for (; row < p->nrow; row++) multiply_rows(1, paired, p, row);
}

__attribute__((noinline)) static void multiply(const small_product *p) {
    pairs_terms() ? multiply_as(true, p) : multiply_as(false, p);
}

/* ---- Frames ---- */

/* Some frames of one head. */
typedef struct {
    const elem *data;
    int64_t count, width, stride;
} head_frames;

/* A row for each frame. Words pair neighbouring columns, for sums over those. */
static void pack_along(real *restrict dst, int64_t pitch, head_frames src) {
    for (int64_t t = 0; t < src.count; t++) pack_row(dst + t * pitch, src.data + t * src.stride, src.width);
}

/* Words pair neighbouring frames, for sums over those. Columns are filled up with zeros. */
static void pack_across(real *restrict dst, int64_t pitch, head_frames src) {
    bool paired = pairs_terms();
    if (!paired) pack_along(dst, pitch, src);
    for (int64_t t = 0; t < src.count; t += paired ? 2 : 1, dst += pitch) {
        const elem *row = src.data + t * src.stride;
        if (paired && t + 1 < src.count) {
#pragma omp simd
            for (int64_t j = 0; j < src.width; j++) dst[j] = pair_of(row[j], row[src.stride + j]);
        } else if (paired) {
            for (int64_t j = 0; j < src.width; j++) dst[j] = pair_of(row[j], 0);
        }
        for (int64_t j = src.width; j < pitch; j++) dst[j] = 0;
    }
}

/* Turns a square of words over, by interleaving its halves again and again. */
NERV_INLINE void turn_square(real *dst, int64_t dst_pitch, const real *src, int64_t src_pitch) {
    vector rows[VECTOR_LANES], mixed[VECTOR_LANES];
#pragma GCC unroll 16
    for (int i = 0; i < VECTOR_LANES; i++) rows[i] = *(const vector *)(src + i * src_pitch);
#pragma GCC unroll 4
    for (int round = 1; round < VECTOR_LANES; round *= 2) {
        const real *flat = (const real *)rows;
        for (int i = 0; i < VECTOR_LANES * VECTOR_LANES / 2; i++)
            ((real *)mixed)[2 * i] = flat[i], ((real *)mixed)[2 * i + 1] = flat[VECTOR_LANES * VECTOR_LANES / 2 + i];
        memcpy(rows, mixed, sizeof rows);
    }
#pragma GCC unroll 16
    for (int i = 0; i < VECTOR_LANES; i++) *(vector *)(dst + i * dst_pitch) = rows[i];
}

/* Transposes whole squares: the sizes are rounded up to VECTOR_LANES. */
static void turn_over(real *dst, int64_t dst_pitch, const real *src, int64_t src_pitch, int64_t nrow, int64_t ncol) {
    for (int64_t i = 0; i < nrow; i += VECTOR_LANES)
        for (int64_t j = 0; j < ncol; j += VECTOR_LANES)
            turn_square(dst + j * dst_pitch + i, dst_pitch, src + i * src_pitch + j, src_pitch);
}

/* A lane for each frame, and zeros in the others. `spare` holds QUERIES rows of `pitch`. */
static void pack_lanes(real *dst, real *spare, int64_t pitch, head_frames src) {
    pack_along(spare, pitch, src);
    memset(spare + src.count * pitch, 0, (size_t)((QUERIES - src.count) * pitch) * sizeof(real));
    turn_over(dst, QUERIES, spare, pitch, QUERIES, words_for(src.width));
}

/* ---- Weights: a row for each key, and a lane for each query ---- */

/* Each gives its rows as words: in `room`, or where they are if a word is a real. */
static const real *pair_keys(real *restrict room, const real *rows, int64_t keys) {
    if (!pairs_terms()) return rows;
    for (int64_t key = 0; key < keys; key += 2) {
        const real *first = rows + key * QUERIES, *second = key + 1 < keys ? first + QUERIES : (real[QUERIES]){0};
        real *words = room + key / 2 * QUERIES;
#pragma omp simd
        for (int i = 0; i < QUERIES; i++) words[i] = pair_of(narrow(first[i]), narrow(second[i]));
    }
    return room;
}

static const real *pair_queries(real *restrict room, const real *rows, int64_t keys) {
    if (!pairs_terms()) return rows;
#pragma omp simd
    for (int64_t i = 0; i < keys * QUERIES / 2; i++) room[i] = pair_of(narrow(rows[2 * i]), narrow(rows[2 * i + 1]));
    return room;
}
