/* One value of a Kaldi archive, or one HTK file, seen as a matrix. Reading takes two steps: the header gives the
 * shape, checked against the data that is really there, and any block is then decoded into the caller's memory. */
#ifndef NERV_OBJECT_H
#define NERV_OBJECT_H

#include "matrix/generic/matrix.h"
#include "speech/io/input.h"

/* What the reader expects; the files do not always say. */
typedef enum {
    NERV_CONTENT_MATRIX,    /* plain, compressed or text; a vector reads as one row */
    NERV_CONTENT_VECTOR,    /* reads like a matrix, and is written as a vector */
    NERV_CONTENT_ALIGNMENT, /* frames x 1 integers */
    NERV_CONTENT_POSTERIOR, /* a row of (label, weight) pairs per frame, filled up with (-1, 0) */
    NERV_CONTENT_HTK,       /* an HTK feature file */
    NERV_CONTENT_WAV,       /* a RIFF file, which has no shape and is left in the payload */
} nerv_content;

extern const char *const nerv_content_names[]; /* ends in NULL */

typedef enum {
    NERV_FORM_PLAIN,     /* elements of `type`, by row */
    NERV_FORM_QUANTILES, /* Kaldi's CM */
    NERV_FORM_TWO_BYTES, /* CM2 */
    NERV_FORM_ONE_BYTE,  /* CM3 */
    NERV_FORM_HTK,
} nerv_form;

/* Reused from one object to the next, so that its buffers are. A zeroed one is ready. */
typedef struct {
    int64_t nrow, ncol;
    nerv_type type; /* the one that decodes without conversion */
    nerv_form form;
    float least, range; /* of Kaldi's compressed forms */
    struct {
        int32_t period; /* in units of 100 ns */
        uint16_t kind;
        bool big_endian;
    } htk;
    int64_t start, size; /* of the payload in the input */
    bool held;           /* the payload has been read already: it is text, or comes from a stream */
    nerv_buffer payload, scratch;
} nerv_object;

typedef struct {
    int64_t row, nrow, col, ncol;
} nerv_extent;

bool nerv_read_header(nerv_object *object, nerv_input *in, nerv_content content, nerv_error *err);

/* Decodes the block of dst's shape that starts at (row, col), which must lie inside the object. dst is host memory
 * of float, double or, for an alignment, integers; its device is not used. */
bool nerv_decode_object(const nerv_matrix *dst, nerv_object *object, nerv_input *in, int64_t row, int64_t col,
                        nerv_error *err);

/* Moves to whatever follows the object, decoded or not. */
bool nerv_skip_object(const nerv_object *object, nerv_input *in, nerv_error *err);

void nerv_object_free(nerv_object *object);

/* Kaldi's --compression-method, with 0 for none. */
typedef enum {
    NERV_UNCOMPRESSED,
    NERV_COMPRESS_AUTO,
    NERV_COMPRESS_QUANTILES,
    NERV_COMPRESS_TWO_BYTES,
    NERV_COMPRESS_INT16,
    NERV_COMPRESS_ONE_BYTE,
    NERV_COMPRESS_UINT8,
    NERV_COMPRESS_ZERO_TO_ONE,
} nerv_compression;

typedef struct {
    nerv_content content;
    bool text;
    nerv_compression compression; /* of binary matrices */
    int32_t htk_period;
    uint16_t htk_kind;
} nerv_encoding;

/* Appends the bytes that stand for a host matrix of float, double or integers. */
bool nerv_encode_object(nerv_buffer *out, const nerv_matrix *m, const nerv_encoding *encoding, nerv_error *err);

#endif
