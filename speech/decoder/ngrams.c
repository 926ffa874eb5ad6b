/* The n-gram table, with linear probing, and the back-off rule. */
#include "speech/decoder/ngrams.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PERCENT_FULL = 70 };

bool nerv_ngrams_reserve(nerv_ngrams *model, nerv_device *host, int64_t count, nerv_error *err) {
    nerv_matrix old = model->table;
    if (!nerv_alloc(&model->table, host, NERV_INT, count * 100 / PERCENT_FULL + 1, 2, err)) return false;
    memset(model->table.data, 0, model->table.nrow * sizeof(nerv_ngram));
    const nerv_ngram *ngrams = old.data;
    for (int64_t i = 0; i < old.nrow; i++)
        if (ngrams[i].key) nerv_ngrams_insert(model, &ngrams[i]);
    nerv_release(&old);
    return true;
}

static uint64_t key_of(uint64_t hash) { return hash | 1; }

/* Words are hashed from the last, so that a query reaches each order from the one below. */
uint64_t nerv_ngram_key(const int32_t *words, int count) {
    uint64_t hash = 0;
    while (count > 0) hash = nerv_hash_next(hash, words[--count]);
    return key_of(hash);
}

/* The slot that holds the key, or the free one where it belongs; NULL if a script has filled the table. */
static nerv_ngram *slot_for(const nerv_ngrams *model, uint64_t key) {
    nerv_ngram *slot = nerv_ngram_home(model, key), *first = model->table.data, *end = first + model->table.nrow;
    for (int64_t left = model->table.nrow; left > 0; left--) {
        if (slot->key == key || slot->key == 0) return slot;
        if (++slot == end) slot = first;
    }
    return NULL;
}

static const nerv_ngram *find(const nerv_ngrams *model, uint64_t hash) {
    const nerv_ngram *slot = slot_for(model, key_of(hash));
    return slot && slot->key ? slot : NULL;
}

bool nerv_ngrams_insert(nerv_ngrams *model, const nerv_ngram *ngram) {
    nerv_ngram *slot = slot_for(model, ngram->key);
    if (!slot || slot->key) return false;
    *slot = *ngram;
    return true;
}

void nerv_ngrams_find_markers(nerv_ngrams *model) {
    model->begin = nerv_names_find(&model->words, "<s>");
    model->end = nerv_names_find(&model->words, "</s>");
    model->unknown = nerv_names_find(&model->words, "<unk>");
    if (model->unknown == NERV_NO_WORD) model->unknown = nerv_names_find(&model->words, "<UNK>");
}

static bool check_table(const nerv_matrix *table, nerv_error *err) {
    if (table->nrow == 0 || table->ncol != 2 || !nerv_is_dense(table))
        return nerv_fail(err, "the table is %" PRId64 "x%" PRId64 "; it needs rows of 2", table->nrow, table->ncol);
    const nerv_ngram *ngrams = table->data;
    for (int64_t i = 0; i < table->nrow; i++)
        if (!isfinite(ngrams[i].log_prob + ngrams[i].backoff))
            return nerv_fail(err, "row %" PRId64 " of the table is damaged; it needs finite numbers", i);
    return true;
}

static bool add_words(nerv_names *names, const char *words, nerv_error *err) {
    char *copy = strdup(words), *rest;
    bool ok = copy || nerv_fail(err, "out of memory for the vocabulary");
    for (char *word = ok ? strtok_r(copy, "\n", &rest) : NULL; ok && word; word = strtok_r(NULL, "\n", &rest))
        ok = nerv_names_add(names, word, err);
    free(copy);
    return ok;
}

bool nerv_ngrams_restore(nerv_ngrams *model, int order, const char *words, const nerv_matrix *table, nerv_error *err) {
    if (order < 1 || order > NERV_MAX_ORDER)
        return nerv_fail(err, "the order is %d; it needs to be from 1 to %d", order, NERV_MAX_ORDER);
    if (!check_table(table, err) || !add_words(&model->words, words, err)) return false;
    model->order = order;
    model->table = *table;
    nerv_retain(table);
    nerv_ngrams_find_markers(model);
    return true;
}

void nerv_ngrams_free(nerv_ngrams *model) {
    nerv_names_free(&model->words);
    nerv_release(&model->table);
}

nerv_ngram_context nerv_empty_context(void) {
    nerv_ngram_context context;
    for (int i = 0; i < NERV_MAX_ORDER - 1; i++) context.words[i] = NERV_NO_WORD;
    return context;
}

static void add_word(const nerv_ngrams *model, nerv_ngram_context *context, int32_t word) {
    for (int i = model->order - 2; i >= 0; i--) context->words[i] = i > 0 ? context->words[i - 1] : word;
}

nerv_ngram_context nerv_first_context(const nerv_ngrams *model) {
    nerv_ngram_context context = nerv_empty_context();
    add_word(model, &context, model->begin);
    return context;
}

/* From the longest n-gram down, since pruning may have left one without its shorter parts. */
float nerv_ngrams_advance(const nerv_ngrams *model, nerv_ngram_context *context, int32_t word) {
    uint64_t with_word[NERV_MAX_ORDER] = {nerv_hash_next(0, word)}, without[NERV_MAX_ORDER] = {0};
    int depth = 0; /* words of context */
    for (; depth < model->order - 1 && context->words[depth] != NERV_NO_WORD; depth++) {
        with_word[depth + 1] = nerv_hash_next(with_word[depth], context->words[depth]);
        without[depth + 1] = nerv_hash_next(without[depth], context->words[depth]);
        __builtin_prefetch(nerv_ngram_home(model, with_word[depth]));
    }
    add_word(model, context, word);
    for (float backoff = 0; depth >= 0; depth--) {
        const nerv_ngram *ngram = find(model, with_word[depth]);
        if (ngram) return backoff + ngram->log_prob;
        const nerv_ngram *history = depth > 0 ? find(model, without[depth]) : NULL;
        if (history) backoff += history->backoff;
    }
    return NERV_LOG_ZERO;
}
