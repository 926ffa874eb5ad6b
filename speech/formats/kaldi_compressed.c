/* Kaldi's compressed matrices. A header gives the range of the whole. CM2 and CM3 then hold 16-bit or 8-bit steps
 * along that range, by row. CM holds four quantiles per column as such 16-bit steps, and then a byte per element,
 * by column: 0, 64, 192 and 255 stand for the quantiles, and other bytes lie evenly between them. */
#include "speech/formats/codecs.h"

#include "speech/simd.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    float least, range;
    int32_t nrow, ncol;
} matrix_header;

enum { QUANTILES = 4, STRIP_COLUMNS = 128, LONGEST_UNIFORM = 8 };

typedef uint16_t column_header[QUANTILES];

static const int quantile_bytes[QUANTILES] = {0, 64, 192, 255};

static int64_t payload_size(nerv_form form, int64_t nrow, int64_t ncol) {
    if (form == NERV_FORM_QUANTILES) return ncol * ((int64_t)sizeof(column_header) + nrow);
    return nrow * ncol * (form == NERV_FORM_TWO_BYTES ? 2 : 1);
}

NERV_INLINE void expand_quantiles(float *quantiles, const uint16_t *steps, float least, float range) {
    for (int i = 0; i < QUANTILES; i++) quantiles[i] = least + range * (1.0f / UINT16_MAX) * (float)steps[i];
}

/* ---- Reading ---- */

bool nerv_read_compressed_header(nerv_object *object, nerv_input *in, nerv_form form, nerv_error *err) {
    matrix_header header;
    if (!nerv_input_read(in, &header, sizeof header, err)) return false;
    if (header.nrow < 0 || header.ncol < 0 || (header.nrow == 0) != (header.ncol == 0))
        return nerv_fail(err, "no matrix can be %d x %d", header.nrow, header.ncol);
    object->form = form;
    object->type = NERV_FLOAT;
    object->nrow = header.nrow;
    object->ncol = header.ncol;
    object->least = header.least;
    object->range = header.range;
    /* Kaldi writes four more zero bytes for an empty matrix. No key begins with one. */
    int64_t surplus = header.ncol == 0 && nerv_input_peek(in) == '\0' ? 4 : 0;
    return nerv_expect_payload(object, in, payload_size(form, header.nrow, header.ncol) + surplus, err);
}

/* For each column of a strip, the three lines that turn its bytes into values. */
typedef struct {
    float start[QUANTILES - 1][STRIP_COLUMNS], slope[QUANTILES - 1][STRIP_COLUMNS];
} strip_lines;

/* Expands `count` rows, at most four. Each column's bytes are fetched as one word, which turns them by row at a
 * quarter of the loads; the arithmetic is then vectorised along the row. */
NERV_INLINE void expand_strip_rows(const nerv_matrix *strip, int64_t row, int64_t count, const strip_lines *lines,
                                   const uint8_t *bytes, int64_t column_size) {
    uint32_t words[STRIP_COLUMNS];
    for (int64_t j = 0; j < strip->ncol; j++) {
        uint32_t word = 0;
        memcpy(&word, bytes + j * column_size + row, count);
        words[j] = word;
    }
    for (int i = 0; i < count; i++) {
        float *out = nerv_at(strip, row + i, 0);
        for (int64_t j = 0; j < strip->ncol; j++) {
            float byte = (float)(int32_t)(words[j] >> 8 * i & 0xff);
            float below = lines->start[0][j] + lines->slope[0][j] * byte;
            float between = lines->start[1][j] + lines->slope[1][j] * (byte - 64);
            float above = lines->start[2][j] + lines->slope[2][j] * (byte - 192);
            out[j] = byte <= 64 ? below : byte <= 192 ? between : above;
        }
    }
}

