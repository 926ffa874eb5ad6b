/* How matrices are made, tied to their classes, and collected. */
#include "lua/state.h"

#include <math.h>

/* Bounds on the garbage that may gather between collections. The host's stays in the cache if Lua's heap is small
 * enough for frequent collections to be cheap. A GPU's ops take less time than a collection, so it needs room for a
 * few dozen matrices of the size at hand. */
static const double HOST_GARBAGE_BYTES = 16 << 20, HOST_GARBAGE_LIMIT = 64 << 20;
static const double GPU_GARBAGE_BYTES = 256 << 20, GPU_GARBAGE_LIMIT = 2e9;

static nerv_lua_place *place_of(lua_State *L, const nerv_device *device) {
    nerv_lua_place *places = nerv_lua_state_of(L)->places;
    return &places[device == places[NERV_HOST].device ? NERV_HOST : NERV_COMPUTE];
}

/* Lua sees only a matrix's few bytes of userdata, so native bytes drive its collector. The allowance grows with
 * Lua's heap, which keeps the collections' share of the time bounded. */
void nerv_lua_collect_if_due(lua_State *L, const nerv_device *device, double wanted_bytes) {
    nerv_lua_place *place = place_of(L, device);
    const int64_t *live = &nerv_info(place->device)->live_bytes;
    place->settled_bytes = nerv_min(place->settled_bytes, *live);
    double grown = (double)(*live - place->settled_bytes) + wanted_bytes;
    if (grown <= HOST_GARBAGE_BYTES) return;
    double heap_bytes = 1024.0 * lua_gc(L, LUA_GCCOUNT, 0);
    double allowance = nerv_is_host(place->device) ? fmin(16 * heap_bytes, HOST_GARBAGE_LIMIT)
                                                   : fmax(fmax(GPU_GARBAGE_BYTES, (double)place->settled_bytes / 2),
                                                          fmin(32 * wanted_bytes, GPU_GARBAGE_LIMIT));
    if (grown <= fmax(allowance, 4 * heap_bytes)) return;
    lua_gc(L, LUA_GCCOLLECT, 0);
    place->settled_bytes = *live;
}

/* Pushes an object that holds nothing yet. */
static nerv_lua_object *push_object(lua_State *L, const nerv_lua_place *place, nerv_type type) {
    if (!place->classes[type]) nerv_lua_raise(L, "the matrix classes are not loaded; require \"nerv\" first");
    nerv_lua_object *object = lua_newuserdata(L, sizeof *object);
    *object = (nerv_lua_object){0};
    lua_rawgeti(L, LUA_REGISTRYINDEX, place->classes[type]);
    lua_setmetatable(L, -2);
    return object;
}

const nerv_matrix *nerv_lua_push_matrix(lua_State *L, nerv_device *device, nerv_type type, int64_t nrow, int64_t ncol) {
    nerv_lua_collect_if_due(L, device, (double)nrow * (double)ncol * (double)nerv_type_size(type));
    nerv_lua_object *object = push_object(L, place_of(L, device), type);
    NERV_TRY(L, nerv_alloc(&object->m, device, type, nrow, ncol, &err));
    object->tag = NERV_MATRIX_TAG;
    return &object->m;
}

const nerv_matrix *nerv_lua_push_view(lua_State *L, const nerv_matrix *view) {
    nerv_lua_object *object = push_object(L, place_of(L, view->device), view->type);
    object->m = *view;
    object->tag = NERV_MATRIX_TAG;
    nerv_retain(view);
    return &object->m;
}

static int l_gc(lua_State *L) {
    nerv_lua_object *object = nerv_lua_to_object(L, 1);
    if (!object) return 0;
    object->tag = 0;
    nerv_release(&object->m);
    return 0;
}

/* allocate(place, type, nrow, ncol) -> a matrix whose elements the caller must set */
static int l_allocate(lua_State *L) {
    nerv_type type = (nerv_type)nerv_lua_choice(L, 2, "the type", nerv_type_names, -1);
    int64_t nrow = nerv_lua_integer(L, 3, "the number of rows"), ncol = nerv_lua_integer(L, 4, "the number of columns");
    nerv_lua_push_matrix(L, nerv_lua_device(L, 1), type, nrow, ncol);
    return 1;
}

/* allocate_like(m [, nrow [, ncol]]) -> the same, of m's class and by default of its shape */
static int l_allocate_like(lua_State *L) {
    const nerv_matrix *m = &nerv_lua_self(L)->m;
    int64_t nrow = nerv_lua_opt_integer(L, 2, "the number of rows", m->nrow);
    int64_t ncol = nerv_lua_opt_integer(L, 3, "the number of columns", m->ncol);
    nerv_lua_push_matrix(L, m->device, m->type, nrow, ncol);
    return 1;
}

/* new_matrix(place, type, nrow, ncol) -> a matrix of zeros */
static int l_new_matrix(lua_State *L) {
    l_allocate(L);
    NERV_TRY(L, nerv_fill(nerv_lua_matrix(L, -1, "the new matrix"), 0, &err));
    return 1;
}

/* bind_class(place, type, class): makes `class` the metatable of such matrices */
static int l_bind_class(lua_State *L) {
    nerv_place place = nerv_lua_place_name(L, 1);
    int type = nerv_lua_choice(L, 2, "the type", nerv_type_names, -1);
    if (!lua_istable(L, 3)) nerv_lua_reject(L, 3, "the class", "a table");
    lua_settop(L, 3);
    nerv_lua_set_functions(L, (const luaL_Reg[]){{"__gc", l_gc}, {NULL, NULL}});
    nerv_lua_add_assignment(L);
    nerv_lua_state_of(L)->places[place].classes[type] = luaL_ref(L, LUA_REGISTRYINDEX);
    return 0;
}

void nerv_lua_open_matrices(lua_State *L) {
    static const luaL_Reg functions[] = {{"allocate", l_allocate},
                                         {"allocate_like", l_allocate_like},
                                         {"new_matrix", l_new_matrix},
                                         {"bind_class", l_bind_class},
                                         {NULL, NULL}};
    nerv_lua_set_functions(L, functions);
    nerv_lua_open_access(L);
    nerv_lua_open_ops(L);
    lua_newtable(L);
    nerv_lua_add_access_methods(L);
    nerv_lua_add_op_methods(L);
    lua_setfield(L, -2, "matrix_methods");
}
