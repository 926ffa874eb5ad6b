---What a run on several ranks adds to checkpoints and statistics. Rank 0 alone reads and writes the run's directory, so
---the others need not see it.
local Checkpoints = require("nerv.train.checkpoints")
local check = require("nerv.check")
local class = require("nerv.class")
local matrix = require("nerv.matrix")
local parallel = require("nerv.parallel")

local ranks = {}

---Gives all ranks what one of them has.
---@param root integer
---@param value any that JSON can hold
---@param tensors? table<string, nerv.Matrix>
---@return any value
---@return table<string, nerv.Matrix> tensors on the host, for the other ranks
function ranks.broadcast(root, value, tensors)
    local is_root, shapes = parallel.rank == root, {}
    tensors = is_root and tensors or {}
    if parallel.size == 1 then
        return value, tensors
    end
    for name, m in pairs(tensors) do
        shapes[name] = { m.element_type, m:nrow(), m:ncol() }
    end
    local text = is_root and Checkpoints.encode({ value = value, shapes = shapes }) or ""
    local sent = Checkpoints.decode(parallel.broadcast(text, root), "a message from rank " .. root)
    for _, name in ipairs(check.sorted_keys(sent.shapes)) do
        local shape = sent.shapes[name]
        tensors[name] = parallel.broadcast(tensors[name] or matrix.class("host", shape[1])(shape[2], shape[3]), root)
    end
    return sent.value, tensors
end

---@param own? nerv.Checkpoint
---@return nerv.Checkpoint? checkpoint rank 0's
function ranks.share_checkpoint(own)
    if parallel.agree(own and own.path or "") then
        return own
    end
    local checkpoint, tensors =
        ranks.broadcast(0, own and { path = own.path, training = own.training }, own and own.tensors)
    if checkpoint then
        checkpoint.tensors = tensors
    end
    return checkpoint
end

---@param rank integer
---@return string
local function prefix_of(rank)
    return ("$rank%d."):format(rank)
end

---Adds the state that differs between ranks to rank 0's checkpoint.
---@param tensors table<string, nerv.Matrix> rank 0's are added to
---@param own_tensors table<string, nerv.Matrix>
---@param own any
---@return any[]? others that of each rank from 1, if there are any
function ranks.collect(tensors, own_tensors, own)
    local others = {}
    for name, m in pairs(own_tensors) do
        tensors[name] = m
    end
    for rank = 1, parallel.size - 1 do
        local value, theirs = ranks.broadcast(rank, own, own_tensors)
        others[rank] = value
        for name, m in pairs(parallel.rank == 0 and theirs or {}) do
            tensors[prefix_of(rank) .. name] = m
        end
    end
    return others[1] and others or nil
end

---Gives this rank's tensors from `collect` their plain names.
---@param tensors table<string, nerv.Matrix> a checkpoint's
function ranks.select(tensors)
    local prefix = prefix_of(parallel.rank)
    for _, name in ipairs(check.sorted_keys(tensors)) do
        if name:sub(1, #prefix) == prefix then
            tensors[name:sub(#prefix + 1)] = tensors[name]
        end
    end
end

---The numbers of a user's layer that count as totals, on any rank.
---@param layer table
---@return string[]
local function total_fields(layer)
    local own, all = {}, {}
    for field, value in next, layer do
        own[#own + 1] = type(field) == "string" and type(value) == "number" and field:match("^total_[%w_]+$") or nil
    end
    for field in table.concat(parallel.gather(table.concat(own, " ")), " "):gmatch("%S+") do
        all[field] = true
    end
    return check.sorted_keys(all)
end

---Replaces the totals of a step's layers by those of all ranks, once a pass has ended.
---@param step nerv.Step
function ranks.sum_totals(step)
    local seen = {}
    for _, node in ipairs(parallel.size > 1 and step.plan.graph.nodes or {}) do
        local layer = not seen[node.layer] and node.layer --[[@as any]]
        seen[node.layer] = true
        if class.is_type(layer, "nerv.LossLayer") then
            local totals = parallel.sum({ layer:total(0), layer:total(1), layer:total(2) })
            layer.settled = totals
            if layer.tally then
                layer.tally:fill(0)
            end
        end
        for _, field in ipairs(layer and not node.traits and total_fields(layer) or {}) do
            layer[field] = parallel.sum({ layer[field] or 0 })[1]
        end
    end
end

return ranks
