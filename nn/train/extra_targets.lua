---The config's `targets`: labels or numbers for each utterance or frame, beside the sets' own. All are read once at the
---start, to be checked; from then on archives are read a buffer at a time.
local List = require("nerv.list")
local check = require("nerv.check")
local class = require("nerv.class")
local core = require("nerv.core")
local kaldi = require("nerv.kaldi")
local log = require("nerv.log")

local KINDS = {
    labels = { per = "utterance" },
    vectors = { per = "utterance", content = "vector" },
    alignments = { per = "frame", content = "alignment" },
    matrices = { per = "frame", content = "matrix" },
}
local SETS = { train = true, valid = true, test = true }
local LENGTH_TOLERANCE = 5 -- as for alignments

---One kind of targets, as one set has them.
---@class nerv.TargetSource
---@field per "frame"|"utterance"
---@field width integer
---@field set nerv.Dataset
---@field name string for messages
---@field archive? nerv.Archive ...
---@field labels table<integer, string> ... or else these, by the utterance's number ...
---@field class_of table<string, integer> ... and their numbers from 0
---@field shapes table<integer, {rows: integer, width: integer, classes?: integer}> of the archive's entries
---@field faults table<integer, string>
---@field checksum integer
---@overload fun(set: nerv.Dataset, kind: string, given: any, name: string, pipes: boolean): nerv.TargetSource
local Source = class("nerv.train.TargetSource")

---@param set nerv.Dataset
---@param given any
---@return fun(key: string): any
local function label_reader(set, given)
    if type(given) == "function" then
        return function(key)
            return given(key, set:list("wav.scp") and set.corpus:audio(key).name or nil)
        end
    end
    check.that(type(given) == "string", given, "the source", 'a list\'s path, "utt2spk" or a function')
    local list = given ~= "utt2spk" and List(given, "words") or set:speakers() or check.fail("the set has no utt2spk")
    return function(key)
        return list:find(key) and list:get(key)
    end
end

---@param set nerv.Dataset
---@param kind string
---@param given any
---@param name string
---@param pipes boolean
function Source:__init(set, kind, given, name, pipes)
    local content, label_of = KINDS[kind].content, nil
    self.set, self.name, self.per = set, name, KINDS[kind].per
    self.labels, self.shapes, self.faults, self.checksum = {}, {}, {}, 0
    if content then
        self.archive = kaldi.Archive(given, { content = content, type = "float", allow_pipes = pipes })
    else
        label_of = label_reader(set, given)
    end
    for number = 1, set.keys:count() do
        if label_of then
            self:note_label(number, label_of(set.keys:key(number)))
        else
            self.faults[number] = select(2, pcall(self.note_entry, self, number))
        end
    end
end

---@param number integer
---@param label any
function Source:note_label(number, label)
    if type(label) == "number" or type(label) == "string" and label ~= "" then
        self.labels[number], self.checksum = tostring(label), core.crc32(label .. "\n", self.checksum)
    else
        self.faults[number] = "it has no label"
    end
end

---@param number integer
function Source:note_entry(number)
    local m = self.archive:get(self.set.keys:key(number))
    local shape, sum = { rows = m:nrow(), width = m:ncol() }, m:sum()
    if sum - sum ~= 0 or shape.rows * shape.width == 0 then
        error("it is empty, or has a value that is not finite", 0)
    elseif self.archive.content == "alignment" then
        local row = m:trans()
        local negated = -row --[[@as nerv.Matrix]]
        check.integer(-negated:rowmax():get_elem(0), "its least label", 0)
        shape.classes = row:rowmax():get_elem(0) + 1
    end
    self.shapes[number], self.checksum = shape, core.crc32(m, self.checksum)
end

---@param number integer of an utterance that the survey has kept
---@return string? fault
function Source:fault_of(number)
    local shape, frames = self.shapes[number], self.set.handle:length(number)
    if shape and shape.width ~= self.width then
        return ("it has %d columns; it needs %d, like the first of train"):format(shape.width, self.width)
    elseif shape and self.per == "utterance" and shape.rows ~= 1 then
        return ("it has %d rows; it needs to be a vector"):format(shape.rows)
    elseif shape and self.per == "frame" and math.abs(shape.rows - frames) >= LENGTH_TOLERANCE then
        return ("it has %d rows; it needs %d, one for each frame of the features"):format(shape.rows, frames)
    end
    return self.faults[number]
