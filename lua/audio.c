/* Reading and resampling audio. */
#include "lua/speech.h"
#include "speech/features/resampler.h"

#include <limits.h>
#include <string.h>

static void release_audio(void *audio) { nerv_audio_free(audio); }

static void release_reader(void *handle) {
    nerv_audio_reader **reader = handle;
    nerv_audio_close(*reader);
    *reader = NULL;
}

typedef struct {
    nerv_resampler resampler;
    nerv_buffer made;
} resampling;

static void release_resampling(void *handle) {
    resampling *state = handle;
    nerv_resampler_close(&state->resampler);
    nerv_buffer_free(&state->made);
}

static const nerv_handle_type audio_handle = {"decoded audio", sizeof(nerv_audio), release_audio};
static const nerv_handle_type reader_handle = {"an audio reader", sizeof(nerv_audio_reader *), release_reader};
static const nerv_handle_type resampler_handle = {"a resampler", sizeof(resampling), release_resampling};

#define FIELD(name) L, nerv_lua_field(L, index, name), name

nerv_audio_source nerv_lua_audio_source(lua_State *L, int index) {
    if (!lua_istable(L, index)) return (nerv_audio_source){.name = nerv_lua_c_string(L, index, "the audio's path")};
    if (lua_getmetatable(L, index)) nerv_lua_reject(L, index, "the audio", "a path or a plain table");
    int top = lua_gettop(L);
    nerv_audio_source source = {.name = nerv_lua_c_string(FIELD("name"))};
    source.start = nerv_lua_opt_number(FIELD("start"), 0);
    source.stop = nerv_lua_opt_number(FIELD("stop"), 0);
    source.offset = nerv_lua_opt_integer(FIELD("offset"), 0);
    if (lua_type(L, nerv_lua_field(L, index, "copy")) == LUA_TSTRING) source.copy = lua_tostring(L, -1);
    if (lua_type(L, nerv_lua_field(L, index, "bytes")) == LUA_TSTRING) {
        source.bytes = lua_tostring(L, -1);
        source.size = (int64_t)lua_objlen(L, -1);
    }
    lua_settop(L, top);
    return source;
}

static nerv_audio_options audio_options_at(lua_State *L, int index) {
    nerv_audio_options options;
    options.sample_frequency = nerv_lua_opt_number(FIELD("sample_frequency"), 0);
    int channel = nerv_lua_field(L, index, "channel");
    options.channel = lua_isnil(L, channel) ? -1 : (int)nerv_lua_integer_in(L, channel, "channel", -1, INT_MAX);
    options.allow_downsample = nerv_lua_flag(FIELD("allow_downsample"));
    options.allow_upsample = nerv_lua_flag(FIELD("allow_upsample"));
    return options;
}

static void push_row(lua_State *L, const float *samples, int64_t count) {
    const nerv_matrix *row = nerv_lua_push_matrix(L, nerv_lua_host(L), NERV_FLOAT, 1, count);
    if (count > 0) memcpy(row->data, samples, count * sizeof(float));
}

/* Moves the samples into a new row. */
static void push_samples(lua_State *L, nerv_audio *audio) {
    push_row(L, audio->samples, audio->count);
    nerv_audio_free(audio);
}

static int l_read_audio(lua_State *L) {
    lua_settop(L, 2);
    nerv_audio_options options = audio_options_at(L, 2);
    nerv_audio *audio = nerv_lua_push_handle(L, &audio_handle);
    nerv_audio_source source = nerv_lua_audio_source(L, 1);
    NERV_ONCE(L, nerv_read_audio(audio, &source, &options, &err));
    push_samples(L, audio);
    lua_pushnumber(L, audio->rate);
    return 2;
}

/* open_audio(source, options): a reader, and the seconds that it holds. */
static int l_open_audio(lua_State *L) {
    lua_settop(L, 2);
    nerv_audio_options options = audio_options_at(L, 2);
    nerv_audio_reader **reader = nerv_lua_push_handle(L, &reader_handle);
    nerv_audio_source source = nerv_lua_audio_source(L, 1);
    NERV_ONCE(L, nerv_audio_open(reader, &source, &options, &err) || (release_reader(reader), false));
    lua_pushnumber(L, nerv_audio_seconds_left(*reader));
    return 2;
}

/* reader:read(seconds): samples, and whether they are the last, which closes it. */
static int l_reader_read(lua_State *L) {
    nerv_audio_reader **reader = nerv_lua_handle(L, 1, &reader_handle);
    double seconds = nerv_lua_number(L, 2, "seconds");
    if (!(seconds > 0)) nerv_lua_reject(L, 2, "seconds", "above 0");
    nerv_audio *audio = nerv_lua_push_handle(L, &audio_handle);
    if (!*reader) nerv_lua_raise(L, "the audio is closed");
    NERV_ONCE(L, nerv_audio_next(audio, *reader, seconds, &err));
    if (nerv_audio_seconds_left(*reader) == 0) release_reader(reader);
    push_samples(L, audio);
    lua_pushboolean(L, !*reader);
    return 2;
}

static int l_reader_close(lua_State *L) {
    release_reader(nerv_lua_handle(L, 1, &reader_handle));
    return 0;
}

const nerv_matrix *nerv_lua_host_samples(lua_State *L, int index) {
    const nerv_matrix *samples = nerv_lua_host_matrix(L, index, "samples", NERV_FLOAT);
    if (samples->nrow != 1) nerv_lua_reject(L, index, "samples", "one row");
    return samples;
}

/* resampler(from, to) */
static int l_resampler(lua_State *L) {
    double from = nerv_lua_number_in(L, 1, "sample_rate", 1e3, 1e6),
           to = nerv_lua_number_in(L, 2, "the new rate", 1, 1e6);
    resampling *state = nerv_lua_push_handle(L, &resampler_handle);
    NERV_ONCE(L, nerv_resampler_open(&state->resampler, from, to, &err));
    return 1;
}

/* resampler:convert(samples, last): those that are now certain. The last ones close it. */
static int l_resampler_convert(lua_State *L) {
    resampling *state = nerv_lua_handle(L, 1, &resampler_handle);
    const nerv_matrix *samples = nerv_lua_host_samples(L, 2);
    bool last = nerv_lua_flag(L, 3, "last");
    if (!state->resampler.soxr) nerv_lua_raise(L, "the resampler is closed");
    state->made.size = 0;
    NERV_ONCE(L, nerv_resample(&state->made, &state->resampler, samples->data, samples->ncol, last, &err));
    push_row(L, (const float *)state->made.data, state->made.size / (int64_t)sizeof(float));
    if (last) release_resampling(state);
    return 1;
}

void nerv_lua_open_audio(lua_State *L) {
    static const luaL_Reg reader_methods[] = {{"read", l_reader_read}, {"close", l_reader_close}, {NULL, NULL}};
    static const luaL_Reg resampler_methods[] = {{"convert", l_resampler_convert}, {NULL, NULL}};
    static const luaL_Reg functions[] = {
        {"read_audio", l_read_audio},
        {"open_audio", l_open_audio},
        {"resampler", l_resampler},
        {NULL, NULL},
    };
    nerv_lua_define_handle(L, &audio_handle, NULL);
    nerv_lua_define_handle(L, &reader_handle, reader_methods);
    nerv_lua_define_handle(L, &resampler_handle, resampler_methods);
    nerv_lua_set_functions(L, functions);
}
