---A decoder as a part of a model file: its tokens and settings as metadata, and all that may be large as tensors.
local Decoder = require("nerv.decoder")
local LanguageModel = require("nerv.language_model")
local Lexicon = require("nerv.lexicon")
local Subwords = require("nerv.subwords")
local Tokens = require("nerv.tokens")
local check = require("nerv.check")
local ffi = require("ffi")
local matrix = require("nerv.matrix")

local LEXICON, LM_WORDS, LM_TABLE = "$decoder.lexicon", "$decoder.lm_words", "$decoder.lm_table"
local SUBWORDS, SPELLINGS = "$decoder.sentencepiece", "$decoder.spellings"
local BYTES_PER_INTEGER = 8

---Follows bytes that may hold zeros.
local END_MARK = "\1"

local storage = {}

---Text goes into a tensor because a header is limited in size, and has to be UTF-8.
---@param text string
---@return nerv.Matrix row its bytes, filled up with zeros
local function pack(text)
    local row = matrix.class("host", "int")(1, math.floor(#text / BYTES_PER_INTEGER) + 1)
    ffi.copy(row:pointer(), text, #text)
    return row
end

---@param tensors table<string, nerv.Matrix>
---@param name string
---@param pattern? string captures the contents; by default all before the first zero
---@return string
local function unpack_text(tensors, name, pattern)
    local row = tensors[name]
    local fits = row and row.element_type == "int" and row:nrow() == 1 and row:ncol() > 0
    check.that(fits, row, "its tensor " .. name, "a row of integers")
    return (ffi.string(row:pointer(), row:ncol() * BYTES_PER_INTEGER):match(pattern or "^[^%z]*") or "")
end

---@param decoder nerv.Decoder
---@param tensors table<string, nerv.Matrix> is added to
---@param without_lm? boolean
---@return table description all else but the tokens' symbols
function storage.save(decoder, tensors, without_lm)
    local lexicon, lm = decoder.lexicon, not without_lm and decoder.lm or nil
    tensors[LEXICON] = lexicon and pack(lexicon:serialize())
    tensors[LM_WORDS], tensors[LM_TABLE] = lm and pack(table.concat(lm.words, "\n") .. "\n"), lm and lm.table
    local subwords, vocabulary = decoder.tokens.subwords, lexicon or lm
    tensors[SUBWORDS] = subwords and pack(subwords.bytes .. END_MARK)
    tensors[SPELLINGS] = subwords and pack(subwords:spellings(vocabulary and vocabulary.words or {}))
    local description = { unit = decoder.tokens.unit, settings = decoder:settings(), lm_order = lm and lm.order }
    description.lacks_lm = not lm and (decoder.lm or decoder.lacks_lm) and true or nil
    return description
end

---@param description table
---@param symbols string[]?
---@param tensors table<string, nerv.Matrix>
---@return nerv.Decoder
function storage.load(description, symbols, tensors)
    local options, order = description.settings, description.lm_order
    check.known_keys(options, Decoder.DEFAULTS, "its settings")
    options.lexicon = tensors[LEXICON] and Lexicon.deserialize(unpack_text(tensors, LEXICON), "of the model")
    options.lm = order
        and LanguageModel.restore(order, unpack_text(tensors, LM_WORDS), tensors[LM_TABLE], "the model's n-grams")
    local lexicon = description.unit == "phones" and options.lexicon or nil
    local tokens = { unit = description.unit, symbols = symbols or {}, lexicon = lexicon }
    if description.unit == "subwords" then
        local bytes = unpack_text(tensors, SUBWORDS, "^(.*)" .. END_MARK)
        tokens.sentencepiece = Subwords(bytes, "the model's SentencePiece model", unpack_text(tensors, SPELLINGS))
    end
    options.tokens = Tokens(tokens)
    local decoder = Decoder(options)
    decoder.lacks_lm = description.lacks_lm == true or nil
    return decoder
end

return storage
