/* The module nerv.sentencepiece. It is apart from nerv.core, so that only its users load the library, or need it. */
#include <lua.hpp>
#include <new>
#include <sentencepiece_processor.h>
#include <string>
#include <vector>

namespace {

/* All that has a destructor lives here, in a userdata, since Lua's calls may raise. */
struct Encoder {
    sentencepiece::SentencePieceProcessor processor;
    sentencepiece::util::Status status;
    std::vector<std::string> pieces;
};

void raise_failure(lua_State *L, const Encoder &encoder) {
    if (encoder.status.ok()) return;
    lua_pushstring(L, encoder.status.error_message());
    lua_error(L);
}

void push_pieces(lua_State *L, const Encoder &encoder) {
    lua_createtable(L, int(encoder.pieces.size()), 0);
    int count = 0;
    for (const std::string &piece : encoder.pieces) {
        lua_pushlstring(L, piece.data(), piece.size());
        lua_rawseti(L, -2, ++count);
    }
}

/* encode(text) -> its pieces; one that the model lacks stands as its own text */
int l_encode(lua_State *L) {
    auto &encoder = *static_cast<Encoder *>(lua_touserdata(L, lua_upvalueindex(1)));
    size_t size;
    const char *text = luaL_checklstring(L, 1, &size);
    encoder.status = encoder.processor.Encode({text, size}, &encoder.pieces);
    raise_failure(L, encoder);
    push_pieces(L, encoder);
    return 1;
}

int l_gc(lua_State *L) {
    static_cast<Encoder *>(lua_touserdata(L, 1))->~Encoder();
    return 0;
}

/* open(the bytes of a model) -> encode, and the pieces that stand for text, in the model's order */
int l_open(lua_State *L) {
    size_t size;
    const char *bytes = luaL_checklstring(L, 1, &size);
    void *memory = lua_newuserdata(L, sizeof(Encoder));
    lua_newtable(L);
    lua_pushcfunction(L, l_gc);
    lua_setfield(L, -2, "__gc");
    Encoder &encoder = *new (memory) Encoder;
    lua_setmetatable(L, -2);
    lua_pushcclosure(L, l_encode, 1);

    auto &processor = encoder.processor;
    encoder.status = processor.LoadFromSerializedProto({bytes, size});
    raise_failure(L, encoder);
    for (int id = 0; id < processor.GetPieceSize(); id++)
        if (!processor.IsControl(id) && !processor.IsUnknown(id) && !processor.IsUnused(id))
            encoder.pieces.push_back(processor.IdToPiece(id));
    push_pieces(L, encoder);
    return 2;
}

} // namespace

extern "C" int luaopen_nerv_sentencepiece(lua_State *L) {
    lua_pushcfunction(L, l_open);
    return 1;
}
