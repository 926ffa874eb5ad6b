/* Decoding through libsndfile. */
#include "speech/features/audio.h"

#include "matrix/generic/matrix.h"
#include "speech/features/audio_length.h"
#include "speech/features/resampler.h"
#include "speech/simd.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <sndfile.h>
#include <stdlib.h>
#include <string.h>

enum { HEAD_BYTES = 4096, DECODE_STEP = 8192 };

static const double MAX_OVERSHOOT = 0.5; /* seconds by which a segment may pass the end, as in Kaldi */
static const double MAX_UPSAMPLING = 64;

typedef struct {
    char tag[4];
    uint32_t size; /* of all that follows */
} riff_header;

/* What libsndfile reads. A stream is held whole; of a plain file only the head is, so that a segment of a long
 * recording costs no more than its own bytes. */
typedef struct {
    nerv_input input;
    nerv_buffer head;
    int64_t size, position;
} encoded_audio;

static sf_count_t encoded_size(void *self) { return ((encoded_audio *)self)->size; }
static sf_count_t encoded_tell(void *self) { return ((encoded_audio *)self)->position; }

static sf_count_t encoded_seek(sf_count_t offset, int whence, void *self) {
    encoded_audio *encoded = self;
    int64_t origin = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? encoded->position : encoded->size;
    if (offset < -origin || offset > INT64_MAX - origin) return -1;
    return encoded->position = origin + offset;
}

static sf_count_t encoded_read(void *bytes, sf_count_t wanted, void *self) {
    encoded_audio *encoded = self;
    int64_t size = nerv_max(0, nerv_min(wanted, encoded->size - encoded->position));
    int64_t held = nerv_max(0, nerv_min(size, encoded->head.size - encoded->position));
    if (held > 0) memcpy(bytes, encoded->head.data + encoded->position, held);
    nerv_error unused; /* decode notices that samples are missing */
    if (size > held && !(nerv_input_seek(&encoded->input, encoded->position + held, &unused) &&
                         nerv_input_read(&encoded->input, (char *)bytes + held, size - held, &unused)))
        return 0;
    encoded->position += size;
    return size;
}

/* A program that streams WAV cannot know its size. libsndfile cuts a size that is too large to what is there, but
 * believes a 0; so, unless the RIFF size shows that the header was finished, we make that too large as well. */
static void mend_streamed_wav(encoded_audio *encoded) {
    char *head = encoded->head.data;
    const riff_header *header = (const riff_header *)head;
    if (encoded->head.size < (int64_t)sizeof *header || memcmp(header->tag, "RIFF", 4) != 0) return;
    char *chunk = memmem(head, nerv_min(encoded->head.size, HEAD_BYTES), "data\0\0\0\0", 8);
    if (chunk && header->size != encoded->size - (int64_t)sizeof *header) memset(chunk + 4, 0xff, 4);
}

static bool read_at(void *self, void *bytes, int64_t position, int64_t count) {
    encoded_audio *encoded = self;
    int64_t before = encoded->position;
    encoded->position = position;
    bool whole = encoded_read(bytes, count, encoded) == count;
    encoded->position = before;
    return whole;
}

/* A stream's header may hold a guess, and a command's exit status vouches for its end. */
static bool check_length(encoded_audio *encoded, const SF_INFO *info, const nerv_audio_source *source,
                         nerv_error *err) {
    return nerv_is_command(source->name) || strcmp(source->name, "-") == 0 ||
           nerv_check_audio_length(&(nerv_audio_file){encoded->size, read_at, encoded}, info->frames, err);
}

bool nerv_read_riff(nerv_buffer *bytes, nerv_input *in, nerv_error *err) {
    riff_header header;
    if (!nerv_input_read(in, &header, sizeof header, err)) return false;
    if (memcmp(header.tag, "RIFF", 4) != 0) return nerv_fail(err, "the data does not begin with a WAV file's RIFF");
    return nerv_buffer_append(bytes, &header, sizeof header, err) && nerv_input_append(in, bytes, header.size, err);
}

static bool read_head(encoded_audio *encoded, const nerv_audio_source *source, nerv_error *err) {
    nerv_input *in = &encoded->input;
    if (source->bytes) return nerv_buffer_append(&encoded->head, source->bytes, source->size, err);
    if (!nerv_input_open(in, source->copy ? source->copy : source->name, err)) return false;
    if (source->offset > 0) return nerv_input_seek(in, source->offset, err) && nerv_read_riff(&encoded->head, in, err);
    encoded->size = in->size;
    return nerv_input_append(in, &encoded->head, nerv_min(in->size, HEAD_BYTES), err);
}

