/* Kaldi's text objects. A matrix or vector stands in brackets, a row to a line; an alignment is one line of
 * integers; a posterior is one line with "[ label weight ... ]" for each frame. */
#include "speech/formats/codecs.h"

#include "speech/decimal.h"
#include "speech/io/lines.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- Reading ---- */

/* Steps over `symbol`, and the blanks after it, if it comes next. */
static bool accept(char **text, char symbol) {
    if (**text != symbol) return false;
    do ++*text;
    while (nerv_is_blank(**text));
    return true;
}

static bool fail_found(const char *text, const char *needed, nerv_error *err) {
    if (*text == '\0') return nerv_fail(err, "the line ends where %s is needed", needed);
    int length = (int)nerv_min(40, (int64_t)strcspn(text, " \t"));
    return nerv_fail(err, "found \"%.*s\" where %s is needed", length, text, needed);
}

static bool parse_number(double *value, char **text, nerv_error *err) {
    char *end;
    *value = nerv_parse_double(*text, &end);
    if (end == *text || !strchr(" \t];", *end)) return fail_found(*text, "a number", err);
    while (nerv_is_blank(*end)) end++;
    *text = end;
    return true;
}

static bool parse_alignment(nerv_object *object, char *text, nerv_error *err) {
    object->ncol = 1;
    object->type = NERV_INT;
    bool bracketed = accept(&text, '[');
    for (; *text && *text != ']'; object->nrow++) {
        char *end;
        int64_t label = strtoll(text, &end, 10);
        if (end == text || !strchr(" \t]", *end) || label != (int32_t)label)
            return fail_found(text, "an integer of 32 bits", err);
        if (!nerv_buffer_append(&object->payload, &label, sizeof label, err)) return false;
        text = end + strspn(end, " \t");
    }
    if (bracketed && !accept(&text, ']')) return fail_found(text, "\"]\"", err);
    return *text == '\0' || fail_found(text, "the end of the line", err);
}

static bool parse_posterior(nerv_object *object, char *text, nerv_error *err) {
    for (; *text; object->nrow++) {
        if (!accept(&text, '[')) return fail_found(text, "the \"[\" of a posterior's frame", err);
        while (!accept(&text, ']')) {
            nerv_posterior_pair pair = {.frame = object->nrow};
            if (!parse_number(&pair.label, &text, err) || !parse_number(&pair.weight, &text, err) ||
                !nerv_buffer_append(&object->payload, &pair, sizeof pair, err))
                return false;
        }
    }
    return nerv_spread_posterior(object, err);
}

/* Takes the numbers up to the end of the line, a ";" or a "]". */
static bool parse_row(nerv_object *object, char **text, nerv_error *err) {
    int64_t count = 0;
    for (double value; **text && **text != ']' && !accept(text, ';'); count++)
        if (!parse_number(&value, text, err) || !nerv_buffer_append(&object->payload, &value, sizeof value, err))
            return false;
    if (count == 0) return true;
    if (object->nrow > 0 && count != object->ncol)
        return nerv_fail(err, "row %" PRId64 " has %" PRId64 " values where the rows before it have %" PRId64,
                         object->nrow, count, object->ncol);
    object->nrow++;
    object->ncol = count;
    return true;
}

/* Moves to the next line that has anything on it, unless this one still has. */
static bool find_text(char **text, nerv_object *object, nerv_input *in, const char *needed, nerv_error *err) {
    while (*text && **text == '\0')
        if (!nerv_read_line(text, &object->scratch, in, err)) return false;
    return *text || nerv_fail(err, "the data ends where %s is needed", needed);
}

static bool parse_matrix(nerv_object *object, char *text, nerv_input *in, nerv_error *err) {
    object->type = NERV_DOUBLE;
    if (!find_text(&text, object, in, "a matrix", err)) return false;
    if (!accept(&text, '[')) return fail_found(text, "the \"[\" of a matrix", err);
    while (!accept(&text, ']'))
        if (!find_text(&text, object, in, "the \"]\" of a matrix", err) || !parse_row(object, &text, err)) return false;
    return *text == '\0' || fail_found(text, "the end of the line", err);
}

bool nerv_read_text_object(nerv_object *object, nerv_input *in, nerv_content content, nerv_error *err) {
    char *text, nothing[] = "";
    if (!nerv_read_line(&text, &object->scratch, in, err)) return false;
    if (!text) text = nothing; /* a last line may hold a key alone */
    switch (content) {
    case NERV_CONTENT_ALIGNMENT: return parse_alignment(object, text, err);
    case NERV_CONTENT_POSTERIOR: return parse_posterior(object, text, err);
    default: return parse_matrix(object, text, in, err);
    }
}

/* ---- Writing ---- */

enum { FLOAT_DIGITS = 7 }; /* as Kaldi prints */

static bool put_text(nerv_buffer *out, const char *text, nerv_error *err) {
    return nerv_buffer_append(out, text, (int64_t)strlen(text), err);
}

/* In full, or else as a float. */
static bool put_number(nerv_buffer *out, double value, bool exact, nerv_error *err) {
    if (!nerv_buffer_reserve(out, NERV_DECIMAL_BYTES, err)) return false;
    if (isnan(value)) value = NAN; /* without a sign */
    char *text = out->data + out->size;
    text = exact ? nerv_format_double(text, value) : nerv_format_float(text, (float)value, FLOAT_DIGITS);
    *text++ = ' ';
    out->size = text - out->data;
    return true;
}

static bool put_elements(nerv_buffer *out, const nerv_matrix *m, const char *before_row, bool exact, nerv_error *err) {
    bool ok = true;
    for (int64_t i = 0; ok && m->ncol > 0 && i < m->nrow; i++) {
        ok = put_text(out, before_row, err);
        for (int64_t j = 0; ok && j < m->ncol; j++) ok = put_number(out, nerv_element(m, i, j), exact, err);
    }
    return ok;
}

static bool put_posterior(nerv_buffer *out, const nerv_matrix *m, nerv_error *err) {
    bool ok = true;
    for (int64_t i = 0; ok && i < m->nrow; i++) {
        ok = put_text(out, "[ ", err);
        for (int64_t j = 0; ok && j < m->ncol; j += 2)
            if (nerv_element(m, i, j) >= 0)
                ok = put_number(out, nerv_element(m, i, j), true, err) &&
                     put_number(out, nerv_element(m, i, j + 1), false, err);
        ok = ok && put_text(out, "] ", err);
    }
    return ok;
}

bool nerv_encode_text(nerv_buffer *out, const nerv_matrix *m, nerv_content content, nerv_error *err) {
    if (content == NERV_CONTENT_ALIGNMENT) return put_elements(out, m, "", true, err) && put_text(out, "\n", err);
    if (content == NERV_CONTENT_POSTERIOR) return put_posterior(out, m, err) && put_text(out, "\n", err);
    bool one_line = content == NERV_CONTENT_VECTOR || nerv_is_empty(m);
    return put_text(out, one_line ? " [ " : " [", err) &&
           put_elements(out, m, one_line ? "" : "\n  ", m->type != NERV_FLOAT, err) && put_text(out, "]\n", err);
}
