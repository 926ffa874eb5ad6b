/* Each frame extends the beam into candidates, merges those that are the same prefix, and keeps the best. */
#include "speech/decoder/search.h"

#include "speech/decoder/ranking.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const float LEAST_LOG_PROB = -1e6f; /* for log 0, so that the beam never empties */

/* What a frame offers. */
typedef struct {
    const float *log_probs;
    float best_token, cutoff; /* tokens under the cutoff start nothing */
} frame_scores;

bool nerv_search_start(nerv_search *search, const nerv_graph *graph, const nerv_ngrams *lm,
                       const nerv_search_options *options, nerv_error *err) {
    *search = (nerv_search){.graph = graph, .lm = lm, .options = *options};
    /* Its mark counts as a word that is settled already. */
    nerv_hypothesis first = {.mark.previous = NERV_NO_MARK,
                             .context = lm ? nerv_first_context(lm) : nerv_empty_context()};
    return nerv_buffer_append(&search->beam, &first, sizeof first, err) &&
           nerv_buffer_reserve(&search->log_probs, graph->token_count * (int64_t)sizeof(float), err);
}

void nerv_search_free(nerv_search *s) {
    nerv_buffer *buffers[] = {&s->beam, &s->results, &s->settled, &s->log_probs, &s->candidates, &s->slots, &s->ranks};
    for (size_t i = 0; i < sizeof buffers / sizeof(nerv_buffer *); i++) nerv_buffer_free(buffers[i]);
    nerv_trail_free(&s->trail);
}

static bool open_ranking(nerv_ranking *ranking, nerv_search *s, int64_t room, nerv_error *err) {
    if (!nerv_buffer_reserve(&s->ranks, room * (int64_t)sizeof(nerv_ranked), err)) return false;
    *ranking = (nerv_ranking){(nerv_ranked *)s->ranks.data, 0};
    return true;
}

/* ---- A frame's scores ---- */

/* No more tokens are tried than the beam could hold. */
static bool choose_cutoff(frame_scores *frame, nerv_search *s, nerv_error *err) {
    nerv_ranking ranking;
    if (!open_ranking(&ranking, s, s->graph->token_count, err)) return false;
    for (int32_t token = 1; token < s->graph->token_count; token++) {
        float log_prob = frame->log_probs[token];
        if (log_prob > frame->best_token) frame->best_token = log_prob;
        if (log_prob >= frame->cutoff) ranking.items[ranking.count++] = (nerv_ranked){log_prob, token};
    }
    if (ranking.count <= s->options.beam) return true;
    nerv_ranking_order(&ranking);
    for (int32_t i = 0; i < s->options.beam; i++) frame->cutoff = (float)nerv_ranking_take(&ranking).score;
    return true;
}

static bool read_frame(frame_scores *frame, nerv_search *s, const float *logits, nerv_error *err) {
    int32_t count = s->graph->token_count;
    float *log_probs = (float *)s->log_probs.data, highest = -INFINITY, sum = 0;
    for (int32_t i = 0; i < count; i++) highest = logits[i] > highest ? logits[i] : highest;
    for (int32_t i = 0; i < count; i++) sum += expf(logits[i] - highest);
    if (!isfinite(sum)) return nerv_fail(err, "the scores of frame %" PRId64 " are not finite", s->frame);
    float log_sum = logf(sum);
    for (int32_t i = 0; i < count; i++) {
        float log_prob = logits[i] - highest - log_sum;
        log_probs[i] = log_prob > LEAST_LOG_PROB ? log_prob : LEAST_LOG_PROB;
    }
    *frame = (frame_scores){log_probs, -INFINITY, -log_sum - (float)s->options.threshold};
    return choose_cutoff(frame, s, err);
}

/* ---- Candidates ---- */

static bool offer(nerv_search *s, nerv_hypothesis *candidate, double gain, nerv_error *err) {
    candidate->score += gain;
    candidate->best_path += gain;
    if (candidate->score < s->floor) return true;
    if (candidate->score - s->options.threshold > s->floor) s->floor = candidate->score - s->options.threshold;
    return nerv_buffer_append(&s->candidates, candidate, sizeof *candidate, err);
}

/* Moves a hypothesis along an arc, and returns what that adds to its score beside the token's log-posterior. */
static double cross(const nerv_search *s, nerv_hypothesis *h, const nerv_arc *arc) {
    const nerv_search_options *o = &s->options;
    double log_prob = (double)s->graph->lookahead[arc->to] - s->graph->lookahead[arc->from];
    h->node = arc->to;
    h->mark.token = arc->token;
    h->mark.word = arc->word;
    if (arc->word != NERV_NO_WORD)
        h->mark.history = nerv_hash_next(h->mark.history, arc->word >= 0 ? 2u * arc->word : 2u * arc->token + 1);
    if (s->lm && arc->word >= 0) {
        int32_t word = s->graph->lm_words[arc->word];
        log_prob += nerv_ngrams_advance(s->lm, &h->context, word) - (word == s->lm->unknown ? o->unknown_penalty : 0);
    }
    if (s->lm && arc->token == NERV_END && s->lm->end != NERV_NO_WORD)
        log_prob += nerv_ngrams_advance(s->lm, &h->context, s->lm->end);
    return o->lm_weight * log_prob + (arc->word >= 0 ? o->word_bonus : 0);
}