static bool open_encoded(encoded_audio *encoded, const nerv_audio_source *source, nerv_error *err) {
    if (!read_head(encoded, source, err)) return false;
    encoded->size = nerv_max(encoded->size, encoded->head.size);
    mend_streamed_wav(encoded);
    return encoded->size > 0 || nerv_fail(err, "it is empty; audio is needed");
}

static bool open_decoder(SNDFILE **decoder, SF_INFO *info, encoded_audio *encoded, nerv_error *err) {
    /* libsndfile keeps the reason for a failed open in a global. */
    static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
    SF_VIRTUAL_IO io = {.get_filelen = encoded_size, .seek = encoded_seek, .read = encoded_read, .tell = encoded_tell};
    pthread_mutex_lock(&opening);
    *decoder = sf_open_virtual(&io, SFM_READ, info, encoded);
    if (!*decoder) nerv_set_error(err, "cannot read it as audio: %s", sf_strerror(NULL));
    pthread_mutex_unlock(&opening);
    return *decoder != NULL;
}

static bool check_format(const SF_INFO *info, const nerv_audio_options *options, nerv_error *err) {
    if (options->channel < 0 && info->channels != 1)
        return nerv_fail(err,
                         "it has %d channels where one is needed; choose one, from 0, with the option channel "
                         "(--channel; in training, features.channel)",
                         info->channels);
    if (options->channel >= info->channels)
        return nerv_fail(err, "it has %d channel(s), counted from 0, so no channel %d", info->channels,
                         options->channel);
    double needed = options->sample_frequency;
    if (needed == 0 || needed == info->samplerate) return true;
    bool down = needed < info->samplerate;
    const char *way = down ? "down" : "up";
    if (!(down ? options->allow_downsample : options->allow_upsample))
        return nerv_fail(err,
                         "its rate is %d Hz where sample_frequency is %g Hz; the option allow_%ssample "
                         "(--allow-%ssample; in training, features.allow_%ssample=true) resamples it",
                         info->samplerate, needed, way, way, way);
    return (needed >= 1 && needed <= MAX_UPSAMPLING * info->samplerate) ||
           nerv_fail(err, "its rate of %d Hz is too far from %g Hz to resample", info->samplerate, needed);
}

/* Brings samples to the 16-bit scale, and tells whether all are finite. */
NERV_SIMD_TARGETS static bool take_channel(float *out, const float *in, int64_t count, int64_t channels) {
    for (int64_t i = 0; channels > 1 && i < count; i++) out[i] = in[i * channels];
    const float *own = channels > 1 ? out : in;
    int finite = 1;
#pragma omp simd reduction(& : finite)
    for (int64_t i = 0; i < count; i++) {
        out[i] = 32768 * own[i];
        finite &= fabsf(out[i]) < INFINITY;
    }
    return finite;
}

/* Appends one channel of the next `count` frames, or of as many as there are. */
static bool decode_channel(nerv_buffer *samples, SNDFILE *decoder, int channels, int channel, int64_t count,
                           nerv_error *err) {
    float interleaved[DECODE_STEP];
    while (count > 0) {
        int64_t found = sf_readf_float(decoder, interleaved, nerv_min(count, DECODE_STEP / channels));
        if (sf_error(decoder)) return nerv_fail(err, "the audio is damaged: %s", sf_strerror(decoder));
        if (found <= 0) break;
        if (!nerv_buffer_reserve(samples, found * (int64_t)sizeof(float), err)) return false;
        if (!take_channel((float *)(samples->data + samples->size), interleaved + channel, found, channels))
            return nerv_fail(err, "it has a sample that is infinite or not a number");
        samples->size += found * (int64_t)sizeof(float);
        count -= found;
    }
    return true;
}

struct nerv_audio_reader {
    char *name;
    encoded_audio encoded;
    SNDFILE *decoder;
    SF_INFO info;
    int channel;
    int64_t position, end; /* in the file's own samples */
    double rate;           /* of those that are handed out */
    nerv_resampler resampler;
};

static bool find_segment(nerv_audio_reader *r, const nerv_audio_source *source, nerv_error *err) {
    double rate = r->info.samplerate, duration = (double)r->info.frames / rate;
    double start = source->start, stop = source->stop <= 0 ? duration : source->stop;
    if (!(start >= 0 && start <= fmin(stop, duration) && stop <= duration + MAX_OVERSHOOT))
        return nerv_fail(err, "the segment from %g s to %g s does not lie within its %g s", start, stop, duration);
    r->position = llround(start * rate);
    r->end = stop < duration ? llround(stop * rate) : r->info.frames;
    return r->position == 0 || sf_seek(r->decoder, r->position, SEEK_SET) == r->position ||
           nerv_fail(err, "cannot seek to %g s: %s", start, sf_strerror(r->decoder));
}

static bool choose_rate(nerv_audio_reader *r, double rate, nerv_error *err) {
    r->rate = rate == 0 ? r->info.samplerate : rate;
    return r->rate == r->info.samplerate || nerv_resampler_open(&r->resampler, r->info.samplerate, rate, err);
}

