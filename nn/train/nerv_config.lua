---Turns a NERV config (the global `gconf` and its functions) into a job.
local Bmuf = require("nerv.parallel.bmuf")
local Model = require("nerv.model")
local Newbob = require("nerv.train.newbob")
local ParamRepo = require("nerv.param_repo")
local check = require("nerv.check")
local class = require("nerv.class")
local config = require("nerv.train.config")
local graphs = require("nerv.plan.graph")
local identity = require("nerv.train.identity")
local matrix = require("nerv.matrix")
local memory = require("nerv.train.memory")
local new_review = require("nerv.train.nerv_review")
local parallel = require("nerv.parallel")

local nerv_config = {}

---Calls one of the config's global functions.
---@param name string
---@param ... any
---@return any
local function call(name, ...)
    return check.that(type(_G[name]) == "function", _G[name], "the config's " .. name, "a function")(...)
end

---The settings are `gconf` itself, which the config's functions read.
---@param gconf table
---@param path string
---@param overrides nerv.Overrides
---@param options table<string, any>
---@return table settings
function nerv_config.settings(gconf, path, overrides, options)
    local defaults = config.defaults(path)
    defaults.buffer_size = 81920
    defaults.float_labels = true -- as NERV's readers give them; converting would hide a fraction from the loss
    defaults.cumat_type, defaults.mmat_type = matrix.class("compute", "float"), matrix.class("host", "float")
    for key, value in pairs(defaults) do
        gconf[key] = gconf[key] == nil and value or gconf[key]
    end
    gconf.newbob = gconf.newbob ~= false and config.merge(Newbob.NERV_DEFAULTS, gconf.newbob, "newbob")
    config.override(gconf, overrides, options)
    return gconf
end

---Writes some of a batch's rows into the step.
---@param step nerv.Step
---@param data table<string, nerv.Matrix>
---@param order string[] data ids by input port
---@param first integer
---@param last integer
local function feed(step, data, order, first, last)
    for port, input in ipairs(first < last and step:inputs(last - first) or {}) do
        local m = matrix.check(data[order[port]], ('the batch\'s "%s"'):format(order[port]))
        if m:ncol() ~= input:ncol() then
            check.fail('"%s" is %d wide; input %d of the network needs %d', order[port], m:ncol(), port, input:ncol())
        end
        input:convert(parallel.size > 1 and m:rows(first, last) or m)
    end
end

---Every rank reads all batches, and takes a part of each or, under BMUF, one of every few.
---@param buffer any
---@param order string[]
---@param step nerv.Step
---@return fun(): integer?, {all_frames: integer}?
local function batches(buffer, order, step)
    local at_once, ended = Bmuf.batches_at_once(step.network.gconf), false
    return function()
        local own, all = 0, 0
        for turn = 0, at_once - 1 do
            local data = not ended and (buffer.get_remainder or buffer.get_data)(buffer)
            if not data then
                ended = true
                return turn > 0 and own or nil, { all_frames = all }
            end
            local rows = matrix.check(data[order[1]], ('the batch\'s "%s"'):format(order[1])):nrow()
            local first, last = parallel.share(rows)
            if at_once > 1 then
                first, last = 0, turn == parallel.rank and rows or 0
            end
            feed(step, data, order, first, last)
            own, all = own + last - first, all + rows
        end
        return own, { all_frames = all }
    end
end

---@param entry any an item of what make_readers gives
---@return boolean
local function is_htk_entry(entry)
    return type(entry) == "table" and class.is_type(entry.reader, "nerv.TNetReader")
end

