---The part of a job that is its own when it trains on whole utterances, or on chunks of parallel streams.
local Bmuf = require("nerv.parallel.bmuf")
local Step = require("nerv.step")
local UtteranceLoader = require("nerv.utterance_loader")
local check = require("nerv.check")
local class = require("nerv.class")
local memory = require("nerv.train.memory")
local network = require("nerv.network")
local with_logits = require("nerv.train.logits")

---@param count any the loader refuses what is not a number
---@param factor integer
---@return any
local function scaled(count, factor)
    return type(count) == "number" and count * factor or count
end

---@param settings table
---@param set nerv.Dataset
---@return nerv.BatchOptions
local function loader_options(settings, set)
    local options, batches = { length_jitter = settings.length_jitter }, Bmuf.batches_at_once(settings)
    options.spec_augment = set.name == "train" and settings.spec_augment
    if settings.bptt > 0 and set.name == "train" then -- validation sees utterances as decoding will
        options.streams, options.chunk = scaled(settings.streams, batches), settings.bptt
    else
        options.batch_frames = settings.batch_size * batches
        options.batch_utterances = scaled(settings.batch_utterances, batches)
    end
    return options
end

---@param next_batch nerv.Batches
---@param state nerv.State
---@return nerv.Batches batches that reset each stream in which an utterance starts
local function resetting(next_batch, state)
    return function()
        local lengths, batch = next_batch()
        for stream, starts in ipairs(batch and batch.resets or {}) do
            if starts then
                state:reset(stream)
            end
        end
        return lengths, batch
    end
end

---@param sets nerv.Dataset[]
---@param settings table
---@return string? advice where the largest batch is not one of batch_size
local function memory_advice(sets, settings)
    local most, advice = settings.batch_size, nil
    if settings.bptt * settings.streams > most then
        most, advice = settings.bptt * settings.streams, "lower bptt or streams"
    end
    for _, set in ipairs(sets) do
        for number = 1, (settings.bptt == 0 or set.name ~= "train") and set.keys:count() or 0 do
            local frames = set.handle:length(number)
            if frames > most then
                local format = '%s: "%s" has %d frames; cut it into segments, or skip it by max_frames'
                most, advice = frames, format:format(set.name, set.keys:key(number), frames)
            end
        end
    end
    return advice
end

---An utterance beyond the budget would otherwise be the first to run out of memory, perhaps hours into an epoch.
---@param step nerv.Step
---@param loader nerv.UtteranceLoader
---@param objective? nerv.Objective
local function rehearse_longest(step, loader, objective)
    for _, param in ipairs(step.plan.params) do
        if not param:updates_as_standard() then -- nothing would cancel its update
            return
        end
    end
    local lengths = { loader.longest }
    for port, input in ipairs(step:inputs(lengths)) do
        input:fill(port == 2 and loader.set.targeting == "sequence" and -1 or 0)
    end
    if objective then
        objective:complete(step, lengths, "train")
    end
    step:rehearse(lengths)
end

---Gives a job its network, steps and batches.
---@param job nerv.Job
---@param parts nerv.RecipeParts its sets surveyed
---@param loss table the options of with_loss, apart from `ctc`
---@return table<string, nerv.Loader> loaders by set
return function(job, parts, loss)
    local settings, body, recognizer, objective = job.gconf, parts.body, parts.recognizer, parts.objective
    local loaders, capacities, most_labels = {}, { train = 1, evaluate = 1 }, 1
    for _, set in ipairs(parts.sets) do
        local loader = UtteranceLoader(set, parts.frontend, loader_options(settings, set))
        local mode = set.name == "train" and "train" or "evaluate"
        loaders[set.name], capacities[mode] = loader, math.max(capacities[mode], loader.most_frames)
        most_labels = math.max(most_labels, set.found.most_labels)
    end
    loss = parts.survey.targets == "sequence" and { ctc = most_labels, smoothing = loss.smoothing } or loss
    if objective and loss.ctc then
        objective:build(most_labels)
    end
    job.network = objective and objective.losses.network or network.with_loss(body, loss)
    local state = settings.bptt > 0 and class.get("nerv.State")(job.network, settings.streams)
    if state and #state.layers == 0 then
        check.fail("bptt is %d, but no layer carries a state from chunk to chunk; leave it out", settings.bptt)
    end

    function job.new_step(mode)
        local needs_logits = mode == "evaluate" and (recognizer or job.review)
        local step = Step(needs_logits and with_logits(parts, job.network) or job.network, mode, capacities[mode])
        if state and step.training then
            step:carry(state)
        elseif step.training and loaders.train.longest > settings.batch_size then
            rehearse_longest(step, loaders.train, objective)
        end
        return step
    end

    function job.key_of(number)
        return loaders.train.set.keys:key(number)
    end

    job.buffer_advice = state and memory.lower(settings, "buffer_size") or nil
    function job.memory_advice()
        return memory_advice(parts.sets, settings)
    end

    function job.open(name, step, key, skipped)
        local next_batch, frames = loaders[name]:batches(step, key, skipped)
        if recognizer and not step.training then
            recognizer:begin_pass()
        end
        return step.training and state and resetting(next_batch, state) or next_batch, frames
    end

    if recognizer then
        function job.score(name, step, batch)
            if batch.frames > 0 then
                recognizer:score(loaders[name].set, step, batch)
            end
        end
        function job.measure(result, name)
            result.wer = name ~= "train" and recognizer:end_pass(loaders[name].set) or nil
        end
        function job.tune(evaluate)
            recognizer:tune(evaluate)
            job.model.decoder = recognizer.decoder
        end
    end
    return loaders
end
