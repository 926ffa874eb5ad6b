/* Audio in any format that libsndfile reads (WAV, FLAC, NIST SPHERE, ...), as one channel on the 16-bit scale.
 * Any number of threads may read at once. */
#ifndef NERV_AUDIO_H
#define NERV_AUDIO_H

#include "speech/io/input.h"

typedef struct {
    double sample_frequency; /* the rate needed, or 0 for the file's own */
    int channel;             /* from 0, or -1 to insist on mono */
    bool allow_downsample, allow_upsample;
} nerv_audio_options;

typedef struct {
    const char *name;   /* a path, "-" or "command |" */
    const char *copy;   /* unless NULL, a file that is read in its place */
    double start, stop; /* seconds; a stop of 0 or less is the end */
    int64_t offset;     /* where a WAV file starts inside an archive, or 0 */
    const void *bytes;  /* unless NULL, the file's contents, and `name` serves only in messages */
    int64_t size;
} nerv_audio_source;

typedef struct {
    float *samples; /* the caller frees it; NULL after a failure */
    int64_t count;
    double rate;
} nerv_audio;

void nerv_audio_free(nerv_audio *audio);

bool nerv_read_audio(nerv_audio *audio, const nerv_audio_source *source, const nerv_audio_options *options,
                     nerv_error *err);

/* The same into a buffer of floats, whose memory serves again and whose contents are lost. */
bool nerv_read_samples(nerv_buffer *samples, const nerv_audio_source *source, const nerv_audio_options *options,
                       nerv_error *err);

/* The same a piece at a time. A plain file is read as it is needed; any other source is held whole, still encoded. */
typedef struct nerv_audio_reader nerv_audio_reader;

/* nerv_audio_close, which takes NULL too, is due whether or not this succeeds. */
bool nerv_audio_open(nerv_audio_reader **reader, const nerv_audio_source *source, const nerv_audio_options *options,
                     nerv_error *err);
void nerv_audio_close(nerv_audio_reader *reader);

/* 0 once all has been read, and huge while a file's length is not known. */
double nerv_audio_seconds_left(const nerv_audio_reader *reader);

/* Reads about so many seconds, or all that is left. */
bool nerv_audio_next(nerv_audio *audio, nerv_audio_reader *reader, double seconds, nerv_error *err);

/* Appends the one WAV file that comes next in an archive. */
bool nerv_read_riff(nerv_buffer *bytes, nerv_input *in, nerv_error *err);

#endif
