/* A polyphase resampler. Neighbouring outputs lie in the lanes of a vector, so each input is read once for all of them
 * and nothing is summed across lanes. */
#include "speech/features/speed.h"

#include "speech/simd.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LANES = NERV_SPEED_GROUP, SPEED_UNIT = 1000, ZERO_CROSSINGS = 12 };
enum { PERIODS = 8 }; /* that are computed together, with one load of the weights */

typedef float group __attribute__((vector_size(LANES * sizeof(float))));

static const double KAISER_BETA = 6;

static int32_t in_units(double speed) { return (int32_t)lround(speed * SPEED_UNIT); }

int64_t nerv_samples_at_speed(int64_t count, double speed) {
    return llround((double)count * SPEED_UNIT / (double)in_units(speed));
}

static double bessel_i0(double x) {
    double sum = 1, term = 1;
    for (int k = 1; term > 1e-12 * sum; k++) sum += term *= x * x / (4 * k * k);
    return sum;
}

/* At x zero crossings from the centre. */
static double windowed_sinc(double x) {
    double edge = x / ZERO_CROSSINGS;
    if (fabs(edge) >= 1) return 0;
    double window = bessel_i0(KAISER_BETA * sqrt(1 - edge * edge)) / bessel_i0(KAISER_BETA);
    return x == 0 ? 1 : window * sin(M_PI * x) / (M_PI * x);
}

bool nerv_design_speed_filter(nerv_speed_filter *f, double asked, nerv_error *err) {
    int32_t units = in_units(asked);
    if (f->weights || units == SPEED_UNIT) return true;
    f->given = LANES;
    while (f->given * units % SPEED_UNIT != 0) f->given += LANES;
    f->taken = f->given * units / SPEED_UNIT;
    double speed = (double)units / SPEED_UNIT, cutoff = fmin(1, 1 / speed);
    f->reach = (int32_t)ceil(ZERO_CROSSINGS / cutoff);
    f->span = 2 * f->reach + nerv_input_at(f, LANES - 1) + 2;
    float *weight = f->weights = aligned_alloc(sizeof(group), sizeof *weight * f->given * f->span);
    if (!weight) return nerv_fail_memory(err, "out of memory for changing the speed");
    for (int32_t first = 0; first < f->given; first += LANES)
        for (int32_t i = nerv_input_at(f, first) - f->reach, end = i + f->span; i < end; i++)
            for (int32_t output = first; output < first + LANES; output++)
                *weight++ = (float)(cutoff * windowed_sinc(cutoff * (i - speed * output)));
    return true;
}

/* `in` starts `reach` samples before the first period. */
NERV_SIMD_TARGETS static void filter_periods(float *out, const float *in, const nerv_speed_filter *f) {
    const group *weight = (const group *)f->weights;
    for (int32_t first = 0; first < f->given; first += LANES) {
        group sums[PERIODS] = {0};
        for (const float *x = in + nerv_input_at(f, first), *end = x + f->span; x < end; x++, weight++)
            for (int64_t k = 0; k < PERIODS; k++) sums[k] += x[k * f->taken] * *weight;
        for (int64_t k = 0; k < PERIODS; k++) memcpy(out + k * f->given + first, &sums[k], sizeof *sums);
    }
}

bool nerv_change_speed(nerv_buffer *samples, nerv_buffer *spare, nerv_speed_filter *f, double speed, nerv_error *err) {
    enum { SIZE = sizeof(float) };
    if (!nerv_design_speed_filter(f, speed, err)) return false;
    if (!f->weights || samples->size == 0) return true;
    int64_t count = nerv_samples_at_speed(samples->size / SIZE, speed);
    int64_t periods = nerv_round_up(count / f->given + 1, PERIODS);
    int64_t lead = (int64_t)f->reach * SIZE, padded = (periods * f->taken + f->span) * SIZE;

    spare->size = 0;
    if (!nerv_buffer_reserve(spare, padded, err)) return false;
    memset(spare->data, 0, lead);
    memcpy(spare->data + lead, samples->data, samples->size);
    memset(spare->data + lead + samples->size, 0, padded - lead - samples->size);

    samples->size = 0;
    if (!nerv_buffer_reserve(samples, periods * f->given * SIZE, err)) return false;
    for (int64_t i = 0; i < periods; i += PERIODS)
        filter_periods((float *)samples->data + i * f->given, (const float *)spare->data + i * f->taken, f);
    samples->size = count * SIZE;
    return true;
}

void nerv_speed_filter_free(nerv_speed_filter *filter) {
    free(filter->weights);
    *filter = (nerv_speed_filter){0};
}
