---A model's forward pass over a stream of utterances, in batches that run across them and in bounded memory.
local Frames = require("nerv.frames")
local Step = require("nerv.step")
local chain = require("nerv.model.chain")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local matrix = require("nerv.matrix")

---Keys, each with an MMatrixFloat.
---@alias nerv.Utterances fun(): string?, nerv.Matrix

local HOST_BATCH, GPU_BATCH = 512, 4096

---Utterances are gathered until they fill this many batches, or their outputs this many elements.
local BATCHES_PER_GROUP, ELEMENTS_PER_GROUP = 16, 2 ^ 23

---@class nerv.Inference
---@field logits boolean whether the output still lacks its softmax
---@field outputs integer its width
---@field private context integer
---@field private frame_dim integer
---@field private splicer? nerv.DAGLayer a transform that has to see each utterance whole
---@field private step nerv.Step
---@overload fun(model: nerv.Model): nerv.Inference
local Inference = class("nerv.Inference")

---@param layers nerv.Layer[]
---@return boolean
local function has_splice(layers)
    for _, layer in ipairs(layers) do
        if class.is_type(layer, "nerv.model.Splice") then
            return true
        end
    end
    return false
end

---@param model nerv.Model
function Inference:__init(model)
    check.that(class.is_type(model, "nerv.Model"), model, "Inference: the argument", "a nerv.Model")
    local body, logits = model:body()
    local layers = { model:rearrangement() }
    self.logits, self.outputs = logits, body.dim_out[1]
    self.context, self.frame_dim = model:context(), model:frame_dim()
    if has_splice(chain.layers(body)) or has_splice(chain.layers(model.transform)) and self.context > 0 then
        check.fail("the model has a Splice that would see parts of utterances; it needs to be in the transform, alone")
    elseif has_splice(chain.layers(model.transform)) then
        self.splicer = chain.join("splicer", body.gconf, { model.transform })
    else
        layers[#layers + 1] = model.transform
    end
    layers[#layers + 1] = body
    local batch_size = core.device_info("compute").is_gpu and GPU_BATCH or HOST_BATCH
    self.step = Step(chain.join("inference", body.gconf, layers), "evaluate", batch_size)
end

---@private
---@param key string
---@param frames nerv.Matrix not empty
---@return nerv.Matrix
function Inference:admit(key, frames)
    if frames:ncol() ~= self.frame_dim then
        check.fail('utterance "%s" has %d columns; the model needs %d', key, frames:ncol(), self.frame_dim)
    elseif not self.splicer then
        return frames
    end
    local real = self.step.plan.real
    local spliced = matrix.blank(real, frames:nrow(), self.splicer.dim_out[1])
    self.splicer:propagate({ matrix.as(frames, real) }, { spliced }, { training = false })
    return spliced
end

---@private
---@param parts nerv.Matrix[]
---@param offsets integer[]
---@param finish? fun(y: nerv.Matrix)
---@return nerv.Matrix outputs host, end to end
function Inference:run(parts, offsets, finish)
    local step, done = self.step, 0
    local outputs = matrix.blank(matrix.class("host", "float"), offsets[#offsets], self.outputs)
    if #parts == 0 then
        return outputs
    end
    for rows in Frames(matrix.concat(parts), offsets, self.context):batches(step) do
        step:run(rows)
        local y = step:outputs(rows)[1]
        if finish then
            finish(y)
        end
        outputs:rows(done, done + rows):convert(y)
        done = done + rows
    end
    return outputs
end

---@param utterances nerv.Utterances as `Model:prepare` leaves them
---@param finish? fun(y: nerv.Matrix) changes each batch of outputs in place, on the device
---@return nerv.Utterances outputs
function Inference:each(utterances, finish)
    local capacity = self.step.plan.capacity
    local enough = math.max(capacity, math.min(capacity * BATCHES_PER_GROUP, ELEMENTS_PER_GROUP / self.outputs))
    local keys, offsets, outputs, given, ended = {}, {}, nil, 0, false
    local function refill()
        local parts = {}
        keys, offsets, given = {}, { 0 }, 0
        while not ended and offsets[#offsets] < enough and #keys < enough do
            local key, frames = utterances()
            ended = not key
            if key then
                keys[#keys + 1], offsets[#offsets + 1] = key, offsets[#offsets] + frames:nrow()
                parts[#parts + 1] = frames:nrow() > 0 and self:admit(key, frames) or nil
            end
        end
        outputs = self:run(parts, offsets, finish)
    end
    return function()
        if given == #keys then
            refill()
        end
        given = math.min(given + 1, #keys)
        return keys[given], keys[given] and assert(outputs):rows(offsets[given], offsets[given + 1])
    end
end

return Inference
