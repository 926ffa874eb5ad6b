/* The C half of nerv.LanguageModel and nerv.Decoder: n-gram models, graphs and searches. */
#include "lua/speech.h"
#include "speech/decoder/arpa.h"
#include "speech/decoder/search.h"

#include <math.h>
#include <string.h>

enum { MOST_HYPOTHESES = 1 << 24, FIELDS_PER_ARC = 4 };

typedef struct {
    nerv_search search;
    nerv_buffer marks;   /* of the result being read */
    nerv_mark last_word; /* the end of the last partial result */
    bool failed;
} search_state;

static void release_ngrams(void *model) { nerv_ngrams_free(model); }
static void release_graph(void *graph) { nerv_graph_free(graph); }

static void release_search(void *handle) {
    search_state *state = handle;
    nerv_search_free(&state->search);
    nerv_buffer_free(&state->marks);
    state->failed = true;
}

static const nerv_handle_type ngrams_handle = {"an n-gram model", sizeof(nerv_ngrams), release_ngrams};
static const nerv_handle_type graph_handle = {"a search graph", sizeof(nerv_graph), release_graph};
static const nerv_handle_type search_handle = {"a search", sizeof(search_state), release_search};

static int32_t integer_at(lua_State *L, int list, int32_t place) {
    lua_rawgeti(L, list, place + 1);
    int32_t value = (int32_t)nerv_lua_integer_in(L, lua_gettop(L), "an entry", INT32_MIN, INT32_MAX);
    lua_pop(L, 1);
    return value;
}

static double finite_number(lua_State *L, int index, const char *name) {
    double value = nerv_lua_number(L, index, name);
    if (!(fabs(value) <= 1e6)) nerv_lua_reject(L, index, name, "a number from -1e6 to 1e6");
    return value;
}

/* ---- N-grams ---- */

static int l_read_arpa(lua_State *L) {
    const char *name = nerv_lua_c_string(L, 1, "path");
    NERV_ONCE(L, nerv_read_arpa(nerv_lua_push_handle(L, &ngrams_handle), nerv_lua_host(L), name, &err));
    return 1;
}

/* restore_ngrams(order, words, table) */
static int l_restore_ngrams(lua_State *L) {
    int order = (int)nerv_lua_integer_in(L, 1, "the order", 1, NERV_MAX_ORDER);
    const char *words = nerv_lua_c_string(L, 2, "the vocabulary");
    const nerv_matrix *table = nerv_lua_host_matrix(L, 3, "the table", NERV_INT);
    NERV_ONCE(L, nerv_ngrams_restore(nerv_lua_push_handle(L, &ngrams_handle), order, words, table, &err));
    return 1;
}

/* ngrams:parts(): the order, the list of words, the table, and the number of <unk> or nil. Word i is words[i + 1]. */
static int l_parts(lua_State *L) {
    const nerv_ngrams *model = nerv_lua_handle(L, 1, &ngrams_handle);
    lua_pushinteger(L, model->order);
    lua_createtable(L, model->words.count, 0);
    for (int32_t word = 0; word < model->words.count; word++) {
        lua_pushstring(L, nerv_name(&model->words, word));
        lua_rawseti(L, -2, word + 1);
    }
    nerv_lua_push_view(L, &model->table);
    if (model->unknown == NERV_NO_WORD) return 3;
    lua_pushinteger(L, model->unknown);
    return 4;
}

static int l_find_word(lua_State *L) {
    const nerv_ngrams *model = nerv_lua_handle(L, 1, &ngrams_handle);
    int32_t word = nerv_names_find(&model->words, nerv_lua_c_string(L, 2, "the word"));
    lua_pushnil(L);
    if (word != NERV_NO_WORD) lua_pushinteger(L, word);
    return 1;
}