end

---Writes an utterance's targets. The last row stands in for any that are lacking.
---@param rows nerv.Matrix host float
---@param number integer
function Source:read(rows, number)
    if not self.archive then
        return rows:fill(self.class_of[self.labels[number]])
    end
    local key, shape = self.set.keys:key(number), self.shapes[number]
    local m, count = self.archive:get(key), math.min(shape.rows, rows:nrow())
    if m:nrow() ~= shape.rows or m:ncol() ~= shape.width then
        check.fail('%s: "%s" has changed since it was first read', self.name, key)
    end
    rows:rows(0, count):convert(m:rows(0, count))
    for row = count, rows:nrow() - 1 do
        rows:rows(row, row + 1):convert(m:rows(count - 1, count))
    end
end

---One entry of `targets`.
---@class nerv.ExtraTargets
---@field name string
---@field per "frame"|"utterance"
---@field width integer
---@field classes? integer of labels and alignments
---@field sources table<string, nerv.TargetSource> by set; one that has none, or has classes of its own, is left out
---@overload fun(name: string, given: any, sets: nerv.Dataset[], settings: table): nerv.ExtraTargets
local Targets = class("nerv.train.ExtraTargets")

---@param name string
---@param given any
---@param sets nerv.Dataset[]
---@param settings table
function Targets:__init(name, given, sets, settings)
    local where, speeds = "targets." .. name, type(settings.speeds) == "table" and settings.speeds or { 1 }
    check.known_keys(given, KINDS, where)
    local kind, surplus = unpack(check.sorted_keys(given))
    if not kind or surplus then
        check.fail("%s needs exactly one of labels, vectors, alignments and matrices", where)
    elseif KINDS[kind].per == "frame" and (settings.detector or speeds[2] or speeds[1] ~= 1) then
        check.fail("%s fit the frames as they are; speeds and detectors, which change those, cannot use them", where)
    end
    local by_set = given[kind]
    by_set = type(by_set) == "table" and by_set or { train = by_set, valid = by_set, test = by_set }
    check.known_keys(by_set, SETS, where .. "." .. kind)
    check.that(by_set.train, nil, ("%s.%s.train"):format(where, kind), "given")
    local pipes = settings.allow_pipes
    self.name, self.per, self.sources = name, KINDS[kind].per, {}
    for _, set in ipairs(sets) do
        local is_held_out = set.name == "valid" and settings.valid.held_out
        local own, context = by_set[set.name] or is_held_out and by_set.train, set.name .. ": " .. where
        if own then
            self.sources[set.name] = check.context(context, Source --[[@as function]], set, kind, own, where, pipes)
        end
    end
    self:settle()
end

---Takes the width and the classes from train.
function Targets:settle()
    local train, class_of = self.sources.train, {}
    for number = 1, train.set.keys:count() do
        local shape, label = train.shapes[number], train.labels[number]
        self.width = self.width or shape and shape.width or label and 1
        self.classes = shape and shape.classes and math.max(self.classes or 0, shape.classes) or self.classes
        if label then
            class_of[label] = 0
        end
    end
    if not self.width then
        check.fail('train: %s: no utterance has any; "%s": %s', train.name, train.set.keys:key(1), train.faults[1])
    end
    for i, label in ipairs(check.sorted_keys(class_of)) do
        class_of[label], self.classes = i - 1, i
    end
    for _, name in ipairs(check.sorted_keys(self.sources)) do
        local source = self.sources[name]
        source.width, source.class_of = self.width, class_of
        for number = 1, source.set.keys:count() do
            local label, top = source.labels[number], (source.shapes[number] or {}).classes
            if label and not class_of[label] or top and top > self.classes then
                local format = '%s: %s has the class "%s", which train lacks, so losses on them are not measured there'
                log.info(format, name, source.name, label or top - 1)
                self.sources[name] = nil
                break
            end
        end
    end
end

---Reports each utterance of a surveyed set whose targets cannot be used.
---@param set nerv.Dataset
---@param report fun(flaw: nerv.Flaw)
function Targets:verify(set, report)
    local source = self.sources[set.name]
    for number = 1, source and set.keys:count() or 0 do
        local fault = set.handle:length(number) > 0 and source:fault_of(number)
        if fault then
            local message = source.name .. ": " .. fault
            report({ key = set.keys:key(number), kind = "with faulty extra targets", message = message })
        end
    end
end

return Targets
