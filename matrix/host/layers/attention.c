/* Attention on the host. A thread takes one head of one utterance, and goes through it in blocks of keys x queries that
 * stay in the first cache. Queries lie along the lanes of the vectors, so a softmax needs no sum across those. */
#include "matrix/generic/element.h"
#include "matrix/host/host.h"
#include "matrix/host/vector_math.h"

#include "matrix/generic/formulas.h"

#include "matrix/generic/attention_steps.h"
#include "matrix/host/layers/head_products.inc"

#include <stdatomic.h>

enum {
    KEYS = 96,     /* in a block; even */
    STRETCH = 512, /* queries that a thread takes on the way forward, so that a long utterance is shared out */
};

/* A thread's work in progress. */
typedef struct {
    const attention_job *job;
    attention_head own, next; /* the second is a guess */
    int64_t pitch;            /* of rows as wide as a head */

    /* Rows from the key `base`, which is even. */
    int32_t base;
    real *k_along, *v_along, *across; /* the last holds v on the way forward, and k on the way back */
    real *dk, *dv;

    /* The block's queries. */
    int32_t query, queries;
    real *q_lanes, *dy_lanes, *q_across, *dy_across, *sum_lanes, *spare;
    int32_t begin[QUERIES], end[QUERIES]; /* of the keys that each sees */
    uint32_t seed[QUERIES];
    head_frames wanted[8]; /* in the cache, after these queries */
    int64_t wants, fetched;

    /* The block's keys, each with a row of QUERIES. */
    int32_t key, keys;
    real *weights, *gradients, *words;
} worker;

/* Returns the size of a worker's memory. */
static int64_t lay_out(worker *w, real *memory) {
    const attention_job *job = w->job;
    w->pitch = nerv_round_up(job->width, PANEL);
    int64_t head = job->layout.longest * w->pitch, back = job->dy.data ? head : 0, lanes = QUERIES * w->pitch;
    const int64_t block = (int64_t)KEYS * QUERIES;
    const struct {
        real **place;
        int64_t size;
    } parts[] = {{&w->k_along, head},    {&w->v_along, back},    {&w->across, head},     {&w->dk, back},
                 {&w->dv, back},         {&w->q_lanes, lanes},   {&w->dy_lanes, lanes},  {&w->q_across, lanes},
                 {&w->spare, lanes},     {&w->dy_across, lanes}, {&w->sum_lanes, lanes}, {&w->weights, block},
                 {&w->gradients, block}, {&w->words, block}};
    int64_t used = 0;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; used += nerv_round_up(parts[i++].size, LINE))
        if (memory) *parts[i].place = memory + used;
    return used;
}

static head_frames frames_in(const worker *w, const nerv_matrix *m, int32_t first, int32_t count) {
    return (head_frames){head_row(w->job, &w->own, m, first), count, w->job->width, m->stride};
}

static void store_rows(const worker *w, const nerv_matrix *m, int32_t first, int32_t count, const real *rows) {
    const int64_t width = w->job->width;
    for (int32_t t = 0; t < count; t++, rows += w->pitch) {
        elem *dst = head_row(w->job, &w->own, m, first + t);
#pragma omp simd
        for (int64_t j = 0; j < width; j++) dst[j] = narrow(rows[j]);
    }
}

/* ---- Fetching ahead: a head's frames lie too far apart for the CPU to foresee them ---- */

static void want(worker *w, const attention_head *head, const nerv_matrix *m, int32_t first) {
    if (!m->data || first >= head->length) return;
    w->wanted[w->wants++] = (head_frames){head_row(w->job, head, m, first), nerv_min(QUERIES, head->length - first),
                                          w->job->width, m->stride};
}

static void plan_fetches(worker *w) {
    const attention_job *job = w->job;
    bool last = w->query + QUERIES >= w->own.length, back = job->dy.data;
    const nerv_matrix *read[] = {&job->q, &job->dy, &job->y},
                      *written[] = {back ? &job->dq : &job->y, &job->dk, &job->dv};
    w->wants = w->fetched = 0;
    for (int i = 0; i < (back ? 3 : 1); i++) {
        want(w, last ? &w->next : &w->own, read[i], last ? 0 : w->query + QUERIES);
        want(w, &w->own, written[i], w->query);
    }
    want(w, &w->next, &job->k, w->query);
    want(w, &w->next, &job->v, w->query);
}

