/* CTC on the host: threads share out the utterances, and vectors run across an utterance's pairs of states. */
#include "matrix/generic/element.h"
#include "matrix/host/host.h"
#include "matrix/host/vector_math.h"

#include "matrix/generic/ctc_steps.h"

enum { GROUP = 8 /* pairs are computed in multiples of this, so that no loop has a scalar tail */, PAIR_COST = 64 };

/* One thread's utterance. A line of scores is `pairs` blanks, IMPOSSIBLE for the label before the first, and `pairs`
 * labels. */
typedef struct {
    int64_t first, frames, count, pairs;
    double *forward;         /* a line before the first frame, and one after each */
    double *backward;        /* two lines, used in turn */
    normalizer *normalizers; /* by frame */
    real *emissions, *shares;
    int32_t *labels, *repeats; /* in the order of the sweep in progress */
} utterance;

typedef struct {
    const nerv_ctc_args *args;
    char *scratch;
    int64_t thread_bytes;
    double *scores; /* by slot */
    bool *too_short;
} batch;

static int64_t pairs_for(int64_t count) { return nerv_round_up(count + 1, GROUP); }
static int64_t line_size(int64_t pairs) { return 2 * pairs + 1; }

static int64_t utterance_bytes(int64_t frames, int64_t pairs) {
    int64_t lines = (frames + 3) * line_size(pairs) * (int64_t)sizeof(double);
    int64_t lists = 2 * pairs * (int64_t)(sizeof(real) + sizeof(int32_t));
    return nerv_round_up(lines + frames * (int64_t)sizeof(normalizer) + lists, 64);
}

static utterance utterance_in(void *memory, const nerv_ctc_args *args, int64_t slot) {
    utterance u = {.first = args->layout->first[slot], .frames = args->layout->length[slot], .forward = memory};
    u.count = nerv_count_labels(args->targets, slot);
    u.pairs = pairs_for(u.count);
    u.backward = u.forward + (u.frames + 1) * line_size(u.pairs);
    u.normalizers = (normalizer *)(u.backward + 2 * line_size(u.pairs));
    u.emissions = (real *)(u.normalizers + u.frames);
    u.shares = u.emissions + u.pairs;
    u.labels = (int32_t *)(u.shares + u.pairs);
    u.repeats = u.labels + u.pairs;
    return u;
}

/* Sets up a sweep, whose first line this fills. Returns the frames that the labels need. */
static int64_t begin_sweep(double *line, const utterance *u, const nerv_matrix *targets, int64_t slot, bool reversed) {
    int64_t needed = u->count;
    line[u->pairs] = IMPOSSIBLE;
    for (int64_t j = 0; j < u->pairs; j++) {
        u->labels[j] = j < u->count ? (int32_t)nerv_read(targets, slot, reversed ? u->count - 1 - j : j) : 0;
        u->repeats[j] = j > 0 && j < u->count && u->labels[j] == u->labels[j - 1];
        needed += u->repeats[j];
        u->emissions[j] = (real)IMPOSSIBLE;
        line[j] = initial_blank(j);
        line[u->pairs + 1 + j] = IMPOSSIBLE;
    }
    return needed;
}

static normalizer normalizer_of(const elem *x, int64_t classes) {
    real max = (real)-INFINITY, sum = 0; /* a NaN shows in the sum */
#pragma omp simd reduction(max : max)
    for (int64_t k = 0; k < classes; k++) max = widen(x[k]) > max ? widen(x[k]) : max;
#pragma omp simd reduction(+ : sum)
    for (int64_t k = 0; k < classes; k++) sum += MATH(exp)(widen(x[k]) - max);
    return (normalizer){max, MATH(log)(sum)};
}

static void advance_line(double *next, const double *line, const utterance *u, const elem *x, normalizer by) {
    real blank = log_probability(x[0], by), *emissions = u->emissions;
    const int32_t *repeats = u->repeats;
    int64_t pairs = u->pairs;
    for (int64_t j = 0; j < u->count; j++) emissions[j] = log_probability(x[u->labels[j]], by);
    next[pairs] = IMPOSSIBLE;
#pragma omp simd simdlen(GROUP)
    for (int64_t j = 0; j < pairs; j++) {
        double own_blank = line[j], before = line[pairs + j], own_label = line[pairs + 1 + j];
        advance_pair(&own_blank, &own_label, before, repeats[j], blank, emissions[j]);
        next[j] = own_blank;
        next[pairs + 1 + j] = own_label;
    }
}

static double sweep_forward(const utterance *u, const nerv_matrix *logits) {
    double *line = u->forward;
    for (int64_t t = 0; t < u->frames; t++, line += line_size(u->pairs)) {
        const elem *x = row_of(logits, u->first + t);
        u->normalizers[t] = normalizer_of(x, logits->ncol);
        advance_line(line + line_size(u->pairs), line, u, x, u->normalizers[t]);
    }
    return final_score(line[u->count], line[u->pairs + u->count]);
}

