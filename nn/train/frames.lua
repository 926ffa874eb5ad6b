---The part of a job that is its own when it trains on shuffled frames.
local Bmuf = require("nerv.parallel.bmuf")
local Loader = require("nerv.loader")
local Step = require("nerv.step")
local memory = require("nerv.train.memory")
local network = require("nerv.network")
local parallel = require("nerv.parallel")
local with_logits = require("nerv.train.logits")

---Gives a job its network, steps and batches.
---@param job nerv.Job
---@param parts nerv.RecipeParts
---@param loss table the options of with_loss
---@return table<string, nerv.Loader> loaders by set
return function(job, parts, loss)
    local loaders, size = {}, job.gconf.batch_size * Bmuf.batches_at_once(job.gconf)
    for _, set in ipairs(parts.sets) do
        loaders[set.name] = Loader(set, parts.frontend)
        loaders[set.name].batch_size = size
    end
    job.network = parts.objective and parts.objective.losses.network or network.with_loss(parts.body, loss)
    job.buffer_advice = memory.lower(job.gconf, "buffer_size")
    function job.new_step(mode)
        local graph = mode == "evaluate" and job.review and with_logits(parts, job.network) or job.network
        return Step(graph, mode, math.ceil(size / parallel.size))
    end
    function job.open(name, step, key, skipped)
        return loaders[name]:batches(step, key, skipped), loaders[name].frames
    end
    return loaders
end
