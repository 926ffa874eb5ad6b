/* Reads an ARPA file in one pass, into a table that its header sizes. */
#include "speech/decoder/arpa.h"

#include "speech/io/lines.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* N-grams go through in batches, so that the waits for their words and their slots overlap. */
enum { BATCH = NERV_NAMES_AT_ONCE / NERV_MAX_ORDER };

/* Nothing vouches for the header of a stream, so there the table grows towards its size as n-grams arrive. */
enum { FIRST_ROOM = 1 << 16, GROWTH = 8 };

typedef struct {
    int count;
    nerv_ngram ngrams[BATCH];
    int64_t lines[BATCH];
} batch;

typedef struct {
    nerv_ngrams *model;
    nerv_lines lines;
    char *text; /* the line in hand, or NULL at the end */
    int64_t counts[NERV_MAX_ORDER + 1], total;
    nerv_device *host;
    int64_t room, stored; /* n-grams of the table */
    int order;            /* of the section in hand */
    batch parsed;         /* without keys as yet */
    nerv_buffer words;    /* theirs, each with its NUL */
    batch keyed;          /* on their way into the table */
} reader;

#define fail_on_line(r, line, err, ...)                                                                                \
    (nerv_set_error(err, __VA_ARGS__), nerv_fail_at(err, "%s:%" PRId64, (r)->lines.input.name, line))
#define fail_here(r, err, ...) fail_on_line(r, (r)->lines.number, err, __VA_ARGS__)

static bool next_line(reader *r, nerv_error *err) { return nerv_lines_next(&r->text, &r->lines, err); }

static bool expect(const reader *r, const char *needed, nerv_error *err) {
    if (!r->text) return nerv_fail(err, "%s is cut short: it ends where %s is needed", r->lines.input.name, needed);
    return strcmp(r->text, needed) == 0 || fail_here(r, err, "found \"%.60s\" where %s is needed", r->text, needed);
}

/* A preamble may describe the format, so only a line that holds nothing else starts the model. */
static bool skip_preamble(reader *r, nerv_error *err) {
    do {
        if (!next_line(r, err)) return false;
    } while (r->text && strcmp(r->text, "\\data\\") != 0);
    return r->text || nerv_fail(err, "%s has no line that is \\data\\; an ARPA file is needed", r->lines.input.name);
}

static bool read_counts(reader *r, nerv_error *err) {
    for (int *order = &r->model->order; next_line(r, err); ++*order) {
        if (*order > 0 && (!r->text || *r->text == '\\')) return true;
        char *rest = r->text ? r->text : "";
        bool named = strncmp(rest, "ngram", 5) == 0 && strtol(rest + 5, &rest, 10) == *order + 1;
        rest += strspn(rest, " \t");
        int64_t count = named && *rest == '=' && rest[1] ? strtoll(rest + 1, &rest, 10) : -1;
        if (count < 0 || count > NERV_MAX_NGRAMS || *rest)
            return fail_here(r, err, "found \"%.60s\" where \"ngram %d=COUNT\" is needed", r->text ? r->text : "",
                             *order + 1);
        if (*order == NERV_MAX_ORDER) return fail_here(r, err, "the order needs to be at most %d", NERV_MAX_ORDER);
        r->counts[*order + 1] = count;
        r->total += count;
    }
    return false;
}

/* Plain decimals, which nearly all are, take a tenth of strtod's time. */
static double parse_number(const char *field) {
    const char *c = field + (*field == '-'), *start = c;
    double digits = 0, scale = 1;
    for (; *c >= '0' && *c <= '9'; c++) digits = 10 * digits + (*c - '0');
    if (*c == '.' && c > start)
        for (c++; *c >= '0' && *c <= '9'; c++, scale *= 10) digits = 10 * digits + (*c - '0');
    if (!*c && c > start && c - start < 20) return (*field == '-' ? -digits : digits) / scale;
    char *end;
    double value = strtod(field, &end);
    return *end ? NAN : value;
}

static bool parse_log(float *value, const reader *r, const char *field, const char *name, nerv_error *err) {
    double decimal_log = parse_number(field);
    *value = decimal_log < -99 ? NERV_LOG_ZERO : (float)(decimal_log * M_LN10);
    return isfinite(*value) || fail_here(r, err, "the %s is \"%.60s\"; it needs to be a number", name, field);
}

