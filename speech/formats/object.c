/* Picks the codec for an object, and handles what they share: payloads, plain elements and conversion. */
#include "speech/formats/codecs.h"

#include "speech/features/audio.h"

#include <math.h>
#include <string.h>

const char *const nerv_content_names[] = {"matrix", "vector", "alignment", "posterior", "htk", "wav", NULL};

bool nerv_expect_payload(nerv_object *object, nerv_input *in, int64_t size, nerv_error *err) {
    object->start = nerv_input_offset(in);
    object->size = size;
    object->held = in->size < 0;
    return object->held ? nerv_input_append(in, &object->payload, size, err) : nerv_input_check_left(in, size, err);
}

const void *nerv_fetch_payload(nerv_object *object, nerv_input *in, int64_t first, int64_t size, nerv_error *err) {
    if (object->held) return object->payload.data + first;
    object->payload.size = 0;
    bool ok = nerv_input_seek(in, object->start + first, err) && nerv_input_append(in, &object->payload, size, err);
    return ok ? object->payload.data : NULL;
}

bool nerv_spread_posterior(nerv_object *object, nerv_error *err) {
    const nerv_posterior_pair *pairs = (const void *)object->payload.data;
    int64_t count = object->payload.size / (int64_t)sizeof *pairs, widest = 1;
    for (int64_t i = 0, run = 0; i < count; i++) {
        if (!(pairs[i].label >= 0 && pairs[i].label <= INT32_MAX && pairs[i].label == floor(pairs[i].label)))
            return nerv_fail(err, "frame %" PRId64 " has the label %g; a whole number from 0 is needed", pairs[i].frame,
                             pairs[i].label);
        run = i > 0 && pairs[i].frame == pairs[i - 1].frame ? run + 1 : 1;
        widest = nerv_max(widest, run);
    }
    if ((double)object->nrow * (double)widest > (double)(NERV_POSTERIOR_ALLOWANCE + NERV_MAX_POSTERIOR_RATIO * count))
        return nerv_fail(err,
                         "the posterior has %" PRId64 " pairs in %" PRId64 " frames, %" PRId64
                         " of them in one; it needs to be more even, since all frames are filled up to the widest",
                         count, object->nrow, widest);
    nerv_buffer *rows = &object->scratch;
    rows->size = 0;
    for (int64_t frame = 0, i = 0; frame < object->nrow; frame++)
        for (int64_t slot = 0; slot < widest; slot++) {
            nerv_posterior_pair pair =
                i < count && pairs[i].frame == frame ? pairs[i++] : (nerv_posterior_pair){0, -1, 0};
            if (!nerv_buffer_append(rows, (double[]){pair.label, pair.weight}, 2 * sizeof(double), err)) return false;
        }
    nerv_buffer spent = object->payload;
    object->payload = *rows;
    object->scratch = spent;
    object->ncol = 2 * widest;
    object->type = NERV_DOUBLE;
    return true;
}

bool nerv_read_header(nerv_object *object, nerv_input *in, nerv_content content, nerv_error *err) {
    object->payload.size = 0;
    *object = (nerv_object){.held = true, .payload = object->payload, .scratch = object->scratch};
    if (content == NERV_CONTENT_HTK) return nerv_read_htk_header(object, in, err);
    if (content == NERV_CONTENT_WAV) return nerv_read_riff(&object->payload, in, err);
    if (nerv_input_peek(in) != '\0') return nerv_read_text_object(object, in, content, err);
    char mark[2];
    return nerv_input_read(in, mark, sizeof mark, err) &&
           (mark[1] == 'B' || nerv_fail(err, "this is not Kaldi's data, which is text or begins with \"\\0B\"")) &&
           nerv_read_binary_header(object, in, content, err);
}

static bool decode_plain(const nerv_matrix *dst, nerv_object *object, nerv_input *in, int64_t row, int64_t col,
                         nerv_error *err) {
    int64_t size = nerv_type_size(object->type), row_size = object->ncol * size;
    if (!object->held && dst->ncol == object->ncol && nerv_is_dense(dst))
        return nerv_input_seek(in, object->start + row * row_size, err) &&
               nerv_input_read(in, dst->data, dst->nrow * row_size, err);
    const char *rows = nerv_fetch_payload(object, in, row * row_size, dst->nrow * row_size, err);
    if (!rows) return false;
    for (int64_t i = 0; i < dst->nrow; i++)
        memcpy(nerv_at(dst, i, 0), rows + i * row_size + col * size, dst->ncol * size);
    return true;
}

