/* From feature options to tables: the window, the mel filters and the DCT. */
#include "speech/features/features.h"

#include "matrix/generic/filterbank_steps.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

enum { MAX_FRAME_SAMPLES = 1 << 16, MAX_MEL_BINS = 1024 };

const char *const nerv_window_names[] = {"povey", "hamming", "hanning", "sine", "blackman", "rectangular", NULL};

nerv_feature_options nerv_default_feature_options(bool mfcc) {
    return (nerv_feature_options){
        .mfcc = mfcc,
#define FEATURE_OPTION(type, name, fallback, applies) .name = (fallback),
#include "speech/features/options.def"
#undef FEATURE_OPTION
    };
}

static bool check_range(const char *name, double value, double low, double high, nerv_error *err) {
    return (value >= low && value <= high) ||
           nerv_fail(err, "%s is %g; it needs to be from %g to %g", name, value, low, high);
}

static bool check_options(const nerv_feature_options *o, nerv_error *err) {
#define IN_RANGE(name, low, high) check_range(#name, o->name, low, high, err)
    double sample_ms = 1000 / o->sample_frequency, nyquist = o->sample_frequency / 2;
    return IN_RANGE(sample_frequency, 1, 1e7) && IN_RANGE(channel, -1, 1023) &&
           IN_RANGE(frame_length, 2 * sample_ms, MAX_FRAME_SAMPLES * sample_ms) &&
           IN_RANGE(frame_shift, sample_ms, MAX_FRAME_SAMPLES * sample_ms) && IN_RANGE(dither, 0, 32768) &&
           IN_RANGE(preemphasis_coefficient, 0, 1) && IN_RANGE(blackman_coeff, 0, 1) &&
           IN_RANGE(num_mel_bins, 3, MAX_MEL_BINS) && IN_RANGE(low_freq, 0, nyquist) &&
           IN_RANGE(high_freq, -nyquist, nyquist) && IN_RANGE(vtln_warp, 0.1, 10) && IN_RANGE(energy_floor, 0, 1e30) &&
           (!o->mfcc || (IN_RANGE(num_ceps, 1, o->num_mel_bins) && IN_RANGE(cepstral_lifter, 0, 1e6)));
#undef IN_RANGE
}

/* Kaldi holds its options as floats and truncates the product. */
static int samples_in(double milliseconds, double rate, int least) {
    int samples = (int)((float)rate * 0.001 * (float)milliseconds);
    return samples > least ? samples : least;
}

/* `angle` runs from 0 to 2 pi over the frame. */
static double window_at(const nerv_feature_options *o, double angle) {
    switch (o->window_type) {
    case NERV_POVEY: return pow(0.5 - 0.5 * cos(angle), 0.85);
    case NERV_HAMMING: return 0.54 - 0.46 * cos(angle);
    case NERV_HANNING: return 0.5 - 0.5 * cos(angle);
    case NERV_SINE: return sin(angle / 2);
    case NERV_BLACKMAN: return o->blackman_coeff - 0.5 * cos(angle) + (0.5 - o->blackman_coeff) * cos(2 * angle);
    default: return 1;
    }
}

/* The mel scale is worked in float because Kaldi's is: its rounding shows in the narrow filters. */
static float mel_of(float hertz) { return 1127 * logf(1 + hertz / 700); }
static float hertz_of(float mel) { return 700 * (expf(mel / 1127) - 1); }

/* VTLN divides frequencies between the knees by `warp`, and joins that stretch to the fixed ends by lines. */
typedef struct {
    float low, low_knee, high_knee, high, warp;
} mel_band;

static float warp_hertz(const mel_band *band, float hertz) {
    if (hertz < band->low || hertz > band->high) return hertz;
    if (hertz >= band->low_knee && hertz < band->high_knee) return hertz / band->warp;
    float end = hertz < band->low_knee ? band->low : band->high;
    float knee = hertz < band->low_knee ? band->low_knee : band->high_knee;
    return end + (knee / band->warp - end) / (knee - end) * (hertz - end);
}

static bool find_band(mel_band *band, const nerv_feature_options *o, nerv_error *err) {
    double nyquist = o->sample_frequency / 2, high = o->high_freq + (o->high_freq > 0 ? 0 : nyquist);
    double vtln_high = o->vtln_high + (o->vtln_high < 0 ? nyquist : 0);
    *band = (mel_band){(float)o->low_freq, (float)(o->vtln_low * fmax(1, o->vtln_warp)),
                       (float)(vtln_high * fmin(1, o->vtln_warp)), (float)high, (float)o->vtln_warp};
    if (band->low >= band->high)
        return nerv_fail(err, "low_freq is %g Hz; it needs to be below high_freq, %g Hz", o->low_freq, high);
    if (band->warp != 1 && !(o->low_freq < o->vtln_low && band->low_knee < band->high_knee && vtln_high < high))
        return nerv_fail(err, "vtln_low and vtln_high are %g and %g Hz; they need to lie in order inside %g to %g Hz",
                         o->vtln_low, vtln_high, o->low_freq, high);
    return true;
}

