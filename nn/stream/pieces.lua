---Utterances that are too long to be held whole. In a stream of utterances, one stands in place of its matrix.
local matrix = require("nerv.matrix")

---Gives the next piece of an utterance and whether it is the last; after that, nothing. There is at least one.
---@alias nerv.Pieces fun(): nerv.Matrix?, boolean?

---Each call starts the utterance anew.
---@alias nerv.LongUtterance fun(): nerv.Pieces

local pieces = {}

---@param utterance nerv.Matrix|nerv.LongUtterance
---@param most? integer rows in a piece of a matrix; by default it is its only piece
---@return nerv.Pieces
function pieces.of(utterance, most)
    if type(utterance) == "function" then
        return utterance()
    end
    local done, total, ended = 0, utterance:nrow(), false
    return function()
        if not ended then
            local from = done
            done = math.min(total, done + (most or total))
            ended = done == total
            return utterance:rows(from, done), ended
        end
    end
end

---@param source nerv.Pieces
---@param stage nerv.Stage
---@return nerv.Pieces
function pieces.through(source, stage)
    return function()
        local piece, last = source()
        return piece and stage(piece, last), last
    end
end

---@param source nerv.Pieces
---@return nerv.Matrix
function pieces.join(source)
    local parts = {}
    for piece in source do
        parts[#parts + 1] = piece
    end
    return #parts == 1 and parts[1] or matrix.concat(parts)
end

return pieces