NERV_SIMD_TARGETS static void expand_columns(const nerv_matrix *dst, const nerv_object *object,
                                             const column_header *headers, const uint8_t *bytes) {
    for (int64_t col = 0; col < dst->ncol; col += STRIP_COLUMNS, bytes += STRIP_COLUMNS * object->nrow) {
        nerv_matrix strip = nerv_block(dst, 0, dst->nrow, col, nerv_min(STRIP_COLUMNS, dst->ncol - col));
        strip_lines lines;
        for (int64_t j = 0; j < strip.ncol; j++) {
            float q[QUANTILES];
            expand_quantiles(q, headers[col + j], object->least, object->range);
            for (int i = 0; i < QUANTILES - 1; i++) {
                lines.start[i][j] = q[i];
                lines.slope[i][j] = (q[i + 1] - q[i]) / (float)(quantile_bytes[i + 1] - quantile_bytes[i]);
            }
        }
        int64_t row = 0;
        for (; row + 4 <= dst->nrow; row += 4) expand_strip_rows(&strip, row, 4, &lines, bytes, object->nrow);
        expand_strip_rows(&strip, row, dst->nrow - row, &lines, bytes, object->nrow);
    }
}

static void expand_rows(const nerv_matrix *dst, const nerv_object *object, const void *rows, int64_t col) {
    bool wide = object->form == NERV_FORM_TWO_BYTES;
    float least = object->least, step = (float)(object->range / (wide ? 65535.0 : 255.0));
    for (int64_t i = 0; i < dst->nrow; i++) {
        float *out = nerv_at(dst, i, 0);
        int64_t first = i * object->ncol + col;
        for (int64_t j = 0; j < dst->ncol; j++)
            out[j] =
                least + step * (float)(wide ? ((const uint16_t *)rows)[first + j] : ((const uint8_t *)rows)[first + j]);
    }
}

bool nerv_decompress(const nerv_matrix *dst, nerv_object *object, nerv_input *in, int64_t row, int64_t col,
                     nerv_error *err) {
    if (object->form == NERV_FORM_QUANTILES) {
        const column_header *headers = nerv_fetch_payload(object, in, 0, object->size, err);
        if (!headers) return false;
        expand_columns(dst, object, headers + col,
                       (const uint8_t *)(headers + object->ncol) + col * object->nrow + row);
        return true;
    }
    int64_t row_size = payload_size(object->form, 1, object->ncol);
    const void *rows = nerv_fetch_payload(object, in, row * row_size, dst->nrow * row_size, err);
    if (rows) expand_rows(dst, object, rows, col);
    return rows != NULL;
}

/* ---- Writing, rounded as Kaldi does ---- */

NERV_INLINE float clamp_fraction(float x) { return x > 0 ? x < 1 ? x : 1 : 0; }

NERV_INLINE int step_of(float value, const matrix_header *header, int last_step) {
    return (int)(clamp_fraction((value - header->least) / header->range) * (float)last_step + 0.499);
}

static bool find_range(matrix_header *header, const nerv_matrix *m, nerv_compression method, nerv_error *err) {
    float least = INFINITY, most = -INFINITY;
    for (int64_t i = 0; i < m->nrow; i++)
        for (int64_t j = 0; j < m->ncol; j++) {
            float value = (float)nerv_element(m, i, j);
            if (!isfinite(value))
                return nerv_fail(err, "row %" PRId64 " holds %g; only finite values can be compressed", i, value);
            least = value < least ? value : least;
            most = value > most ? value : most;
        }
    if (most == least) most = (float)(least + (1.0 + fabsf(least)));
    if (method == NERV_COMPRESS_INT16) least = INT16_MIN, most = INT16_MAX;
    if (method == NERV_COMPRESS_UINT8) least = 0, most = UINT8_MAX;
    if (method == NERV_COMPRESS_ZERO_TO_ONE) least = 0, most = 1;
    *header = (matrix_header){least, most - least, (int32_t)m->nrow, (int32_t)m->ncol};
    return isfinite(header->range) || nerv_fail(err, "values from %g to %g are too far apart to compress", least, most);
}

/* The bin of a histogram that holds the value of this rank, which becomes its rank within the bin. */
static int find_bin(const int32_t *counts, int64_t *rank) {
    int bin = 0;
    while (*rank >= counts[bin]) *rank -= counts[bin++];
    return bin;
}

