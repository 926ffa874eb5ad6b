/* The arithmetic of positions.h, for all back ends, which include element.h and define MATH(function) first. */
#ifndef NERV_POSITION_STEPS_H
#define NERV_POSITION_STEPS_H

/* A nerv_position_args by value, fit to hand to a kernel. */
typedef struct {
    nerv_layout layout;
    nerv_matrix y, x;
    nerv_position_code code;
    int64_t width, pairs; /* of a group; the last pair of an odd width has one column */
    double first_frame;
    real scale;
} position_job;

NERV_INLINE position_job position_job_of(const nerv_position_args *args) {
    position_job job = {*args->layout,
                        *args->y,
                        *args->x,
                        args->code,
                        args->width,
                        nerv_ceil_div(args->width, 2),
                        (double)args->first_frame,
                        (real)args->scale};
    return job;
}

/* In turns per frame. Whole turns are dropped in double, so that an angle is as exact after hours as at the start. */
NERV_INLINE double frequency_of(const position_job *job, int64_t pair) {
    return exp(-2 * log(10000.0) * (double)pair / (double)job->width) / (2 * M_PI);
}

NERV_INLINE double position_of(const position_job *job, int64_t row) {
    return job->first_frame + (double)(row - job->layout.first[job->layout.owner[row]]);
}

typedef struct {
    real first, second;
} real_pair;

/* The sine and the cosine. */
NERV_INLINE real_pair sinusoids_at(double position, double frequency) {
    double turns = position * frequency;
    real angle = (real)(2 * M_PI * (turns - rint(turns)));
    real_pair waves = {MATH(cos)(angle - (real)M_PI_2), MATH(cos)(angle)};
    return waves;
}

NERV_INLINE real_pair rotated(nerv_position_code code, real scale, real first, real second, real_pair waves) {
    real sine = code == NERV_ROTATE ? waves.first : -waves.first, cosine = waves.second;
    real_pair result = {scale * (first * cosine - second * sine), scale * (first * sine + second * cosine)};
    return result;
}

#endif
