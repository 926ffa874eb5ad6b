/* Kaldi's binary objects. Matrices and vectors begin with a token such as "FM "; alignments and posteriors have
 * none. Outside a matrix's elements, each number is preceded by its size in bytes. */
#include "speech/formats/codecs.h"

#include <ctype.h>
#include <string.h>

typedef struct __attribute__((packed)) {
    uint8_t size;
    int32_t value;
} sized_integer;

/* ---- Reading ---- */

static bool check_integer(const sized_integer *number, nerv_error *err) {
    if (number->size == sizeof number->value) return true;
    return nerv_fail(err, "found the byte 0x%02x where the size of an integer, 4, is needed%s", number->size,
                     isupper(number->size) ? "; is this a matrix?" : "");
}

static bool read_integer(int32_t *value, nerv_input *in, nerv_error *err) {
    sized_integer number;
    if (!nerv_input_read(in, &number, sizeof number, err) || !check_integer(&number, err)) return false;
    *value = number.value;
    return true;
}

static bool read_count(int64_t *count, nerv_input *in, nerv_error *err) {
    int32_t value;
    if (!read_integer(&value, in, err)) return false;
    *count = value;
    return value >= 0 || nerv_fail(err, "found the size %d; sizes cannot be negative", value);
}

static bool read_real(double *value, nerv_input *in, nerv_error *err) {
    uint8_t size;
    float narrow;
    if (!nerv_input_read(in, &size, 1, err)) return false;
    if (size == sizeof *value) return nerv_input_read(in, value, size, err);
    if (size != sizeof narrow) return nerv_fail(err, "found the byte 0x%02x where the size of a float is needed", size);
    if (!nerv_input_read(in, &narrow, size, err)) return false;
    *value = narrow;
    return true;
}

static bool read_alignment(nerv_object *object, nerv_input *in, nerv_error *err) {
    object->scratch.size = 0;
    if (!read_count(&object->nrow, in, err) ||
        !nerv_input_append(in, &object->scratch, object->nrow * (int64_t)sizeof(sized_integer), err) ||
        !nerv_buffer_reserve(&object->payload, object->nrow * (int64_t)sizeof(int64_t), err))
        return false;
    const sized_integer *stored = (const void *)object->scratch.data;
    for (int64_t i = 0; i < object->nrow; i++) {
        if (!check_integer(&stored[i], err)) return false;
        ((int64_t *)object->payload.data)[i] = stored[i].value;
    }
    object->ncol = 1;
    object->type = NERV_INT;
    return true;
}

static bool read_posterior(nerv_object *object, nerv_input *in, nerv_error *err) {
    if (!read_count(&object->nrow, in, err)) return false;
    for (int64_t frame = 0, count; frame < object->nrow; frame++) {
        if (!read_count(&count, in, err)) return false;
        for (int32_t label; count > 0; count--) {
            nerv_posterior_pair pair = {.frame = frame};
            if (!read_integer(&label, in, err) || !read_real(&pair.weight, in, err)) return false;
            pair.label = label;
            if (!nerv_buffer_append(&object->payload, &pair, sizeof pair, err)) return false;
        }
    }
    return nerv_spread_posterior(object, err);
}

static bool read_matrix_header(nerv_object *object, nerv_input *in, nerv_error *err) {
    char token[5] = "";
    if (!nerv_input_read(in, token, 3, err) || (token[2] != ' ' && !nerv_input_read(in, token + 3, 1, err)))
        return false;
    if (strcmp(token, "CM ") == 0) return nerv_read_compressed_header(object, in, NERV_FORM_QUANTILES, err);
    if (strcmp(token, "CM2 ") == 0) return nerv_read_compressed_header(object, in, NERV_FORM_TWO_BYTES, err);
    if (strcmp(token, "CM3 ") == 0) return nerv_read_compressed_header(object, in, NERV_FORM_ONE_BYTE, err);
    if ((token[0] != 'F' && token[0] != 'D') || (token[1] != 'M' && token[1] != 'V') || token[2] != ' ')
        return nerv_fail(err, "found %s where a matrix (FM, DM, FV, DV, CM, CM2 or CM3) is needed",
                         token[0] == sizeof(int32_t) ? "an alignment or a posterior" : "an unknown type");
    object->type = token[0] == 'F' ? NERV_FLOAT : NERV_DOUBLE;
    object->nrow = 1;
    if ((token[1] == 'M' && !read_count(&object->nrow, in, err)) || !read_count(&object->ncol, in, err)) return false;
    int64_t size;
    if (__builtin_mul_overflow(object->nrow * object->ncol, nerv_type_size(object->type), &size) ||
        (object->ncol == 0 && object->nrow > 1))
        return nerv_fail(err, "no matrix can be %" PRId64 " x %" PRId64, object->nrow, object->ncol);
    return nerv_expect_payload(object, in, size, err);
}

