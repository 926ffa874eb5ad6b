#include "speech/features/resampler.h"

#include <soxr.h>

enum { SPARE_SAMPLES = 8192 };

bool nerv_resampler_open(nerv_resampler *resampler, double from, double to, nerv_error *err) {
    soxr_error_t failure = NULL;
    *resampler = (nerv_resampler){soxr_create(from, to, 1, &failure, NULL, NULL, NULL), to / from};
    return !failure || nerv_fail(err, "cannot resample: %s", failure);
}

void nerv_resampler_close(nerv_resampler *resampler) {
    if (resampler->soxr) soxr_delete(resampler->soxr);
    resampler->soxr = NULL;
}

/* NULL samples tell soxr that no more will come. */
static bool drain(nerv_buffer *out, nerv_resampler *r, const float *samples, size_t count, nerv_error *err) {
    for (size_t taken, made = 1; count > 0 || made > 0; count -= taken, samples = samples ? samples + taken : NULL) {
        size_t room = (size_t)((double)count * r->ratio) + SPARE_SAMPLES;
        if (!nerv_buffer_reserve(out, (int64_t)(room * sizeof(float)), err)) return false;
        soxr_error_t failure = soxr_process(r->soxr, samples, count, &taken, out->data + out->size, room, &made);
        if (failure) return nerv_fail(err, "cannot resample: %s", failure);
        out->size += (int64_t)(made * sizeof(float));
    }
    return true;
}

bool nerv_resample(nerv_buffer *out, nerv_resampler *resampler, const float *samples, int64_t count, bool last,
                   nerv_error *err) {
    return (count == 0 || drain(out, resampler, samples, (size_t)count, err)) &&
           (!last || drain(out, resampler, NULL, 0, err));
}
