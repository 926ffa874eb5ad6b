---One utterance's way through a classifier, a chunk of scores at a time.
---
---Its one word is the class with the highest mean log-posterior. That has no times, and is final only at the end.
local Search = require("nerv.decoder.search")
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")

---@class nerv.Vote: nerv.WordSearch
---@field private tokens string[]
---@field private sums nerv.Matrix of each class's scores
---@field private rows integer
---@overload fun(tokens: string[]): nerv.Vote
local Vote = class("nerv.decoder.Vote")

local Double = matrix.class("host", "double")

---@param tokens string[] the names of the scores' columns
function Vote:__init(tokens)
    self.tokens, self.sums, self.rows = tokens, Double(1, #tokens), 0
end

---Logits need no softmax, which would move all of a row's classes alike.
---@param scores nerv.Matrix logits or log-posteriors of the next rows
function Vote:feed(scores)
    if scores:nrow() > 0 then
        self.sums:add_row(matrix.as(scores:colsum(), Double))
        self.rows = self.rows + scores:nrow()
        return not matrix.has_finite_sum(self.sums) and check.fail("a score is not finite")
    end
end

---@return nerv.Word[]
function Vote.take()
    return {}
end

---@return nerv.Hypothesis best whose score is the logarithm of its word's confidence
function Vote:partial()
    if self.rows == 0 then
        return Search.sentence({})
    end
    local means = self.sums / self.rows
    means:log_softmax(means)
    local best, column = means:rowmax_idx()
    local score = best:get_elem(0)
    local word = { word = self.tokens[column:get_elem(0) + 1], confidence = math.exp(score) } ---@type any
    return Search.sentence({ word }, score)
end

---@return nerv.Hypothesis[] hypotheses one
function Vote:finish()
    return { self:partial() }
end

return Vote