bool nerv_read_binary_header(nerv_object *object, nerv_input *in, nerv_content content, nerv_error *err) {
    switch (content) {
    case NERV_CONTENT_ALIGNMENT: return read_alignment(object, in, err);
    case NERV_CONTENT_POSTERIOR: return read_posterior(object, in, err);
    default: return read_matrix_header(object, in, err);
    }
}

/* ---- Writing ---- */

static bool put_integer(nerv_buffer *out, int64_t value, nerv_error *err) {
    sized_integer number = {sizeof number.value, (int32_t)value};
    return nerv_buffer_append(out, &number, sizeof number, err);
}

static bool put_float(nerv_buffer *out, double value, nerv_error *err) {
    return nerv_buffer_append(out, &(float){(float)value}, sizeof(float), err);
}

static bool put_alignment(nerv_buffer *out, const nerv_matrix *m, nerv_error *err) {
    bool ok = put_integer(out, m->nrow * m->ncol, err);
    for (int64_t i = 0; i < m->nrow; i++)
        for (int64_t j = 0; ok && j < m->ncol; j++) ok = put_integer(out, (int64_t)nerv_element(m, i, j), err);
    return ok;
}

static bool put_posterior(nerv_buffer *out, const nerv_matrix *m, nerv_error *err) {
    bool ok = put_integer(out, m->nrow, err);
    for (int64_t i = 0; ok && i < m->nrow; i++) {
        int64_t count = 0;
        for (int64_t j = 0; j < m->ncol; j += 2) count += nerv_element(m, i, j) >= 0;
        ok = put_integer(out, count, err);
        for (int64_t j = 0; ok && j < m->ncol; j += 2)
            if (nerv_element(m, i, j) >= 0)
                ok = put_integer(out, (int64_t)nerv_element(m, i, j), err) &&
                     nerv_buffer_append(out, &(uint8_t){sizeof(float)}, 1, err) &&
                     put_float(out, nerv_element(m, i, j + 1), err);
    }
    return ok;
}

static bool put_matrix(nerv_buffer *out, const nerv_matrix *m, bool as_vector, nerv_error *err) {
    int64_t nrow = nerv_is_empty(m) ? 0 : m->nrow, ncol = nrow ? m->ncol : 0; /* Kaldi's only empty shape is 0 x 0 */
    char token[] = {m->type == NERV_DOUBLE ? 'D' : 'F', as_vector ? 'V' : 'M', ' '};
    bool ok =
        nerv_buffer_append(out, token, sizeof token, err) &&
        (as_vector ? put_integer(out, nrow * ncol, err) : put_integer(out, nrow, err) && put_integer(out, ncol, err));
    for (int64_t i = 0; ok && i < nrow; i++)
        if (m->type == NERV_INT)
            for (int64_t j = 0; ok && j < ncol; j++) ok = put_float(out, nerv_element(m, i, j), err);
        else
            ok = nerv_buffer_append(out, nerv_at(m, i, 0), ncol * nerv_type_size(m->type), err);
    return ok;
}

bool nerv_encode_binary(nerv_buffer *out, const nerv_matrix *m, const nerv_encoding *encoding, nerv_error *err) {
    if (!nerv_buffer_append(out, "\0B", 2, err)) return false;
    switch (encoding->content) {
    case NERV_CONTENT_ALIGNMENT: return put_alignment(out, m, err);
    case NERV_CONTENT_POSTERIOR: return put_posterior(out, m, err);
    case NERV_CONTENT_VECTOR: return put_matrix(out, m, true, err);
    default: /* Kaldi cannot read back an empty matrix that is compressed. */
        return encoding->compression && !nerv_is_empty(m) ? nerv_compress(out, m, encoding->compression, err)
                                                          : put_matrix(out, m, false, err);
    }
}
