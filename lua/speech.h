/* The speech bindings, and the handles through which others, such as a loader's, reach their structs. */
#ifndef NERV_LUA_SPEECH_H
#define NERV_LUA_SPEECH_H

#include "lua/handle.h"
#include "speech/loader/sounds.h"

extern const nerv_handle_type nerv_features_handle;  /* nerv_features */
extern const nerv_handle_type nerv_index_handle;     /* nerv_index */
extern const nerv_handle_type nerv_mlf_handle;       /* nerv_mlf */
extern const nerv_handle_type nerv_acoustics_handle; /* nerv_acoustics */

/* A name, or {name, start, stop, offset, bytes}. The strings stay alive through the argument. */
nerv_audio_source nerv_lua_audio_source(lua_State *L, int index);

/* A row of floats on the host. */
const nerv_matrix *nerv_lua_host_samples(lua_State *L, int index);

/* A collection, to which nothing can be added any more; NULL for nil. */
const nerv_sounds *nerv_lua_share_sounds(lua_State *L, int index);

/* Each adds its functions to the table on top of the stack. */
void nerv_lua_open_audio(lua_State *L);
void nerv_lua_open_features(lua_State *L);
void nerv_lua_open_transforms(lua_State *L);
void nerv_lua_open_lists(lua_State *L);
void nerv_lua_open_inputs(lua_State *L);
void nerv_lua_open_words(lua_State *L);
void nerv_lua_open_archives(lua_State *L);
void nerv_lua_open_decoder(lua_State *L);
void nerv_lua_open_acoustics(lua_State *L);
void nerv_lua_open_loader(lua_State *L);

#endif
