/* Bytes in the forms that a web page embeds them in. */
#include "lua/handle.h"
#include "lua/state.h"

#include <resolv.h>
#include <zlib.h>

static const unsigned char *bytes_argument(lua_State *L, size_t *size) {
    if (lua_type(L, 1) != LUA_TSTRING) nerv_lua_reject(L, 1, "the data", "a string");
    return (const unsigned char *)lua_tolstring(L, 1, size);
}

/* deflate(bytes): a zlib stream, made for speed. */
static int l_deflate(lua_State *L) {
    size_t size;
    const unsigned char *bytes = bytes_argument(L, &size);
    uLongf room = compressBound(size);
    Bytef *packed = lua_newuserdata(L, room);
    if (compress2(packed, &room, bytes, size, Z_BEST_SPEED) != Z_OK) nerv_lua_raise(L, "out of memory");
    lua_pushlstring(L, (const char *)packed, room);
    return 1;
}

static int l_base64(lua_State *L) {
    size_t size;
    const unsigned char *bytes = bytes_argument(L, &size);
    size_t length = (size + 2) / 3 * 4;
    char *text = lua_newuserdata(L, length + 1);
    b64_ntop(bytes, size, text, length + 1);
    lua_pushlstring(L, text, length);
    return 1;
}

void nerv_lua_open_encodings(lua_State *L) {
    static const luaL_Reg functions[] = {{"deflate", l_deflate}, {"base64", l_base64}, {NULL, NULL}};
    nerv_lua_set_functions(L, functions);
}