---@param gconf table
---@return nerv.LayerRepo layers
---@return nerv.DAGLayer network
---@return string[] order data ids by input port
local function assemble(gconf)
    local params = ParamRepo()
    params:import(gconf.initialized_param or {}, nil, gconf)
    local layers = call("make_layer_repo", params)
    local network, order = call("get_network", layers), call("get_input_order")
    check.that(class.is_type(network, "nerv.Layer"), network, "the result of get_network", "a layer")
    local ports = #network:get_dim()
    check.that(type(order) == "table" and #order == ports, order, "the input order", ("a list of %d ids"):format(ports))
    return layers, network, order
end

---The readers of a set. Those for HTK files learn how many classes the network has, to skip labels beyond them.
---@param set "train"|"valid"
---@param gconf table
---@param layers nerv.LayerRepo
---@param network nerv.Layer
---@param order string[]
---@return {reader: nerv.DataReader}[]
local function make_readers(set, gconf, layers, network, order)
    gconf.randomize = set == "train"
    local readers, classes = call("make_readers", gconf[set == "train" and "tr_scp" or "cv_scp"], layers), {}
    check.that(type(readers) == "table", readers, "the result of make_readers", "a list")
    for port, wire in ipairs(graphs.flatten(network).inputs) do
        classes[order[port]] = graphs.carries_labels(wire) and wire.to.inputs[1].width or nil
    end
    for _, entry in ipairs(readers) do
        if is_htk_entry(entry) then
            entry.reader.classes = classes
        end
    end
    return readers
end

---`nerv check`: reads both sets to their ends. A fault in a reader of the config's own is an error.
---@param gconf table
---@param report fun(set: string, flaw: nerv.Flaw)
function nerv_config.check(gconf, report)
    local layers, network, order = assemble(gconf)
    for _, set in ipairs({ "train", "valid" }) do
        local readers = make_readers(set, gconf, layers, network, order)
        for _, entry in ipairs(readers) do
            if is_htk_entry(entry) then
                local reader = entry.reader --[[@as nerv.TNetReader]]
                reader:survey(function(flaw)
                    report(set, flaw)
                end)
            else
                repeat
                until not entry.reader:get_data()
            end
        end
    end
end

---Keeps what the readers of HTK files have found in a pass.
---@param surveyed nerv.Surveyed[] loses what they found in the last
---@param set string
---@param readers {reader: nerv.DataReader}[]
local function note_readers(surveyed, set, readers)
    for i = #surveyed, 1, -1 do
        if surveyed[i].set == set then
            table.remove(surveyed, i)
        end
    end
    for _, entry in ipairs(readers) do
        local reader = is_htk_entry(entry) and entry.reader --[[@as any]]
        if reader then
            table.insert(
                surveyed,
                { set = set, flaws = reader.flaws, frames = reader.frames, trimmed = reader.trimmed }
            )
        end
    end
end

---@param gconf table
---@return nerv.Job
function nerv_config.job(gconf)
    local layers, network, order = assemble(gconf)

    local function optional(name)
        return _G[name] and call(name, layers) or nil
    end

    -- A saved model can repeat the work of a single reader of HTK files.
    local readers = class.find("nerv.TNetReader") and make_readers("valid", gconf, layers, network, order) or {}
    local reader = #readers == 1 and is_htk_entry(readers[1]) and readers[1].reader --[[@as nerv.TNetReader]]
    local labels, opened = reader and reader.label_files or {}, {}

    local job = { gconf = gconf, network = network, surveyed = {}, buffer_advice = memory.lower(gconf, "buffer_size") }
    job.model = Model({
        network = optional("get_decode_network") or network,
        transform = reader and reader.global_transf or optional("get_global_transf"),
        htk = reader and reader.input or nil,
    })
    job.data =
        { train = identity.of_files({ gconf.tr_scp, unpack(labels) }), valid = identity.of_files({ gconf.cv_scp }) }
    local review, follow = new_review(reader or nil)
    job.review = gconf.report and review or nil

    function job.open(name, step)
        opened = make_readers(name, gconf, layers, network, order)
        local buffer = call("make_buffer", opened)
        if name == "valid" and job.review and not follow(buffer, step) then
            job.review = nil
        end
        return batches(buffer, order, step)
    end
    function job.measure(result, name)
        note_readers(job.surveyed, name, opened)
        optional("print_stat")
        result.accuracy = call("get_accuracy", layers) or result.accuracy
    end
    function job.accepted(run, epoch)
        network:get_params():export(run:path(("epoch-%d.nerv"):format(epoch)))
    end
    function job.finish(run)
        network:get_params():export(run:path("final.nerv"))
    end
    return job
end

return nerv_config
