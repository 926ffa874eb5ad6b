---`require "nerv"`: loads every class, and gathers the public functions in the global `nerv`.
require("nerv.prelude")

local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local device = require("nerv.device")
local log = require("nerv.log")
local matrix = require("nerv.matrix")
local random = require("nerv.random")
local transforms = require("nerv.transforms")

for _, name in ipairs({ "param", "param_repo", "layer_repo", "sgd_buffer", "step", "model" }) do
    require("nerv." .. name)
end
for name in ("activations affine affine_recurrent combiner dag dropout fixed mse softmax softmax_ce"):gmatch("%S+") do
    require("nerv.layers." .. name)
end
require("nerv.acoustics")
require("nerv.corpus")
require("nerv.decoder")
require("nerv.detector")
require("nerv.detector.errors")
require("nerv.error_rate")
require("nerv.sparse")
require("nerv.state")
require("nerv.tokens")

---@class nerv
---@field [string] any a class, by the name that follows "nerv."
local nerv = class.namespace
_G.nerv = nerv

nerv.version = core.version
nerv.now = core.now

nerv.class = class.define
nerv.typename = class.typename
nerv.is_type = class.is_type
nerv.get_type = class.find
nerv.getmetatable = class.find

nerv.sprintf = string.format
nerv.info = log.info
nerv.warning = log.warning
nerv.error = log.error

nerv.select_device = device.select
nerv.device_info = device.info
nerv.synchronize = device.synchronize
nerv.set_threads = device.set_threads
nerv.seed = random.seed
nerv.concat = matrix.concat
nerv.start_profile = require("nerv.profile").start

nerv.nn = require("nerv.network").nn
nerv.network = require("nerv.network").build
nerv.with_loss = require("nerv.network").with_loss
nerv.option = require("nerv.train.config").option
nerv.list_files = require("nerv.fs").list
nerv.parallel = require("nerv.parallel")
nerv.gradcheck = require("nerv.gradcheck")

---What `nerv train` does.
---@param path string a config file
---@param arguments? string[] each `key=value`
---@return table<string, number>? results on the test set, if there is one
function nerv.train(path, arguments)
    return require("nerv.train")(path, arguments)
end

---Turns the planner's fusion, buffer reuse and CUDA graphs off or on, for graphs that run from now on.
---@param enabled boolean
function nerv.set_planning(enabled)
    require("nerv.plan").enabled = not not enabled
end

nerv.read_audio = require("nerv.features").read_audio
nerv.add_deltas = transforms.add_deltas
nerv.cmvn_stats = transforms.cmvn_stats
nerv.gather_cmvn = transforms.gather_cmvn
nerv.apply_cmvn = transforms.apply_cmvn
nerv.kaldi = require("nerv.kaldi")
nerv.htk = require("nerv.htk")
nerv.pytorch = require("nerv.model.pytorch")

---@param format string
---@param ... any
function nerv.printf(format, ...)
    io.write(string.format(format, ...))
end

function nerv.error_method_not_implemented()
    local caller = debug.getinfo(2, "n")
    check.fail("the method %s is not implemented", caller and caller.name or "that was called")
end

---The folder of a path with its final slash, ready to have a name appended; "" if it has none.
---@param path string
---@return string
function nerv.dirname(path)
    return check.that(type(path) == "string", path, "dirname: the path", "a string"):match("^.*/") or ""
end

---Runs a file, relative to the one that calls this.
---@param path string
---@return any ... what the file returns
function nerv.include(path)
    check.that(type(path) == "string", path, "include: the path", "a string")
    local caller = debug.getinfo(2, "S")
    local folder = path:sub(1, 1) ~= "/" and caller and caller.source:match("^@(.*/)") or ""
    local chunk, message = loadfile(folder .. path)
    if not chunk then
        return check.fail("include: %s", message)
    end
    return chunk()
end

return nerv
