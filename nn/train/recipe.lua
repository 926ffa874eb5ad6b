---Turns one of our configs into a job: it reads the data sets, and gives the network its batches and its test.
local Model = require("nerv.model")
local Surveys = require("nerv.train.surveys")
local acoustics = require("nerv.train.acoustics")
local add_frames = require("nerv.train.frames")
local add_sequences = require("nerv.train.sequences")
local assembly = require("nerv.train.assembly")
local config = require("nerv.train.config")
local identity = require("nerv.train.identity")
local keys = require("nerv.train.keys")
local memory = require("nerv.train.memory")
local new_review = require("nerv.train.reviews")

local recipe = { settings = keys.settle }

local RECORDINGS_AT_ONCE = 4096

---@param parts nerv.RecipeParts
---@param set nerv.Dataset
---@return nerv.SurveyOptions
local function survey_options(parts, set)
    local options, speeds = config.merge(parts.survey, nil, "survey"), parts.body.gconf.speeds
    local is_plain = type(speeds) == "table" and #speeds == 1 and speeds[1] == 1
    options.speeds = set.name == "train" and not is_plain and speeds or nil
    options.acoustics = set.name == "train" and parts.acoustics or nil
    if parts.detection then
        parts.detection:prepare(options, set)
    end
    function options.encode(text)
        if set.name == "test" then -- it is only decoded, so its words may be new
            return {}
        end
        return parts.recognizer.tokens:encode(text)
    end
    return options
end

---`nerv check`: reads every set to its end.
---@param settings table
---@param report fun(set: string, flaw: nerv.Flaw)
function recipe.check(settings, report)
    local parts = assembly.build(settings)
    parts.acoustics = acoustics.open(settings, parts, report)
    for _, set in ipairs(parts.sets) do
        local options = survey_options(parts, set)
        options.buffer_size, options.cache_size = 0, 0
        function options.report(flaw)
            report(set.name, flaw)
        end
        set:survey(options)
        if parts.objective then
            parts.objective:verify(set, options.report)
        end
    end
    if parts.objective and not parts.objective.losses then
        parts.objective:build(1)
    end
end

---The percentage of a set's recordings whose word the model gives. One that was skipped counts as wrong.
---@param model nerv.Model
---@param set nerv.Dataset
---@return number
local function word_accuracy(model, set)
    local correct, count = 0, set.keys:count()
    for first = 1, count, RECORDINGS_AT_ONCE do
        local sources, words = {}, {}
        for number = first, math.min(first + RECORDINGS_AT_ONCE - 1, count) do
            if set.handle:length(number) > 0 then
                table.insert(sources, set.corpus:audio(set.keys:key(number)))
                table.insert(words, set:text(number))
            end
        end
        for i, word in ipairs(model:recognize(sources)) do
            correct = correct + (word == words[i] and 1 or 0)
        end
    end
    return 100 * correct / count
end

---@param parts nerv.RecipeParts
---@param run nerv.Run
---@param evaluate fun(set: string): nerv.PassResult
---@return table<string, number>?
local function test_results(parts, run, evaluate)
    local test = parts.sets[3]
    if not test then
        return nil
    elseif parts.recognizer then
        return { test_wer = evaluate("test").wer }
    elseif parts.survey.targets == "sequence" or test.unlabelled then
        return { test_loss = evaluate("test").loss }
    elseif test.words and not test.features and parts.frontend.cmvn ~= "speaker" then
        return { test_accuracy = word_accuracy(Model.load(run:path("final.safetensors")), test) }
    end
    return { test_accuracy = evaluate("test").accuracy }
end

---@param settings table
---@param checkpoint? nerv.Checkpoint from which it is to go on
---@return nerv.Job
function recipe.job(settings, checkpoint)
    local parts, loss = assembly.build(settings), { smoothing = settings.label_smoothing }
    local frontend, train, targets = parts.frontend, parts.sets[1], parts.survey.targets
    local model, objective = assembly.model_of(parts), parts.objective
    parts.acoustics = acoustics.open(settings, parts)
    local surveys, data, surveyed = Surveys(checkpoint), {}, {}
    local advice = targets and "lower cache_size" or memory.lower(settings, "buffer_size")
    for _, set in ipairs(parts.sets) do -- the test set too: its faults should not wait until training has ended
        memory.advising(advice, surveys.survey, surveys, set, survey_options(parts, set))
        set.found.flaws:accept(settings.max_skipped)
        if objective then
            objective:verify(set)
        end
        data[set.name], surveyed[#surveyed + 1] = identity.of_survey(set.found), set.found
        loss.soft, loss.weighted = loss.soft or set.found.soft, loss.weighted or set.weights ~= nil
    end
    if frontend.cmvn ~= "none" then
        frontend:fit(train.found.stats)
    end
    if targets ~= "sequence" and not train.unlabelled then
        model.counts = train.found.counts
    end

    local job = { gconf = parts.body.gconf, model = model, data = data, seeks = true, parts = { surveys = surveys } }
    job.surveyed, job.review = surveyed, settings.report and new_review(parts) or nil
    function job.finish(run, evaluate)
        return test_results(parts, run, evaluate)
    end
    local add_batches = targets and add_sequences or add_frames
    local loaders = add_batches(job, parts, loss)
    job.hooks = settings.hooks
    if objective then
        objective:join(job, loaders)
    end
    if parts.detection then
        parts.detection:join(job, parts)
    end
    return job
end

return recipe
