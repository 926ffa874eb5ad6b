/* Joins libFuzzer to the targets of tests/fuzz/init.lua. The compiler gives it the coverage of C, and a line hook
 * that of Lua. scripts/fuzz sets the environment. */
#include <lauxlib.h>
#include <lualib.h>
#include <sanitizer/lsan_interface.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

enum { RUN = 1, MUTATE }; /* where the target's functions lie on the stack */

static lua_State *lua;
static double cpu_seconds;

__attribute__((used, section("__libfuzzer_extra_counters"))) static uint8_t lua_edges[1 << 14];
static uintptr_t last_line;

/* Counts each step from one line to another. A file is known by the address of its name. */
static void count_edge(lua_State *L, lua_Debug *frame) {
    lua_getinfo(L, "S", frame);
    uintptr_t line = ((uintptr_t)frame->source * 4099 + frame->currentline) * 0x9e3779b97f4a7c15u >> 32;
    uint8_t *count = &lua_edges[(line ^ last_line >> 1) % sizeof lua_edges];
    *count += *count < UINT8_MAX;
    last_line = line;
}

/* LuaJIT's own allocator would hide its strings from AddressSanitizer. */
static void *allocate(void *context, void *block, size_t old_size, size_t size) {
    (void)context, (void)old_size;
    if (size > 0) return realloc(block, size);
    free(block);
    return NULL;
}

__attribute__((noreturn)) static void report(const char *finding, const char *detail) {
    fprintf(stderr, "%s: %s\n", finding, detail);
    abort();
}

/* Replaces the C library's, through which nerv runs every command. */
FILE *popen(const char *command, const char *modes) {
    (void)modes;
    report("the input ran a command", command);
}

static void call(int arguments, int results) {
    if (lua_pcall(lua, arguments, results, 0) != 0) report("the target failed", lua_tostring(lua, -1));
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    const char *seconds = getenv("NERV_FUZZ_SECONDS");
    cpu_seconds = seconds ? strtod(seconds, NULL) : 0;
    lua = lua_newstate(allocate, NULL);
    luaL_openlibs(lua);
    luaL_loadstring(lua, "return require('tests.fuzz').start(os.getenv('NERV_FUZZ_TARGET'))");
    call(0, 2);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    last_line = 0;
    lua_pushvalue(lua, RUN);
    lua_pushlstring(lua, (const char *)data, size);
    lua_sethook(lua, count_edge, LUA_MASKLINE, 0);
    call(1, 0);
    lua_sethook(lua, NULL, 0, 0);
    /* libFuzzer's own limit is on the wall clock. The signal makes it end well. */
    if (cpu_seconds > 0 && (double)clock() / CLOCKS_PER_SEC > cpu_seconds) {
        __lsan_do_leak_check();
        raise(SIGUSR1);
    }
    return 0;
}

/* A target may change an input by its structure. Where it declines, libFuzzer changes bytes. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    lua_pushvalue(lua, MUTATE);
    lua_pushlstring(lua, (const char *)data, size);
    lua_pushnumber(lua, seed);
    call(2, 1);
    size_t changed_size = 0;
    const char *changed = lua_tolstring(lua, -1, &changed_size);
    if (changed && changed_size <= capacity)
        memcpy(data, changed, changed_size);
    else
        changed_size = LLVMFuzzerMutate(data, size, capacity);
    lua_pop(lua, 1);
    return changed_size;
}