/* Makes `next` the hypothesis beyond an arc, with its score still to be raised by `gain`. `stored` is the place of h's
 * mark in the trail, once an arc has needed it there. */
static bool pass(nerv_hypothesis *next, double *gain, nerv_search *s, const nerv_hypothesis *h, int32_t *stored,
                 const nerv_arc *arc, nerv_error *err) {
    if (*stored == NERV_NO_MARK && !nerv_trail_add(stored, &s->trail, &h->mark, err)) return false;
    *next = *h;
    next->mark = (nerv_mark){h->mark.history, s->frame, s->frame + 1, .previous = *stored};
    *gain = cross(s, next, arc);
    return true;
}

static bool follow(nerv_search *s, const nerv_hypothesis *h, int32_t *stored, const nerv_arc *arc, float log_prob,
                   nerv_error *err) {
    nerv_hypothesis next;
    double gain;
    if (!pass(&next, &gain, s, h, stored, arc, err)) return false;
    next.last = arc->token;
    next.mark.peak = log_prob;
    return offer(s, &next, log_prob + gain, err);
}

/* A blank, or the last frame's token again. */
static bool linger(nerv_search *s, const nerv_hypothesis *h, int32_t token, float log_prob, nerv_error *err) {
    nerv_hypothesis next = *h;
    next.last = token;
    if (token != NERV_BLANK) {
        next.mark.stop = s->frame + 1;
        if (log_prob > next.mark.peak) next.mark.peak = log_prob;
    }
    return offer(s, &next, log_prob, err);
}

/* Follows the arcs that leave h's node with a token, and if it `may_break` those beyond a break. */
static bool branch(nerv_search *s, const nerv_hypothesis *h, const frame_scores *frame, bool may_break,
                   nerv_error *err) {
    if (h->score + frame->best_token < s->floor) return true;
    int32_t stored = NERV_NO_MARK;
    for (int32_t i = s->graph->first_arc[h->node]; i < s->graph->first_arc[h->node + 1]; i++) {
        const nerv_arc *arc = &s->graph->arcs[i];
        if (arc->token == NERV_BREAK && may_break) {
            nerv_hypothesis beyond;
            double gain;
            if (!pass(&beyond, &gain, s, h, &stored, arc, err)) return false;
            beyond.score += gain;
            beyond.best_path += gain;
            if (!branch(s, &beyond, frame, false, err)) return false;
        }
        if (arc->token < NERV_BLANK || arc->token == h->last) continue;
        float log_prob = frame->log_probs[arc->token];
        if (log_prob < frame->cutoff || h->score + log_prob < s->floor) continue;
        if (!follow(s, h, &stored, arc, log_prob, err)) return false;
    }
    return true;
}

static bool extend(nerv_search *s, const nerv_hypothesis *h, const frame_scores *frame, nerv_error *err) {
    return linger(s, h, NERV_BLANK, frame->log_probs[NERV_BLANK], err) &&
           (h->last == NERV_BLANK || linger(s, h, h->last, frame->log_probs[h->last], err)) &&
           branch(s, h, frame, true, err);
}

/* ---- Merging and pruning ---- */

typedef struct {
    uint64_t key;
    int64_t value; /* 0 in a free slot */
} slot;

typedef struct {
    slot *slots;
    uint64_t mask;
} table;

static bool open_table(table *t, nerv_search *s, int64_t room, nerv_error *err) {
    int64_t size = 8;
    while (size < 2 * room) size *= 2;
    if (!nerv_buffer_reserve(&s->slots, size * (int64_t)sizeof(slot), err)) return false;
    *t = (table){memset(s->slots.data, 0, size * sizeof(slot)), size - 1};
    return true;
}

/* The value of hypotheses with this past, and with h's node and last class. */
static int64_t *value_at(const table *t, uint64_t past, const nerv_hypothesis *h) {
    uint64_t key = nerv_hash_next(past, (uint64_t)h->node << 32 | (uint32_t)h->last), i = key & t->mask;
    while (t->slots[i].value && t->slots[i].key != key) i = (i + 1) & t->mask;
    t->slots[i].key = key;
    return &t->slots[i].value;
}

static double log_add(double a, double b) { return a > b ? a + log1p(exp(b - a)) : b + log1p(exp(a - b)); }

/* Ranks the distinct prefixes among the candidates; the first candidate of each takes in the others. */
static bool merge(nerv_ranking *ranking, nerv_search *s, nerv_error *err) {
    nerv_hypothesis *candidates = nerv_hypotheses(&s->candidates);
    int64_t count = nerv_hypothesis_count(&s->candidates);
    table ranks; /* from 1 */
    if (!open_table(&ranks, s, count, err) || !open_ranking(ranking, s, count, err)) return false;
    for (int64_t i = 0; i < count; i++) {
        const nerv_hypothesis *h = &candidates[i];
        if (h->score < s->floor) continue;
        int64_t *rank = value_at(&ranks, h->mark.history, h);
        if (*rank == 0) {
            ranking->items[ranking->count] = (nerv_ranked){h->score, i};
            *rank = ++ranking->count;
            continue;
        }
        nerv_ranked *item = &ranking->items[*rank - 1];
        nerv_hypothesis *first = &candidates[item->number];
        if (h->best_path > first->best_path) *first = *h;
        first->score = item->score = log_add(item->score, h->score);
    }
    nerv_ranking_order(ranking);
    return true;
}