/* Selects by counting, first the high bytes and then the low ones. The quantiles are made to rise strictly. */
static void find_quantiles(uint16_t *quantiles, const uint16_t *steps, int64_t count) {
    int64_t ranks[QUANTILES] = {0, count / 4, count / 4 * 3, count - 1};
    int32_t high_counts[256] = {0};
    for (int64_t i = 0; i < count; i++) high_counts[steps[i] >> 8]++;
    for (int q = 0; q < QUANTILES; q++) {
        int64_t rank = count > QUANTILES ? ranks[q] : nerv_min(q, count - 1);
        int high = find_bin(high_counts, &rank);
        int32_t low_counts[256] = {0};
        for (int64_t i = 0; i < count; i++)
            if (steps[i] >> 8 == high) low_counts[steps[i] & 0xff]++;
        int step = high << 8 | find_bin(low_counts, &rank), least = q > 0 ? quantiles[q - 1] + 1 : 0;
        quantiles[q] = (uint16_t)nerv_min(nerv_max(step, least), UINT16_MAX - (QUANTILES - 1 - q));
    }
}

NERV_INLINE uint8_t byte_of(float value, const float *q) {
    int part = (value >= q[1]) + (value >= q[2]), first = quantile_bytes[part];
    float fraction = clamp_fraction((value - q[part]) / (q[part + 1] - q[part]));
    return (uint8_t)(first + (int)(fraction * (float)(quantile_bytes[part + 1] - first) + 0.5));
}

static bool compress_columns(char *payload, const nerv_matrix *m, const matrix_header *header, nerv_error *err) {
    float *values = malloc(m->nrow * (sizeof(float) + sizeof(uint16_t)));
    if (!values) return nerv_fail(err, "out of memory for compressing %" PRId64 " rows", m->nrow);
    uint16_t *steps = (uint16_t *)(values + m->nrow);
    uint8_t *bytes = (uint8_t *)payload + m->ncol * sizeof(column_header);
    for (int64_t j = 0; j < m->ncol; j++) {
        for (int64_t i = 0; i < m->nrow; i++) values[i] = (float)nerv_element(m, i, j);
        for (int64_t i = 0; i < m->nrow; i++) steps[i] = (uint16_t)step_of(values[i], header, UINT16_MAX);
        column_header column;
        float quantiles[QUANTILES];
        find_quantiles(column, steps, m->nrow);
        memcpy(payload + j * sizeof column, column, sizeof column);
        expand_quantiles(quantiles, column, header->least, header->range);
        for (int64_t i = 0; i < m->nrow; i++) *bytes++ = byte_of(values[i], quantiles);
    }
    free(values);
    return true;
}

static void compress_rows(char *payload, const nerv_matrix *m, const matrix_header *header, bool wide) {
    for (int64_t i = 0; i < m->nrow; i++)
        for (int64_t j = 0; j < m->ncol; j++) {
            int step = step_of((float)nerv_element(m, i, j), header, wide ? UINT16_MAX : UINT8_MAX);
            *payload++ = (char)step;
            if (wide) *payload++ = (char)(step >> 8);
        }
}

bool nerv_compress(nerv_buffer *out, const nerv_matrix *m, nerv_compression method, nerv_error *err) {
    if (method == NERV_COMPRESS_AUTO)
        method = m->nrow > LONGEST_UNIFORM ? NERV_COMPRESS_QUANTILES : NERV_COMPRESS_TWO_BYTES;
    nerv_form form = method == NERV_COMPRESS_QUANTILES ? NERV_FORM_QUANTILES
                     : method <= NERV_COMPRESS_INT16   ? NERV_FORM_TWO_BYTES
                                                       : NERV_FORM_ONE_BYTE;
    const char *token = form == NERV_FORM_QUANTILES ? "CM " : form == NERV_FORM_TWO_BYTES ? "CM2 " : "CM3 ";
    int64_t size = payload_size(form, m->nrow, m->ncol);
    matrix_header header;
    if (!find_range(&header, m, method, err) || !nerv_buffer_append(out, token, (int64_t)strlen(token), err) ||
        !nerv_buffer_append(out, &header, sizeof header, err) || !nerv_buffer_reserve(out, size, err))
        return false;
    char *payload = out->data + out->size;
    out->size += size;
    if (form == NERV_FORM_QUANTILES) return compress_columns(payload, m, &header, err);
    compress_rows(payload, m, &header, form == NERV_FORM_TWO_BYTES);
    return true;
}
