/* The binding of json-c. A Lua module such as cjson would not do: it takes Lua's functions from the program, and one
 * that embeds us has none, or those of another Lua. */
#include "lua/handle.h"
#include "lua/state.h"

#include <json.h>
#include <limits.h>
#include <math.h>

/* json-c's memory, which the collector frees if an error cuts a call short. */
typedef struct {
    json_tokener *tokener;
    json_object *value;
} codec;

static void release(void *handle) {
    codec *c = handle;
    if (c->tokener) json_tokener_free(c->tokener);
    json_object_put(c->value);
}

static const nerv_handle_type CODEC = {"a JSON codec", sizeof(codec), release};

static json_object *hold(codec *c, json_object *value) {
    json_object_put(c->value);
    return c->value = value;
}

static void push_value(lua_State *L, json_object *value) {
    luaL_checkstack(L, LUA_MINSTACK, "nesting");
    switch (json_object_get_type(value)) {
    case json_type_null: lua_pushlightuserdata(L, NULL); break;
    case json_type_boolean: lua_pushboolean(L, json_object_get_boolean(value)); break;
    case json_type_string:
        lua_pushlstring(L, json_object_get_string(value), (size_t)json_object_get_string_len(value));
        break;
    case json_type_array:
        lua_createtable(L, (int)json_object_array_length(value), 0);
        for (size_t i = 0; i < json_object_array_length(value); i++) {
            push_value(L, json_object_array_get_idx(value, i));
            lua_rawseti(L, -2, (int)i + 1);
        }
        break;
    case json_type_object: {
        lua_createtable(L, 0, json_object_object_length(value));
        json_object_object_foreach(value, key, member) {
            push_value(L, member);
            lua_setfield(L, -2, key);
        }
        break;
    }
    default:
        if (!isfinite(json_object_get_double(value))) luaL_error(L, "a number is not finite");
        lua_pushnumber(L, json_object_get_double(value));
    }
}

static const char *check_text(lua_State *L, int *length) {
    if (lua_type(L, 2) != LUA_TSTRING || lua_objlen(L, 2) >= INT_MAX) nerv_lua_reject(L, 2, "the text", "a string");
    *length = (int)lua_objlen(L, 2);
    return lua_tostring(L, 2);
}

/* codec:decode(text) -> its value, in which null is json_null */
static int l_decode(lua_State *L) {
    codec *c = nerv_lua_handle(L, 1, &CODEC);
    int length;
    const char *text = check_text(L, &length);
    json_tokener_reset(c->tokener);
    hold(c, json_tokener_parse_ex(c->tokener, text, length + 1)); /* the zero byte ends a bare number */
    enum json_tokener_error error = json_tokener_get_error(c->tokener);
    int end = (int)json_tokener_get_parse_end(c->tokener);
    if (error != json_tokener_success || end < length)
        luaL_error(L, "%s at byte %d", json_tokener_error_desc(error ? error : json_tokener_error_parse_unexpected),
                   end + 1);
    push_value(L, c->value);
    hold(c, NULL);
    return 1;
}

/* codec:quote(text) -> the string as JSON writes it */
static int l_quote(lua_State *L) {
    codec *c = nerv_lua_handle(L, 1, &CODEC);
    int length;
    const char *text = check_text(L, &length);
    if (!hold(c, json_object_new_string_len(text, length)) || !(text = json_object_to_json_string(c->value)))
        nerv_lua_raise(L, "out of memory");
    lua_pushstring(L, text);
    hold(c, NULL);
    return 1;
}

/* json_codec(depth) -> a codec for texts that nest at most so deep */
static int l_json_codec(lua_State *L) {
    int depth = (int)nerv_lua_integer_in(L, 1, "the depth", 1, LUAI_MAXCSTACK / 4);
    codec *c = nerv_lua_push_handle(L, &CODEC);
    if (!(c->tokener = json_tokener_new_ex(depth))) nerv_lua_raise(L, "out of memory");
    json_tokener_set_flags(c->tokener, JSON_TOKENER_STRICT);
    return 1;
}

void nerv_lua_open_json(lua_State *L) {
    nerv_lua_define_handle(L, &CODEC, (const luaL_Reg[]){{"decode", l_decode}, {"quote", l_quote}, {NULL, NULL}});
    nerv_lua_set_functions(L, (const luaL_Reg[]){{"json_codec", l_json_codec}, {NULL, NULL}});
    lua_pushlightuserdata(L, NULL);
    lua_setfield(L, -2, "json_null");
}