bool nerv_audio_open(nerv_audio_reader **reader, const nerv_audio_source *source, const nerv_audio_options *options,
                     nerv_error *err) {
    nerv_audio_reader *r = *reader = calloc(1, sizeof *r);
    if (r) *r = (nerv_audio_reader){.name = strdup(source->name), .channel = (int)nerv_max(options->channel, 0)};
    if (!r || !r->name) return nerv_fail(err, "%s: out of memory for reading it", source->name);
    return (open_encoded(&r->encoded, source, err) && open_decoder(&r->decoder, &r->info, &r->encoded, err) &&
            check_format(&r->info, options, err) && check_length(&r->encoded, &r->info, source, err) &&
            find_segment(r, source, err) && choose_rate(r, options->sample_frequency, err)) ||
           nerv_fail_at(err, "%s", source->name);
}

double nerv_audio_seconds_left(const nerv_audio_reader *r) {
    return (double)(r->end - r->position) / r->info.samplerate;
}

static bool fail_too_long(int64_t count, const nerv_audio_reader *r, nerv_error *err) {
    return nerv_fail(err, "it has at least %g s of audio; at most %" PRId64 " samples can be read in one piece",
                     (double)count / r->info.samplerate, NERV_MAX_SAMPLES);
}

static bool decode(nerv_buffer *samples, nerv_audio_reader *r, double seconds, nerv_error *err) {
    bool all = seconds >= nerv_audio_seconds_left(r);
    int64_t wanted = all ? r->end - r->position : (int64_t)ceil(seconds * r->info.samplerate);
    int64_t most = (int64_t)((double)NERV_MAX_SAMPLES * fmin(1, r->info.samplerate / r->rate));
    bool length_known = r->info.frames != SF_COUNT_MAX; /* a streamed FLAC file does not give it */
    if (length_known && wanted > most) return fail_too_long(wanted, r, err);
    if (!decode_channel(samples, r->decoder, r->info.channels, r->channel, nerv_min(wanted, most + 1), err))
        return false;
    int64_t found = samples->size / (int64_t)sizeof(float);
    if (found > most) return fail_too_long(found, r, err);
    r->position += found;
    if (found == wanted) return true;
    r->end = r->position;
    return !length_known || nerv_fail_few_samples(r->position, r->info.frames, err);
}

static bool resample(nerv_buffer *samples, nerv_audio_reader *r, nerv_error *err) {
    nerv_buffer in = *samples;
    *samples = (nerv_buffer){0};
    int64_t count = in.size / (int64_t)sizeof(float);
    bool ok = nerv_resample(samples, &r->resampler, (const float *)in.data, count, r->position == r->end, err);
    nerv_buffer_free(&in);
    return ok;
}

/* Fills `samples`, which is empty. */
static bool read_piece(nerv_buffer *samples, nerv_audio_reader *r, double seconds, nerv_error *err) {
    return (decode(samples, r, seconds, err) && (!r->resampler.soxr || resample(samples, r, err))) ||
           nerv_fail_at(err, "%s", r->name);
}

bool nerv_audio_next(nerv_audio *audio, nerv_audio_reader *r, double seconds, nerv_error *err) {
    nerv_buffer samples = {0};
    bool ok = read_piece(&samples, r, seconds, err);
    if (!ok) nerv_buffer_free(&samples);
    *audio = (nerv_audio){(float *)samples.data, samples.size / (int64_t)sizeof(float), r->rate};
    return ok;
}

void nerv_audio_close(nerv_audio_reader *r) {
    if (!r) return;
    nerv_resampler_close(&r->resampler);
    if (r->decoder) sf_close(r->decoder);
    nerv_input_close(&r->encoded.input);
    nerv_buffer_free(&r->encoded.head);
    free(r->name);
    free(r);
}

void nerv_audio_free(nerv_audio *audio) {
    free(audio->samples);
    audio->samples = NULL;
}

bool nerv_read_audio(nerv_audio *audio, const nerv_audio_source *source, const nerv_audio_options *options,
                     nerv_error *err) {
    *audio = (nerv_audio){0};
    nerv_audio_reader *reader;
    bool ok = nerv_audio_open(&reader, source, options, err) && nerv_audio_next(audio, reader, INFINITY, err);
    nerv_audio_close(reader);
    return ok;
}

bool nerv_read_samples(nerv_buffer *samples, const nerv_audio_source *source, const nerv_audio_options *options,
                       nerv_error *err) {
    samples->size = 0;
    nerv_audio_reader *reader;
    bool ok = nerv_audio_open(&reader, source, options, err) && read_piece(samples, reader, INFINITY, err);
    nerv_audio_close(reader);
    return ok;
}