static bool parse_ngram(reader *r, nerv_error *err) {
    nerv_ngram *ngram = &r->parsed.ngrams[r->parsed.count];
    *ngram = (nerv_ngram){0};
    r->parsed.lines[r->parsed.count++] = r->lines.number;
    if (!parse_log(&ngram->log_prob, r, nerv_cut_field(&r->text), "log-probability", err)) return false;
    for (int place = 0; place < r->order; place++) {
        const char *word = nerv_cut_field(&r->text);
        int32_t number;
        if (!word) return fail_here(r, err, "the line has %d word(s); a %d-gram needs %d", place, r->order, r->order);
        if (r->order == 1 && !nerv_names_intern(&number, &r->model->words, word, err)) return false;
        if (!nerv_buffer_append(&r->words, word, (int64_t)strlen(word) + 1, err)) return false;
    }
    return !*r->text || parse_log(&ngram->backoff, r, r->text, "back-off weight", err);
}

static bool find_keys(reader *r, nerv_error *err) {
    const char *words[NERV_NAMES_AT_ONCE] = {0}, *next = r->words.data;
    int32_t numbers[NERV_NAMES_AT_ONCE];
    int count = r->parsed.count * r->order;
    for (int i = 0; i < count; i++, next += strlen(next) + 1) words[i] = next;
    nerv_names_find_all(numbers, &r->model->words, words, count);
    for (int i = 0; i < count; i++)
        if (numbers[i] < 0)
            return fail_on_line(r, r->parsed.lines[i / r->order], err,
                                "the word \"%.60s\" needs to be among the 1-grams", words[i]);
    for (int i = 0; i < r->parsed.count; i++) {
        r->parsed.ngrams[i].key = nerv_ngram_key(numbers + i * r->order, r->order);
        __builtin_prefetch(nerv_ngram_home(r->model, r->parsed.ngrams[i].key));
    }
    return true;
}

static bool make_room(reader *r, nerv_error *err) {
    int64_t least = nerv_max(FIRST_ROOM, r->stored);
    r->room = r->total;
    while (r->lines.input.size < 0 && r->room / GROWTH >= least) r->room /= GROWTH;
    return nerv_ngrams_reserve(r->model, r->host, r->room, err);
}

/* Moves each batch one stage on. */
static bool pass_on(reader *r, nerv_error *err) {
    r->stored += r->keyed.count;
    if (r->stored > r->room && !make_room(r, err)) return nerv_fail_at(err, "%s", r->lines.input.name);
    for (int i = 0; i < r->keyed.count; i++)
        if (!nerv_ngrams_insert(r->model, &r->keyed.ngrams[i]))
            return fail_on_line(r, r->keyed.lines[i], err, "the n-gram appears a second time");
    if (!find_keys(r, err)) return false;
    r->keyed = r->parsed;
    r->words.size = r->parsed.count = 0;
    return true;
}

static bool read_section(reader *r, nerv_error *err) {
    char title[32];
    snprintf(title, sizeof title, "\\%d-grams:", r->order);
    int64_t count = 0, promised = r->counts[r->order];
    if (promised == 0 && !(r->text && strcmp(r->text, title) == 0)) return true;
    if (!expect(r, title, err)) return false;
    for (;; count++) {
        if (!next_line(r, err)) return false;
        if (!r->text || *r->text == '\\') break;
        if (count == promised)
            return fail_here(r, err, "the header promises only %" PRId64 " %d-grams", count, r->order);
        if (!parse_ngram(r, err) || (r->parsed.count == BATCH && !pass_on(r, err))) return false;
    }
    while (r->parsed.count + r->keyed.count > 0)
        if (!pass_on(r, err)) return false;
    return count == promised || fail_here(r, err, "the %d-grams end after %" PRId64 "; the header promises %" PRId64,
                                          r->order, count, promised);
}

static bool read_model(reader *r, nerv_error *err) {
    if (!skip_preamble(r, err) || !read_counts(r, err)) return false;
    /* Each n-gram takes at least four bytes. */
    if (!nerv_input_check_left(&r->lines.input, 4 * r->total, err) || !make_room(r, err))
        return nerv_fail_at(err, "%s, with %" PRId64 " n-grams in its header", r->lines.input.name, r->total);
    for (r->order = 1; r->order <= r->model->order; r->order++)
        if (!read_section(r, err)) return false;
    nerv_ngrams_find_markers(r->model);
    return expect(r, "\\end\\", err) && next_line(r, err); /* reading on checks gzip's sum and a command's status */
}

bool nerv_read_arpa(nerv_ngrams *model, nerv_device *host, const char *name, nerv_error *err) {
    reader r = {.model = model, .host = host};
    bool ok = nerv_lines_open(&r.lines, name, err) && read_model(&r, err);
    nerv_lines_close(&r.lines);
    nerv_buffer_free(&r.words);
    return ok;
}
