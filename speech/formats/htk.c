/* HTK feature files: a 12-byte header, then frames of floats. With _C the frames are 16-bit, and follow two rows of
 * floats, A and B, that count as four frames: value = (stored + B) / A. With _K a checksum ends the file.
 * HTK writes big-endian unless told otherwise, and only the size of the file shows which order it used. */
#include "speech/formats/codecs.h"

#include <endian.h>
#include <string.h>

enum { BASE_KIND = 077, WAVEFORM = 0, IREFC = 5, DISCRETE = 10, LAST_BASE_KIND = 11 };
enum { COMPRESSED = 02000, CHECKSUM = 010000, VQ = 040000 };
enum { SCALE_FRAMES = 4, CHECKSUM_MODULUS = 36897 };

typedef struct {
    int32_t frames, period;
    uint16_t frame_size, kind;
} htk_header;

/* The conversion is its own inverse. */
static htk_header in_order(htk_header h, bool big_endian) {
    if (!big_endian) return h;
    return (htk_header){(int32_t)be32toh(h.frames), (int32_t)be32toh(h.period), be16toh(h.frame_size), be16toh(h.kind)};
}

NERV_INLINE uint16_t word_at(const char *bytes, int64_t i, bool big_endian) {
    uint16_t word;
    memcpy(&word, bytes + i * sizeof word, sizeof word);
    return big_endian ? be16toh(word) : word;
}

NERV_INLINE float float_at(const char *bytes, int64_t i, bool big_endian) {
    uint32_t bits;
    float value;
    memcpy(&bits, bytes + i * sizeof bits, sizeof bits);
    if (big_endian) bits = be32toh(bits);
    memcpy(&value, &bits, sizeof value);
    return value;
}

static int64_t payload_size(htk_header h) { return (int64_t)h.frames * h.frame_size + (h.kind & CHECKSUM ? 2 : 0); }
static int element_size(htk_header h) { return h.kind & COMPRESSED ? 2 : 4; }

static bool is_plausible(htk_header h) {
    return h.frames >= (h.kind & COMPRESSED ? SCALE_FRAMES : 0) && h.period > 0 && h.frame_size > 0 &&
           (h.kind & BASE_KIND) <= LAST_BASE_KIND;
}

static bool check_kind(uint16_t kind, nerv_error *err) {
    int base = kind & BASE_KIND;
    const char *name = base == WAVEFORM ? "WAVEFORM" : base == IREFC ? "IREFC" : base == DISCRETE ? "DISCRETE" : "_V";
    return (base != WAVEFORM && base != IREFC && base != DISCRETE && !(kind & VQ)) ||
           nerv_fail(err, "the HTK kind is %s; one with real-valued features is needed", name);
}

bool nerv_read_htk_header(nerv_object *object, nerv_input *in, nerv_error *err) {
    bool whole_file = nerv_input_offset(in) == 0 && in->size >= 0;
    htk_header stored;
    if (!nerv_input_read(in, &stored, sizeof stored, err)) return false;
    htk_header big = in_order(stored, true);
    int64_t left = in->size - (int64_t)sizeof stored;
    bool big_endian = is_plausible(big) && (!whole_file || payload_size(big) == left);
    if (!big_endian && (!is_plausible(stored) || (whole_file && payload_size(stored) != left))) {
        if (!is_plausible(big)) return nerv_fail(err, "it does not begin with an HTK header in either byte order");
        return nerv_fail(
            err, "its HTK header gives %d frames of %d bytes, which need %" PRId64 " bytes, but %" PRId64 " follow",
            big.frames, big.frame_size, payload_size(big), left);
    }
    htk_header header = in_order(stored, big_endian);
    if (!check_kind(header.kind, err)) return false;
    if (header.frame_size % element_size(header) != 0)
        return nerv_fail(err, "its frames have %d bytes; a multiple of %d is needed", header.frame_size,
                         element_size(header));
    object->form = NERV_FORM_HTK;
    object->type = NERV_FLOAT;
    object->nrow = header.frames - (header.kind & COMPRESSED ? SCALE_FRAMES : 0);
    object->ncol = header.frame_size / element_size(header);
    object->htk.period = header.period;
    object->htk.kind = header.kind;
    object->htk.big_endian = big_endian;
    return nerv_expect_payload(object, in, payload_size(header), err);
}

static bool verify_checksum(const char *payload, int64_t size, bool big_endian, nerv_error *err) {
    uint32_t sum = 0;
    int64_t words = size / 2 - 1;
    for (int64_t i = 0; i < words; i++) sum = (sum << 16 | word_at(payload, i, big_endian)) % CHECKSUM_MODULUS;
    uint32_t stored = word_at(payload, words, big_endian);
    return sum == stored ||
           nerv_fail(err, "the data is damaged: its checksum is %u where the file gives %u", sum, stored);
}

bool nerv_decode_htk(const nerv_matrix *dst, nerv_object *object, nerv_input *in, int64_t row, int64_t col,
                     nerv_error *err) {
    bool big_endian = object->htk.big_endian, compressed = object->htk.kind & COMPRESSED;
    int64_t ncol = object->ncol, first = 0, size = object->size;
    if (!(object->htk.kind & (COMPRESSED | CHECKSUM))) { /* nothing but the rows themselves is needed */
        first = row * ncol * (int64_t)sizeof(float);
        size = dst->nrow * ncol * (int64_t)sizeof(float);
        row = 0;
    }
    const char *data = nerv_fetch_payload(object, in, first, size, err);
    if (!data || (object->htk.kind & CHECKSUM && !verify_checksum(data, size, big_endian, err))) return false;
    for (int64_t i = 0; i < dst->nrow; i++) {
        float *out = nerv_at(dst, i, 0);
        int64_t at = (row + i + (compressed ? SCALE_FRAMES : 0)) * ncol + col;
        for (int64_t j = 0; j < dst->ncol; j++)
            out[j] =
                !compressed
                    ? float_at(data, at + j, big_endian)
                    : ((float)(int16_t)word_at(data, at + j, big_endian) + float_at(data, ncol + col + j, big_endian)) /
                          float_at(data, col + j, big_endian);
    }
    return true;
}

bool nerv_encode_htk(nerv_buffer *out, const nerv_matrix *m, const nerv_encoding *encoding, nerv_error *err) {
    int64_t most = INT16_MAX / sizeof(float);
    if (m->ncol < 1 || m->ncol > most)
        return nerv_fail(err, "the matrix has %" PRId64 " columns; HTK needs 1 to %" PRId64, m->ncol, most);
    htk_header header = {(int32_t)m->nrow, encoding->htk_period, (uint16_t)(m->ncol * sizeof(float)),
                         encoding->htk_kind & ~(COMPRESSED | CHECKSUM)};
    htk_header stored = in_order(header, true);
    int64_t size = m->nrow * header.frame_size;
    if (!check_kind(header.kind, err) || !nerv_buffer_append(out, &stored, sizeof stored, err) ||
        !nerv_buffer_reserve(out, size, err))
        return false;
    char *bytes = out->data + out->size;
    out->size += size;
    for (int64_t i = 0; i < m->nrow; i++)
        for (int64_t j = 0; j < m->ncol; j++, bytes += sizeof(uint32_t)) {
            uint32_t bits;
            memcpy(&bits, &(float){(float)nerv_element(m, i, j)}, sizeof bits);
            memcpy(bytes, &(uint32_t){htobe32(bits)}, sizeof bits);
        }
    return true;
}