/* Filter i is a triangle on corners i, i + 1 and i + 2, which are evenly spaced in mels. */
static float mel_corner(const mel_band *band, int bins, int i) {
    float low = mel_of(band->low), spacing = (mel_of(band->high) - low) / (float)(bins + 1);
    float mel = low + (float)i * spacing;
    return band->warp == 1 ? mel : mel_of(warp_hertz(band, hertz_of(mel)));
}

static bool fill_mel_filters(nerv_features *f, nerv_error *err) {
    mel_band band;
    if (!find_band(&band, &f->options, err)) return false;
    int bins = f->options.num_mel_bins, lines = f->fft.size / 2;
    float line_hertz = (float)f->options.sample_frequency / (float)f->fft.size;
    for (int bin = 0, line = 0; bin < bins; bin++) {
        float left = mel_corner(&band, bins, bin), peak = mel_corner(&band, bins, bin + 1);
        float right = mel_corner(&band, bins, bin + 2);
        while (line < lines && mel_of(line_hertz * (float)line) <= left) line++;
        int end = line;
        for (; end < lines; end++) {
            float mel = mel_of(line_hertz * (float)end);
            if (mel >= right) break;
            f->mel_weights[bin * lines + end] =
                mel <= peak ? (mel - left) / (peak - left) : (right - mel) / (right - peak);
        }
        if (end == line)
            return nerv_fail(err, "num_mel_bins is %d, which leaves bin %d empty with an FFT of %d points; use fewer",
                             bins, bin, f->fft.size);
        f->mel_span[bin][0] = line;
        f->mel_span[bin][1] = end;
    }
    return true;
}

static void fill_dct(nerv_features *f) {
    const nerv_feature_options *o = &f->options;
    int bins = o->num_mel_bins;
    for (int column = 0; column < f->dim; column++) {
        int order = o->htk_compat ? (column + 1) % f->dim : column; /* HTK puts C0 last, and scales it as the rest */
        double scale = sqrt((order == 0 && !o->htk_compat ? 1.0 : 2.0) / bins);
        if (o->cepstral_lifter != 0) scale *= 1 + o->cepstral_lifter / 2 * sin(M_PI * order / o->cepstral_lifter);
        for (int bin = 0; bin < bins; bin++)
            f->dct[column * bins + bin] = (float)(scale * cos(M_PI / bins * (bin + 0.5) * order));
    }
}

bool nerv_features_init(nerv_features *f, const nerv_feature_options *o, nerv_error *err) {
    *f = (nerv_features){.options = *o};
    if (!check_options(o, err)) return false;
    f->frame_length = samples_in(o->frame_length, o->sample_frequency, 2);
    f->frame_shift = samples_in(o->frame_shift, o->sample_frequency, 1);
    f->first_start = o->snip_edges ? 0 : f->frame_shift / 2 - f->frame_length / 2;
    f->dither_scale = (float)(o->dither / sqrt(DITHER_VARIANCE));
    f->energy_floor = fmaxf(FLT_EPSILON, (float)o->energy_floor);
    f->dim = o->mfcc ? o->num_ceps : o->num_mel_bins + o->use_energy;
    f->energy_column = !o->use_energy ? -1 : o->htk_compat ? f->dim - 1 : 0;
    f->first_mel_column = f->energy_column == 0;

    int fft_size = 2;
    while (fft_size < f->frame_length) fft_size *= 2;
    if (!o->round_to_power_of_two) fft_size = f->frame_length;
    if (fft_size % 2 != 0)
        return nerv_fail(err, "frame_length is %d samples; without round_to_power_of_two it needs to be even",
                         fft_size);

    size_t bins = o->num_mel_bins;
    f->window = calloc(f->frame_length, sizeof *f->window);
    /* NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): check_options has seen that there are bins */
    f->mel_weights = calloc(bins, fft_size / 2 * sizeof *f->mel_weights);
    f->mel_span = calloc(bins, sizeof *f->mel_span);
    if (o->mfcc) f->dct = calloc(bins * f->dim, sizeof *f->dct);
    if (!f->window || !f->mel_weights || !f->mel_span || (o->mfcc && !f->dct) || !nerv_fft_init(&f->fft, fft_size))
        return nerv_fail(err, "out of memory for the feature tables");

    for (int i = 0; i < f->frame_length; i++) f->window[i] = (float)window_at(o, 2 * M_PI * i / (f->frame_length - 1));
    if (o->mfcc) fill_dct(f);
    return fill_mel_filters(f, err);
}

void nerv_features_free(nerv_features *f) {
    free(f->window);
    free(f->mel_weights);
    free(f->mel_span);
    free(f->dct);
    nerv_fft_free(&f->fft);
    *f = (nerv_features){0};
}
