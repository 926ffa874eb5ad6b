/* The C half of nerv.Layout. */
#include "lua/fields.h"
#include "lua/handle.h"
#include "lua/state.h"

static void release(void *layout) { nerv_layout_release(layout); }

static const nerv_handle_type layout_type = {"nerv.layout", sizeof(nerv_layout), release};

const nerv_layout *nerv_lua_layout_field(lua_State *L, int table, const char *name) {
    return nerv_lua_handle(L, nerv_lua_field(L, table, name), &layout_type);
}

/* new_layout(place, capacity, slots, longest, gap) -> handle, rows, a matrix that holds 1 / frames */
static int l_new(lua_State *L) {
    nerv_device *device = nerv_lua_device(L, 1);
    int64_t capacity = nerv_lua_integer(L, 2, "the frames"), slots = nerv_lua_integer(L, 3, "the slots");
    int64_t longest = nerv_lua_integer(L, 4, "the longest length"), gap = nerv_lua_integer(L, 5, "the gap");
    nerv_layout *layout = nerv_lua_push_handle(L, &layout_type);
    NERV_TRY(L, nerv_layout_create(layout, device, capacity, slots, longest, gap, &err));
    lua_pushinteger(L, layout->rows);
    nerv_matrix share = nerv_block(&layout->table, 0, 1, 0, 1);
    nerv_lua_push_view(L, &share);
    return 3;
}

/* set_layout(handle, lengths) */
static int l_set(lua_State *L) {
    const nerv_layout *layout = nerv_lua_handle(L, 1, &layout_type);
    nerv_lua_check_table(L, 2, "the list of lengths");
    int count = (int)lua_objlen(L, 2);
    int64_t *lengths = lua_newuserdata(L, (size_t)count * sizeof *lengths);
    for (int i = 0; i < count; i++) {
        lua_rawgeti(L, 2, i + 1);
        lengths[i] = nerv_lua_integer(L, lua_gettop(L), "a length");
        lua_pop(L, 1);
    }
    NERV_TRY(L, nerv_layout_set(layout, lengths, count, &err));
    return 0;
}

/* repack(handle, "pad" | "unpad" | "clear", padded [, tight]) */
static int l_repack(lua_State *L) {
    static const char *const actions[] = {"pad", "unpad", "clear", NULL};
    nerv_repack_args args;
    args.layout = nerv_lua_handle(L, 1, &layout_type);
    args.action = (nerv_repacking)nerv_lua_choice(L, 2, "the action", actions, -1);
    args.padded = nerv_lua_matrix(L, 3, "the padded matrix");
    args.tight = nerv_lua_opt_matrix(L, 4, "the tight matrix");
    NERV_TRY(L, nerv_repack(&args, &err));
    return 0;
}

void nerv_lua_open_layouts(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"new_layout", l_new}, {"set_layout", l_set}, {"repack", l_repack}, {NULL, NULL}};
    nerv_lua_define_handle(L, &layout_type, NULL);
    nerv_lua_set_functions(L, functions);
}
