/* The public functions. Each recognizer is a Lua state, and each call goes to a method of capi/recognizer.lua. */
#pragma GCC visibility push(default)
#include "capi/nerv.h"
#pragma GCC visibility pop

#include "capi/runtime.h"

#include <fenv.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

enum { ERROR_BYTES = 2048 };

struct nerv_recognizer {
    const nerv_runtime *runtime;
    lua_State *L; /* NULL unless the model has opened */
    locale_t plain_locale;
    const nerv_model_info *info;
    char error[ERROR_BYTES];
};

/* ---- Calls ---- */

/* Where the registry keeps what capi/init.lua returns. */
static const char DISPATCH[] = "nerv.dispatch";

static const char START[] = "local folder, load_module = ...\n"
                            "return dofile(folder .. '/../share/lua/5.1/nerv/capi/init.lua')(folder, load_module)";

typedef struct {
    const char *method;
    const void *data;
    size_t count;
    void *result; /* where the method may leave a pointer */
    nerv_recognizer *recognizer;
    nerv_status status;
} request;

static nerv_status report(nerv_recognizer *r, nerv_status status, const char *message) {
    snprintf(r->error, sizeof r->error, "%s",
             status == NERV_OK ? ""
             : message         ? message
                               : "an error without a message");
    return status;
}

static int start(lua_State *L) {
    const nerv_runtime *lua = nerv_load_runtime();
    lua->luaL_openlibs(L);
    if (lua->luaL_loadbuffer(L, START, sizeof START - 1, "=/lua/5.1/nerv/start") != 0) return lua->lua_error(L);
    lua->lua_pushstring(L, lua->folder);
    lua->lua_pushcclosure(L, lua->load_module, 0);
    lua->lua_call(L, 2, 1);
    lua->lua_setfield(L, LUA_REGISTRYINDEX, DISPATCH);
    return 0;
}

static int dispatch(lua_State *L) {
    const nerv_runtime *lua = nerv_load_runtime();
    request *call = lua->lua_touserdata(L, 1);
    lua->lua_getfield(L, LUA_REGISTRYINDEX, DISPATCH);
    lua->lua_pushstring(L, call->method);
    lua->lua_pushlightuserdata(L, (void *)call->data);
    lua->lua_pushnumber(L, (lua_Number)call->count);
    lua->lua_pushlightuserdata(L, call->result);
    lua->lua_call(L, 4, 2);
    call->status = report(call->recognizer, (nerv_status)lua->lua_tointeger(L, -2), lua->lua_tolstring(L, -1, NULL));
    return 0;
}

/* Runs a function with this thread in the C locale, rounding to nearest and without traps, and then puts those back. */
static nerv_status run(nerv_recognizer *r, lua_CFunction function, request call) {
    fenv_t arithmetic;
    fegetenv(&arithmetic);
    fesetenv(FE_DFL_ENV);
    locale_t locale = uselocale(r->plain_locale);
    call.recognizer = r;
    if (r->runtime->lua_cpcall(r->L, function, &call) != 0) {
        call.status = report(r, NERV_FAILED, r->runtime->lua_tolstring(r->L, -1, NULL));
        r->runtime->lua_settop(r->L, 0);
    }
    uselocale(locale);
    fesetenv(&arithmetic);
    return call.status;
}

static nerv_status ask(nerv_recognizer *r, request call) {
    if (!r || !r->L) return NERV_REFUSED; /* the error still says why the model did not open */
    if (call.count > 0 && !call.data) return report(r, NERV_REFUSED, "the input is NULL, but its count is not 0");
    return run(r, dispatch, call);
}

static nerv_status fetch(nerv_recognizer *r, const char *method, void *result) {
    if (result) return ask(r, (request){.method = method, .result = result});
    return r && r->L ? report(r, NERV_REFUSED, "the place for the result is NULL") : NERV_REFUSED;
}

/* ---- Opening and closing ---- */

const char *nerv_library_version(void) { return NERV_VERSION; }

static nerv_status open_model(nerv_recognizer *r, const char *model, const char *const *options) {
    if (!model) return report(r, NERV_REFUSED, "the model's path is NULL");
    r->runtime = nerv_load_runtime();
    if (r->runtime->failure[0]) return report(r, NERV_FAILED, r->runtime->failure);
    r->plain_locale = newlocale(LC_ALL_MASK, "C", NULL);
    r->L = r->plain_locale ? r->runtime->luaL_newstate() : NULL;
    if (!r->L) return report(r, NERV_FAILED, "out of memory");
    nerv_status status = run(r, start, (request){0});
    for (; status == NERV_OK && options && *options; options++)
        status = ask(r, (request){.method = "option", .data = *options});
    return status == NERV_OK ? ask(r, (request){.method = "open", .data = model, .result = &r->info}) : status;
}

static void close_model(nerv_recognizer *r) {
    if (r->L) r->runtime->lua_close(r->L);
    if (r->plain_locale) freelocale(r->plain_locale);
    r->L = NULL, r->plain_locale = NULL, r->info = NULL;
}

nerv_status nerv_recognizer_open(nerv_recognizer **recognizer, const char *model, const char *const *options) {
    if (!recognizer) return NERV_REFUSED;
    nerv_recognizer *r = *recognizer = calloc(1, sizeof *r);
    if (!r) return NERV_FAILED;
    nerv_status status = open_model(r, model, options);
    if (status != NERV_OK) close_model(r);
    return status;
}

void nerv_recognizer_close(nerv_recognizer *r) {
    if (r) close_model(r);
    free(r);
}

const char *nerv_recognizer_error(const nerv_recognizer *r) {
    return r ? r->error : "the recognizer is NULL; if opening left it so, memory ran out";
}

const nerv_model_info *nerv_recognizer_info(const nerv_recognizer *r) { return r ? r->info : NULL; }

/* ---- Input ---- */

nerv_status nerv_recognizer_push_pcm16(nerv_recognizer *r, const int16_t *samples, size_t count) {
    return ask(r, (request){.method = "push_pcm16", .data = samples, .count = count});
}

nerv_status nerv_recognizer_push_float(nerv_recognizer *r, const float *samples, size_t count) {
    return ask(r, (request){.method = "push_float", .data = samples, .count = count});
}

nerv_status nerv_recognizer_push_features(nerv_recognizer *r, const float *frames, size_t count) {
    return ask(r, (request){.method = "push_features", .data = frames, .count = count});
}

nerv_status nerv_recognizer_end(nerv_recognizer *r) { return ask(r, (request){.method = "finish"}); }

nerv_status nerv_recognizer_reset(nerv_recognizer *r) { return ask(r, (request){.method = "reset"}); }

/* ---- Results ---- */

nerv_status nerv_recognizer_words(nerv_recognizer *r, const nerv_transcript **transcript) {
    if (transcript) *transcript = NULL;
    return fetch(r, "words", transcript);
}

nerv_status nerv_recognizer_take_words(nerv_recognizer *r, const nerv_transcript **transcript) {
    if (transcript) *transcript = NULL;
    return fetch(r, "take_words", transcript);
}

nerv_status nerv_recognizer_take_outputs(nerv_recognizer *r, const nerv_outputs **outputs) {
    if (outputs) *outputs = NULL;
    return fetch(r, "take_outputs", outputs);
}
