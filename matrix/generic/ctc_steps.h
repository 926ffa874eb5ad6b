/* The arithmetic of CTC, for all back ends, which include element.h and define MATH(function) first.
 *
 * An utterance with n labels has n + 1 pairs of states: a blank and the label after it, which the last pair lacks.
 * A sweep gives each state, at each frame, the log-probability of the paths that have reached it. The backward sweep
 * is the same over reversed frames and labels, so the blank of pair j is its pair n - j, and the label n - 1 - j.
 * Scores are doubles, and only differences go through `real`, so precision does not fall as utterances grow. */
#ifndef NERV_CTC_STEPS_H
#define NERV_CTC_STEPS_H

/* Stands for log(0), whose differences would be NaN. */
#define IMPOSSIBLE (-1e30)

/* What turns a frame's logits into log-probabilities. */
typedef struct {
    real max, log_sum;
} normalizer;

NERV_INLINE real log_probability(elem logit, normalizer by) {
    real value = widen(logit) - by.max - by.log_sum;
    return value < (real)IMPOSSIBLE ? (real)IMPOSSIBLE : value;
}

NERV_INLINE double log_add(double a, double b) {
    return (a > b ? a : b) + MATH(log)(1 + MATH(exp)(-MATH(fabs)((real)(a - b))));
}

/* Before the first frame, when no label is possible. */
NERV_INLINE double initial_blank(int64_t pair) { return pair == 0 ? 0 : IMPOSSIBLE; }

/* Moves a pair one frame on. `before` is the label of the pair before; if ours `repeats` that, paths have to pass the
 * blank between. */
NERV_INLINE void advance_pair(double *blank, double *label, double before, bool repeats, real blank_emission,
                              real label_emission) {
    double to_blank = log_add(*blank, before);
    *label = log_add(*label, repeats ? *blank : to_blank) + label_emission;
    *blank = to_blank + blank_emission;
}

/* From the last pair's blank and the label before it, after the last frame. */
NERV_INLINE double final_score(double blank, double before) {
    double score = log_add(blank, before);
    return score < IMPOSSIBLE / 2 ? -INFINITY : score;
}

/* The posterior of a state. Both sweeps have counted its frame, whose log-probability is `own`. */
NERV_INLINE real occupancy(double forward, double backward, real own, double score) {
    real log_share = (real)(forward + backward - own - score);
    return MATH(exp)(log_share > 0 ? 0 : log_share);
}

/* ---- Label smoothing ---- */

/* `even` is the sum, over the frames, of their classes' mean log-probability. */
NERV_INLINE double smoothed_score(double score, double even, double smoothing) {
    return (1 - smoothing) * score + smoothing * even;
}

/* A class's gradient, from its log-probability and the posteriors of the states that take it. */
NERV_INLINE real class_gradient(real own, real taken, real smoothing, int64_t classes) {
    return MATH(exp)(own) - ((1 - smoothing) * taken + smoothing / (real)classes);
}

/* ---- The books ---- */

NERV_INLINE bool is_finite(double score) { return score - score == 0; }

/* Books one utterance; `tally` is its row. Either it or `guard` may be NULL. */
NERV_INLINE void tally_utterance(double *tally, double *guard, double score, bool too_short, int64_t frames) {
    if (too_short) {
        if (tally) tally[NERV_CTC_TOO_SHORT] += 1;
    } else if (guard && !is_finite(score)) {
        guard[NERV_GUARD_TRIPPED] = 1;
    } else if (tally) {
        tally[NERV_CTC_LOSS] -= score;
        tally[NERV_CTC_FRAMES] += (double)frames;
    }
}

#endif
