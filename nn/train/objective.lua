---What the keys `losses`, `loss_weights`, `class_weights`, `targets` and `teacher` add to a job (docs/objectives.md).
local ExtraTargets = require("nerv.train.extra_targets")
local Losses = require("nerv.train.losses")
local Shape = require("nerv.plan.shape")
local Teacher = require("nerv.train.teacher")
local check = require("nerv.check")
local class = require("nerv.class")
local config = require("nerv.train.config")
local graphs = require("nerv.plan.graph")
local identity = require("nerv.train.identity")
local nn = require("nerv.network").nn
local random = require("nerv.random")

---@class nerv.Objective
---@field settings table
---@field parts nerv.RecipeParts
---@field targets table<string, nerv.ExtraTargets>
---@field teacher? nerv.Teacher
---@field losses nerv.Losses once it has been built
---@overload fun(settings: table, parts: nerv.RecipeParts, model: nerv.Model): nerv.Objective
local Objective = class("nerv.train.Objective")

local RESERVED = { input = true, output = true, labels = true, weights = true, teacher = true }

---@param settings table
---@param key string
---@return string[] names
local function names_in(settings, key)
    local map = settings[key] or {}
    check.that(type(map) == "table", map, key, "a table with an entry for each name")
    for name in pairs(map) do
        check.that(type(name) == "string" and name:find("^[%a_][%w_]*$"), name, "a name in " .. key, "a word")
    end
    return check.sorted_keys(map)
end

---Gives each loss a weight, so that the command line can change it.
---@param settings table
function Objective.settle(settings)
    local weights = { main = 1 }
    for _, name in ipairs(names_in(settings, "losses")) do
        local definition = settings.losses[name]
        weights[name] = check.that(type(definition) == "function", definition, "losses." .. name, "a function") and 1
    end
    check.known_keys(settings.loss_weights or {}, weights, "loss_weights")
    if settings.losses or settings.loss_weights or settings.class_weights or settings.targets then
        settings.loss_weights = config.merge(weights, settings.loss_weights, "loss_weights")
    end
end

---@param settings table
---@return boolean wanted whether the standard loss alone will not do
function Objective.is_wanted(settings)
    local has_main = settings.losses and settings.losses.main
    check.that(type(settings.teacher) == "string", settings.teacher, "teacher", "the path of a model")
    if settings.tokens == "none" and not has_main then
        check.fail('tokens is "none", so there is no standard loss; the config needs losses.main')
    elseif has_main and (settings.class_weights or settings.label_smoothing > 0) then
        local key = settings.class_weights and "class_weights" or "label_smoothing"
        check.fail("%s is for the standard loss; losses.main replaces that, and needs it in its own blocks", key)
    end
    return settings.loss_weights ~= nil or settings.teacher ~= ""
end

---@param settings table
---@param parts nerv.RecipeParts
---@param model nerv.Model that the network makes
function Objective:__init(settings, parts, model)
    self.settings, self.parts, self.targets = settings, parts, {}
    for _, name in ipairs(names_in(settings, "targets")) do
        check.that(not RESERVED[name], name, "a name in targets", "other than those that all losses can read")
        self.targets[name] = ExtraTargets(name, settings.targets[name], parts.sets, settings)
    end
    if settings.teacher ~= "" then
        self.teacher = random.aside(check.context, "teacher", Teacher, settings.teacher, model)
    end
end

---@param most_labels? integer in a transcript, for CTC
---@return table<string, nerv.Supply>
function Objective:supplies(most_labels)
    local output, supplies, soft = self.parts.output, {}, false
    local function like_output(width)
        return { width = width, rows = output.shape, stride = graphs.flatten(self.parts.body).outputs[1].stride }
    end
    for name, targets in pairs(self.targets) do
        local rows = { per = targets.per == "frame" and "frame" or nil }
        supplies[name] = { width = targets.width, rows = rows, classes = targets.classes }
    end
    for _, set in ipairs(self.parts.sets) do
        soft = soft or set.targets ~= nil and set.targets.content == "posterior"
        supplies.weights = supplies.weights or set.weights and like_output(1)
    end
    if self.settings.tokens ~= "none" then
        supplies.labels = most_labels and { width = most_labels, rows = { per = "utterance" }, stride = math.huge }
            or like_output(soft and output.width or 1)
        supplies.labels.classes = output.width
    end
    supplies.teacher = self.teacher and like_output(output.width)
    return supplies
end

---@param given any a list, or a weight for some of the tokens
---@param tokens? string[]
---@return any list
local function class_weights(given, tokens)
    if type(given) ~= "table" or given[1] or not tokens then
        return given
    end
    local list, known = {}, {}
    for i, token in ipairs(tokens) do
        list[i], known[token] = given[token] or 1, true
    end
    check.known_keys(given, known, "class_weights")
    return list
end