/* Called between pieces of arithmetic, which hide the wait. */
NERV_INLINE void fetch_frame(worker *w) {
    if (w->fetched == w->wants * QUERIES) return;
    const head_frames *frames = &w->wanted[w->fetched / QUERIES];
    const elem *row = frames->data + nerv_min(w->fetched++ % QUERIES, frames->count - 1) * frames->stride;
    for (int64_t j = 0; j < frames->width; j += 64 / sizeof(elem)) __builtin_prefetch(row + j, 0, 2);
}

/* ---- Blocks ---- */

static void take_queries(worker *w, int32_t query, int32_t end) {
    const attention_job *job = w->job;
    w->query = query, w->queries = (int32_t)nerv_min(QUERIES, end - query);
    for (int i = 0; i < QUERIES; i++) {
        frame_range range = i < w->queries ? keys_of(job, &w->own, query + i) : (frame_range){0, 0};
        w->begin[i] = range.begin, w->end[i] = range.end;
        w->seed[i] = job->threshold ? query_seed(job, &w->own, query + i) : 0;
    }
    pack_lanes(w->q_lanes, w->spare, w->pitch, frames_in(w, &job->q, query, w->queries));
    memset(w->sum_lanes, 0, (size_t)(QUERIES * w->pitch) * sizeof(real));
    w->key = w->begin[0] / 2 * 2, w->keys = 0;
    plan_fetches(w);
}

/* Moves on to the next keys that any of the queries sees. */
static bool take_keys(worker *w) {
    w->key += w->keys;
    w->keys = (int32_t)nerv_min(KEYS, w->end[w->queries - 1] - w->key);
    return w->keys > 0;
}

static void store_queries(const worker *w, const nerv_matrix *m) {
    turn_over(w->spare, w->pitch, w->sum_lanes, QUERIES, w->job->width, QUERIES);
    store_rows(w, m, w->query, w->queries, w->spare);
}

/* block[key][query] = along[key] . lanes[query] */
static void find_dots(const worker *w, real *block, const real *along, const real *lanes) {
    multiply(&(small_product){block, along + (w->key - w->base) * w->pitch, lanes, w->pitch, 1, w->keys,
                              words_for(w->job->width), QUERIES, false});
}

/* sum_lanes[query] += the sum over keys of block[key][query] across[key] */
static void add_over_keys(const worker *w, const real *block) {
    multiply(&(small_product){w->sum_lanes, w->across + words_for(w->key - w->base) * w->pitch,
                              pair_keys(w->words, block, w->keys), 1, w->pitch, w->job->width, words_for(w->keys),
                              QUERIES, true});
}

/* sums[key] += the sum over queries of block[key][query] across[query] */
static void add_over_queries(const worker *w, real *sums, const real *block, const real *across) {
    multiply(&(small_product){sums + w->key * w->pitch, pair_queries(w->words, block, w->keys), across,
                              words_for(QUERIES), 1, w->keys, words_for(w->queries), w->pitch, true});
}

/* Fills `weights` with scores that are yet to be scaled, and minus infinity where a query does not see a key. */
static void find_scores(const worker *w) {
    const attention_job *job = w->job;
    find_dots(w, w->weights, w->k_along, w->q_lanes);
    for (int i = 0; job->relative.data && i < w->queries; i++) {
        const elem *terms = terms_of(job, &w->own, &job->relative, w->query + i);
        for (int32_t s = 0; s < w->keys; s++)
            w->weights[s * QUERIES + i] += widen(terms[clipped_distance(job, w->query + i, w->key + s)]);
    }
    if (w->begin[QUERIES - 1] <= w->key && w->key + w->keys <= nerv_min(w->end[0], w->end[QUERIES - 1])) return;
    for (int32_t key = w->key; key < w->key + w->keys; key++) {
        real *scores = w->weights + (int64_t)(key - w->key) * QUERIES;
#pragma omp simd
        for (int i = 0; i < QUERIES; i++)
            scores[i] = ((key < w->begin[i]) | (key >= w->end[i])) ? -INFINITY : scores[i];
    }
}

static void drop(const worker *w, real *block) {
    const uint32_t threshold = w->job->threshold;
    const real boost = w->job->boost;
    for (int32_t key = w->key; threshold && key < w->key + w->keys; key++, block += QUERIES) {
#pragma omp simd
        for (int i = 0; i < QUERIES; i++) block[i] = is_dropped(threshold, w->seed[i], key) ? 0 : boost * block[i];
    }
}

/* ---- Forward ---- */

