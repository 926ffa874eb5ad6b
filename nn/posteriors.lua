---From a network's outputs to posteriors, their logarithms or log-likelihoods, as Kaldi's nnet-forward makes them.
local check = require("nerv.check")
local core = require("nerv.core")
local matrix = require("nerv.matrix")

local posteriors = {}

posteriors.PRIOR_FLOOR = 1e-10

---Kaldi's: what it adds before a logarithm, and the log-prior that rules a class out, the root of the largest float.
local TINY, RULED_OUT = 1e-20, 2 ^ 64 - 2 ^ 40

---@param counts nerv.Matrix of each class's frames
---@param floor number a class with a lower prior is ruled out
---@return nerv.Matrix
function posteriors.log_priors(counts, floor)
    local total, result = counts:sum(), counts:create()
    check.that(total > 0 and total < math.huge, total, "the sum of the class counts", "above 0")
    result[0]:generate(function(j)
        local prior = counts:get_elem(j) / total
        return prior < floor and RULED_OUT or math.log(prior + TINY)
    end)
    return result
end

---Each step is optional, and they come in this order.
---@param softmax? boolean
---@param log? boolean
---@param offsets? nerv.Matrix a row that is added, such as the negated log-priors
---@return nerv.Finisher
function posteriors.finisher(softmax, log, offsets)
    return function(y)
        if softmax then
            core.softmax(y, y)
        end
        if log then
            y:add_scalar(y, TINY)
            y:log_elem(y)
        end
        if offsets then
            offsets = matrix.as(offsets, getmetatable(y))
            y:add_row(offsets)
        end
    end
end

return posteriors
