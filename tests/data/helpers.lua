-- Small sets in Kaldi archives, whose every frame says where it comes from.
local busted = require("busted")
local core = require("nerv.core")
local log = require("nerv.log")
local fs = require("nerv.fs")
local support = require("tests.support")

local helpers = { CLASSES = 7 }

function helpers.host(nrow, ncol, value)
    return support.matrix("cpu", "float", nrow, ncol, value)
end

-- Frame t of utterance u is (u, t, sin(u + t)), and has this label.
function helpers.label(u, t)
    return (3 * u + t) % helpers.CLASSES
end

function helpers.features(u, frames)
    return helpers.host(frames, 3, function(t, j)
        return ({ u, t, math.sin(u + t) })[j + 1]
    end)
end

function helpers.alignment(u, frames)
    return support.matrix("cpu", "int", frames, 1, function(t)
        return helpers.label(u, t)
    end)
end

function helpers.length(u)
    return 1 + u * 7 % 23
end

-- Writes value(u, its length) under the key "uN", last first if `backwards`, leaving out nil. Returns an rspecifier.
function helpers.archive(count, content, value, backwards)
    local path = support.temp_dir() .. "/" .. content .. ".ark"
    nerv.kaldi.write_with("ark:" .. path, { content = content }, function(writer)
        for i = 1, count do
            local u = backwards and count + 1 - i or i
            local m = value(u, helpers.length(u))
            if m then
                writer:write("u" .. u, m)
            end
        end
    end)
    return "ark:" .. path
end

function helpers.set(count, features, alignment)
    return {
        features = helpers.archive(count, "matrix", features or helpers.features),
        alignments = helpers.archive(count, "alignment", alignment or helpers.alignment, true),
    }
end

local function spell(set)
    local fields = {}
    for key, value in pairs(set) do
        fields[#fields + 1] = ("%s = %q"):format(key, value)
    end
    return "{" .. table.concat(fields, ", ") .. "}"
end

-- A config for these sets, with `extra` among its fields.
function helpers.config(sets, extra)
    local lines = { "local nn = nerv.nn", "return {" }
    for name, set in pairs(sets) do
        lines[#lines + 1] = ("%s = %s,"):format(name, spell(set))
    end
    lines[#lines + 1] = ("network = { nn.affine(16), nn.tanh(), nn.affine(%d) },"):format(helpers.CLASSES)
    lines[#lines + 1] = "epochs = 2, batch_size = 32, newbob = false, " .. (extra or "") .. "}"
    return support.temp_file("config.lua", table.concat(lines, "\n"))
end

-- Runs `nerv train`; the result also has `out`, and `model`, the bytes that were saved.
function helpers.train(config, ...)
    local out = support.temp_dir() .. "/run"
    local result = support.nerv("train", config, "out=" .. out, ...)
    result.out, result.model = out, result.status == 0 and fs.read(out .. "/final.safetensors")
    return result
end

-- Around each spec of the current block, silences the log and restores the number of threads.
function helpers.isolate()
    local info, threads = log.info, core.device_info("host").threads
    busted.before_each(function()
        log.info = function() end
    end)
    busted.after_each(function()
        log.info = info
        nerv.set_threads(threads)
    end)
end

return helpers
