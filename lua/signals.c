/* Catching SIGINT and SIGTERM, so that training can save before it ends. Signals belong to the process, and so does
 * what is kept here. */
#include "lua/state.h"

#include <signal.h>
#include <stdatomic.h>
#include <time.h>

/* Programs such as timeout send a signal twice at once; someone who presses Ctrl-C again takes longer. */
enum { REPEAT_MILLISECONDS = 500 };

static struct {
    int number;
    const char *name;
    struct sigaction before;
} signals[] = {{.number = SIGINT, .name = "SIGINT"}, {.number = SIGTERM, .name = "SIGTERM"}};

enum { SIGNAL_COUNT = sizeof signals / sizeof *signals };

static bool catching;
static atomic_int caught;
static atomic_llong caught_at;

static void note_signal(int number) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    long long now = 1000LL * time.tv_sec + time.tv_nsec / 1000000;
    if (!caught) {
        caught_at = now;
        caught = number;
    } else if (number == SIGINT && now - caught_at > REPEAT_MILLISECONDS) {
        signal(number, SIG_DFL);
        raise(number);
    }
}

/* catch_signals(on): off gives them back to whoever had them. Any change forgets what was caught. */
static int l_catch_signals(lua_State *L) {
    if (lua_toboolean(L, 1) == catching) return 0;
    catching = !catching;
    caught = 0;
    const struct sigaction ours = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    for (int i = 0; i < SIGNAL_COUNT; i++)
        sigaction(signals[i].number, catching ? &ours : &signals[i].before, catching ? &signals[i].before : NULL);
    return 0;
}

/* caught_signal(): the number of the first, or nil. */
static int l_caught_signal(lua_State *L) {
    if (!catching || !caught) return 0;
    lua_pushinteger(L, caught);
    return 1;
}

void nerv_lua_open_signals(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"catch_signals", l_catch_signals}, {"caught_signal", l_caught_signal}, {NULL, NULL}};
    nerv_lua_set_functions(L, functions);
    lua_newtable(L);
    for (int i = 0; i < SIGNAL_COUNT; i++) {
        lua_pushstring(L, signals[i].name);
        lua_rawseti(L, -2, signals[i].number);
    }
    lua_setfield(L, -2, "signal_names");
}
