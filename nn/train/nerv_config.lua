---Turns a NERV config (the global `gconf` and its functions) into a job.
local Model = require("nerv.model")
local Newbob = require("nerv.train.newbob")
local ParamRepo = require("nerv.param_repo")
local check = require("nerv.check")
local class = require("nerv.class")
local config = require("nerv.train.config")
local matrix = require("nerv.matrix")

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
    defaults.buffer_size, defaults.max_skipped = 81920, 5
    defaults.float_labels = true -- as NERV's readers give them; converting would hide a fraction from the loss
    defaults.cumat_type, defaults.mmat_type = matrix.class("compute", "float"), matrix.class("host", "float")
    for key, value in pairs(defaults) do
        gconf[key] = gconf[key] == nil and value or gconf[key]
    end
    gconf.newbob = gconf.newbob ~= false and config.merge(Newbob.NERV_DEFAULTS, gconf.newbob, "newbob")
    config.override(gconf, overrides, options)
    return gconf
end

---@param buffer any
---@param order string[] data ids by input port
---@param step nerv.Step
---@return fun(): integer?
local function batches(buffer, order, step)
    return function()
        local data = (buffer.get_remainder or buffer.get_data)(buffer)
        if not data then
            return nil
        end
        local rows = matrix.check(data[order[1]], ('the batch\'s "%s"'):format(order[1])):nrow()
        for port, input in ipairs(step:inputs(rows)) do
            local m = matrix.check(data[order[port]], ('the batch\'s "%s"'):format(order[port]))
            if m:ncol() ~= input:ncol() then
                check.fail(
                    '"%s" is %d wide; input %d of the network needs %d',
                    order[port],
                    m:ncol(),
                    port,
                    input:ncol()
                )
            end
            input:convert(m)
        end
        return rows
    end
end

---The reader whose work a saved model can repeat, if there is one.
---@param readers any from make_readers
---@return nerv.TNetReader?
local function sole_htk_reader(readers)
    local reader = type(readers) == "table" and #readers == 1 and type(readers[1]) == "table" and readers[1].reader
    return class.is_type(reader, "nerv.TNetReader") and reader or nil
end

---@param gconf table
---@return nerv.Job
function nerv_config.job(gconf)
    local params = ParamRepo()
    params:import(gconf.initialized_param or {}, nil, gconf)
    local layers = call("make_layer_repo", params)
    local network, order = call("get_network", layers), call("get_input_order")
    check.that(class.is_type(network, "nerv.Layer"), network, "the result of get_network", "a layer")
    local ports = #network:get_dim()
    check.that(type(order) == "table" and #order == ports, order, "the input order", ("a list of %d ids"):format(ports))

    local function optional(name)
        return _G[name] and call(name, layers) or nil
    end

    local reader = class.find("nerv.TNetReader") and sole_htk_reader(call("make_readers", gconf.cv_scp, layers))

    ---@type nerv.Job
    return {
        gconf = gconf,
        network = network,
        model = Model({
            network = optional("get_decode_network") or network,
            transform = reader and reader.global_transf or optional("get_global_transf"),
            htk = reader and reader.input or nil,
        }),
        open = function(name, step)
            gconf.randomize = name == "train"
            local readers = call("make_readers", gconf[name == "train" and "tr_scp" or "cv_scp"], layers)
            return batches(call("make_buffer", readers), order, step)
        end,
        accuracy = function()
            optional("print_stat")
            return call("get_accuracy", layers)
        end,
        accepted = function(run, epoch)
            network:get_params():export(run:path(("epoch-%d.nerv"):format(epoch)))
        end,
        finish = function(run)
            network:get_params():export(run:path("final.nerv"))
        end,
    }
end

return nerv_config
