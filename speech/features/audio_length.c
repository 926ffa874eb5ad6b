/* Finds the size of the samples in the headers of audio files. */
#include "speech/features/audio_length.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { TAG_BYTES = 4, SPHERE_HEADER_BYTES = 1024 };
enum { AU_START = 4, AU_SIZE = 8, RF64_DATA_SIZE = 28 }; /* where these fields lie */

/* Programs that stream cannot know a size, and claim none or one near the largest. sox's for AIFF is the lowest. */
enum { STREAMED_SIZE = 0x7f000000 };

/* A format that is a run of chunks, each of which starts with its tag and its size. */
typedef struct {
    char magic[TAG_BYTES + 1], data_tag[TAG_BYTES + 1];
    int first_chunk, tag_bytes, size_bytes, alignment;
    bool big_endian, size_counts_header;
} container;

static const container containers[] = {
    {"RIFF", "data", 12, 4, 4, 2, false, false}, /* WAV */
    {"RIFX", "data", 12, 4, 4, 2, true, false},  /* WAV */
    {"RF64", "data", 12, 4, 4, 2, false, false}, /* with the data's size in its first chunk */
    {"riff", "data", 40, 16, 8, 8, false, true}, /* W64 */
    {"FORM", "SSND", 12, 4, 4, 2, true, false},  /* AIFF */
    {"caff", "data", 8, 4, 8, 1, true, false},   /* CAF */
};

static bool has_tag(const nerv_audio_file *file, int64_t position, const char *tag) {
    char found[TAG_BYTES];
    return file->read(file->context, found, position, TAG_BYTES) && memcmp(found, tag, TAG_BYTES) == 0;
}

/* -1 if the number is not there, or is too large for a file. */
static int64_t number_at(const nerv_audio_file *file, int64_t position, int size, bool big_endian) {
    uint8_t bytes[sizeof(uint64_t)];
    if (!file->read(file->context, bytes, position, size)) return -1;
    uint64_t number = 0;
    for (int i = 0; i < size; i++) number = number << 8 | bytes[big_endian ? i : size - 1 - i];
    return number <= INT64_MAX / 2 ? (int64_t)number : -1;
}

static int64_t unless_streamed(int64_t size) { return size < STREAMED_SIZE ? size : -1; }

static bool check_data(const nerv_audio_file *file, int64_t start, int64_t size, nerv_error *err) {
    int64_t left = start < file->size ? file->size - start : 0;
    return size <= left ||
           nerv_fail(err, "the audio is cut short: it has %" PRId64 " of its %" PRId64 " bytes", left, size);
}

static bool check_chunks(const nerv_audio_file *file, const container *c, nerv_error *err) {
    int header_bytes = c->tag_bytes + c->size_bytes;
    for (int64_t at = c->first_chunk; at < file->size;) {
        int64_t size = number_at(file, at + c->tag_bytes, c->size_bytes, c->big_endian);
        if (c->size_counts_header) size -= header_bytes;
        if (has_tag(file, at, c->data_tag)) {
            if (c->size_bytes == sizeof(uint32_t)) size = unless_streamed(size);
            if (has_tag(file, 0, "RF64")) size = number_at(file, RF64_DATA_SIZE, sizeof(uint64_t), false);
            return check_data(file, at + header_bytes, size, err);
        }
        if (size < 0) break;
        at += header_bytes + (size + c->alignment - 1) / c->alignment * c->alignment;
    }
    return true;
}

static bool check_au(const nerv_audio_file *file, bool big_endian, nerv_error *err) {
    return check_data(file, number_at(file, AU_START, sizeof(uint32_t), big_endian),
                      unless_streamed(number_at(file, AU_SIZE, sizeof(uint32_t), big_endian)), err);
}

bool nerv_fail_few_samples(int64_t found, int64_t needed, nerv_error *err) {
    return nerv_fail(err, "the audio is cut short: it has %" PRId64 " of its %" PRId64 " samples", found, needed);
}

static bool check_sphere(const nerv_audio_file *file, int64_t frames, nerv_error *err) {
    static const char field[] = "\nsample_count -i ";
    char header[SPHERE_HEADER_BYTES + 1] = {0};
    const char *found = file->read(file->context, header, 0, SPHERE_HEADER_BYTES) ? strstr(header, field) : NULL;
    int64_t count = found ? strtoll(found + strlen(field), NULL, 10) : 0;
    return count <= frames || nerv_fail_few_samples(frames, count, err);
}

bool nerv_check_audio_length(const nerv_audio_file *file, int64_t frames, nerv_error *err) {
    for (size_t i = 0; i < sizeof containers / sizeof *containers; i++)
        if (has_tag(file, 0, containers[i].magic)) return check_chunks(file, &containers[i], err);
    if (has_tag(file, 0, ".snd")) return check_au(file, true, err);
    if (has_tag(file, 0, "dns.")) return check_au(file, false, err);
    return !has_tag(file, 0, "NIST") || check_sphere(file, frames, err);
}