/* A frame's gradient, from its lines of both sweeps. `taken` has a zero for each class, before and after. */
static void write_gradient(elem *gradient, real *taken, const utterance *u, const double *forward,
                           const double *backward, const elem *x, int64_t classes, normalizer by, double score,
                           real weight, real smoothing) {
    int64_t count = u->count, pairs = u->pairs;
    real blank = log_probability(x[0], by), blanks = 0, *shares = u->shares;
    const real *emissions = u->emissions;
#pragma omp simd reduction(+ : blanks)
    for (int64_t j = 0; j <= count; j++) {
        blanks += occupancy(forward[count - j], backward[j], blank, score);
        shares[j] = occupancy(forward[pairs + count - j], backward[pairs + 1 + j], emissions[j], score);
    }
    taken[0] = blanks;
    for (int64_t j = 0; j < count; j++) taken[u->labels[j]] += shares[j];
#pragma omp simd
    for (int64_t k = 0; k < classes; k++) {
        gradient[k] = narrow(weight * class_gradient(log_probability(x[k], by), taken[k], smoothing, classes));
        taken[k] = 0;
    }
}

static void sweep_backward(real *taken, const utterance *u, const nerv_ctc_args *args, int64_t slot, double score) {
    int64_t size = line_size(u->pairs), classes = args->logits->ncol;
    real weight = args->weights ? *real_row_of(args->weights, slot) : 1;
    memset(taken, 0, classes * sizeof *taken);
    begin_sweep(u->backward + u->frames % 2 * size, u, args->targets, slot, true);
    for (int64_t t = u->frames - 1; t >= 0; t--) {
        const elem *x = row_of(args->logits, u->first + t);
        double *line = u->backward + t % 2 * size;
        advance_line(line, u->backward + (t + 1) % 2 * size, u, x, u->normalizers[t]);
        write_gradient(row_of(args->gradient, u->first + t), taken, u, u->forward + (t + 1) * size, line, x, classes,
                       u->normalizers[t], score, weight, (real)args->smoothing);
    }
}

static double even_score(const utterance *u, const nerv_matrix *logits) {
    double total = 0;
    for (int64_t t = 0; t < u->frames; t++) {
        const elem *x = row_of(logits, u->first + t);
        normalizer by = u->normalizers[t];
        real sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int64_t k = 0; k < logits->ncol; k++) sum += log_probability(x[k], by);
        total += sum;
    }
    return total / (double)logits->ncol;
}

static int64_t class_bytes(const nerv_matrix *logits) {
    return nerv_round_up(logits->ncol * (int64_t)sizeof(real), 64);
}

static void run_utterances(const void *job, int64_t begin, int64_t end, int thread) {
    const batch *b = job;
    const nerv_ctc_args *args = b->args;
    char *memory = b->scratch + thread * b->thread_bytes;
    for (int64_t slot = begin; slot < end; slot++) {
        utterance u = utterance_in(memory + class_bytes(args->logits), args, slot);
        b->too_short[slot] = u.frames < begin_sweep(u.forward, &u, args->targets, slot, false);
        b->scores[slot] = b->too_short[slot] ? -INFINITY : sweep_forward(&u, args->logits);
        if (args->gradient && is_finite(b->scores[slot]))
            sweep_backward((real *)memory, &u, args, slot, b->scores[slot]);
        if (args->smoothing != 0 && is_finite(b->scores[slot]))
            b->scores[slot] = smoothed_score(b->scores[slot], even_score(&u, args->logits), args->smoothing);
    }
}

static void loss(const nerv_ctc_args *args) {
    const nerv_layout *layout = args->layout;
    nerv_device *device = args->logits->device;
    int64_t used = nerv_min(*args->utterances->frames, layout->slots), most_bytes = 0, work = 0;
    for (int64_t slot = 0; slot < used; slot++) {
        int64_t pairs = pairs_for(nerv_count_labels(args->targets, slot));
        most_bytes = nerv_max(most_bytes, utterance_bytes(layout->length[slot], pairs));
        work += layout->length[slot] * (PAIR_COST * pairs + args->logits->ncol);
    }
    batch b = {.args = args, .thread_bytes = class_bytes(args->logits) + most_bytes};
    int64_t bytes = nerv_min(device->info.threads, used) * b.thread_bytes;
    b.scratch = nerv_scratch(device, bytes + (used + 1) * (int64_t)(sizeof *b.scores + sizeof *b.too_short));
    if (!b.scratch) return;
    b.scores = (double *)(b.scratch + bytes);
    b.too_short = (bool *)(b.scores + used);
    nerv_parallel(device, run_utterances, &b, used, work / nerv_max(used, 1));

    for (int64_t row = 0; args->gradient && row < layout->rows; row++) {
        int32_t slot = layout->owner[row];
        if (slot < 0 || slot >= used || !is_finite(b.scores[slot]))
            memset(row_of(args->gradient, row), 0, args->gradient->ncol * sizeof(elem));
    }
    for (int64_t slot = 0; args->log_likelihood && slot < layout->slots; slot++)
        *real_row_of(args->log_likelihood, slot) = slot < used ? (real)b.scores[slot] : 0;
    for (int64_t slot = 0; slot < used; slot++)
        tally_utterance(args->tally ? nerv_at(args->tally, slot, 0) : NULL, optional(args->guard).data, b.scores[slot],
                        b.too_short[slot], layout->length[slot]);
}

const nerv_ctc_kernels NERV_FAMILY(ctc) = {.loss = loss};