static void scale_sums(const worker *w, const real *factors) {
    for (real *row = w->sum_lanes; row < w->sum_lanes + (int64_t)w->job->width * QUERIES; row += QUERIES) {
#pragma omp simd
        for (int i = 0; i < QUERIES; i++) row[i] *= factors[i];
    }
}

/* Turns scores into weights relative to each query's `peak` so far, and brings what has been summed to that level. */
static void advance_softmax(worker *w, real *restrict peak, real *restrict total) {
    const real scale = w->job->scale, *end = w->weights + (int64_t)w->keys * QUERIES;
    real fade[QUERIES];
    memcpy(fade, peak, sizeof fade);
    for (const real *row = w->weights; row < end; row += QUERIES) {
#pragma omp simd
        for (int i = 0; i < QUERIES; i++) peak[i] = row[i] > peak[i] ? row[i] : peak[i];
    }
#pragma omp simd
    for (int i = 0; i < QUERIES; i++) fade[i] = MATH(exp)(scale * (fade[i] - peak[i])), total[i] *= fade[i];
    for (real *row = w->weights; row < end; row += QUERIES) {
        fetch_frame(w);
#pragma omp simd
        for (int i = 0; i < QUERIES; i++) row[i] = MATH(exp)(scale * (row[i] - peak[i])), total[i] += row[i];
    }
    scale_sums(w, fade);
}

static void forward(worker *w, int32_t begin, int32_t end) {
    const attention_job *job = w->job;
    w->base = keys_of(job, &w->own, begin).begin / 2 * 2;
    int32_t keys = keys_of(job, &w->own, end - 1).end - w->base;
    pack_along(w->k_along, w->pitch, frames_in(w, &job->k, w->base, keys));
    pack_across(w->across, w->pitch, frames_in(w, &job->v, w->base, keys));
    for (int32_t query = begin; query < end; query += QUERIES) {
        real peak[QUERIES], total[QUERIES] = {0}, share[QUERIES] = {0};
        for (int i = 0; i < QUERIES; i++) peak[i] = LEAST_SCORE;
        for (take_queries(w, query, end); take_keys(w);) {
            find_scores(w);
            advance_softmax(w, peak, total);
            drop(w, w->weights);
            add_over_keys(w, w->weights);
        }
        for (int i = 0; i < w->queries; i++) {
            *log_sum_of(job, &w->own, query + i) = job->scale * peak[i] + MATH(log)(total[i]);
            share[i] = 1 / total[i];
        }
        scale_sums(w, share);
        store_queries(w, &job->y);
    }
}

/* ---- Backward ---- */

static real mean_gradient(const worker *w, int32_t query) {
    const elem *dy = head_row(w->job, &w->own, &w->job->dy, query), *y = head_row(w->job, &w->own, &w->job->y, query);
    real sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t j = 0; j < w->job->width; j++) sum += widen(dy[j]) * widen(y[j]);
    return sum;
}

/* Turns scores into weights, and the gradients at those into the gradients at the scores. */
static void differentiate_softmax(worker *w, const real *log_sum, const real *mean) {
    const real scale = w->job->scale;
    for (int64_t s = 0; s < w->keys; s++) {
        real *weights = w->weights + s * QUERIES, *gradients = w->gradients + s * QUERIES;
        fetch_frame(w);
#pragma omp simd
        for (int i = 0; i < QUERIES; i++) {
            weights[i] = MATH(exp)(scale * weights[i] - log_sum[i]);
            gradients[i] = score_gradient(weights[i], gradients[i], mean[i], scale);
        }
    }
}

/* `ends` sums each query's gradients for the two clipped distances. */
static void pass_to_terms(const worker *w, real (*ends)[2]) {
    const attention_job *job = w->job;
    for (int i = 0; i < w->queries; i++) {
        elem *terms = terms_of(job, &w->own, &job->d_relative, w->query + i);
        for (int32_t s = 0; s < w->keys; s++) {
            int32_t distance = clipped_distance(job, w->query + i, w->key + s);
            real gradient = w->gradients[s * QUERIES + i];
            terms[distance] = narrow(distance == job->reach    ? (ends[i][1] += gradient)
                                     : distance == -job->reach ? (ends[i][0] += gradient)
                                                               : gradient);
        }
    }
}