static bool decode_as_stored(const nerv_matrix *dst, nerv_object *object, nerv_input *in, int64_t row, int64_t col,
                             nerv_error *err) {
    switch (object->form) {
    case NERV_FORM_PLAIN: return decode_plain(dst, object, in, row, col, err);
    case NERV_FORM_HTK: return nerv_decode_htk(dst, object, in, row, col, err);
    default: return nerv_decompress(dst, object, in, row, col, err);
    }
}

bool nerv_decode_object(const nerv_matrix *dst, nerv_object *object, nerv_input *in, int64_t row, int64_t col,
                        nerv_error *err) {
    if (nerv_is_empty(dst)) return true;
    if (dst->type == object->type) return decode_as_stored(dst, object, in, row, col, err);
    if (dst->type != NERV_FLOAT && dst->type != NERV_DOUBLE)
        return nerv_fail(err, "cannot read this as %s; float or double is needed", nerv_type_names[dst->type]);

    object->scratch.size = 0;
    if (!nerv_buffer_reserve(&object->scratch, dst->nrow * dst->ncol * nerv_type_size(object->type), err)) return false;
    nerv_matrix stored = nerv_wrap(NULL, object->type, object->scratch.data, dst->nrow, dst->ncol);
    if (!decode_as_stored(&stored, object, in, row, col, err)) return false;
    for (int64_t i = 0; i < dst->nrow; i++)
        for (int64_t j = 0; j < dst->ncol; j++)
            if (dst->type == NERV_FLOAT)
                *(float *)nerv_at(dst, i, j) = (float)nerv_element(&stored, i, j);
            else
                *(double *)nerv_at(dst, i, j) = nerv_element(&stored, i, j);
    return true;
}

bool nerv_skip_object(const nerv_object *object, nerv_input *in, nerv_error *err) {
    return object->held || nerv_input_seek(in, object->start + object->size, err);
}

void nerv_object_free(nerv_object *object) {
    nerv_buffer_free(&object->payload);
    nerv_buffer_free(&object->scratch);
}

/* Fails unless every `step`-th column holds whole numbers from `least` that fit Kaldi's 32 bits. */
static bool check_labels(const nerv_matrix *m, int64_t step, double least, nerv_error *err) {
    for (int64_t i = 0; i < m->nrow; i++)
        for (int64_t j = 0; j < m->ncol; j += step) {
            double label = nerv_element(m, i, j);
            if (!(label >= least && label <= INT32_MAX && label == floor(label)))
                return nerv_fail(err, "row %" PRId64 " has the label %.15g; a whole number of 32 bits is needed", i,
                                 label);
        }
    return true;
}

static bool check_content(const nerv_matrix *m, nerv_content content, nerv_error *err) {
    const char *needed = NULL;
    if (m->type == NERV_BF16) needed = "float or double elements";
    if (m->nrow > INT32_MAX || m->ncol > INT32_MAX) needed = "sizes that fit 32 bits";
    if (content == NERV_CONTENT_POSTERIOR && m->ncol % 2 != 0) needed = "pairs of label and weight in each row";
    if ((content == NERV_CONTENT_VECTOR || content == NERV_CONTENT_ALIGNMENT) && m->nrow > 1 && m->ncol > 1)
        needed = "one row or one column";
    if (needed)
        return nerv_fail(err, "the value is %" PRId64 " x %" PRId64 " of %s; %s needs %s", m->nrow, m->ncol,
                         nerv_type_names[m->type], nerv_content_names[content], needed);
    if (content == NERV_CONTENT_ALIGNMENT) return check_labels(m, 1, INT32_MIN, err);
    return content != NERV_CONTENT_POSTERIOR || check_labels(m, 2, -1, err);
}

bool nerv_encode_object(nerv_buffer *out, const nerv_matrix *m, const nerv_encoding *encoding, nerv_error *err) {
    if (encoding->content == NERV_CONTENT_WAV) return nerv_fail(err, "audio can be read but not written");
    if (!check_content(m, encoding->content, err)) return false;
    if (encoding->content == NERV_CONTENT_HTK) return nerv_encode_htk(out, m, encoding, err);
    return encoding->text ? nerv_encode_text(out, m, encoding->content, err)
                          : nerv_encode_binary(out, m, encoding, err);
}