---@param most_labels? integer in a transcript, for CTC
function Objective:build(most_labels)
    local settings, supplies = self.settings, self:supplies(most_labels)
    local definitions, options = config.merge({}, settings.losses, "losses"), { smoothing = settings.label_smoothing }
    if settings.class_weights and most_labels then
        check.fail("class_weights are for cross-entropy; CTC has none")
    elseif settings.class_weights then -- as a loss of its own, so that the accuracy counts all rows alike
        local weighted = { class_weights = class_weights(settings.class_weights, self.parts.survey.tokens) }
        function definitions.main(v)
            nn.softmax_ce(config.merge(options, weighted, "options"))(
                v.output,
                v.labels,
                supplies.weights and v.weights
            )
        end
    end
    self.losses = Losses(self.parts.input, self.parts.output, supplies)
    local standard = supplies.labels and (most_labels and nn.ctc or nn.softmax_ce)(options)
    random.aside(self.losses.build, self.losses, definitions, standard)
    self:check_feeds()
end

function Objective:check_feeds()
    local unread = config.merge(self.targets, { teacher = self.teacher }, "targets")
    for _, feed in ipairs(self.losses.feeds) do
        local targets, where = self.targets[feed.name], "losses." .. feed.term.name
        if targets and targets.per == "frame" and feed.stride == math.huge then
            check.fail("%s needs %s for each utterance, but they are for each frame", where, feed.name)
        elseif targets and feed.term.name == "main" then
            for _, set in ipairs(self.parts.sets) do
                check.that(targets.sources[set.name], nil, set.name .. ": targets." .. feed.name, "there for " .. where)
            end
        end
        unread[feed.name] = nil
    end
    local name = check.sorted_keys(unread)[1]
    if name then
        check.fail(
            "no loss reads %s; it needs to be used in losses, or left out",
            self.targets[name] and "targets." .. name or name
        )
    end
end

---@param set nerv.Dataset that has been surveyed
---@param report? fun(flaw: nerv.Flaw) by default the first is an error
function Objective:verify(set, report)
    for _, name in ipairs(check.sorted_keys(self.targets)) do
        self.targets[name]:verify(set, report or function(flaw)
            check.fail('%s: "%s": %s', set.name, flaw.key, flaw.message)
        end)
    end
end

---Writes the inputs that the loader has left.
---@param step nerv.Step
---@param size nerv.BatchSize
---@param set string
function Objective:complete(step, size, set)
    local inputs, taught = step:inputs(size), nil
    for _, feed in ipairs(self.losses.feeds) do
        local input, targets = inputs[feed.port], self.targets[feed.name]
        if feed.name == "teacher" then
            taught = taught or self.teacher:run(inputs[1], size, step.plan.capacity)
            input:convert(taught)
        elseif not targets then
            input:convert(inputs[feed.name == "labels" and 2 or 3])
        elseif not targets.sources[set] then
            input:fill(0)
        end
    end
end

---@param set string
---@return nerv.LossResult main
---@return table<string, nerv.LossResult>? others that the set has the targets for
function Objective:statistics(set)
    local results = {}
    for _, term in ipairs(self.losses.terms) do
        results[term.name] = Losses.result_of(term)
    end
    for _, feed in ipairs(self.losses.feeds) do
        if self.targets[feed.name] and not self.targets[feed.name].sources[set] then
            results[feed.term.name] = nil
        end
    end
    local main = results.main
    results.main = nil
    return main, next(results) and results or nil
end

---@param loader nerv.Loader
function Objective:equip(loader)
    local extras = {}
    for _, feed in ipairs(self.losses.feeds) do
        local source = self.targets[feed.name] and self.targets[feed.name].sources[loader.set.name]
        extras[#extras + 1] = source and { port = feed.port, stride = feed.stride, source = source }
    end
    loader.ports, loader.extras = self.losses.own_ports, extras[1] and extras
end

---@return nerv.Identity
function Objective:identity()
    local found = { ["the graph with the losses"] = identity.of_graph(self.losses.network) }
    found["the teacher"] = self.teacher and identity.of_files({ self.settings.teacher }, "a model")
    for name, targets in pairs(self.targets) do
        for set, source in pairs(targets.sources) do
            found[("targets.%s of %s"):format(name, set)] = identity.spell(source.checksum)
        end
    end
    return found
end

---Completes a job whose network is that of the losses.
---@param job nerv.Job
---@param loaders table<string, nerv.Loader>
function Objective:join(job, loaders)
    local found, open = loaders.train.set.found, job.open
    self.losses:balance(found.frames, found.flaws.total - found.flaws.count)
    self.losses:set_weights(self.settings.loss_weights)
    for _, loader in pairs(loaders) do
        self:equip(loader)
    end
    job.objective, job.identity = self, self:identity()
    function job.open(set, step, key, skipped)
        local next_batch, frames = open(set, step, key, skipped)
        local function completed()
            local size, info = next_batch()
            if size and (type(size) == "table" and Shape.measure(size, 1) or size) > 0 then
                self:complete(step, size, set)
            end
            return size, info
        end
        return self.losses.feeds[1] and completed or next_batch, frames
    end
end

return Objective
