/* Reads JSON into Lua's values. It is our own because an embedded state can load no Lua module that counts on
 * finding Lua's functions in the program, as cjson does. */
#include "lua/state.h"

#include <string.h>

enum { HIGH_SURROGATE = 0xd800, LOW_SURROGATE = 0xdc00, SURROGATE_COUNT = 0x400 };

typedef struct {
    lua_State *L;
    const char *start, *at; /* a zero byte ends the text, and no rule passes one */
    int64_t depth_left;
} parser;

__attribute__((noreturn)) static void fail(const parser *p, const char *needed) {
    lua_pushfstring(p->L, "%s is needed at byte %f", needed, (lua_Number)(p->at - p->start + 1));
    lua_error(p->L);
    __builtin_unreachable();
}

static void skip_space(parser *p) {
    while (*p->at == ' ' || *p->at == '\t' || *p->at == '\n' || *p->at == '\r') p->at++;
}

/* Passes `text` if it comes next. */
static bool accept(parser *p, const char *text) {
    size_t length = strlen(text);
    if (strncmp(p->at, text, length) != 0) return false;
    p->at += length;
    return true;
}

static bool accept_mark(parser *p, const char *mark) {
    skip_space(p);
    return accept(p, mark);
}

static void pass_digits(parser *p) {
    if (*p->at < '0' || *p->at > '9') fail(p, "a digit");
    while (*p->at >= '0' && *p->at <= '9') p->at++;
}

/* Lua's own conversion rounds correctly, in any locale. */
static void push_number(parser *p) {
    const char *first = p->at;
    accept(p, "-");
    if (!accept(p, "0")) pass_digits(p);
    if (accept(p, ".")) pass_digits(p);
    if (accept(p, "e") || accept(p, "E")) {
        if (!accept(p, "+")) accept(p, "-");
        pass_digits(p);
    }
    lua_pushlstring(p->L, first, (size_t)(p->at - first));
    if (!lua_isnumber(p->L, -1)) fail(p, "a shorter number");
    lua_pushnumber(p->L, lua_tonumber(p->L, -1));
    lua_replace(p->L, -2);
}

static uint32_t read_code_unit(parser *p) {
    static const char digits[] = "0123456789abcdef0123456789ABCDEF";
    uint32_t unit = 0;
    for (int i = 0; i < 4; i++, p->at++) {
        const char *digit = memchr(digits, *p->at, sizeof digits - 1);
        if (!digit) fail(p, "a hexadecimal digit");
        unit = unit * 16 + (uint32_t)(digit - digits) % 16;
    }
    return unit;
}

static uint32_t read_code_point(parser *p) {
    uint32_t first = read_code_unit(p);
    if (first - HIGH_SURROGATE >= 2 * SURROGATE_COUNT) return first;
    uint32_t second = first < LOW_SURROGATE && accept(p, "\\u") ? read_code_unit(p) : 0;
    if (second - LOW_SURROGATE >= SURROGATE_COUNT) fail(p, "a whole surrogate pair");
    return 0x10000 + (first - HIGH_SURROGATE) * SURROGATE_COUNT + (second - LOW_SURROGATE);
}

static void add_utf8(luaL_Buffer *text, uint32_t point) {
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int following = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    luaL_addchar(text, leads[following] | point >> 6 * following);
    while (following-- > 0) luaL_addchar(text, 0x80 | (point >> 6 * following & 0x3f));
}

static void add_escape(luaL_Buffer *text, parser *p) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, *p->at, sizeof letters - 1);
    if (!letter && *p->at != 'u') fail(p, "an escape");
    p->at++;
    add_utf8(text, letter ? (uint32_t)meanings[letter - letters] : read_code_point(p));
}

/* After the opening quote. Inlined, its buffer would lie on the stack once for each level of nesting. */
__attribute__((noinline)) static void push_string(parser *p) {
    luaL_Buffer text;
    luaL_buffinit(p->L, &text);
    for (;;) {
        size_t plain = strcspn(p->at, "\"\\");
        luaL_addlstring(&text, p->at, plain);
        p->at += plain;
        if (accept(p, "\"")) break;
        if (!accept(p, "\\")) fail(p, "a closing quote");
        add_escape(&text, p);
    }
    luaL_pushresult(&text);
}

static void push_value(parser *p);

static void push_key(parser *p) {
    if (!accept_mark(p, "\"")) fail(p, "a key in quotes");
    push_string(p);
    if (!accept_mark(p, ":")) fail(p, "a colon");
}

/* After the opening bracket. */
static void push_table(parser *p, bool is_list) {
    const char *closing = is_list ? "]" : "}";
    if (p->depth_left-- == 0 || !lua_checkstack(p->L, LUA_MINSTACK)) fail(p, "less nesting");
    lua_newtable(p->L);
    for (int64_t count = 0; !accept_mark(p, closing); count++) {
        if (count > 0 && !accept(p, ",")) fail(p, is_list ? "a comma or ]" : "a comma or }");
        if (is_list)
            lua_pushnumber(p->L, (lua_Number)(count + 1));
        else
            push_key(p);
        push_value(p);
        lua_rawset(p->L, -3);
    }
    p->depth_left++;
}

static void push_value(parser *p) {
    skip_space(p);
    if (accept(p, "\""))
        push_string(p);
    else if (*p->at == '-' || (*p->at >= '0' && *p->at <= '9'))
        push_number(p);
    else if (accept(p, "[") || accept(p, "{"))
        push_table(p, p->at[-1] == '[');
    else if (accept(p, "true"))
        lua_pushboolean(p->L, true);
    else if (accept(p, "false"))
        lua_pushboolean(p->L, false);
    else if (accept(p, "null"))
        lua_pushlightuserdata(p->L, NULL);
    else
        fail(p, "a value");
}

/* parse_json(text, depth): its value, in which tables nest at most so deep and null is json_null. */
static int l_parse_json(lua_State *L) {
    if (lua_type(L, 1) != LUA_TSTRING) nerv_lua_reject(L, 1, "the text", "a string");
    const char *text = lua_tostring(L, 1);
    parser p = {L, text, text, nerv_max(0, nerv_lua_integer(L, 2, "the depth"))};
    push_value(&p);
    skip_space(&p);
    if (p.at != text + lua_objlen(L, 1)) fail(&p, "the end");
    return 1;
}

void nerv_lua_open_json(lua_State *L) {
    static const luaL_Reg functions[] = {{"parse_json", l_parse_json}, {NULL, NULL}};
    nerv_lua_set_functions(L, functions);
    lua_pushlightuserdata(L, NULL);
    lua_setfield(L, -2, "json_null");
}
