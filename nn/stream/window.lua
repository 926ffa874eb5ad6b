---Runs a function of whole utterances on one that comes in pieces. It sees overlapping windows, and of its results
---only those are kept that the windows' edges cannot have touched.
local matrix = require("nerv.matrix")

---Takes the next piece of an utterance, and gives the rows that are now certain. Either may be empty.
---@alias nerv.Stage fun(piece: nerv.Matrix, last?: boolean): nerv.Matrix

---Output i depends on the inputs from i * stride - left to i * stride + right.
---@class nerv.Reach
---@field left number
---@field right number
---@field stride number
---@field chunk? integer with a stride of 1: `left` and `right` count from the ends of the chunk that holds i
---@field along? "rows"|"cols" the way in which time runs through the input; down the rows by default

---@param reach nerv.Reach
---@param width integer of the output, which has the input's class
---@param apply fun(window: nerv.Matrix, skipped: integer, given: integer): nerv.Matrix is told how many outputs lie
---before its first, and how many of its own are not needed again
---@return nerv.Stage
return function(reach, width, apply)
    local along, stride, chunk = reach.along or "rows", reach.stride, reach.chunk or 1
    local behind = math.ceil(reach.left / (stride * chunk)) * chunk -- outputs whose inputs are held
    local held, skipped, done = nil, 0, 0 -- `held` starts at input skipped * stride; `done` outputs have been given
    return function(piece, last)
        local window = held and matrix.concat({ held, piece }, along) or piece
        local size = along == "rows" and window:nrow() or window:ncol()
        local certain = skipped + math.ceil((size - reach.right) / stride)
        certain = certain - certain % chunk
        local result = matrix.blank(getmetatable(piece), 0, width)
        if size > 0 and (last or certain > done) then
            result = apply(window, skipped, done - skipped)
            result = result:rows(done - skipped, not last and certain - skipped or nil)
            done = done + result:nrow()
        end
        local spent = math.max(0, math.min(done - behind - skipped, math.floor(size / stride)))
        held, skipped = spent * stride < size and window[along](window, spent * stride):clone() or nil, skipped + spent
        return result
    end
end
