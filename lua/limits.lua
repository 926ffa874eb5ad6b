---How much a file may claim or hold, far above real use. docs/limits.md lists these, and those of speech/io/limits.h.
local check = require("nerv.check")

local limits = {
    SAFETENSORS_HEADER_BYTES = 1e8, -- the format's own
    ONNX_BYTES = 2 ^ 31 - 1, -- likewise
    CHUNK_METADATA_BYTES = 2 ^ 24,
    JSON_DEPTH = 1000,
    JSON_OBJECTS = 1000000,
    LITERAL_DEPTH = 64,
    WIDTH = 2 ^ 22, -- of a layer's port, and either side of a matrix that has no elements to vouch for it
    OFFSET = 1000, -- in frames, of a context, a splice, a TDNN or a shift
    LAYERS = 100000, -- counting a shared one at each use
    ALL_LAYERS = 1000000, -- the sum of that over all graphs of a file
    LAYER_DEPTH = 64,
    MATRIX_USES = 64, -- each of which makes a copy
    NNET1_COMPONENTS = 2000,
    PRONUNCIATIONS = 1000, -- of one word
}

---@param value number
---@param name string
---@param most number
---@return any value
function limits.check(value, name, most)
    return value <= most and value or check.that(false, value, name, ("at most %.0f"):format(most))
end

---Whether a file may give a matrix this shape, once its elements are known to be there.
---@param nrow number
---@param ncol number
---@return boolean
function limits.allows_shape(nrow, ncol)
    return nrow * ncol > 0 or math.max(nrow, ncol) <= limits.WIDTH
end

return limits
