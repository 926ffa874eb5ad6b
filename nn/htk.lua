---HTK's feature files, kinds, configs, label lists and MLFs. Its scripts are read through the specifier "htk:".
local List = require("nerv.list")
local bit = require("bit")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local kaldi = require("nerv.kaldi")
local transforms = require("nerv.transforms")

local htk = {}

-- ---- Kinds: a base in the low six bits, and a bit for each qualifier above them ----

local BASES = List.words("WAVEFORM LPC LPREFC LPCEPSTRA LPDELCEP IREFC MFCC FBANK MELSPEC USER DISCRETE PLP ANON")
local QUALIFIERS = "ENDACZK0VT"
local BASE_MASK = 63

---@param letter string
---@return integer
local function qualifier(letter)
    return bit.lshift(BASE_MASK + 1, QUALIFIERS:find(letter, 1, true) - 1)
end

---@param kind integer
---@param letter string
---@return boolean
local function has(kind, letter)
    return bit.band(kind, qualifier(letter)) ~= 0
end

---@param name string such as "MFCC_0_D_A"
---@return integer kind
function htk.parse_kind(name)
    local base, suffixes = tostring(name):upper():match("^(%u+)(.*)$")
    local kind = -1
    for code, known in ipairs(BASES) do
        kind = base == known and code - 1 or kind
    end
    local valid = kind >= 0 and suffixes:gsub("_[" .. QUALIFIERS .. "]", "") == ""
    check.that(valid, name, "the HTK kind", "one such as FBANK or MFCC_0_D_A")
    for letter in suffixes:gmatch("[^_]") do
        kind = bit.bor(kind, qualifier(letter))
    end
    return kind
end

---@param kind integer
---@return string
function htk.kind_name(kind)
    local name = BASES[bit.band(kind, BASE_MASK) + 1] or "UNKNOWN"
    for letter in ("0ENDATZCKV"):gmatch(".") do
        name = has(kind, letter) and name .. "_" .. letter or name
    end
    return name
end

-- ---- Feature files ----

---@param path string
---@return nerv.Matrix frames
---@return integer kind
---@return integer period in units of 100 ns
function htk.read(path)
    local frames, kind, period = kaldi.read(path, { content = "htk" })
    ---@cast kind integer
    ---@cast period integer
    return frames, kind, period
end

---Writes big-endian floats.
---@param path string
---@param frames nerv.Matrix
---@param kind? integer USER by default
---@param period? integer in units of 100 ns; 10 ms by default
function htk.write(path, frames, kind, period)
    kaldi.write(path, frames, { content = "htk", kind = kind, period = period })
end

---Reads lines of "[MODULE:] NAME = value". Names come back in capitals, without the module.
---@param path string
---@return table<string, string>
function htk.read_config(path)
    local config = {}
    for line, number in List.lines(path) do
        local setting = List.trim(line:match("^[^#]*"))
        local name, value = setting:gsub("^%w+%s*:%s*", ""):match("^([%w_]+)%s*=%s*(.+)$")
        if name then
            config[name:upper()] = value:match("^[\"'](.*)[\"']$") or value
        elseif setting ~= "" then
            check.fail('%s:%d: found "%s" where NAME = value is needed', path, number, line)
        end
    end
    return config
end

local DELTA_WINDOWS = { "DELTAWINDOW", "ACCWINDOW", "THIRDWINDOW" }

---@param kind integer
---@return integer
local function delta_order(kind)
    return has(kind, "T") and 3 or has(kind, "A") and 2 or has(kind, "D") and 1 or 0
end

---Gives frames the deltas (_D, _A, _T) and zero mean (_Z) that a config's TARGETKIND asks for, as HTK does when it
---loads a file. The result may share the frames' storage, and _Z changes them in place.
---@param frames nerv.Matrix
---@param kind integer theirs
---@param config table<string, string> from read_config
---@return nerv.Matrix
function htk.to_target_kind(frames, kind, config)
    check.that(type(config) == "table", config, "to_target_kind: config", "a table, as from read_config")
    local target = config.TARGETKIND and htk.parse_kind(config.TARGETKIND)
    if not target or target == htk.parse_kind("ANON") then
        return frames
    end
    if bit.band(target, BASE_MASK) == htk.parse_kind("ANON") then
        target = target - htk.parse_kind("ANON") + bit.band(kind, BASE_MASK)
    end
    local have, want, differences = delta_order(kind), delta_order(target), bit.bxor(kind, target)
    local width = frames:ncol() / (have + 1)
    local same_statics = bit.band(differences, BASE_MASK + qualifier("E") + qualifier("0") + qualifier("N")) == 0
    local whole_statics = width % 1 == 0 and not has(kind, "N")
    if not (same_statics and (whole_statics or (want == have and not has(differences, "Z")))) then
        local format = "TARGETKIND is %s, but the file holds %d columns of %s; only _D, _A, _T and _Z can be added"
        check.fail(format, config.TARGETKIND, frames:ncol(), htk.kind_name(kind))
    end
    if has(target, "Z") and not has(kind, "Z") then
        transforms.apply_cmvn(frames:cols(0, has(kind, "E") and width - 1 or width)) -- energy keeps its mean
    end
    if want <= have then
        return want == have and frames or frames:cols(0, width * (want + 1))
    end
    local windows = {}
    for order = 1, want do
        local window = config[DELTA_WINDOWS[order]] or 2
        windows[order] = tonumber(window) or window
    end
    return core.add_deltas(frames:cols(0, width), windows, true)
end

-- ---- Labels ----

---A label's class is its `find` minus one.
---@param path string
---@return nerv.List
function htk.read_labels(path)
    check.that(type(path) == "string", path, "read_labels: the path", "a string")
    return List(path, "htk_labels")
end

---@class nerv.HtkSegment
---@field label string
---@field start? integer in units of 100 ns
---@field stop? integer

---A master label file. An entry's key is its name without folder and extension.
---@class nerv.Mlf: nerv.Keyed
---@overload fun(path: string): nerv.Mlf
local Mlf = class("nerv.Mlf", "nerv.Keyed")
htk.Mlf = Mlf

---@param path string
function Mlf:__init(path)
    self.name, self.index = path, core.read_mlf(path)
end

---@param number integer
---@return nerv.HtkSegment[]
function Mlf:at(number)
    return self.index:segments(number)
end

---@param key string
---@param labels nerv.List from read_labels
---@param period? integer the features' frame period, in units of 100 ns; 10 ms by default
---@return nerv.Matrix classes a frames x 1 MMatrixInt
function Mlf:frame_labels(key, labels, period)
    return self.index:frame_labels(self:locate(key), labels.index, period or 100000, self.name)
end

return htk