/* ngrams:score(numbers, sentence): the log-probability of the words, as a sentence or by themselves. */
static int l_score(lua_State *L) {
    const nerv_ngrams *model = nerv_lua_handle(L, 1, &ngrams_handle);
    bool sentence = nerv_lua_flag(L, 3, "sentence");
    nerv_ngram_context context = sentence ? nerv_first_context(model) : nerv_empty_context();
    double sum = 0;
    for (int32_t i = 0, count = nerv_lua_list_length(L, 2, "words"); i < count; i++)
        sum += nerv_ngrams_advance(model, &context, integer_at(L, 2, i));
    if (sentence && model->end != NERV_NO_WORD) sum += nerv_ngrams_advance(model, &context, model->end);
    lua_pushnumber(L, sum);
    return 1;
}

/* ---- Graphs ---- */

/* search_graph(token_count, arcs, lookahead, lm_words), where `arcs` lists the fields of each nerv_arc in turn. */
static int l_search_graph(lua_State *L) {
    lua_settop(L, 4);
    nerv_graph *graph = nerv_lua_push_handle(L, &graph_handle);
    graph->token_count = (int32_t)nerv_lua_integer_in(L, 1, "the number of tokens", 1, INT32_MAX);
    graph->arc_count = nerv_lua_list_length(L, 2, "arcs") / FIELDS_PER_ARC;
    graph->node_count = nerv_lua_list_length(L, 3, "lookahead");
    graph->word_count = nerv_lua_list_length(L, 4, "lm_words");
    NERV_ONCE(L, nerv_graph_allocate(graph, &err));
    for (int32_t i = 0, at = 0; i < graph->arc_count; i++, at += FIELDS_PER_ARC)
        graph->arcs[i] = (nerv_arc){integer_at(L, 2, at), integer_at(L, 2, at + 1), integer_at(L, 2, at + 2),
                                    integer_at(L, 2, at + 3)};
    for (int32_t node = 0; node < graph->node_count; node++) {
        lua_rawgeti(L, 3, node + 1);
        graph->lookahead[node] = (float)finite_number(L, lua_gettop(L), "a lookahead");
        lua_pop(L, 1);
    }
    for (int32_t word = 0; word < graph->word_count; word++) graph->lm_words[word] = integer_at(L, 4, word);
    NERV_ONCE(L, nerv_graph_complete(graph, &err));
    return 1;
}

/* ---- Searches ---- */

#define FIELD(name) L, nerv_lua_field(L, 3, name), name

/* start_search(graph, ngrams or nil, options) */
static int l_start_search(lua_State *L) {
    lua_settop(L, 3);
    const nerv_graph *graph = nerv_lua_handle(L, 1, &graph_handle);
    const nerv_ngrams *lm = lua_isnil(L, 2) ? NULL : nerv_lua_handle(L, 2, &ngrams_handle);
    nerv_search_options options;
    options.beam = (int32_t)nerv_lua_integer_in(FIELD("beam"), 1, MOST_HYPOTHESES);
    options.rivals = (int32_t)nerv_lua_integer_in(FIELD("rivals"), 1, MOST_HYPOTHESES);
    options.threshold = fmax(nerv_lua_number(FIELD("threshold")), 0);
    options.max_delay = nerv_lua_integer_in(FIELD("max_delay"), 0, INT32_MAX);
    options.lm_weight = finite_number(FIELD("lm_weight"));
    options.word_bonus = finite_number(FIELD("word_bonus"));
    options.unknown_penalty = finite_number(FIELD("unknown_penalty"));
    search_state *state = nerv_lua_push_handle(L, &search_handle);
    lua_createtable(L, 2, 0); /* keeps what the search borrows alive */
    for (int index = 1; index <= 2; index++) {
        lua_pushvalue(L, index);
        lua_rawseti(L, -2, index);
    }
    lua_setfenv(L, -2);
    NERV_ONCE(L, nerv_search_start(&state->search, graph, lm, &options, &err));
    return 1;
}

static search_state *live_search(lua_State *L) {
    search_state *state = nerv_lua_handle(L, 1, &search_handle);
    if (state->failed) nerv_lua_raise(L, "the search has ended or failed; a new one is needed");
    return state;
}

static void set_field(lua_State *L, const char *name, double value) {
    lua_pushnumber(L, value);
    lua_setfield(L, -2, name);
}