static uint64_t hash_of_context(const nerv_search *s, const nerv_ngram_context *context) {
    uint64_t hash = 0;
    for (int i = 0; s->lm && i < s->lm->order - 1; i++) hash = nerv_hash_next(hash, context->words[i]);
    return hash;
}

/* Without a limit on rivals, the doubts of long ago would multiply until they filled the beam. */
static bool select_best(nerv_buffer *chosen, nerv_search *s, int64_t most_rivals, nerv_error *err) {
    nerv_ranking ranking;
    table rivals;
    if (!merge(&ranking, s, err) || !open_table(&rivals, s, nerv_min(ranking.count, s->options.beam), err))
        return false;
    for (chosen->size = 0; ranking.count > 0 && nerv_hypothesis_count(chosen) < s->options.beam;) {
        const nerv_hypothesis *h = nerv_hypotheses(&s->candidates) + nerv_ranking_take(&ranking).number;
        bool has_room = ++*value_at(&rivals, hash_of_context(s, &h->context), h) <= most_rivals;
        if (has_room && !nerv_buffer_append(chosen, h, sizeof *h, err)) return false;
    }
    return true;
}

/* ---- Settling ---- */

static bool passes_through(const nerv_trail *trail, const nerv_hypothesis *h, uint64_t history) {
    const nerv_mark *mark = nerv_unsettled(trail, &h->mark);
    while (mark && !nerv_ends_word(mark, history)) mark = nerv_mark_before(trail, mark);
    return mark != NULL;
}

/* Hands out the best hypothesis's old words and drops those that disagree, so that the trail stays short. */
static bool settle(nerv_search *s, nerv_error *err) {
    nerv_hypothesis *beam = nerv_hypotheses(&s->beam);
    const nerv_mark *last = nerv_last_word(&s->trail, &beam->mark, s->frame - s->options.max_delay);
    if (!last) return true;
    if (!nerv_trail_read(&s->settled, &s->trail, last, err)) return false;
    int64_t kept = 1;
    for (int64_t i = 1; i < nerv_hypothesis_count(&s->beam); i++)
        if (passes_through(&s->trail, &beam[i], last->history)) beam[kept++] = beam[i];
    s->beam.size = kept * (int64_t)sizeof *beam;
    s->trail.settled = last->history;
    return true;
}

/* ---- Frames ---- */

static void clear_candidates(nerv_search *s) {
    s->candidates.size = s->results.size = 0;
    s->floor = -INFINITY;
}

static bool step(nerv_search *s, const float *logits, nerv_error *err) {
    frame_scores frame;
    if (!read_frame(&frame, s, logits, err)) return false;
    clear_candidates(s);
    for (int64_t i = 0; i < nerv_hypothesis_count(&s->beam); i++)
        if (!extend(s, nerv_hypotheses(&s->beam) + i, &frame, err)) return false;
    if (!select_best(&s->beam, s, s->options.rivals, err)) return false;
    s->frame++;
    int64_t delay = s->options.max_delay;
    if (delay > 0 && s->frame % nerv_ceil_div(delay, 8) == 0 && !settle(s, err)) return false;
    return nerv_trail_collect(&s->trail, &nerv_hypotheses(&s->beam)->mark, nerv_hypothesis_count(&s->beam),
                              sizeof(nerv_hypothesis), err);
}

bool nerv_search_advance(nerv_search *search, const nerv_matrix *scores, nerv_error *err) {
    if (scores->nrow > 0 && scores->ncol != search->graph->token_count)
        return nerv_fail(err, "the scores have %" PRId64 " columns; they need %d, one for each token and the blank",
                         scores->ncol, search->graph->token_count);
    for (int64_t row = 0; row < scores->nrow; row++)
        if (!step(search, nerv_at(scores, row, 0), err)) return false;
    return true;
}

bool nerv_search_conclude(nerv_search *s, bool ended, nerv_error *err) {
    clear_candidates(s);
    if (!ended) return nerv_buffer_append(&s->results, s->beam.data, s->beam.size, err);
    for (int64_t i = 0; i < nerv_hypothesis_count(&s->beam); i++) {
        const nerv_hypothesis *h = nerv_hypotheses(&s->beam) + i;
        int32_t stored = NERV_NO_MARK;
        for (int32_t k = s->graph->first_arc[h->node]; k < s->graph->first_arc[h->node + 1]; k++)
            if (s->graph->arcs[k].token == NERV_END && !follow(s, h, &stored, &s->graph->arcs[k], 0, err)) return false;
    }
    return select_best(&s->results, s, s->options.beam, err);
}
