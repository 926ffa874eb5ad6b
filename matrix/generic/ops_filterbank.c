/* Sends a filterbank's tables to the GPU and queues its kernel. They come to about 100 KB, which costs too little
 * beside a batch of audio to be worth keeping there. */
#include "matrix/generic/check.h"

enum { ALIGNMENT = 128 };

/* A larger upload of ordinary memory may wait for all that is queued, so tables go in pieces. */
static const int64_t QUEUED_BYTES = 1 << 16;

/* Uploads, end to end. Without `memory` it only measures them. */
typedef struct {
    nerv_device *device;
    char *memory;
    int64_t size;
} parcel;

static void *pack(parcel *p, const void *data, size_t bytes) {
    if (!data) return NULL;
    char *copy = p->memory ? p->memory + p->size : NULL;
    int64_t size = (int64_t)bytes, step = size <= 4 * QUEUED_BYTES ? QUEUED_BYTES : size;
    for (int64_t done = 0; copy && done < size; done += step)
        p->device->backend->upload(p->device, copy + done, (const char *)data + done, nerv_min(step, size - done));
    p->size += nerv_round_up(size, ALIGNMENT);
    return copy;
}

static nerv_augmentation pack_augmentation(parcel *p, nerv_augmentation a, int64_t utterances, int64_t columns) {
    nerv_speed_filter filters[1 + NERV_MAX_SPEEDS];
    for (int i = 0; i < a.filter_count; i++) {
        filters[i] = a.filters[i];
        filters[i].weights = pack(p, filters[i].weights, sizeof(float) * filters[i].given * filters[i].span);
    }
    a.filters = pack(p, filters, a.filter_count * sizeof *filters);
    a.decoded = pack(p, a.decoded, utterances * sizeof *a.decoded);
    a.means = pack(p, a.means, columns * sizeof *a.means);
    return a;
}

static nerv_filterbank_args pack_all(parcel *p, nerv_filterbank_args a) {
    size_t half = a.fft.size / 2, bins = a.bins;
    a.utterances = pack(p, a.utterances, a.utterance_count * sizeof *a.utterances);
    a.window = pack(p, a.window, a.frame_length * sizeof *a.window);
    a.mel_weights = pack(p, a.mel_weights, bins * half * sizeof *a.mel_weights);
    a.mel_span = pack(p, a.mel_span, bins * sizeof *a.mel_span);
    a.dct = pack(p, a.dct, a.frames.ncol * bins * sizeof *a.dct);
    a.fft.roots = pack(p, a.fft.roots, half * sizeof *a.fft.roots);
    a.fft.last_roots = pack(p, a.fft.last_roots, (half / 2 + 1) * sizeof *a.fft.last_roots);
    a.fft.place = pack(p, a.fft.place, (half + 1) * sizeof *a.fft.place);
    if (a.augmentation.audio) a.augmentation = pack_augmentation(p, a.augmentation, a.utterance_count, a.frames.ncol);
    if (a.pcm) a.samples = pack(p, a.samples, a.sample_count * sizeof(int16_t));
    return a;
}

bool nerv_filterbank(const nerv_filterbank_args *args, nerv_error *err) {
    nerv_device *device = args->frames.device;
    if (device->recording) return nerv_fail(err, "features cannot be computed while a step is being captured");
    if (args->fft.size > NERV_MAX_GPU_FFT)
        return nerv_fail(err, "the FFT has %d points; on a GPU it needs to have at most %d", args->fft.size,
                         NERV_MAX_GPU_FFT);
    const nerv_operand operands[] = {NERV_LEADER("the frames", &args->frames, NERV_WRITE, NERV_ONLY(NERV_FLOAT))};
    if (!NERV_ADMIT(err, operands)) return false;
    if (nerv_is_empty(&args->frames)) return true;

    parcel measured = {device, NULL, 0};
    pack_all(&measured, *args);
    parcel sent = {device, nerv_scratch(device, measured.size), 0};
    if (sent.memory) {
        nerv_filterbank_args on_device = pack_all(&sent, *args);
        if (!device->failed) device->backend->filterbank(&on_device);
    }
    return nerv_finish(device, err);
}