/* Pushes the marks as a list of tables, and empties the buffer. */
static void push_marks(lua_State *L, nerv_buffer *buffer) {
    int count = (int)(buffer->size / (int64_t)sizeof(nerv_mark));
    lua_createtable(L, count, 0);
    for (int i = 0; i < count; i++) {
        nerv_mark mark = ((const nerv_mark *)buffer->data)[i];
        lua_createtable(L, 0, 5);
        set_field(L, "token", mark.token);
        set_field(L, "word", mark.word);
        set_field(L, "start", (double)mark.start);
        set_field(L, "stop", (double)mark.stop);
        set_field(L, "peak", mark.peak);
        lua_rawseti(L, -2, i + 1);
    }
    buffer->size = 0;
}

/* search:advance(scores): the marks that have been settled. */
static int l_advance(lua_State *L) {
    search_state *state = live_search(L);
    const nerv_matrix *scores = nerv_lua_host_matrix(L, 2, "scores", NERV_FLOAT);
    state->failed = true;
    NERV_ONCE(L, nerv_search_advance(&state->search, scores, &err));
    state->failed = false;
    push_marks(L, &state->search.settled);
    return 1;
}

/* search:conclude(ended): the number of results. */
static int l_conclude(lua_State *L) {
    nerv_search *search = &live_search(L)->search;
    NERV_ONCE(L, nerv_search_conclude(search, nerv_lua_flag(L, 2, "ended"), &err));
    lua_pushnumber(L, (double)nerv_hypothesis_count(&search->results));
    return 1;
}

/* search:result(rank): its unsettled marks, and its score. */
static int l_result(lua_State *L) {
    search_state *state = live_search(L);
    const nerv_buffer *results = &state->search.results;
    int64_t rank = nerv_lua_integer_in(L, 2, "the rank", 1, nerv_hypothesis_count(results));
    nerv_hypothesis result = nerv_hypotheses(results)[rank - 1];
    state->marks.size = 0;
    NERV_ONCE(L, nerv_trail_read(&state->marks, &state->search.trail, &result.mark, &err));
    push_marks(L, &state->marks);
    lua_pushnumber(L, result.score);
    return 2;
}

/* search:partial(known): the best hypothesis's unsettled marks up to its last whole word, and its score. If those
 * of the last call are `known` and still hold, nil stands in their place. */
static int l_partial(lua_State *L) {
    search_state *state = live_search(L);
    const nerv_hypothesis *best = nerv_hypotheses(&state->search.beam);
    const nerv_mark *found = nerv_last_word(&state->search.trail, &best->mark, INT64_MAX);
    nerv_mark last = found ? *found : (nerv_mark){0};
    bool holds = nerv_lua_flag(L, 2, "known") && memcmp(&last, &state->last_word, sizeof last) == 0; /* NOLINT */
    state->last_word = last;
    state->marks.size = 0;
    if (holds) {
        lua_pushnil(L);
    } else {
        if (found) NERV_ONCE(L, nerv_trail_read(&state->marks, &state->search.trail, found, &err));
        push_marks(L, &state->marks);
    }
    lua_pushnumber(L, best->score);
    return 2;
}

/* search:close(): frees it now, since the collector does not know how large it is. */
static int l_close(lua_State *L) {
    release_search(nerv_lua_handle(L, 1, &search_handle));
    return 0;
}

void nerv_lua_open_decoder(lua_State *L) {
    static const luaL_Reg ngram_methods[] = {
        {"parts", l_parts}, {"find", l_find_word}, {"score", l_score}, {NULL, NULL}};
    static const luaL_Reg search_methods[] = {{"advance", l_advance}, {"conclude", l_conclude}, {"result", l_result},
                                              {"partial", l_partial}, {"close", l_close},       {NULL, NULL}};
    static const luaL_Reg functions[] = {
        {"read_arpa", l_read_arpa},
        {"restore_ngrams", l_restore_ngrams},
        {"search_graph", l_search_graph},
        {"start_search", l_start_search},
        {NULL, NULL},
    };
    nerv_lua_define_handle(L, &ngrams_handle, ngram_methods);
    nerv_lua_define_handle(L, &graph_handle, NULL);
    nerv_lua_define_handle(L, &search_handle, search_methods);
    nerv_lua_set_functions(L, functions);
}
