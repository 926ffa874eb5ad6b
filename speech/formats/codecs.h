/* What the files behind object.h share. Kaldi's binary files are in the byte order of their writer, which is
 * taken to be little-endian, like ours. */
#ifndef NERV_CODECS_H
#define NERV_CODECS_H

#include "speech/formats/object.h"

#include <inttypes.h>

static inline double nerv_element(const nerv_matrix *m, int64_t row, int64_t col) {
    const void *at = nerv_at(m, row, col);
    return m->type == NERV_FLOAT    ? *(const float *)at
           : m->type == NERV_DOUBLE ? *(const double *)at
                                    : (double)*(const int64_t *)at;
}

/* object.c */

/* Declares that a payload of `size` bytes comes next, and makes sure that it does. */
bool nerv_expect_payload(nerv_object *object, nerv_input *in, int64_t size, nerv_error *err);

/* Part of the payload, valid until the next call; NULL on failure. */
const void *nerv_fetch_payload(nerv_object *object, nerv_input *in, int64_t first, int64_t size, nerv_error *err);

/* A posterior is gathered in the payload as these, and then spread into rows. */
typedef struct {
    int64_t frame;
    double label, weight;
} nerv_posterior_pair;
bool nerv_spread_posterior(nerv_object *object, nerv_error *err);

/* kaldi_binary.c, kaldi_text.c. The binary reader starts after the "\0B" that announces it. */

bool nerv_read_binary_header(nerv_object *object, nerv_input *in, nerv_content content, nerv_error *err);
bool nerv_read_text_object(nerv_object *object, nerv_input *in, nerv_content content, nerv_error *err);
bool nerv_encode_binary(nerv_buffer *out, const nerv_matrix *m, const nerv_encoding *encoding, nerv_error *err);
bool nerv_encode_text(nerv_buffer *out, const nerv_matrix *m, nerv_content content, nerv_error *err);

/* kaldi_compressed.c */

bool nerv_read_compressed_header(nerv_object *object, nerv_input *in, nerv_form form, nerv_error *err);
bool nerv_decompress(const nerv_matrix *dst, nerv_object *object, nerv_input *in, int64_t row, int64_t col,
                     nerv_error *err);
bool nerv_compress(nerv_buffer *out, const nerv_matrix *m, nerv_compression method, nerv_error *err);

/* htk.c */

bool nerv_read_htk_header(nerv_object *object, nerv_input *in, nerv_error *err);
bool nerv_decode_htk(const nerv_matrix *dst, nerv_object *object, nerv_input *in, int64_t row, int64_t col,
                     nerv_error *err);
bool nerv_encode_htk(nerv_buffer *out, const nerv_matrix *m, const nerv_encoding *encoding, nerv_error *err);

#endif
