/* This library links none of what it runs on. Linked, all their names would join the program's own, and a program's
 * own Lua would answer the calls that are meant for LuaJIT, even those of LuaJIT to itself. */
#include "capi/runtime.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static nerv_runtime runtime;

/* Now, since the name that we were loaded by may be relative to a working directory that will change. */
__attribute__((constructor)) static void find_folder(void) {
    Dl_info self;
    char *slash =
        dladdr(&runtime, &self) && realpath(self.dli_fname, runtime.folder) ? strrchr(runtime.folder, '/') : NULL;
    *(slash ? slash : runtime.folder) = '\0';
}

/* Where the program shows a Lua, a module has to look among its own libraries first. It then also passes over a
 * malloc of the program's, so modules free only what they have allocated. Sanitizers forbid it, so it is not the rule.
 */
static void *open_module(const char *path) {
    void *loaded = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    return loaded ? loaded
                  : dlopen(path, RTLD_NOW | RTLD_LOCAL | (dlsym(RTLD_DEFAULT, "lua_gettop") ? RTLD_DEEPBIND : 0));
}

static int l_load_module(lua_State *L) {
    void *module = open_module(runtime.lua_tolstring(L, 1, NULL));
    lua_CFunction opener = module ? (lua_CFunction)dlsym(module, runtime.lua_tolstring(L, 2, NULL)) : NULL;
    if (opener) {
        runtime.lua_pushcclosure(L, opener, 0);
        return 1;
    }
    runtime.lua_pushstring(L, NULL);
    runtime.lua_pushstring(L, dlerror());
    return 2;
}

static bool load_libraries(void) {
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/lua/5.1/nerv/libnerv-core.so", runtime.folder);
    if (!dlopen(path, RTLD_LAZY | RTLD_LOCAL)) return false; /* by itself, to keep the program's malloc and OpenMP */
    snprintf(path, sizeof path, "%s/lua/5.1/nerv/core.so", runtime.folder);
    void *binding = open_module(path); /* which brings LuaJIT */
#define FIND(name) &&(runtime.name = (__typeof__(name) *)dlsym(binding, #name))
    return binding NERV_LUA_FUNCTIONS(FIND);
#undef FIND
}

static void load(void) {
    runtime.load_module = l_load_module;
    if (!load_libraries())
        snprintf(runtime.failure, sizeof runtime.failure, "nerv is not wholly installed: %s", dlerror());
}

const nerv_runtime *nerv_load_runtime(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return &runtime;
}