static void backward(worker *w) {
    const attention_job *job = w->job;
    int32_t length = w->own.length;
    w->base = 0;
    pack_along(w->k_along, w->pitch, frames_in(w, &job->k, 0, length));
    pack_across(w->across, w->pitch, frames_in(w, &job->k, 0, length));
    pack_along(w->v_along, w->pitch, frames_in(w, &job->v, 0, length));
    memset(w->dk, 0, (size_t)(length * w->pitch) * sizeof(real));
    memset(w->dv, 0, (size_t)(length * w->pitch) * sizeof(real));
    for (int32_t query = 0; query < length; query += QUERIES) {
        real log_sum[QUERIES] = {0}, mean[QUERIES] = {0}, ends[QUERIES][2] = {{0}};
        take_queries(w, query, length);
        pack_across(w->q_across, w->pitch, frames_in(w, &job->q, query, w->queries));
        pack_across(w->dy_across, w->pitch, frames_in(w, &job->dy, query, w->queries));
        pack_lanes(w->dy_lanes, w->spare, w->pitch, frames_in(w, &job->dy, query, w->queries));
        for (int i = 0; i < w->queries; i++)
            log_sum[i] = *log_sum_of(job, &w->own, query + i), mean[i] = mean_gradient(w, query + i);
        while (take_keys(w)) {
            find_scores(w);
            find_dots(w, w->gradients, w->v_along, w->dy_lanes);
            drop(w, w->gradients);
            differentiate_softmax(w, log_sum, mean);
            drop(w, w->weights);
            if (job->d_relative.data) pass_to_terms(w, ends);
            add_over_keys(w, w->gradients);
            add_over_queries(w, w->dk, w->gradients, w->q_across);
            add_over_queries(w, w->dv, w->weights, w->dy_across);
        }
        store_queries(w, &job->dq);
    }
    store_rows(w, &job->dk, 0, length, w->dk);
    store_rows(w, &job->dv, 0, length, w->dv);
}

/* ---- Sharing out ---- */

/* Threads take tasks as they come free, the longest utterances first. No result depends on who took it. */
typedef struct {
    attention_job job;
    int64_t stretches, tasks, threads;
    atomic_llong *taken;
    real *memory;
    int64_t size; /* of each thread's */
} task_list;

static attention_head head_for(const task_list *list, int64_t task) {
    int32_t heads = list->job.heads;
    return head_of(&list->job, list->job.layout.by_length[task / heads / list->stretches], (int32_t)(task % heads));
}

static void work(const void *context, int64_t begin, int64_t end, int thread) {
    (void)begin, (void)end;
    const task_list *list = context;
    const attention_job *job = &list->job;
    worker w = {.job = job};
    lay_out(&w, list->memory + thread * list->size);
    for (int64_t task; (task = atomic_fetch_add(list->taken, 1)) < list->tasks;) {
        int64_t query = job->skipped + task / job->heads % list->stretches * STRETCH;
        w.own = head_for(list, task), w.next = head_for(list, nerv_min(task + list->threads, list->tasks - 1));
        if (query >= w.own.length) continue;
        job->dy.data ? backward(&w) : forward(&w, (int32_t)query, (int32_t)nerv_min(query + STRETCH, w.own.length));
    }
}

static void clear_blanks(const attention_job *job, const nerv_matrix *m) {
    for (int64_t row = 0; row < m->nrow; row++)
        if (is_blank(job, row)) memset(row_of(m, row), 0, (size_t)m->ncol * sizeof(elem));
}

static void attend(const nerv_attention_args *args) {
    nerv_device *device = args->q->device;
    atomic_llong taken = 0;
    task_list list = {.job = attention_job_of(args), .taken = &taken};
    const attention_job *job = &list.job;
    int64_t queries = nerv_max(1, job->layout.longest - job->skipped);
    list.stretches = args->dy ? 1 : nerv_ceil_div(queries, STRETCH);
    list.tasks = list.stretches * job->layout.slots * job->heads;
    list.size = lay_out(&(worker){.job = job}, NULL);
    list.threads = nerv_max(1, nerv_min(list.tasks, device->info.threads));
    list.memory = nerv_scratch(device, list.threads * list.size * (int64_t)sizeof(real));
    if (!list.memory) return;
    const nerv_matrix *results[] = {args->dy ? args->dq : args->y, args->dk, args->dv};
    for (int i = 0; i < 3 && results[i]; i++) clear_blanks(job, results[i]);
    int64_t cost = args->q->nrow * args->q->ncol * (1 + nerv_min(queries, STRETCH) / 4);
    nerv_parallel(device, work, &list, list.threads, cost / list.threads);
}

const nerv_attention_kernels NERV_FAMILY(attention) = {attend};
