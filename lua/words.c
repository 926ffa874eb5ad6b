/* Texts as lists of words, and the edit distance between two of those. */
#include "lua/speech.h"
#include "speech/edit_distance.h"
#include "speech/io/lines.h"

static bool starts_word(const char *text, size_t at) {
    return !nerv_is_blank(text[at]) && (at == 0 || nerv_is_blank(text[at - 1]));
}

/* words(text): what lies between its spaces and tabs. */
static int l_words(lua_State *L) {
    if (lua_type(L, 1) != LUA_TSTRING) nerv_lua_reject(L, 1, "the text", "a string");
    size_t size;
    const char *text = lua_tolstring(L, 1, &size);
    int count = 0;
    for (size_t at = 0; at < size; at++) count += starts_word(text, at);
    lua_createtable(L, count, 0);
    size_t end = 0;
    for (int number = 1; number <= count; number++) {
        while (nerv_is_blank(text[end])) end++;
        size_t start = end;
        while (end < size && !nerv_is_blank(text[end])) end++;
        lua_pushlstring(L, text + start, end - start);
        lua_rawseti(L, -2, number);
    }
    return 1;
}

/* Pushes a list of words as numbers. The table at `numbers` remembers them; new words get unused ones from `first`. */
static const int32_t *push_numbered(lua_State *L, int list, int count, int numbers, int first) {
    int32_t *numbered = lua_newuserdata(L, count * sizeof *numbered);
    for (int i = 0; i < count; i++) {
        lua_rawgeti(L, list, i + 1);
        lua_rawget(L, numbers);
        numbered[i] = lua_isnil(L, -1) ? first + i : (int32_t)lua_tointeger(L, -1);
        lua_pop(L, 1);
        if (numbered[i] != first + i) continue;
        lua_rawgeti(L, list, i + 1);
        lua_pushinteger(L, numbered[i]);
        lua_rawset(L, numbers);
    }
    return numbered;
}

/* count_edits(reference, hypothesis): insertions, deletions and substitutions between two lists. */
static int l_count_edits(lua_State *L) {
    enum { REFERENCE = 1, HYPOTHESIS, NUMBERS };
    int spoken = nerv_lua_list_length(L, REFERENCE, "reference");
    int heard = nerv_lua_list_length(L, HYPOTHESIS, "hypothesis");
    lua_settop(L, HYPOTHESIS);
    lua_createtable(L, 0, spoken);
    const int32_t *reference = push_numbered(L, REFERENCE, spoken, NUMBERS, 0);
    const int32_t *hypothesis = push_numbered(L, HYPOTHESIS, heard, NUMBERS, spoken);
    nerv_edits edits;
    NERV_TRY(L, nerv_count_edits(&edits, reference, spoken, hypothesis, heard, &err));
    lua_pushinteger(L, edits.insertions);
    lua_pushinteger(L, edits.deletions);
    lua_pushinteger(L, edits.substitutions);
    return 3;
}

void nerv_lua_open_words(lua_State *L) {
    nerv_lua_set_functions(L, (const luaL_Reg[]){{"words", l_words}, {"count_edits", l_count_edits}, {NULL, NULL}});
}
